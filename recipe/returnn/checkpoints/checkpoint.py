"""Checkpoints: single HDF5 files that are whole or absent. docs/training.md describes the format."""

import json
import os
import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import h5py
import numpy as np

from recipe.base.errors import BoulderError, DataError
from recipe.base.files import FilePath
from recipe.returnn.checkpoints.foreign import FOREIGN_FORMATS
from recipe.returnn.checkpoints.history import EpochData, History
from recipe.returnn.checkpoints.scores import Sums
from recipe.returnn.data.hdf.files import (
    check_size,
    create_group,
    create_hdf,
    has_checksummed_metadata,
    open_hdf,
    reading_hdf,
)

FORMAT = "boulder-checkpoint"
VERSION = 1


class NewerFormatError(BoulderError):
    """The checkpoint is whole, but of a format that a later release introduced."""


@dataclass(kw_only=True)
class EpochSoFar:
    """Progress in an epoch: the sequences done, the sums of their scores, and the batches that weren't skipped."""

    sequences: int = 0
    sums: Sums = field(default_factory=Sums)
    usable_batches: int = 0


@dataclass(frozen=True, kw_only=True)
class Checkpoint:
    """A network's parameters, and the train state that a training needs to resume.

    With the random seed, `epoch` and `step` fix the position in the data and the schedule, and all random numbers.

    Args:
        params: The parameters, under RETURNN's names.
        optimizer: The optimiser's moments, accumulated gradients and counters.
        epoch: The last epoch that was trained. It is finished unless there is `within`.
        step: The number of batches trained.
        history: Each epoch's learning rate and scores.
        network_hash: The hash of the network that the parameters belong to.
        network_epoch: For a file without train state, such as an average, the epoch of that network.
        within: The progress in an unfinished epoch.
    """

    params: dict[str, np.ndarray]
    optimizer: dict[str, np.ndarray] = field(default_factory=dict)
    epoch: int = 0
    step: int = 0
    history: History = field(default_factory=dict)
    network_hash: str = ""
    network_epoch: int = 0
    within: EpochSoFar | None = None

    @property
    def finished_epochs(self) -> int:
        return self.epoch - (self.within is not None)

    @property
    def position(self) -> str:
        """Where the training stands, in words for the log."""
        if self.within is None:
            return f"after epoch {self.epoch}"
        return f"in epoch {self.epoch} (sequences done: {self.within.sequences})"


def checkpoint_path(model: FilePath, epoch: int, *, unfinished: bool = False) -> Path:
    """The file of an epoch, given the config's `model`."""
    return Path(f"{os.fspath(model)}.{epoch:03d}{_suffix(unfinished)}")


def existing_checkpoints(model: FilePath, *, unfinished: bool = False) -> dict[int, Path]:
    """The files that exist for the config's `model`, by rising epoch."""
    folder, prefix = os.path.split(model)
    pattern = re.compile(re.escape(prefix) + r"\.([0-9]{3}|[1-9][0-9]{3,})" + re.escape(_suffix(unfinished)))
    names = os.listdir(folder or ".") if os.path.isdir(folder or ".") else []
    epochs = sorted(int(match[1]) for match in map(pattern.fullmatch, names) if match)
    return {epoch: checkpoint_path(model, epoch, unfinished=unfinished) for epoch in epochs}


def finished_checkpoints(model: FilePath) -> dict[int, Path]:
    """The files of finished epochs in any format, by rising epoch. Ours wins where two formats have the same epoch."""
    foreign = {epoch: path for each in FOREIGN_FORMATS for epoch, path in each.existing(model).items()}
    return dict(sorted((foreign | existing_checkpoints(model)).items()))


def resumable_checkpoints(model: FilePath, num_epochs: int) -> list[Path]:
    """The files that a training could go on from, the latest first."""
    found = [
        (-epoch, unfinished, path)
        for unfinished in (False, True)
        for epoch, path in existing_checkpoints(model, unfinished=unfinished).items()
        if epoch <= num_epochs
    ]
    return [path for *_, path in sorted(found)]


def _suffix(unfinished: bool) -> str:
    return ".unfinished.h5" if unfinished else ".h5"


