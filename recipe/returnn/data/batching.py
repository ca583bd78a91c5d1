"""From an order of sequences to padded batches."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar

import numpy as np

from recipe.base.errors import DataError
from recipe.returnn.data.dataset import Dataset, Draw

T = TypeVar("T")
R = TypeVar("R")

BATCHES_AHEAD = 4

# By data key, the padded values and each sequence's length, which is None for a key without time.
Batch = dict[str, tuple[np.ndarray, np.ndarray | None]]


@dataclass(frozen=True, kw_only=True)
class InputFormat:
    """What the network takes for one data key. `shape` is that of one frame, or of the value if it has no time."""

    shape: tuple[int, ...]
    dtype: str
    has_time: bool = True
    num_labels: int | None = None


def within_lengths(
    dataset: Dataset, order: np.ndarray, *, shortest: Mapping[str, float], longest: Mapping[str, float]
) -> np.ndarray:
    """`order` without the sequences that are too short or too long in some data key."""
    for key, limit in shortest.items():
        order = order[dataset.streams[key].lengths[order] >= limit]
    for key, limit in longest.items():
        order = order[dataset.streams[key].lengths[order] <= limit]
    return order


def plan_batches(
    dataset: Dataset, order: np.ndarray, *, frames: Mapping[str, float], max_seqs: int | None = None
) -> list[np.ndarray]:
    """Cuts `order` into batches whose padded size stays within `frames` for each data key.

    A sequence that exceeds the budget by itself gets a batch of its own.
    """
    # For each sequence, the size of the largest batch that it can be in.
    limits = np.full(len(order), float(max_seqs or math.inf))
    for key, budget in frames.items():
        limits = np.minimum(limits, budget / np.maximum(dataset.streams[key].lengths[order], 1))
    starts, size, limit = [], 0, math.inf
    for position, own_limit in enumerate(limits.data):
        size, limit = size + 1, min(limit, own_limit)
        if size > max(limit, 1):
            starts.append(position)
            size, limit = 1, own_limit
    return np.split(order, starts) if len(order) else []


def collate(
    dataset: Dataset, indices: Sequence[int] | np.ndarray, formats: Mapping[str, InputFormat], *, draw: Draw = (0, 1)
) -> Batch:
    """Reads the sequences, augmented if the dataset's options say so, and pads them with zeros."""
    rows = dataset.read_batch([int(index) for index in indices], formats, draw)
    batch: Batch = {}
    for key, wanted in formats.items():
        sequences = [row[key] for row in rows]
        if not wanted.has_time:
            sequences = [
                values.reshape(wanted.shape) if values.shape == (1, *wanted.shape) else values for values in sequences
            ]
        if not _all_fit(sequences, wanted):
            for index, values in zip(indices, sequences, strict=True):
                if cause := _shape_error(values, wanted) or _label_error(values, wanted.num_labels):
                    raise DataError(f"sequence {dataset.tags[index]!r}: {key!r} {cause}")
        if not wanted.has_time:
            batch[key] = np.stack(sequences).astype(wanted.dtype), None
            continue
        batch[key] = padded(sequences, wanted.dtype)
    return batch


def padded(sequences: Sequence[np.ndarray], dtype: str = "float32") -> tuple[np.ndarray, np.ndarray]:
    """The sequences as one array with zeros after the shorter ones, and their lengths."""
    lengths = np.array([len(sequence) for sequence in sequences], np.int32)
    values = np.zeros((len(sequences), lengths.max(), *sequences[0].shape[1:]), dtype)
    for row, sequence in zip(values, sequences, strict=True):
        row[: len(sequence)] = sequence
    return values, lengths


def _all_fit(sequences: Sequence[np.ndarray], wanted: InputFormat) -> bool:
    """Whether all sequences fit the format. Checking the batch's labels at once is several times cheaper."""
    if any(_shape_error(values, wanted) for values in sequences):
        return False
    return wanted.num_labels is None or not _label_error(np.concatenate(sequences, axis=None), wanted.num_labels)


def _shape_error(values: np.ndarray, wanted: InputFormat) -> str | None:
    if values.shape[wanted.has_time :] != wanted.shape:
        expected = ", ".join(["time"] * wanted.has_time + [str(size) for size in wanted.shape])
        return f"has the shape {list(values.shape)}, but extern_data says [{expected}]"
    return None if values.dtype.kind in "biuf" else "doesn't hold numbers"


def _label_error(values: np.ndarray, num_labels: int | None) -> str | None:
    if num_labels is None or not values.size:
        return None
    if values.dtype.kind == "f" and (values % 1 != 0).any():
        return "holds fractions, but extern_data says that it is sparse"
    if values.min() < 0 or values.max() >= num_labels:
        label = values.min() if values.min() < 0 else values.max()
        return f"holds the label {label}, but extern_data allows 0 to {num_labels - 1}"
    return None


def prefetched(prepare: Callable[[T], R], items: Iterable[T]) -> Iterator[tuple[T, R]]:
    """Yields each item with `prepare(item)`, in order, while the next few are prepared, each in a thread."""
    with ThreadPoolExecutor(BATCHES_AHEAD, "prefetch") as executor:
        submitted = ((item, executor.submit(prepare, item)) for item in items)
        waiting: deque[tuple[T, Future[R]]] = deque(islice(submitted, BATCHES_AHEAD))
        while waiting:
            item, prepared = waiting.popleft()
            waiting.extend(islice(submitted, 1))
            yield item, prepared.result()
