"""The option `epoch_wise_filter`: early epochs see only short or clean utterances."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from recipe.base.errors import ConfigError, DataError
from recipe.base.options import NonNegative


@dataclass(frozen=True, kw_only=True)
class Stage:
    """The filter for one range of epochs."""

    max_mean_len: NonNegative | None = None
    subdirs: list[str] | None = None
    use_new_filter: bool = False


def _span(epochs: Any) -> tuple[float, float]:
    match epochs:
        case (int() | None as first, int() | None as last):
            span = 1 if first is None else first, math.inf if last is None or last == -1 else last
            if 1 <= span[0] <= span[1]:
                return span
    raise ConfigError(f"the keys of epoch_wise_filter are pairs of a first and a last epoch, not {epochs!r:.60}")


def check_epochs(stages: Mapping[Any, Stage]) -> None:
    for epochs in stages:
        _span(epochs)


class Curriculum:
    """Applies the stages, given each utterance's length and subset."""

    def __init__(self, stages: Mapping[Any, Stage], lengths: np.ndarray, folders: Sequence[str]) -> None:
        self._stages = [(_span(epochs), stages[epochs]) for epochs in sorted(stages, key=_span)]
        self._lengths, self._folders = lengths, folders

    def positions(self, order: np.ndarray, epoch: int) -> np.ndarray:
        """The positions in `order` that the epoch keeps. All stages that cover it apply, one after the other."""
        kept = np.arange(len(order))
        for (first, last), stage in self._stages:
            if not first <= epoch <= last:
                continue
            if stage.subdirs is not None:
                kept = kept[np.fromiter((self._folders[index] in stage.subdirs for index in order[kept]), bool)]
                if not len(kept):
                    raise DataError(f"epoch_wise_filter: epoch {epoch} has no sequence in the subdirs {stage.subdirs}")
            if stage.max_mean_len:
                lengths = self._lengths[order[kept]]
                by_length = np.lexsort((order[kept], lengths))
                shortest = kept[by_length[: _count_kept(lengths[by_length], stage)]]
                kept = np.sort(shortest) if stage.use_new_filter else shortest
        return kept


def _count_kept(ascending: np.ndarray, stage: Stage) -> int:
    """How many of the shortest utterances RETURNN keeps.

    It bisects for `max_mean_len`. Its old filter stops at the first mean within the limit, so it keeps half at most.
    """
    means = np.cumsum(ascending) / np.arange(1, len(ascending) + 1)
    low, high = 1, len(ascending) + 1
    while low < high:
        middle = (low + high) // 2
        if means[middle - 1] > stage.max_mean_len:
            high = middle
        elif means[middle - 1] == stage.max_mean_len or not stage.use_new_filter:
            return middle
        else:
            low = middle + 1
    return low
