"""Padding batches to a few shapes, so that each needs compiling only once."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

# By data key, the sizes that a batch is padded to: its rows, and then each dynamic axis.
Capacity = Mapping[str, tuple[int, ...]]

_MULTIPLE = 8  # of a bucket's lengths, as a GPU's tensor cores like it
_CANDIDATES = 256  # for the buckets' boundaries
_GAIN_WORTH_A_BUCKET = 0.01  # as a share of the padded frames


@dataclass(frozen=True)
class Bucket:
    """A padded shape: how many sequences a batch holds, and by data key how long they may be."""

    rows: int
    lengths: Mapping[str, int]


class Buckets:
    """Sorts a dataset's sequences into buckets by length, with the boundaries that need the least padding.

    Args:
        sort_lengths: The length that decides each sequence's bucket.
        lengths: By data key, each sequence's length.
        among: The sequences that batches will be made of.
        count: The largest number of buckets.
        frames: By data key, the limit on a batch's padded size.
        max_seqs: The limit on a batch's sequences.
    """

    def __init__(
        self,
        sort_lengths: np.ndarray,
        lengths: Mapping[str, np.ndarray],
        among: np.ndarray,
        *,
        count: int,
        frames: Mapping[str, float],
        max_seqs: int | None = None,
    ) -> None:
        ends = boundaries(sort_lengths[among], count)
        self._numbers = np.searchsorted(ends, sort_lengths)
        self.padding = 1 - sort_lengths[among].sum() / ends[self._numbers[among]].sum()  # as a share of full batches
        self.buckets: list[Bucket] = []
        for number in np.unique(self._numbers[among]):
            fitting = among[self._numbers[among] <= number]  # A batch may be filled up with shorter sequences.
            longest = {key: _rounded_up(each[fitting].max()) for key, each in lengths.items()}
            limits = [len(fitting), max_seqs or math.inf, *(frames[key] // longest[key] for key in frames)]
            self.buckets.append(Bucket(max(int(min(limits)), 1), longest))

    def gathered(self, order: np.ndarray) -> list[np.ndarray]:
        """Batches of one bucket each, in the order in which they become full. What is left shares the last ones."""
        batches, left = [], []
        for number, bucket in enumerate(self.buckets):
            places = np.flatnonzero(self._numbers[order] == number)
            full = len(places) - len(places) % bucket.rows
            batches += list(places[:full].reshape(-1, bucket.rows))
            left.append(order[places[full:]])
        batches.sort(key=lambda places: places[-1])
        return [order[places] for places in batches] + self.in_order(np.concatenate(left[::-1]))

    def in_order(self, order: np.ndarray) -> list[np.ndarray]:
        """Batches of consecutive sequences, each of which fits the bucket of its longest."""
        starts, size, largest = [], 0, 0
        for position, number in enumerate(self._numbers[order].tolist()):
            size, largest = size + 1, max(largest, number)
            if size > self.buckets[largest].rows:
                starts.append(position)
                size, largest = 1, number
        return np.split(order, starts) if len(order) else []


def boundaries(lengths: np.ndarray, count: int) -> np.ndarray:
    """At most `count` ascending lengths, such that padding each sequence to the next takes the fewest frames."""
    lengths = np.sort(lengths)
    quantiles = np.quantile(lengths, np.linspace(0, 1, _CANDIDATES), method="higher")
    evenly = np.linspace(lengths[0], lengths[-1], _CANDIDATES).astype(int)
    ends = np.unique([_rounded_up(lengths[place]) for place in np.searchsorted(lengths, [*quantiles, *evenly])])
    within = np.searchsorted(lengths, ends, side="right")
    # The frames of a bucket that begins after the row's end and has the column's.
    added = np.where(ends[:, None] < ends, (within - within[:, None]) * ends, np.inf)
    frames = (within * ends).astype(float)
    choices: list[np.ndarray] = []
    while len(choices) + 1 < count:
        totals = frames[:, None] + added
        if not totals[:, -1].min() < frames[-1] * (1 - _GAIN_WORTH_A_BUCKET):
            break
        frames = totals.min(0)
        choices.append(totals.argmin(0))
    chosen = [len(ends) - 1]
    for before in reversed(choices):
        chosen.append(before[chosen[-1]])
    return ends[chosen[::-1]]


def capacity_for(shapes: Capacity, buckets: Sequence[Bucket] = (), replicas: int = 1) -> Capacity:
    """The shape of the first bucket that a batch fits. Without one, each size is rounded up to a power of two.

    With `replicas`, the batch is one replica's share of a bucket's rows.
    """
    rows = next(iter(shapes.values()))[0]
    longest = {key: shape[1] for key, shape in shapes.items() if len(shape) > 1}
    shares = (Bucket(math.ceil(bucket.rows / replicas), bucket.lengths) for bucket in buckets)
    rounded = Bucket(_power_of_two(rows), {key: max(_power_of_two(n), _MULTIPLE) for key, n in longest.items()})
    chosen = next(
        bucket
        for bucket in (*shares, rounded)
        if rows <= bucket.rows and all(n <= bucket.lengths[key] for key, n in longest.items())
    )
    return {key: (chosen.rows, chosen.lengths[key]) if key in longest else (chosen.rows,) for key in shapes}


def _rounded_up(length: int) -> int:
    return _MULTIPLE * max(math.ceil(length / _MULTIPLE), 1)


def _power_of_two(size: int) -> int:
    return 1 << max(size - 1, 0).bit_length()
