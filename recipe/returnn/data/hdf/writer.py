"""Writing HDF datasets, with a checksum for each sequence."""

from array import array as typed_array
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any, Self

import h5py
import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from recipe.base.errors import DataError
from recipe.base.files import FilePath
from recipe.returnn.data.hdf.files import CHECKSUMS, create_hdf, open_hdf, reading_hdf, sequence_checksum
from recipe.returnn.data.hdf.reader import HDFDataset
from recipe.returnn.data.tags import PackedStrings, TagIndex

_CHUNK_VALUES = 2**14
_TABLE_CHUNK_ROWS = 2**9
_BUFFER_BYTES = 2**18
_ARRAY_OVERHEAD_BYTES = 128


class HDFWriter:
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
        self._path, self._dim, self._sparse, self._origin = path, dim, sparse, origin
        self._frame_shape: tuple[int, ...] = () if sparse else (dim,)
        self._dtype = np.dtype("<i4" if sparse else "<f4")
        self._tags, self._lengths, self._checksums = PackedStrings(), typed_array("i"), typed_array("Q")
        self._buffer: list[np.ndarray] = []
        self._buffered_bytes = 0
        self._extra_buffers: dict[str, list[np.ndarray]] = {}
        self._extra_lengths: dict[str, typed_array[int]] = {}

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._file = stack.enter_context(create_hdf(self._path))
            self._inputs = self._file.create_dataset(
                "inputs",
                shape=(0, *self._frame_shape),
                maxshape=(None, *self._frame_shape),
                chunks=(_CHUNK_VALUES,) if self._sparse else (max(1, _CHUNK_VALUES // self._dim), self._dim),
                dtype=self._dtype,
            )
            self._stack = stack.pop_all()
        return self

    def add(self, tag: str, array: ArrayLike, extra: Mapping[str, np.ndarray] | None = None) -> None:
        """Appends a sequence.

        Args:
            tag: The sequence's name, which must be unique in the file.
            array: Its values. It may have no frames, as the labels of a silent utterance.
            extra: The frames of further data keys. All sequences have the same keys, frame shapes and dtypes.
        """
        values = np.asarray(array)
        values = values.reshape(0, *self._frame_shape) if values.shape == (0,) else values
        where = f"{self._path}: sequence {tag!r}"
        if "\0" in tag:
            raise DataError(f"{where} has a NUL character in its tag")
        if not values.ndim or values.shape[1:] != self._frame_shape:
            expected = "[frames]" if self._sparse else f"[frames, {self._dim}]"
            raise DataError(f"{where} has the shape {list(values.shape)}, not {expected}")
        if self._sparse and values.size and not _are_labels(values, self._dim):
            raise DataError(f"{where} must hold whole numbers from 0 to {self._dim - 1}")
        values = values.astype(self._dtype)
        self._add_extra(extra or {}, where)
        self._tags.append(tag)
        self._lengths.append(len(values))
        self._checksums.append(sequence_checksum(values))
        self._buffer.append(values)
        self._buffered_bytes += values.nbytes + _ARRAY_OVERHEAD_BYTES
        if self._buffered_bytes >= _BUFFER_BYTES:
            self._flush()

    def _add_extra(self, extra: Mapping[str, np.ndarray], where: str) -> None:
        if not len(self._tags):
            for key, frames in sorted(extra.items()):
                self._create_extra(key, frames)
        if extra.keys() != self._extra_buffers.keys() or any(
            frames.shape[1:] != self._file["targets/data"][key].shape[1:] for key, frames in extra.items()
        ):
            raise DataError(f"{where} has other data keys or frame shapes than the first")
        for key, frames in extra.items():
            self._extra_buffers[key].append(frames)
            self._extra_lengths[key].append(len(frames))
            self._buffered_bytes += frames.nbytes + _ARRAY_OVERHEAD_BYTES

    def _create_extra(self, key: str, frames: np.ndarray) -> None:
        shape = frames.shape[1:]
        self._file.create_dataset(
            f"targets/data/{key}", (0, *shape), frames.dtype, maxshape=(None, *shape), fletcher32=True
        )
        # RETURNN looks up each key's dim, number of axes and labels.
        self._file.require_group("targets/size").attrs[key] = [shape[-1] if shape else 1, frames.ndim]
        self._file.create_dataset(f"targets/labels/{key}", data=[b"dummy-label"], dtype="S12")
        self._extra_buffers[key], self._extra_lengths[key] = [], typed_array("i")

    def __exit__(self, *exception: Any) -> None:
        if exception[0] is not None:
            self._stack.__exit__(*exception)
            return
        with self._stack:
            if len(repeats := TagIndex(self._tags).repeats()):
                raise DataError(f"{self._path}: sequence {self._tags[repeats[0]]!r} is repeated")
            self._flush()
            self._write_tables()
            if self._origin:
                self._file.attrs["origin"] = np.bytes_(self._origin.encode())

    def _flush(self) -> None:
        if not self._buffer:
            return
        extra = [(self._file["targets/data"][key], buffer) for key, buffer in self._extra_buffers.items()]
        for array, buffer in [(self._inputs, self._buffer), *extra]:
            frames, start = np.concatenate(buffer), len(array)
            buffer.clear()
            array.resize(start + len(frames), axis=0)
            array[start:] = frames
        self._buffered_bytes = 0

    def _write_tables(self) -> None:
        count = len(self._tags)
        self._table(CHECKSUMS, "<u8")[:] = np.array(self._checksums)
        # RETURNN wants a second column of lengths, even without targets.
        columns = [self._lengths, *(self._extra_lengths.values() or [np.zeros(count, np.int32)])]
        self._table("seqLengths", "<i4", len(columns))[:] = np.column_stack(columns)
        # Of fixed length, because HDF5 keeps strings of variable length in a heap that has no checksum.
        dtype = h5py.string_dtype(length=max((len(tag.encode()) for tag in self._tags), default=0) + 1)
        tags = self._table("seqTags", dtype)
        for start in range(0, count, _TABLE_CHUNK_ROWS):
            rows = slice(start, start + _TABLE_CHUNK_ROWS)
            tags[rows] = np.array([tag.encode() for tag in self._tags[rows]], dtype)
        self._file.create_dataset("labels", shape=(0,), dtype="S5")
        self._file.attrs.update(
            inputPattSize=self._dim, numLabels=self._dim, numDims=1, numSeqs=count, numTimesteps=len(self._inputs)
        )

    def _table(self, name: str, dtype: DTypeLike, *columns: int) -> h5py.Dataset:
        """A row for each sequence. Deflate removes the tags' padding, and fails on zeroed chunks, unlike Fletcher."""
        shape, chunks = (len(self._tags), *columns), (_TABLE_CHUNK_ROWS, *columns)
        return self._file.create_dataset(
            name, shape, dtype, maxshape=(None, *columns), chunks=chunks, compression="gzip", fletcher32=True
        )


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
