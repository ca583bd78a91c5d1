"""Which sequences an epoch sees, and in which order."""

import re
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from recipe.base.options import Rule

_COUNT = "[1-9][0-9]{0,8}"
_METHOD = re.compile(
    rf"default|reverse|sorted|sorted_reverse|random|(laplace|sort_bin_shuffle(_x2)?)(:\.?{_COUNT})?"
    rf"|sorted_runs(:{_COUNT})?"
)
Method = Annotated[
    str,
    Rule(
        "'default', 'reverse', 'sorted', 'sorted_reverse', 'random', 'sorted_runs:SEQS', or 'laplace',"
        " 'sort_bin_shuffle' or 'sort_bin_shuffle_x2' with ':BINS' or ':.SEQS_PER_BIN'",
        lambda method: _METHOD.fullmatch(method) is not None,
    ),
]

# Far enough apart that the epochs of one seed don't repeat those of the next.
_SEED_STRIDE = 100_003


@dataclass(frozen=True, kw_only=True)
class Ordering:
    """A pure function of seed and epoch, so that resuming needs no saved state. Seed 0 gives RETURNN's order."""

    seq_ordering: str = "default"
    partition_epoch: int = 1
    fixed_random_seed: int | None = None
    random_seed_offset: int = 0

    def indices(self, lengths: np.ndarray, *, epoch: int, seed: int = 0) -> np.ndarray:
        """The corpus indices of an epoch. Epochs count from 1, and `partition_epoch` of them make one pass."""
        earlier_passes, part = divmod(epoch - 1, self.partition_epoch)
        state = earlier_passes + 1 + self.random_seed_offset + _SEED_STRIDE * seed
        if self.fixed_random_seed is not None:
            state = self.fixed_random_seed
        # Unlike NumPy's newer generators, RandomState promises the same numbers in every release.
        order = self._whole_pass(lengths, np.random.RandomState(state % 2**32))
        if self.seq_ordering.startswith("sorted_runs"):  # So each part has all lengths, even if there is one run.
            return order[part :: self.partition_epoch]
        return np.array_split(order, self.partition_epoch)[part]

    def _whole_pass(self, lengths: np.ndarray, random: np.random.RandomState) -> np.ndarray:
        count = len(lengths)
        method, _, size = self.seq_ordering.partition(":")
        if method in ("default", "reverse"):
            return np.arange(count)[:: 1 if method == "default" else -1]
        if method in ("sorted", "sorted_reverse"):
            return np.argsort(lengths if method == "sorted" else -lengths, kind="stable")
        shuffled = random.permutation(count)
        if method == "random":
            return shuffled
        if method == "sorted_runs":
            return shuffled[np.lexsort((lengths[shuffled], np.arange(count) // int(size or count or 1)))]
        bins = max(count // int(size[1:]), 2) if size.startswith(".") else int(size or 2)
        if method == "laplace":
            # Random bins, sorted upwards and downwards in turn, so that neighbours are of similar length.
            bin_numbers = (np.arange(1, count + 1) * bins - 1) // max(count, 1)
            return shuffled[np.lexsort((np.where(bin_numbers % 2, -1, 1) * lengths[shuffled], bin_numbers))]
        bins = min(bins, max(count, 2))
        by_length = shuffled[np.argsort(lengths[shuffled], kind="stable")]
        parts = [
            by_length[number * count // bins : (number + 1) * count // bins] for number in random.permutation(bins)
        ]
        return np.concatenate([random.permutation(part) for part in parts] if method.endswith("_x2") else parts)
