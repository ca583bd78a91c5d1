"""Writing HDF datasets, with a checksum for each sequence."""

import math
from array import array as typed_array
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Self

import h5py
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from recipe.base.errors import DataError
from recipe.base.files import FilePath
from recipe.returnn.data.hdf.files import CHECKSUMS, create_group, create_hdf, open_hdf, reading_hdf, sequence_checksum
from recipe.returnn.data.hdf.reader import HDFDataset
from recipe.returnn.data.tags import PackedStrings, TagIndex

_CHUNK_VALUES = 2**14
_TABLE_CHUNK_ROWS = 2**9
_BUFFER_BYTES = 2**18
_ARRAY_OVERHEAD_BYTES = 128


@dataclass(frozen=True)
class StoredKey:
    """How a file stores one data key.

    Args:
        dim: The number of features a frame, or of labels. None is an unknown number of labels, and is stored as 1.
        frame_shape: The shape of a frame. Labels have ().
        dtype: The type of the values.
        labels: The names of the labels, if they have any.
    """

    dim: int | None
    frame_shape: tuple[int, ...]
    dtype: np.dtype
    labels: Sequence[str] = ()


class MultiKeyWriter:
    """Like `HDFWriter`, for several data keys of any type. "data" goes to `inputs`, and the others to `targets`."""

    def __init__(self, path: FilePath, keys: Mapping[str, StoredKey], *, origin: str = "") -> None:
        self._path, self._keys, self._origin = path, dict(keys), origin
        self._tags, self._checksums = PackedStrings(), typed_array("Q")
        self._arrays: dict[str, h5py.Dataset] = {}
        self._lengths: dict[str, typed_array[int]] = {}
        self._buffers: dict[str, list[np.ndarray]] = {}
        self._buffered_bytes = 0

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._file = stack.enter_context(create_hdf(self._path))
            for key, stored in list(self._keys.items()):
                self._create_key(key, stored)
            self._stack = stack.pop_all()
        return self

    def _create_key(self, key: str, stored: StoredKey) -> None:
        is_target, shape = key != "data", stored.frame_shape
        if is_target and "targets" not in self._file:
            for group in ("targets", "targets/data", "targets/size", "targets/labels"):
                create_group(self._file, group)
        self._keys[key], self._lengths[key], self._buffers[key] = stored, typed_array("i"), []
        self._arrays[key] = self._file.create_dataset(
            f"targets/data/{key}" if is_target else "inputs",
            shape=(0, *shape),
            maxshape=(None, *shape),
            chunks=(max(1, _CHUNK_VALUES // math.prod(shape)), *shape),
            dtype=stored.dtype,
            fletcher32=is_target,  # The inputs have a checksum for each sequence instead.
        )

    def add_keys(self, tag: str, arrays: Mapping[str, ArrayLike]) -> None:
        """Appends a sequence, with an array for each data key."""
        where = f"{self._path}: sequence {tag!r}"
        if "\0" in tag:
            raise DataError(f"{where} has a NUL character in its tag")
        if arrays.keys() != self._keys.keys():
            raise DataError(f"{where} has other data keys than the first")
        checked = {key: _checked(arrays[key], stored, where) for key, stored in self._keys.items()}
        self._tags.append(tag)
        if "data" in checked:
            self._checksums.append(sequence_checksum(checked["data"]))
        for key, values in checked.items():
            self._lengths[key].append(len(values))
            self._buffers[key].append(values)
            self._buffered_bytes += values.nbytes + _ARRAY_OVERHEAD_BYTES
        if self._buffered_bytes >= _BUFFER_BYTES:
            self._flush()

    def __exit__(self, *exception: Any) -> None:
        if exception[0] is not None:
            self._stack.__exit__(*exception)
            return
        with self._stack:
            if len(repeats := TagIndex(self._tags).repeats()):
                raise DataError(f"{self._path}: sequence {self._tags[repeats[0]]!r} is repeated")
            self._flush()
            self._write_tables()
            self._describe_keys()
            if self._origin:
                self._file.attrs["origin"] = np.bytes_(self._origin.encode())

    def _flush(self) -> None:
        for key, buffer in self._buffers.items():
            if buffer:
                frames, array = np.concatenate(buffer), self._arrays[key]
                buffer.clear()
                start = len(array)
                array.resize(start + len(frames), axis=0)
                array[start:] = frames
        self._buffered_bytes = 0

    def _write_tables(self) -> None:
        count = len(self._tags)
        if "data" in self._keys:
            self._table(CHECKSUMS, "<u8")[:] = np.array(self._checksums)
        order = sorted(self._keys, key=lambda key: (key != "data", key))
        columns: list[ArrayLike] = [self._lengths[key] for key in order]
        if self._keys.keys() == {"data"}:  # RETURNN wants a second column of lengths, even without targets.
            columns.append(np.zeros(count, np.int32))
        self._table("seqLengths", "<i4", len(columns))[:] = np.column_stack(columns)
        # Of fixed length, because HDF5 keeps strings of variable length in a heap that has no checksum.
        dtype = h5py.string_dtype(length=max((len(tag.encode()) for tag in self._tags), default=0) + 1)
        tags = self._table("seqTags", dtype)
        for start in range(0, count, _TABLE_CHUNK_ROWS):
            rows = slice(start, start + _TABLE_CHUNK_ROWS)
            tags[rows] = np.array([tag.encode() for tag in self._tags[rows]], dtype)

    def _describe_keys(self) -> None:
        for key, stored in self._keys.items():
            names = stored.labels or (() if key == "data" else ["dummy-label"])  # RETURNN looks up a target's labels.
            labels = np.array([name.encode() for name in names], "S" if names else "S5")
            self._file.create_dataset("labels" if key == "data" else f"targets/labels/{key}", data=labels)
            if key != "data":
                self._file["targets/size"].attrs[key] = stored.dim or 1, 1 + len(stored.frame_shape)
        key = "data" if "data" in self._keys else min(self._keys)
        first = self._keys[key]
        sizes = {"numSeqs": len(self._tags), "numTimesteps": len(self._arrays[key])}
        self._file.attrs.update(inputPattSize=first.dim or 1, numLabels=first.dim or 1, numDims=1, **sizes)

    def _table(self, name: str, dtype: DTypeLike, *columns: int) -> h5py.Dataset:
        """A row for each sequence. Deflate removes the tags' padding, and fails on zeroed chunks, unlike Fletcher."""
        shape, chunks = (len(self._tags), *columns), (_TABLE_CHUNK_ROWS, *columns)
        return self._file.create_dataset(
            name, shape, dtype, maxshape=(None, *columns), chunks=chunks, compression="gzip", fletcher32=True
        )


class HDFWriter(MultiKeyWriter):
    """Writes sequences to a file that `HDFDataset` reads, here and in RETURNN.

    Use it in a `with` block. The file appears only when the block ends without an error.

    Args:
        path: The file to write.
        dim: The number of features a frame, or with `sparse` the number of labels.
        sparse: Sequences are int32 labels of the shape [frames], and not float32 features of the shape [frames, dim].
        origin: What made the data, such as a job's id. It is stored as the attribute `origin`, which a copy keeps.

    Example:
        with HDFWriter("features.hdf", dim=40) as writer:
            writer.add("corpus/recording/1", features)
    """

    def __init__(self, path: FilePath, dim: int, sparse: bool = False, *, origin: str = "") -> None:
        stored = StoredKey(dim, (), np.dtype("<i4")) if sparse else StoredKey(dim, (dim,), np.dtype("<f4"))
        super().__init__(path, {"data": stored}, origin=origin)

    def add(self, tag: str, array: ArrayLike, extra: Mapping[str, np.ndarray] | None = None) -> None:
        """Appends a sequence.

        Args:
            tag: The sequence's name, which must be unique in the file.
            array: Its values. It may have no frames, as the labels of a silent utterance.
            extra: The frames of further data keys. All sequences have the same keys, frame shapes and dtypes.
        """
        extra = extra or {}
        for key in () if len(self._tags) else sorted(extra.keys() - self._keys.keys()):
            shape = extra[key].shape[1:]
            self._create_key(key, StoredKey(shape[-1] if shape else None, shape, extra[key].dtype))
        self.add_keys(tag, {**extra, "data": array})


def _checked(array: ArrayLike, stored: StoredKey, where: str) -> np.ndarray:
    values = np.asarray(array)
    values = values.reshape(0, *stored.frame_shape) if values.shape == (0,) else values
    if not values.ndim or values.shape[1:] != stored.frame_shape:
        expected = ", ".join(map(str, ["frames", *stored.frame_shape]))
        raise DataError(f"{where} has the shape {list(values.shape)}, not [{expected}]")
    holds_labels = not stored.frame_shape and stored.dtype.kind in "iu"
    if holds_labels and stored.dim is not None and values.size and not _are_labels(values, stored.dim):
        raise DataError(f"{where} must hold whole numbers from 0 to {stored.dim - 1}")
    return values.astype(stored.dtype)


def _are_labels(values: np.ndarray, num_labels: int) -> bool:
    return bool(values.dtype.kind in "iub" and values.min() >= 0 and values.max() < num_labels)


def join_hdf(path: FilePath, parts: Sequence[FilePath]) -> None:
    """Writes the sequences of several files from `HDFWriter` into one, and verifies them on the way."""
    with reading_hdf(parts[0], "an HDF dataset"), open_hdf(parts[0]) as first:
        dim, sparse = int(first.attrs["inputPattSize"]), first["inputs"].ndim == 1
        origin = bytes(first.attrs.get("origin", b"")).decode()
    with HDFDataset(parts) as dataset, HDFWriter(path, dim, sparse, origin=origin) as writer:
        for index, tag in enumerate(dataset.tags):
            writer.add(tag, dataset.read(index, "data"))