def write_checkpoint(path: FilePath, checkpoint: Checkpoint) -> None:
    """Writes a checkpoint atomically, with checksums.

    Args:
        path: The file, by convention ending in .h5.
        checkpoint: What to write. `Checkpoint(params={"output/W": array})` is enough for a config's `load`.
    """
    state = {
        "epoch": checkpoint.epoch,
        "step": checkpoint.step,
        "network_hash": checkpoint.network_hash,
        "network_epoch": checkpoint.network_epoch,
        "history": {epoch: vars(data) for epoch, data in checkpoint.history.items()},
        "within": None if checkpoint.within is None else asdict(checkpoint.within),
    }
    with create_hdf(path) as file:
        file.attrs.update(format=FORMAT, version=VERSION)
        _write_array(file, "state", np.frombuffer(json.dumps(state, sort_keys=True).encode(), np.uint8))
        for group_name, arrays in (("params", checkpoint.params), ("optimizer", checkpoint.optimizer)):
            group = create_group(file, group_name)
            for name, array in sorted(arrays.items()):
                _write_array(group, quote(name, safe=""), np.asarray(array))


def read_checkpoint(path: FilePath, *, optimizer: bool = True) -> Checkpoint:
    """Reads a checkpoint of Boulder's or RETURNN's. A damaged file is a `DataError` that names it.

    Args:
        path: The file. As in RETURNN, the extension may be left out.
        optimizer: Whether to read the optimiser's state too, which is often twice the size of the parameters.

    Example:
        weights = read_checkpoint("models/epoch.020.h5").params["output/W"]
    """
    if not os.path.exists(path) and os.path.exists(f"{path}.h5"):
        path = f"{path}.h5"
    for foreign in FOREIGN_FORMATS:
        if (checkpoint := foreign.read(path)) is not None:
            return checkpoint
    with reading_hdf(path, "a checkpoint"), open_hdf(path) as file:
        _check_format(file, path)
        state = json.loads(_read_array(file["state"]).tobytes())
        within = state.get("within")
        return Checkpoint(
            params=_read_group(file["params"]),
            optimizer=_read_group(file["optimizer"]) if optimizer else {},
            epoch=state["epoch"],
            step=state["step"],
            history={int(epoch): EpochData(**data) for epoch, data in state["history"].items()},
            network_hash=state["network_hash"],
            network_epoch=state.get("network_epoch", 0),
            within=None if within is None else EpochSoFar(**within | {"sums": Sums(**within["sums"])}),
        )


def _check_format(file: h5py.File, path: FilePath) -> None:
    # The value of "format" is never read: it lies in a heap without a checksum, on whose damage HDF5 can loop for ever.
    if not ("format" in file.attrs and "version" in file.attrs and "state" in file):
        raise ValueError("it is damaged, or some other HDF5 file")
    version = file.attrs["version"]
    if version > VERSION and has_checksummed_metadata(file):
        raise NewerFormatError(f"{path}: has format version {version}. It needs a newer Boulder.")
    if version != VERSION:
        raise ValueError("its version number is damaged")


def average_checkpoints(paths: Sequence[FilePath]) -> Checkpoint:
    """The mean of several checkpoints' parameters, without train state.

    Args:
        paths: Checkpoints of the same network. Parameters that aren't floats are taken from the last.
    """
    if not paths:
        raise BoulderError("there are no checkpoints to average")
    last = read_checkpoint(paths[-1], optimizer=False)
    sums = {name: array.astype(np.float64) for name, array in last.params.items() if array.dtype.kind == "f"}
    for path in paths[:-1]:
        params = read_checkpoint(path, optimizer=False).params
        if differing := _shapes(params) ^ _shapes(last.params):
            raise DataError(f"{path} and {paths[-1]} can't be averaged: they differ in {min(differing)[0]!r}")
        for name in sums:
            sums[name] += params[name]
    means = {name: np.asarray(total / len(paths), last.params[name].dtype) for name, total in sums.items()}
    epoch = last.epoch or last.network_epoch
    return Checkpoint(params=last.params | means, network_hash=last.network_hash, network_epoch=epoch)


def _shapes(params: Mapping[str, np.ndarray]) -> set[tuple[str, Any]]:
    return {(name, array.shape) for name, array in params.items()}


def _write_array(group: h5py.Group, name: str, array: np.ndarray) -> None:
    group.create_dataset(name, data=array).attrs["crc32"] = zlib.crc32(array.tobytes())


def _read_array(dataset: h5py.Dataset) -> np.ndarray:
    check_size(dataset)
    array = np.asarray(dataset[()])
    if zlib.crc32(array.tobytes()) != dataset.attrs["crc32"]:
        raise ValueError(f"the checksum of {unquote(dataset.name)} is wrong")
    return array


def _read_group(group: h5py.Group) -> dict[str, np.ndarray]:
    # Not `for name in group`: HDF5 1.14 sorts the names in a table, and crashes on freeing it if the group is damaged.
    names: list[bytes] = []
    group.id.links.iterate(names.append, order=h5py.h5.ITER_NATIVE)
    return {unquote(name): _read_array(group[name]) for name in sorted(names)}
