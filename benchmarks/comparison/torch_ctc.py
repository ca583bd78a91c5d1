"""Trains a CTC network in PyTorch. It runs in the peers' environment, with the arguments NET DATA.hdf BATCHES.json."""

import json
import sys
from pathlib import Path

import h5py
import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.comparison.torch_models import MODELS, Recognizer


def train(model: Recognizer, file: h5py.File, batches: list[list[int]]) -> None:
    optimizer = torch.optim.Adam(model.parameters(), 1e-3)
    lengths = file["seqLengths"][()]
    ends = np.cumsum(lengths, axis=0)

    def padded(entry: str, column: int, indices: list[int]) -> Tensor:
        rows = [file[entry][ends[i, column] - lengths[i, column] : ends[i, column]] for i in indices]
        return nn.utils.rnn.pad_sequence([torch.from_numpy(row) for row in rows], batch_first=True)

    for step, indices in enumerate(batches, 1):
        frames, num_labels = torch.from_numpy(lengths[indices]).T
        loss = model.loss(padded("inputs", 0, indices), frames, padded("targets/data/classes", 1, indices), num_labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(f"batch {step}/{len(batches)}: {loss.item():.3f}")


if __name__ == "__main__":
    net, data, plan = sys.argv[1:]
    train(MODELS[net](), h5py.File(data), json.loads(Path(plan).read_text()))
