"""Cutting sequences into overlapping chunks, and giving them context, as RETURNN does."""

import threading
from collections.abc import Collection, Mapping
from functools import partial
from typing import Annotated, Any

import numpy as np

from recipe.base.errors import DataError, near_match
from recipe.base.options import Natural, Rule
from recipe.returnn.data.dataset import ComputedLengths, Dataset, Draw, Stream
from recipe.returnn.data.ordering import Ordering
from recipe.returnn.data.tags import Strings

Frames = int | Mapping[str, int]  # One number for all data keys, or one for each.


def _is_frames(value: Any, least: int) -> bool:
    numbers = value.values() if isinstance(value, Mapping) else [value]
    return all(isinstance(number, int | np.integer) and least <= number < 2**31 for number in numbers)


def _size_and_step(chunking: Any) -> tuple[Any, Any]:
    if isinstance(chunking, str):
        chunking = [int(part) if part.strip().isdecimal() else part for part in chunking.split(":")]
    parts = list(chunking) if isinstance(chunking, list | tuple) else [chunking]
    if len(parts) not in (1, 2):
        return parts, parts
    return parts[0], parts[-1] or parts[0]


def _is_chunking(chunking: Any) -> bool:
    size, step = _size_and_step(chunking)
    return not size or (_is_frames(size, 1) and _is_frames(step, 0))


def _is_context(window: Any) -> bool:
    sides = window if isinstance(window, list | tuple) and len(window) == 2 else [window]
    return all(_is_frames(side, 0) and (len(sides) == 1 or isinstance(side, Mapping)) for side in sides)


ChunkingOption = Annotated[
    Any, Rule("'SIZE:STEP' or (SIZE, STEP), each a number of frames or a dict of them by data key", _is_chunking)
]
MinChunkSize = Natural | dict[str, Natural]
ContextWindow = Annotated[
    Any, Rule("a number of frames, a dict of them by data key, or a pair of dicts for left and right", _is_context)
]


def cut(
    dataset: Dataset, keys: Collection[str], *, chunking: Any, min_size: Frames | None, context_window: Any
) -> Dataset:
    """The chunks of `dataset` as a dataset, or `dataset` itself if the options ask for nothing.

    Args:
        dataset: The whole sequences.
        keys: The data keys to cut. The other keys go to each chunk whole.
        chunking: The option of that name: the size and step of the chunks.
        min_size: The option `min_chunk_size`.
        context_window: The option of that name: further frames on both sides of each chunk.
    """
    size, step = _size_and_step(chunking)
    left, right = _context(context_window)
    for key in left.keys() | right.keys():
        if key not in dataset.streams:
            raise DataError(f"context_window: the dataset has no data key {key!r}.{near_match(key, dataset.streams)}")
    keys = sorted(key for key in keys if key in dataset.streams)
    if not (size and keys):
        return _Chunks(dataset, None, {}, left, right) if any([*left.values(), *right.values()]) else dataset
    # Keys with one value for the whole sequence go to each of its chunks.
    keys = [key for key in keys if dataset.streams[key].lengths[:].max(initial=0) > 1] or keys
    strides = {key: (_for_key(size, key), _for_key(step, key)) for key in keys}
    min_frames = {key: min_size.get(key, 0) if isinstance(min_size, Mapping) else min_size or 0 for key in keys}
    return _Chunks(dataset, _count_chunks(dataset, strides, min_frames), strides, left, right)


def _for_key(frames: Frames, key: str) -> int:
    number = frames.get(key) if isinstance(frames, Mapping) else frames
    if not number:
        raise DataError(f"chunking: the data key {key!r} needs a size and a step above 0")
    return number


