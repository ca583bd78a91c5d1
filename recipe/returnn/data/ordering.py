"""Which sequences an epoch sees, and in which order."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from recipe.base.errors import ConfigError
from recipe.base.options import Rule

_COUNT = "[1-9][0-9]{0,8}"
_METHOD = re.compile(
    rf"default|reverse|sorted|sorted_reverse|default_every_n:{_COUNT}|sorted_runs(:{_COUNT})?"
    rf"|random(_sample)?(:(?P<passes>{_COUNT}))?"
    rf"|(laplace|sort_bin_shuffle(_x2)?)(:\.?{_COUNT}(:(?P<binned_passes>{_COUNT}))?)?"
)
_METHODS = (
    "'default', 'reverse', 'sorted', 'sorted_reverse', 'default_every_n:N', 'sorted_runs:SEQS', 'random' or"
    " 'random_sample' with an optional ':PASSES', or 'laplace', 'sort_bin_shuffle' or 'sort_bin_shuffle_x2' with"
    " ':BINS' or ':.SEQS_PER_BIN' and an optional ':PASSES'"
)
Method = Annotated[str, Rule(_METHODS, lambda method: _METHOD.fullmatch(method) is not None)]
MethodByEpoch = Annotated[Any, Rule("a function of `epoch` that gives one of these", callable)]

# Far enough apart that the epochs of one seed don't repeat those of the next.
_SEED_STRIDE = 100_003


@dataclass(frozen=True, kw_only=True)
class Ordering:
    """A dataset's options for its order. The order depends only on seed and epoch, so resuming needs no saved state.

    Seed 0 gives RETURNN's order. docs/datasets.md describes the options.
    """

    seq_ordering: str | Callable[..., str] = "default"
    partition_epoch: int = 1
    repeat_epoch: int = 1
    fixed_random_seed: int | None = None
    random_seed_offset: int = 0

    def indices(self, lengths: np.ndarray, *, epoch: int, seed: int = 0) -> np.ndarray:
        """The corpus indices of an epoch. Epochs count from 1, and `partition_epoch` of them make one pass."""
        method = self.seq_ordering(epoch=epoch) if callable(self.seq_ordering) else self.seq_ordering
        if not isinstance(method, str) or not (match := _METHOD.fullmatch(method)):
            raise ConfigError(f"seq_ordering gives {method!r:.60} for epoch {epoch}, but must give {_METHODS}")
        earlier_passes, part = divmod(epoch - 1, self.partition_epoch)
        passes_per_shuffle = int(match["passes"] or match["binned_passes"] or 1)
        state = earlier_passes // passes_per_shuffle + 1 + self.random_seed_offset + _SEED_STRIDE * seed
        if self.fixed_random_seed is not None:
            state = self.fixed_random_seed
        name, size, *_ = *method.split(":"), ""
        # Unlike NumPy's newer generators, RandomState promises the same numbers in every release.
        order = self._whole_pass(name, size, lengths, np.random.RandomState(state % 2**32))
        if name == "sorted_runs":  # Interleaved, so that each part has all lengths even if there is only one run.
            return np.tile(order[part :: self.partition_epoch], self.repeat_epoch)
        return np.tile(np.array_split(order, self.partition_epoch)[part], self.repeat_epoch)

    @staticmethod
    def _whole_pass(method: str, size: str, lengths: np.ndarray, random: np.random.RandomState) -> np.ndarray:
        count = len(lengths)
        if method in ("default", "reverse"):
            return np.arange(count)[:: 1 if method == "default" else -1]
        if method == "default_every_n":
            return np.arange(count - count % int(size)).reshape(int(size), count // int(size)).T.ravel()
        if method == "random_sample":
            return random.randint(0, max(count, 1), size=count)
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
