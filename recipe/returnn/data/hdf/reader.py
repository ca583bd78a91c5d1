"""HDFDataset: reading sequences from HDF files in any order."""

import os
from bisect import bisect_right
from collections.abc import Sequence

import h5py
import numpy as np

from recipe.base.errors import DataError
from recipe.base.files import FilePath
from recipe.returnn.data.dataset import Dataset, FilePool, Stream
from recipe.returnn.data.hdf.extents import Extents
from recipe.returnn.data.hdf.files import CHECKSUMS, check_size, open_hdf, read_strings, reading_hdf, sequence_checksum
from recipe.returnn.data.tags import PackedStrings
from recipe.returnn.data.vocabulary import LabelTable

_MAX_CHARACTERS = 1000  # RETURNN takes more single characters than this to be words, as in Chinese.


class HDFDataset(Dataset):
    """The sequences of HDF files that Boulder or RETURNN wrote, one file after the other.

    A file's array `inputs` is the data key "data", and each array in `targets/data` is a key of its own name.

    Args:
        files: The files. The first says which data keys there are.

    Example:
        with HDFDataset(["features.hdf"]) as dataset:
            for index, tag in enumerate(dataset.tags):
                features = dataset.read(index, "data")
    """

    def __init__(self, files: Sequence[FilePath]) -> None:
        self.tags = tags = PackedStrings()
        self._contents = contents = [_Contents(path, tags) for path in files]
        first = contents[0]
        for file in contents:
            if not first.frame_shapes.items() <= file.frame_shapes.items():
                raise DataError(
                    f"{file.path}: its data keys and frame shapes are {file.frame_shapes},"
                    f" but those of {first.path} are {first.frame_shapes}"
                )
        self.streams = {
            key: Stream(np.concatenate([np.diff(file.offsets[key]) for file in contents]), first.vocabulary(key))
            for key in first.arrays
        }
        self._first_indices = [file.first_index for file in contents]
        self._files = FilePool(lambda number: _OpenFile(contents[number]))

    def read(self, index: int, key: str) -> np.ndarray:
        number = bisect_right(self._first_indices, index) - 1
        file = self._contents[number]
        row = index - file.first_index
        start, end = file.offsets[key][row : row + 2].tolist()
        try:
            values = self._read_rows(number, key, start, end)
        except Exception:
            with reading_hdf(file.path, "an HDF dataset"):  # Entered only now: it takes a tenth of a short read's time.
                raise
        if key == "data" and file.checksums is not None and sequence_checksum(values) != file.checksums.item(row):
            raise DataError(
                f"{file.path}: is damaged: sequence {self.tags[index]!r} doesn't match its checksum."
                f" If you changed the values on purpose, delete the file's array {CHECKSUMS}."
            )
        return values

    def close(self) -> None:
        self._files.close()

    def _read_rows(self, number: int, key: str, start: int, end: int) -> np.ndarray:
        """Features with checksums are read outside the lock, so that several threads can wait for the disk at once."""
        with self._files.lock:
            file = self._files[number]
            if key != "data" or (extents := self._contents[number].extents) is None:
                return np.asarray(file.arrays[key][start:end])
            descriptor = os.dup(file.descriptor)  # The pool may close the file meanwhile.
        try:
            return extents.read(descriptor, start, end)
        finally:
            os.close(descriptor)


class _Contents:
    """One file's table of contents. Its tags are appended to `tags`, and its values stay on disk."""

    def __init__(self, path: FilePath, tags: PackedStrings) -> None:
        self.path, self.first_index = path, len(tags)
        with reading_hdf(path, "an HDF dataset"), open_hdf(path) as file:
            self.arrays = {"data": "inputs"} if "inputs" in file else {}
            self.arrays |= {key: f"targets/data/{key}" for key in sorted(file.get("targets/data", ()))}
            for name in ("seqLengths", *self.arrays.values()):
                check_size(file[name])
            for tag in read_strings(file["seqTags"]):
                tags.append(tag.decode())
            count = len(tags) - self.first_index
            self.frame_shapes = {key: file[name].shape[1:] for key, name in self.arrays.items()}
            self.offsets = self._read_offsets(file, count)
            self.checksums: np.ndarray | None = None
            self.extents: Extents | None = None
            if CHECKSUMS in file:
                if file[CHECKSUMS].shape != (count,):
                    raise ValueError(f"{CHECKSUMS} has the shape {file[CHECKSUMS].shape}, but there are {count} tags")
                self.checksums = file[CHECKSUMS][()]
                self.extents = Extents.of(file["inputs"]) if "data" in self.arrays else None

    def _read_offsets(self, file: h5py.File, count: int) -> dict[str, np.ndarray]:
        """By data key, the frame at which each sequence starts, and the end of the last."""
        table = file["seqLengths"][()].astype(np.int64)
        if table.ndim == 1:  # Early RETURNN stored one length for all keys.
            table = table[:, None].repeat(len(self.arrays), axis=1)
        if table.ndim != 2 or len(table) != count or not 0 < len(self.arrays) <= table.shape[1]:
            raise ValueError(f"seqLengths has the shape {table.shape}, which fits neither its tags nor its data")
        offsets = {}
        for (key, name), lengths in zip(self.arrays.items(), table.T, strict=False):
            frames = len(file[name])
            if (lengths < 0).any() or (lengths > frames).any() or lengths.sum() != frames:
                raise ValueError(f"the lengths of {key!r} add up to {lengths.sum()}, but it has {frames} frames")
            offsets[key] = np.concatenate([[0], np.cumsum(lengths)])
        return offsets

    def vocabulary(self, key: str) -> LabelTable | None:
        """The vocabulary of a data key, if the file gives its labels distinct names."""
        with reading_hdf(self.path, "an HDF dataset"), open_hdf(self.path) as file:
            name = "labels" if self.arrays[key] == "inputs" else f"targets/labels/{key}"
            if name not in file or self.frame_shapes[key] or not h5py.check_string_dtype(file[name].dtype):
                return None
            labels = [label.decode(errors="replace") for label in read_strings(file[name])]
        indices = {label: index for index, label in enumerate(labels)}
        if not 1 < len(indices) == len(labels):
            return None
        are_characters = len(labels) < _MAX_CHARACTERS and all(len(label) == 1 for label in labels)
        return LabelTable(indices, self.path, separator="" if are_characters else " ")


class _OpenFile:
    def __init__(self, contents: _Contents) -> None:
        self._file = open_hdf(contents.path)
        self.descriptor: int = self._file.id.get_vfd_handle()
        self.arrays = {key: self._open_array(name) for key, name in contents.arrays.items()}

    def _open_array(self, name: str) -> h5py.Dataset:
        if (array := self._file[name]).compression:
            return array
        del array  # HDF5 would share the chunk cache of an array that is open already.
        # In random order, a cache would fetch a whole chunk for each sequence, and never be asked for it again.
        access = h5py.h5p.create(h5py.h5p.DATASET_ACCESS)
        access.set_chunk_cache(0, 0, 1.0)
        return h5py.Dataset(h5py.h5d.open(self._file.id, name.encode(), access), readonly=True)

    def close(self) -> None:
        self._file.close()
