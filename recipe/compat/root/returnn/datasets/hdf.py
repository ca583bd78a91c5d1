"""RETURNN's `SimpleHDFWriter`, with which jobs of i6_core write audio, alignments and speaker labels."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, Self

import numpy as np

from recipe.base.errors import BoulderError, DataError
from recipe.base.files import FilePath
from recipe.returnn.data.hdf.writer import MultiKeyWriter, StoredKey


class SimpleHDFWriter:
    """Writes batches of sequences to an HDF dataset. The file appears on `close()`.

    Args:
        filename: The file to write.
        dim: The number of features a frame, or of labels. None is for labels of an unknown number.
        labels: The names of the labels.
        ndim: 2 for sequences of vectors, and 1 for sequences of labels. By default it is 1 only if `dim` is None.
    """

    def __init__(
        self,
        filename: FilePath,
        dim: int | None,
        labels: Sequence[str] | None = None,
        ndim: int | None = None,
        **unsupported: Any,
    ) -> None:
        _refuse(unsupported)
        ndim = ndim or (1 if dim is None else 2)
        if ndim != 1 and (ndim != 2 or dim is None):
            raise BoulderError(f"Boulder's SimpleHDFWriter does not support ndim={ndim} with dim={dim}")
        self._path, self._dim, self._labels = filename, dim, labels or ()
        self._frame_shape = (dim,) if dim and ndim == 2 else ()
        self._files = ExitStack()
        self._writer: MultiKeyWriter | None = None

    def insert_batch(
        self, inputs: np.ndarray, seq_len: Sequence[int], seq_tag: Sequence[str], **unsupported: Any
    ) -> None:
        """Appends the padded sequences `inputs`, with their lengths and tags. The first batch gives the dtype."""
        _refuse(unsupported | {"seq_len as a dict": isinstance(seq_len, dict)})
        writer = self._opened(inputs.dtype)
        for values, length, tag in zip(inputs, seq_len, seq_tag, strict=True):
            if not 0 <= length <= len(values):
                raise DataError(f"{self._path}: sequence {tag!r} has {len(values)} frames, but the seq_len {length}")
            writer.add_keys(tag, {"data": values[:length]})

    def close(self) -> None:
        self._opened(np.dtype(np.float32))
        self._files.close()

    def _opened(self, dtype: np.dtype) -> MultiKeyWriter:
        if self._writer is None:
            stored = StoredKey(self._dim, self._frame_shape, dtype, self._labels)
            self._writer = self._files.enter_context(MultiKeyWriter(self._path, {"data": stored}))
        return self._writer

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        if exception[0] is None:
            self.close()
        else:
            self._files.__exit__(*exception)


def _refuse(arguments: dict[str, Any]) -> None:
    if names := [name for name, value in arguments.items() if value]:
        raise BoulderError(f"Boulder's SimpleHDFWriter does not support {', '.join(names)}")
