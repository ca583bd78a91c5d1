"""RETURNN's HDF5 layout: sequences joined along time, with a table of their tags and lengths."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Self

import h5py
import numpy as np
from numpy.typing import ArrayLike

from recipe.returnn.data.dataset import Dataset, Stream
from recipe.returnn.data.files import DataError, FilePath, atomic_path, reason

_CHUNK_VALUES = 2**14
_MAX_OPEN_FILES = 64


@contextmanager
def reading_hdf(path: FilePath, what: str) -> Iterator[None]:
    """Turns whatever h5py raises on a missing, damaged or foreign file into an error that names it."""
    try:
        yield
    except (OSError, KeyError, ValueError, TypeError, IndexError, RuntimeError, AttributeError) as error:
        raise DataError(f"{path}: can't be read as {what}: {reason(error)}") from None


@contextmanager
def create_hdf(path: FilePath) -> Iterator[h5py.File]:
    """A new file that appears under `path` only once it is whole."""
    # Through a Python file, a full disk is a plain OSError, and HDF5 needs no locks from the file system.
    with atomic_path(path) as partial, partial.open("w+b") as raw, h5py.File(raw, "w") as file:
        yield file


class HDFWriter:
    """Writes sequences of shape [frames, dim], or with `sparse` sequences of indices below `dim`."""

    def __init__(self, path: FilePath, dim: int, sparse: bool = False) -> None:
        self._path, self._dim, self._sparse = path, dim, sparse
        self._lengths: dict[str, int] = {}

    def __enter__(self) -> Self:
        frame = () if self._sparse else (self._dim,)
        with ExitStack() as stack:
            self._file = stack.enter_context(create_hdf(self._path))
            self._inputs = self._file.create_dataset(
                "inputs",
                shape=(0, *frame),
                maxshape=(None, *frame),
                chunks=(_CHUNK_VALUES,) if self._sparse else (max(1, _CHUNK_VALUES // self._dim), self._dim),
                dtype=np.int32 if self._sparse else np.float32,
            )
            self._stack = stack.pop_all()
        return self

    def add(self, tag: str, array: ArrayLike) -> None:
        values = np.asarray(array)
        where = f"{self._path}: sequence {tag!r}"
        if tag in self._lengths:
            raise DataError(f"{where} is repeated")
        if values.ndim != self._inputs.ndim or values.shape[1:] != self._inputs.shape[1:]:
            expected = "[frames]" if self._sparse else f"[frames, {self._dim}]"
            raise DataError(f"{where} has the shape {list(values.shape)}, not {expected}")
        if self._sparse and values.size and (values.dtype.kind not in "iub" or not _within(values, self._dim)):
            raise DataError(f"{where} must hold whole numbers from 0 to {self._dim - 1}")
        start = len(self._inputs)
        self._inputs.resize(start + len(values), axis=0)
        self._inputs[start:] = values.astype(self._inputs.dtype, copy=False)
        self._lengths[tag] = len(values)

    def __exit__(self, *exception: Any) -> None:
        if exception[0] is not None:
            self._stack.__exit__(*exception)
            return
        with self._stack:
            lengths = np.zeros((len(self._lengths), 2), np.int32)  # RETURNN wants a second column, even if unused.
            lengths[:, 0] = list(self._lengths.values())
            self._file["seqLengths"] = lengths
            self._file.create_dataset("seqTags", data=np.array(list(self._lengths), dtype=h5py.string_dtype()))
            self._file.create_dataset("labels", shape=(0,), dtype="S5")
            self._file.attrs.update(
                inputPattSize=self._dim,
                numLabels=self._dim,
                numDims=1,
                numSeqs=len(lengths),
                numTimesteps=len(self._inputs),
            )


def _within(indices: np.ndarray, dim: int) -> bool:
    return bool(indices.min() >= 0 and indices.max() < dim)


class _File:
    """One file's table of contents. The values stay on disk."""

    def __init__(self, path: FilePath) -> None:
        self.path = path
        self._file: h5py.File | None = None
        self._arrays: dict[str, h5py.Dataset] = {}
        with reading_hdf(path, "an HDF dataset"), h5py.File(path, "r", locking=False) as file:
            self.tags = [tag.split(b"\0")[0].decode() for tag in file["seqTags"][()]]
            table = file["seqLengths"][()].astype(np.int64)
            table = table[:, None] if table.ndim == 1 else table
            self._entries = {"data": "inputs"} if "inputs" in file else {}
            self._entries |= {key: f"targets/data/{key}" for key in sorted(file.get("targets/data", ()))}
            if len(table) != len(self.tags) or not 0 < len(self._entries) <= table.shape[1]:
                raise ValueError(f"seqLengths has the shape {table.shape}, which fits neither its tags nor its data")
            self.lengths = {key: table[:, column] for column, key in enumerate(self._entries)}
            self.frame_shapes = {key: file[entry].shape[1:] for key, entry in self._entries.items()}
            for key, lengths in self.lengths.items():
                frames = len(file[self._entries[key]])
                if (lengths < 0).any() or lengths.sum() != frames:
                    raise ValueError(f"the lengths of {key!r} add up to {lengths.sum()}, but it has {frames} frames")
        self._ends = {key: np.cumsum(lengths) for key, lengths in self.lengths.items()}

    def read(self, index: int, key: str) -> np.ndarray:
        end = int(self._ends[key][index])
        with reading_hdf(self.path, "an HDF dataset"):
            if self._file is None:
                self._file = h5py.File(self.path, "r", locking=False)
                self._arrays = {key: self._file[entry] for key, entry in self._entries.items()}
            return self._arrays[key][end - int(self.lengths[key][index]) : end]

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
            self._file = None


class HDFDataset(Dataset):
    """The sequences of several files, one after the other. `inputs` is the data key "data"."""

    def __init__(self, files: Sequence[FilePath]) -> None:
        self._files = [_File(path) for path in files]
        first = self._files[0]
        for file in self._files:
            if file.frame_shapes != first.frame_shapes:
                raise DataError(
                    f"{file.path}: its data keys and frame shapes are {file.frame_shapes},"
                    f" but those of {first.path} are {first.frame_shapes}"
                )
        self.tags = [tag for file in self._files for tag in file.tags]
        self.streams = {
            key: Stream(np.concatenate([file.lengths[key] for file in self._files])) for key in first.lengths
        }
        self._starts = np.cumsum([0] + [len(file.tags) for file in self._files])
        self._open: dict[_File, None] = {}  # The least recently used comes first.

    def read(self, index: int, key: str) -> np.ndarray:
        number = int(np.searchsorted(self._starts, index, side="right")) - 1
        file = self._files[number]
        self._open[file] = self._open.pop(file, None)
        if len(self._open) > _MAX_OPEN_FILES:
            oldest = next(iter(self._open))
            oldest.close()
            del self._open[oldest]
        return file.read(index - self._starts[number], key)

    def close(self) -> None:
        for file in self._open:
            file.close()
        self._open.clear()
