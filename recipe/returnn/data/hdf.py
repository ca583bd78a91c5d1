"""RETURNN's HDF5 layout: sequences joined along time, with a table of their tags and lengths."""

from array import array as typed_array
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Self

import h5py
import numpy as np
from numpy.typing import ArrayLike

from recipe.base.errors import DataError
from recipe.base.files import FilePath, atomic_path, reason
from recipe.returnn.data.dataset import Dataset, Stream
from recipe.returnn.data.pool import FilePool
from recipe.returnn.data.tags import PackedStrings, TagIndex
from recipe.returnn.data.vocabulary import LabelTable

_CHUNK_VALUES = 2**14
_BUFFER_BYTES = 2**18
_ARRAY_OVERHEAD_BYTES = 128
_TAGS_AT_ONCE = 2**12
_MAX_CHARACTERS = 1000  # RETURNN takes more to be words, as in Chinese.
_MAX_COMPRESSION = 1100  # Deflate reaches 1032.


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
        self._frame: tuple[int, ...] = () if sparse else (dim,)
        self._dtype = np.dtype("int32" if sparse else "float32")
        self._tags, self._lengths, self._buffer = PackedStrings(), typed_array("i"), list[np.ndarray]()
        self._buffered_bytes = 0

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._file = stack.enter_context(create_hdf(self._path))
            self._inputs = self._file.create_dataset(
                "inputs",
                shape=(0, *self._frame),
                maxshape=(None, *self._frame),
                chunks=(_CHUNK_VALUES,) if self._sparse else (max(1, _CHUNK_VALUES // self._dim), self._dim),
                dtype=self._dtype,
            )
            self._stack = stack.pop_all()
        return self

    def add(self, tag: str, array: ArrayLike) -> None:
        values = np.asarray(array)
        where = f"{self._path}: sequence {tag!r}"
        if not values.ndim or values.shape[1:] != self._frame:
            expected = "[frames]" if self._sparse else f"[frames, {self._dim}]"
            raise DataError(f"{where} has the shape {list(values.shape)}, not {expected}")
        if self._sparse and values.size and (values.dtype.kind not in "iub" or not _within(values, self._dim)):
            raise DataError(f"{where} must hold whole numbers from 0 to {self._dim - 1}")
        self._buffer.append(values.astype(self._dtype))
        self._buffered_bytes += self._buffer[-1].nbytes + _ARRAY_OVERHEAD_BYTES
        self._tags.append(tag)
        self._lengths.append(len(values))
        if self._buffered_bytes >= _BUFFER_BYTES:
            self._flush()

    def _flush(self) -> None:
        if not self._buffer:
            return
        frames, start = np.concatenate(self._buffer), len(self._inputs)
        self._buffer, self._buffered_bytes = [], 0
        self._inputs.resize(start + len(frames), axis=0)
        self._inputs[start:] = frames

    def __exit__(self, *exception: Any) -> None:
        if exception[0] is not None:
            self._stack.__exit__(*exception)
            return
        with self._stack:
            if len(repeats := TagIndex(self._tags).repeats()):
                raise DataError(f"{self._path}: sequence {self._tags[repeats[0]]!r} is repeated")
            self._flush()
            lengths = np.zeros((len(self._lengths), 2), np.int32)  # RETURNN wants a second column, even if unused.
            lengths[:, 0] = self._lengths
            self._file["seqLengths"] = lengths
            tags = self._file.create_dataset("seqTags", shape=(len(lengths),), dtype=h5py.string_dtype())
            for start in range(0, len(tags), _TAGS_AT_ONCE):
                tags[start : start + _TAGS_AT_ONCE] = self._tags[start : start + _TAGS_AT_ONCE]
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


class _Contents:
    """One file's table of contents. Its tags are added to `tags`, and its values stay on disk."""

    def __init__(self, path: FilePath, tags: PackedStrings) -> None:
        self.path, self.first = path, len(tags)
        with reading_hdf(path, "an HDF dataset"), h5py.File(path, "r", locking=False) as file:
            self.entries = {"data": "inputs"} if "inputs" in file else {}
            self.entries |= {key: f"targets/data/{key}" for key in sorted(file.get("targets/data", ()))}
            for name in ("seqTags", "seqLengths", *self.entries.values()):
                _check_size(file[name])
            stored_tags, table = file["seqTags"], file["seqLengths"][()].astype(np.int64)
            table = table[:, None] if table.ndim == 1 else table
            if table.ndim != 2 or len(table) != len(stored_tags) or not 0 < len(self.entries) <= table.shape[1]:
                raise ValueError(f"seqLengths has the shape {table.shape}, which fits neither its tags nor its data")
            for start in range(0, len(table), _TAGS_AT_ONCE):
                for tag in stored_tags[start : start + _TAGS_AT_ONCE]:
                    tags.append(tag.split(b"\0")[0].decode())
            self.frame_shapes = {key: file[entry].shape[1:] for key, entry in self.entries.items()}
            self.offsets: dict[str, np.ndarray] = {}
            for (key, entry), lengths in zip(self.entries.items(), table.T, strict=False):
                frames = len(file[entry])
                if (lengths < 0).any() or (lengths > frames).any() or lengths.sum() != frames:
                    raise ValueError(f"the lengths of {key!r} add up to {lengths.sum()}, but it has {frames} frames")
                self.offsets[key] = np.concatenate([[0], np.cumsum(lengths)])

    def vocabulary(self, key: str) -> LabelTable | None:
        """From the names of the labels, if the file has distinct ones. Single characters are joined without spaces."""
        with reading_hdf(self.path, "an HDF dataset"), h5py.File(self.path, "r", locking=False) as file:
            stored = file.get("labels" if self.entries[key] == "inputs" else f"targets/labels/{key}")
            if stored is None or self.frame_shapes[key] or not h5py.check_string_dtype(stored.dtype):
                return None
            _check_size(stored)
            names = [name.split(b"\0")[0].decode(errors="replace") for name in stored[()]]
        indices = {name: index for index, name in enumerate(names)}
        if not 1 < len(indices) == len(names):
            return None
        are_characters = len(names) < _MAX_CHARACTERS and all(len(name) == 1 for name in names)
        return LabelTable(indices, self.path, separator="" if are_characters else " ")


def _check_size(values: h5py.Dataset) -> None:
    """HDF5 fills in what was never written, so a small file can claim any shape."""
    if not values.is_virtual and values.nbytes > _MAX_COMPRESSION * values.file.id.get_filesize():
        raise ValueError(f"{values.name} has the shape {values.shape}, which is more than the file can hold")


class _OpenFile:
    def __init__(self, contents: _Contents) -> None:
        self._file = h5py.File(contents.path, "r", locking=False)
        self.arrays = {key: self._array(entry) for key, entry in contents.entries.items()}

    def _array(self, entry: str) -> h5py.Dataset:
        if (values := self._file[entry]).compression:
            return values
        del values  # HDF5 shares the cache of an array that is open already.
        # In random order, a cache would fetch a whole chunk for each sequence, and never be asked for it again.
        access = h5py.h5p.create(h5py.h5p.DATASET_ACCESS)
        access.set_chunk_cache(0, 0, 1.0)
        return h5py.Dataset(h5py.h5d.open(self._file.id, entry.encode(), access), readonly=True)

    def close(self) -> None:
        self._file.close()


class HDFDataset(Dataset):
    """The sequences of several files, one after the other. `inputs` is the data key "data"."""

    def __init__(self, files: Sequence[FilePath]) -> None:
        self.tags = tags = PackedStrings()
        self._contents = contents = [_Contents(path, tags) for path in files]
        first = contents[0]
        for file in contents:
            if file.frame_shapes != first.frame_shapes:
                raise DataError(
                    f"{file.path}: its data keys and frame shapes are {file.frame_shapes},"
                    f" but those of {first.path} are {first.frame_shapes}"
                )
        self.streams = {
            key: Stream(np.concatenate([np.diff(file.offsets[key]) for file in contents]), first.vocabulary(key))
            for key in first.entries
        }
        self._firsts = [file.first for file in contents]
        self._files = FilePool(lambda number: _OpenFile(contents[number]))

    def read(self, index: int, key: str) -> np.ndarray:
        number = bisect_right(self._firsts, index) - 1
        file = self._contents[number]
        start, end = file.offsets[key][index - file.first : index - file.first + 2].tolist()
        with self._files.lock, reading_hdf(file.path, "an HDF dataset"):
            return self._files[number].arrays[key][start:end]

    def close(self) -> None:
        self._files.close()
