"""Reading an HDF5 array's bytes past HDF5, whose one lock would make threads wait for the disk in turn."""

import os
from bisect import bisect_right
from typing import Self

import h5py
import numpy as np


class Extents:
    """Where the rows of an uncompressed array lie in its file: runs of adjacent chunks, each read with one call."""

    def __init__(self, array: h5py.Dataset, chunks: list[tuple[int, int]]) -> None:
        self._frame_shape, self._dtype = array.shape[1:], array.dtype
        self._row_bytes = array.nbytes // len(array)
        self._rows: list[int] = []  # the first of each run, and then the array's end
        self._offsets: list[int] = []
        for row, offset in sorted(chunks):
            if not self._rows or offset != self._offsets[-1] + (row - self._rows[-1]) * self._row_bytes:
                self._rows.append(row)
                self._offsets.append(offset)
        self._rows.append(len(array))

    @classmethod
    def of(cls, array: h5py.Dataset) -> Self | None:
        """None unless the array is stored as `HDFWriter` stores features: as plain numbers, in chunks of whole rows."""
        is_plain = array.dtype.kind in "fiu" and not array.id.get_create_plist().get_nfilters()
        if not (is_plain and array.size and array.chunks and array.chunks[1:] == array.shape[1:]):
            return None
        chunks: list[tuple[int, int]] = []
        array.id.chunk_iter(lambda chunk: chunks.append((chunk.chunk_offset[0], chunk.byte_offset)))
        return cls(array, chunks) if len(chunks) == -(-len(array) // array.chunks[0]) else None

    def read(self, descriptor: int, start: int, end: int) -> np.ndarray:
        """The rows from `start` to before `end`."""
        values = np.empty((end - start, *self._frame_shape), self._dtype)
        run, row = bisect_right(self._rows, start) - 1, start
        while row < end:
            part = values[row - start : self._rows[run + 1] - start]
            offset = self._offsets[run] + (row - self._rows[run]) * self._row_bytes
            if os.preadv(descriptor, [part.data], offset) < part.nbytes:
                raise OSError("it is cut off")
            run, row = run + 1, row + len(part)
        return values
