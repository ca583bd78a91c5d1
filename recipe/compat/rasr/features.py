"""Features in a RASR cache."""

import struct

import numpy as np

from recipe.base.errors import DataError
from recipe.compat.columns import Column
from recipe.compat.rasr.archive import Cache
from recipe.returnn.data.dataset import Stream

_KIND = struct.pack("<I", 10) + b"vector-f32"
_HEADER_BYTES = len(_KIND) + 4  # with the number of frames
_TIME_WORDS = 4  # A frame is its dim, its values, and its start and end as doubles.


def feature_column(cache: Cache, entries: np.ndarray, *, deviation: float = 1.0) -> Column:
    """A column of features divided by `deviation`. Lengths follow from the entries' sizes, without reading."""
    sizes = np.maximum(cache.sizes[entries] - _HEADER_BYTES, 0)
    dim = _dim(cache, int(entries[np.argmax(sizes > 0)])) if sizes.any() else 0
    words = 1 + dim + _TIME_WORDS
    lengths, rests = np.divmod(sizes, 4 * words)

    def misfit(index: int) -> DataError:
        return DataError(f"{cache.place(int(entries[index]))}: is damaged, or doesn't hold features of the dim {dim}")

    if rests.any():
        raise misfit(int(np.argmax(rests > 0)))

    def read(index: int) -> np.ndarray:
        content = cache.read(int(entries[index]))
        if not content:
            return np.zeros((0, dim), np.float32)
        if not content.startswith(_KIND + struct.pack("<I", lengths[index])):
            raise misfit(index)
        frames = np.frombuffer(content, "<u4", offset=_HEADER_BYTES).reshape(-1, words)
        if (frames[:, 0] != dim).any():
            raise misfit(index)
        values = frames[:, 1 : 1 + dim].view("<f4")
        return values if deviation == 1 else values / np.float32(deviation)

    return Column(Stream(lengths), read)


def _dim(cache: Cache, entry: int) -> int:
    content = cache.read(entry)
    if not content.startswith(_KIND):
        raise DataError(f"{cache.place(entry)}: doesn't hold features (vector-f32)")
    return int.from_bytes(content[_HEADER_BYTES : _HEADER_BYTES + 4], "little")
