"""Damages a file in many ways, and tells how reading it ended. As a script it flips a bit in every byte.

python -m tests.data.damage
"""

import multiprocessing
import signal
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

from recipe.base.errors import DataError
from recipe.returnn.checkpoints.checkpoint import Checkpoint, read_checkpoint, write_checkpoint
from recipe.returnn.checkpoints.history import EpochData
from recipe.returnn.data.hdf import HDFDataset, HDFWriter

RIGHT, REFUSED = "the right values", "an error that names the file"
CPU_SECONDS = 5


def write_features(path):
    """More chunks than fit into the header of their index, which then gets further blocks."""
    random = np.random.default_rng(0)
    with HDFWriter(path, 2**13) as writer:
        for number, frames in enumerate([3, 0, 8]):
            writer.add(f"größe/{number}", random.normal(size=(frames, 2**13)))


def write_labels(path):
    with HDFWriter(path, 9, sparse=True) as writer:
        for number, labels in enumerate([[1, 8, 0], [], [0, 0, 4, 4]]):
            writer.add(f"größe/{number}", labels)


def read_dataset(path):
    with HDFDataset([path]) as dataset:
        values = [dataset.read(index, "data") for index in range(len(dataset))]
        return list(dataset.tags), list(dataset.streams), list(map(_exactly, values))


def write_weights(path):
    """More than 8 arrays in a group, which HDF5 then keeps in a tree."""
    params = {f"layer{number}/W": np.arange(number, dtype=np.float32) for number in range(10)}
    history = {1: EpochData(0.1, {"dev_score": 2.5})}
    write_checkpoint(path, Checkpoint(params=params, optimizer={"count": np.array(7)}, epoch=1, history=history))


def read_weights(path):
    fields = vars(read_checkpoint(path))
    return fields | {name: {k: _exactly(v) for k, v in fields[name].items()} for name in ("params", "optimizer")}


def _exactly(array):
    return array.dtype.str, array.shape, array.tobytes()


KINDS = {
    "features": (write_features, read_dataset),
    "labels": (write_labels, read_dataset),
    "checkpoint": (write_weights, read_weights),
}


def flipped(content, position, bit):
    return content[:position] + bytes([content[position] ^ 1 << bit]) + content[position + 1 :]


def zeroed(content, position, size=512):
    return (content[:position] + bytes(size) + content[position + size :])[: len(content)]


def outcomes(path, read, damage, arguments):
    """How reading ends for `damage(content, *each)` of the arguments. A child reads, since it may hang or crash."""
    content, expected, found = path.read_bytes(), read(path), []
    context = multiprocessing.get_context("fork")
    while len(found) < len(arguments):
        receiver, sender = context.Pipe(duplex=False)
        variants = (damage(content, *each) for each in arguments[len(found) :])
        child = context.Process(target=_read_all, args=(path, read, variants, expected, sender))
        child.start()
        sender.close()
        try:
            while True:
                found.append(receiver.recv())
        except EOFError:
            child.join()
        if child.exitcode:
            found.append("a hang" if child.exitcode == -signal.SIGPROF else "a crash")
    path.write_bytes(content)
    return found


def _read_all(path, read, variants, expected, sender):
    for content in variants:
        path.unlink()  # HDF5 tells files apart by their inodes.
        path.write_bytes(content)
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        try:
            sender.send(RIGHT if read(path) == expected else "wrong values")
        except Exception as error:
            sender.send(REFUSED if isinstance(error, DataError) and str(path) in str(error) else repr(error))


def bytes_to_flip(content):
    """The positions outside long runs of zeros and of features, which hold most bytes and the least variety."""
    values = np.frombuffer(content, np.uint8)
    zeros = np.convolve(values == 0, np.ones(129), "same")
    return np.flatnonzero((zeros > 8) & (zeros < 129))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for kind, (write, read) in KINDS.items():
            write(path := Path(folder, kind))
            size = path.stat().st_size
            positions = bytes_to_flip(path.read_bytes()) if kind == "features" else range(size)
            flips = list(zip(positions, np.random.default_rng(0).integers(8, size=size).tolist(), strict=False))
            print(f"{kind}, {len(flips)} of {size} bytes:", dict(Counter(outcomes(path, read, flipped, flips))))
