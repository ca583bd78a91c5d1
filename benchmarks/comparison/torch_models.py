"""The benchmarks' networks in plain, eager PyTorch. Only attention and the losses mask the padding."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.comparison.nets import BLOCKS, CHANNELS, FEATURES, HEADS, HIDDEN, KERNEL, LABELS, MODEL, Wav2vec2Base

CLIPPING = 16


def padding(x: Tensor, lengths: Tensor) -> Tensor:
    return torch.arange(x.shape[1], device=x.device) >= lengths.to(x.device)[:, None]


def ctc_loss(logits: Tensor, lengths: Tensor, labels: Tensor, num_labels: Tensor) -> Tensor:
    log_probs = logits.float().log_softmax(-1).transpose(0, 1)
    return functional.ctc_loss(log_probs, labels, lengths, num_labels, logits.shape[-1] - 1)


class Recognizer(nn.Module):
    def loss(self, x: Tensor, frames: Tensor, labels: Tensor, num_labels: Tensor) -> Tensor:
        lengths = self.encoded_lengths(frames)
        return ctc_loss(self(x, lengths), lengths, labels, num_labels)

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


def feed_forward(size: int, dropout: float) -> nn.Module:
    inner = nn.Linear(size, 4 * size), nn.SiLU(), nn.Dropout(dropout), nn.Linear(4 * size, size)
    return nn.Sequential(nn.LayerNorm(size), *inner, nn.Dropout(dropout))


class ConformerBlock(nn.Module):
    def __init__(self, size: int = MODEL, kernel: int = KERNEL, dropout: float = 0.0) -> None:
        super().__init__()
        self.first, self.last, self.norm = feed_forward(size, dropout), feed_forward(size, dropout), nn.LayerNorm(size)
        self.qkv = nn.Sequential(nn.LayerNorm(size), nn.Linear(size, 3 * size, bias=False))
        self.positions = nn.Embedding(2 * CLIPPING + 1, size // HEADS)
        self.projection, self.dropout = nn.Linear(size, size, bias=False), nn.Dropout(dropout)
        self.gate = nn.Sequential(nn.LayerNorm(size), nn.Linear(size, 2 * size), nn.GLU())
        depthwise = nn.Conv1d(size, size, kernel, padding="same", groups=size)
        self.conv = nn.Sequential(depthwise, nn.BatchNorm1d(size), nn.SiLU())
        self.pointwise = nn.Linear(size, size)

    def forward(self, x: Tensor, is_padding: Tensor) -> Tensor:
        x = x + 0.5 * self.first(x)
        query, key, value = self.qkv(x).unflatten(2, (HEADS, -1)).transpose(1, 2).chunk(3, -1)
        steps = torch.arange(x.shape[1], device=x.device)
        shifts = self.positions((steps - steps[:, None]).clamp(-CLIPPING, CLIPPING) + CLIPPING)
        energy = (query @ key.mT + torch.einsum("bhtk,tsk->bhts", query, shifts)) * key.shape[-1] ** -0.5
        weights = self.dropout(energy.masked_fill(is_padding[:, None, None], -torch.inf).softmax(-1))
        x = x + self.dropout(self.projection((weights @ value).transpose(1, 2).flatten(2)))
        x = x + self.dropout(self.pointwise(self.conv(self.gate(x).mT).mT))
        return self.norm(x + 0.5 * self.last(x))


class Conformer(Recognizer):
    def __init__(self) -> None:
        super().__init__()
        self.front = nn.Sequential(nn.Conv1d(FEATURES, MODEL, 3, 2, 1), nn.ReLU(), nn.Conv1d(MODEL, MODEL, 3, 2, 1))
        self.projection, self.output = nn.Linear(MODEL, MODEL), nn.Linear(MODEL, LABELS + 1)
        self.blocks = nn.ModuleList(ConformerBlock() for _ in range(BLOCKS))

    def encode(self, x: Tensor, lengths: Tensor) -> Tensor:
        x = self.projection(self.front(x.mT).relu().mT)
        is_padding = padding(x, lengths)
        for block in self.blocks:
            x = block(x, is_padding)
        return x

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        return self.output(self.encode(x, lengths))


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
            x = block(x, src_key_padding_mask=padding(x, lengths))
        return self.output(x)


class ConformerAttention(Conformer):
    """Of the size of the model of config/librispeech.py, with its two losses and its dropout."""

    def __init__(self, features: int = 80, labels: int = 1000, size: int = 256, dropout: float = 0.1) -> None:
        nn.Module.__init__(self)
        self.front = nn.Sequential(
            *(nn.Conv1d(features, size, 5, 2, 2), nn.BatchNorm1d(size), nn.ReLU()),
            *(nn.Conv1d(size, size, 5, 2, 2), nn.BatchNorm1d(size), nn.ReLU()),
            *(nn.Conv1d(size, size, 3, 1, 1), nn.BatchNorm1d(size)),
        )
        self.projection, self.output = nn.Linear(size, size), nn.Linear(size, labels + 1)
        self.blocks = nn.ModuleList(ConformerBlock(size, 31, dropout) for _ in range(12))
        self.embedding, self.prediction = nn.Embedding(labels, size), nn.Linear(size, labels)
        layer = nn.TransformerDecoderLayer(size, HEADS, 4 * size, dropout, batch_first=True, norm_first=True)
        self.decoder = nn.TransformerDecoder(layer, 6)

    def loss(self, x: Tensor, frames: Tensor, labels: Tensor, num_labels: Tensor) -> Tensor:
        lengths = self.encoded_lengths(frames)
        encoded, before = self.encode(x, lengths), functional.pad(labels, (1, 0))
        causal = nn.Transformer.generate_square_subsequent_mask(before.shape[1], x.device)
        decoded = self.decoder(
            self.embedding(before), encoded, causal, memory_key_padding_mask=padding(encoded, lengths)
        )
        targets = functional.pad(labels, (0, 1)).masked_fill(padding(before, num_labels + 1), -100)
        attention = functional.cross_entropy(self.prediction(decoded).mT, targets, label_smoothing=0.1)
        return 0.3 * ctc_loss(self.output(encoded), lengths, labels, num_labels) + 0.7 * attention


MODELS = {"blstm_ctc": Blstm, "conformer_ctc": Conformer, "wav2vec2_ctc": Wav2vec2, "librispeech": ConformerAttention}