def _context(window: Any) -> tuple[Mapping[str, int], Mapping[str, int]]:
    if isinstance(window, list | tuple):
        return window[0], window[1]
    widths = window if isinstance(window, Mapping) else {"data": window} if window else {}
    return (
        {key: max(width - 1, 0) // 2 for key, width in widths.items()},
        {key: width // 2 for key, width in widths.items()},
    )


def _count_chunks(
    dataset: Dataset, strides: Mapping[str, tuple[int, int]], min_frames: Mapping[str, int]
) -> np.ndarray:
    """Each sequence's number of chunks. One starts wherever every key has more than `min_frames` left."""
    lengths = {key: dataset.streams[key].lengths[:] for key in strides}
    steps = {key: step for key, (_, step) in strides.items()}
    main = "data" if "data" in strides else min(strides)
    starts = {key: (lengths[key] - max(min_frames[key], 1)) // steps[key] for key in strides}
    for key in strides:
        fits = lengths[key] == lengths[main] if steps[key] == steps[main] else starts[key] == starts[main]
        if not fits.all():
            index = int(np.argmin(fits))
            raise DataError(
                f"chunking: sequence {dataset.tags[index]!r} has {lengths[main][index]} frames of {main!r} and"
                f" {lengths[key][index]} of {key!r}, which steps of {steps[main]} and {steps[key]} can't cut alike"
            )
    counts = np.min([-((min_frames[key] - lengths[key]) // steps[key]) for key in strides], axis=0)
    return np.where(lengths[main] > 0, np.maximum(counts, 1), 0)


class _Chunks(Dataset):
    """Chunks are numbered through the corpus, and have the tag of their sequence. Nothing is stored for each."""

    def __init__(
        self,
        dataset: Dataset,
        counts: np.ndarray | None,
        strides: Mapping[str, tuple[int, int]],
        left: Mapping[str, int],
        right: Mapping[str, int],
    ) -> None:
        self._dataset, self._strides, self._left, self._right = dataset, strides, left, right
        self._counts = np.ones(len(dataset), np.int64) if counts is None else counts
        self._ends = np.cumsum(self._counts)
        self._last_read = threading.local()  # by data key, the sequence and draw, and the values
        size = int(self._counts.sum())
        self.tags = Strings(size, lambda chunk: dataset.tags[int(self._locate(chunk)[0])])
        self.streams = {
            key: Stream(ComputedLengths(size, partial(self._lengths, key)), stream.vocabulary)
            for key, stream in dataset.streams.items()
        }

    def _locate(self, chunks: Any) -> tuple[Any, Any]:
        """The sequence of each chunk, and the chunk's number within it."""
        sequences = self._ends.searchsorted(chunks, side="right")
        return sequences, chunks - self._ends[sequences] + self._counts[sequences]

    def _lengths(self, key: str, chunks: np.ndarray) -> np.ndarray:
        sequences, numbers = self._locate(chunks)
        lengths = self._dataset.streams[key].lengths[sequences]
        if key in self._strides:
            size, step = self._strides[key]
            lengths = np.minimum(lengths - numbers * step, size)
        return lengths + self._left.get(key, 0) + self._right.get(key, 0)

    @property
    def sort_lengths(self) -> np.ndarray:
        return np.repeat(self._dataset.sort_lengths, self._counts)

    def epoch_order(self, ordering: Ordering, *, epoch: int, seed: int = 0) -> np.ndarray:
        """Whole sequences are ordered and partitioned, and the chunks of each follow one another."""
        order = self._dataset.epoch_order(ordering, epoch=epoch, seed=seed)
        counts = self._counts[order]
        return np.repeat(self._ends[order] - np.cumsum(counts), counts) + np.arange(counts.sum())

    def read(self, index: int, key: str) -> np.ndarray:
        return self._read(index, key, None)

    def read_augmented(self, index: int, key: str, draw: Draw) -> np.ndarray:
        return self._read(index, key, draw)

    def _whole(self, sequence: int, key: str, draw: Draw | None) -> np.ndarray:
        """A sequence's chunks follow one another, so each thread keeps the last one that it read."""
        last = vars(self._last_read).get(key)
        if last is not None and last[0] == (sequence, draw):
            return last[1]
        dataset = self._dataset
        values = dataset.read(sequence, key) if draw is None else dataset.read_augmented(sequence, key, draw)
        if key in self._strides and len(values) != dataset.streams[key].lengths[sequence]:
            raise DataError(f"chunking: sequence {dataset.tags[sequence]!r} changes its length when it is augmented")
        vars(self._last_read)[key] = (sequence, draw), values
        return values

    def _read(self, index: int, key: str, draw: Draw | None) -> np.ndarray:
        sequence, number = map(int, self._locate(index))
        values = self._whole(sequence, key, draw)
        size, step = self._strides.get(key, (len(values), 0))
        start = number * step - self._left.get(key, 0)
        end = min(number * step + size, len(values)) + self._right.get(key, 0)
        if start >= 0 and end <= len(values):
            return values[start:end]
        padding = [(max(-start, 0), max(end - len(values), 0))] + [(0, 0)] * (values.ndim - 1)
        return np.pad(values[max(start, 0) : end], padding)

    def close(self) -> None:
        self._dataset.close()
