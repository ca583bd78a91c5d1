"""The CTC networks in plain, eager PyTorch. Only attention and the loss mask the padding.

It runs in the peers' environment: python torch_ctc.py NET DATA.hdf BATCHES.json
"""

import json
import sys
from pathlib import Path

import h5py
import numpy as np
import torch
from nets import BLOCKS, CHANNELS, FEATURES, HEADS, HIDDEN, KERNEL, LABELS, MODEL, Wav2vec2Base
from torch import Tensor, nn
from torch.nn import functional

CLIPPING = 16


class Recognizer(nn.Module):
    def encoded_lengths(self, frames: Tensor) -> Tensor:
        return (frames + 3) // 4


class Blstm(Recognizer):
    def __init__(self) -> None:
        super().__init__()
        self.front = nn.Sequential(
            *(nn.Conv2d(1, CHANNELS, 3, padding=1), nn.ReLU(), nn.MaxPool2d((1, 2))),
            *(nn.Conv2d(CHANNELS, CHANNELS, 3, padding=1), nn.ReLU(), nn.MaxPool2d((1, 2))),
        )
        widths = (FEATURES // 4 * CHANNELS, 2 * HIDDEN, 2 * HIDDEN)
        self.lstms = nn.ModuleList(nn.LSTM(width, HIDDEN, batch_first=True, bidirectional=True) for width in widths)
        self.output = nn.Linear(2 * HIDDEN, LABELS + 1)

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        x = self.front(x[:, None]).permute(0, 2, 3, 1).flatten(2)
        for index, lstm in enumerate(self.lstms):
            x, _ = lstm(functional.max_pool1d(x.mT, 2, ceil_mode=True).mT if index else x)
        return self.output(x)


def feed_forward() -> nn.Module:
    return nn.Sequential(nn.LayerNorm(MODEL), nn.Linear(MODEL, 4 * MODEL), nn.SiLU(), nn.Linear(4 * MODEL, MODEL))


class ConformerBlock(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first, self.last, self.norm = feed_forward(), feed_forward(), nn.LayerNorm(MODEL)
        self.qkv = nn.Sequential(nn.LayerNorm(MODEL), nn.Linear(MODEL, 3 * MODEL, bias=False))
        self.positions = nn.Embedding(2 * CLIPPING + 1, MODEL // HEADS)
        self.projection = nn.Linear(MODEL, MODEL, bias=False)
        self.gate = nn.Sequential(nn.LayerNorm(MODEL), nn.Linear(MODEL, 2 * MODEL), nn.GLU())
        depthwise = nn.Conv1d(MODEL, MODEL, KERNEL, padding="same", groups=MODEL)
        self.conv = nn.Sequential(depthwise, nn.BatchNorm1d(MODEL), nn.SiLU())
        self.pointwise = nn.Linear(MODEL, MODEL)

    def forward(self, x: Tensor, is_padding: Tensor) -> Tensor:
        x = x + 0.5 * self.first(x)
        query, key, value = self.qkv(x).unflatten(2, (HEADS, -1)).transpose(1, 2).chunk(3, -1)
        steps = torch.arange(x.shape[1])
        shifts = self.positions((steps - steps[:, None]).clamp(-CLIPPING, CLIPPING) + CLIPPING)
        energy = (query @ key.mT + torch.einsum("bhtk,tsk->bhts", query, shifts)) * key.shape[-1] ** -0.5
        weights = energy.masked_fill(is_padding[:, None, None], -torch.inf).softmax(-1)
        x = x + self.projection((weights @ value).transpose(1, 2).flatten(2))
        x = x + self.pointwise(self.conv(self.gate(x).mT).mT)
        return self.norm(x + 0.5 * self.last(x))


class Conformer(Recognizer):
    def __init__(self) -> None:
        super().__init__()
        self.front = nn.Sequential(nn.Conv1d(FEATURES, MODEL, 3, 2, 1), nn.ReLU(), nn.Conv1d(MODEL, MODEL, 3, 2, 1))
        self.projection, self.output = nn.Linear(MODEL, MODEL), nn.Linear(MODEL, LABELS + 1)
        self.blocks = nn.ModuleList(ConformerBlock() for _ in range(BLOCKS))

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        x = self.projection(self.front(x.mT).relu().mT)
        for block in self.blocks:
            x = block(x, torch.arange(x.shape[1]) >= lengths[:, None])
        return self.output(x)


class Wav2vec2(Recognizer):
    def __init__(self) -> None:
        super().__init__()
        sizes, self.front = Wav2vec2Base, nn.Sequential()
        for index, (size, stride) in enumerate(sizes.WINDOWS):
            self.front.append(nn.Conv1d(sizes.CHANNELS if index else 1, sizes.CHANNELS, size, stride, bias=False))
            self.front.extend([nn.GELU()] if index else [nn.GroupNorm(sizes.CHANNELS, sizes.CHANNELS), nn.GELU()])
        self.projection = nn.Sequential(nn.LayerNorm(sizes.CHANNELS), nn.Linear(sizes.CHANNELS, sizes.MODEL))
        self.positions = nn.Conv1d(sizes.MODEL, sizes.MODEL, sizes.KERNEL, 1, sizes.KERNEL // 2, groups=sizes.GROUPS)
        self.norm, self.output = nn.LayerNorm(sizes.MODEL), nn.Linear(sizes.MODEL, LABELS + 1)
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(sizes.MODEL, sizes.HEADS, 4 * sizes.MODEL, 0.0, "gelu", batch_first=True)
            for _ in range(sizes.BLOCKS)
        )

    def encoded_lengths(self, frames: Tensor) -> Tensor:
        for size, stride in Wav2vec2Base.WINDOWS:
            frames = (frames - size) // stride + 1
        return frames

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        x = self.projection(self.front(x.mT).mT)
        x = self.norm(x + functional.gelu(self.positions(x.mT)[..., :-1]).mT)
        for block in self.blocks:
            x = block(x, src_key_padding_mask=torch.arange(x.shape[1]) >= lengths[:, None])
        return self.output(x)


def train(model: Recognizer, file: h5py.File, batches: list[list[int]]) -> None:
    optimizer = torch.optim.Adam(model.parameters(), 1e-3)
    lengths = file["seqLengths"][()]
    ends = np.cumsum(lengths, axis=0)

    def padded(entry: str, column: int, indices: list[int]) -> Tensor:
        rows = [file[entry][ends[i, column] - lengths[i, column] : ends[i, column]] for i in indices]
        return nn.utils.rnn.pad_sequence([torch.from_numpy(row) for row in rows], batch_first=True)

    for step, indices in enumerate(batches, 1):
        frames, num_labels = torch.from_numpy(lengths[indices]).T
        encoded = model.encoded_lengths(frames)
        log_probs = model(padded("inputs", 0, indices), encoded).log_softmax(-1).transpose(0, 1)
        loss = functional.ctc_loss(log_probs, padded("targets/data/classes", 1, indices), encoded, num_labels, LABELS)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(f"batch {step}/{len(batches)}: {loss.item():.3f}")


if __name__ == "__main__":
    net, data, plan = sys.argv[1:]
    model = {"blstm_ctc": Blstm, "conformer_ctc": Conformer, "wav2vec2_ctc": Wav2vec2}[net]()
    train(model, h5py.File(data), json.loads(Path(plan).read_text()))
