"""From an order of sequences to padded batches."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from recipe.returnn.data.dataset import Dataset
from recipe.returnn.data.files import DataError

T = TypeVar("T")
R = TypeVar("R")

Batch = dict[str, tuple[np.ndarray, np.ndarray | None]]


@dataclass(frozen=True, kw_only=True)
class InputFormat:
    """What the network takes for one data key. `shape` is that of a frame, or without time of the whole value."""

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
    capacities = np.full(len(order), float(max_seqs or math.inf))
    for key, budget in frames.items():
        capacities = np.minimum(capacities, budget / np.maximum(dataset.streams[key].lengths[order], 1))
    starts, size, capacity = [], 0, math.inf
    for position, own_capacity in enumerate(capacities.tolist()):
        size, capacity = size + 1, min(capacity, own_capacity)
        if size > max(capacity, 1):
            starts.append(position)
            size, capacity = 1, own_capacity
    return np.split(order, starts) if len(order) else []


def collate(dataset: Dataset, indices: Sequence[int] | np.ndarray, formats: Mapping[str, InputFormat]) -> Batch:
    """Reads the sequences and pads them with zeros."""
    batch: Batch = {}
    for key, wanted in formats.items():
        sequences = [_read(dataset, int(index), key, wanted) for index in indices]
        if not wanted.has_time:
            batch[key] = np.stack(sequences).astype(wanted.dtype), None
            continue
        lengths = np.array([len(sequence) for sequence in sequences], np.int32)
        padded = np.zeros((len(sequences), lengths.max(), *wanted.shape), wanted.dtype)
        for row, sequence in zip(padded, sequences, strict=True):
            row[: len(sequence)] = sequence
        batch[key] = padded, lengths
    return batch


def _read(dataset: Dataset, index: int, key: str, wanted: InputFormat) -> np.ndarray:
    values = dataset.read(index, key)
    if not wanted.has_time and values.shape == (1, *wanted.shape):
        values = values.reshape(wanted.shape)
    if values.shape[wanted.has_time :] != wanted.shape:
        expected = ", ".join(["time"] * wanted.has_time + [str(size) for size in wanted.shape])
        cause = f"has the shape {list(values.shape)}, but extern_data says [{expected}]"
    elif wanted.num_labels is None or not values.size:
        return values
    elif values.dtype.kind == "f" and (values % 1 != 0).any():
        cause = "holds fractions, but extern_data says that it is sparse"
    elif values.min() < 0 or values.max() >= wanted.num_labels:
        label = values.min() if values.min() < 0 else values.max()
        cause = f"holds the label {label}, but extern_data allows 0 to {wanted.num_labels - 1}"
    else:
        return values
    raise DataError(f"sequence {dataset.tags[index]!r}: {key!r} {cause}")


def prefetched(prepare: Callable[[T], R], items: Iterable[T]) -> Iterator[tuple[T, R]]:
    """Yields each item with `prepare(item)`, while a thread prepares the next."""
    with ThreadPoolExecutor(1, "prefetch") as executor:
        waiting = None
        for item in items:
            upcoming = item, executor.submit(prepare, item)
            if waiting:
                yield waiting[0], waiting[1].result()
            waiting = upcoming
        if waiting:
            yield waiting[0], waiting[1].result()
