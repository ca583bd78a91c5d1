"""Losses and errors summed over batches, and the scores of an epoch under RETURNN's names."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self


@dataclass
class Sums:
    """Totals by layer. `counts` are the labels or frames to divide by, `skipped` the sequences with no alignment."""

    losses: dict[str, float] = field(default_factory=dict)
    errors: dict[str, float] = field(default_factory=dict)
    counts: dict[str, float] = field(default_factory=dict)
    skipped: dict[str, float] = field(default_factory=dict)

    def __iadd__(self, other: Self) -> Self:
        for kind, totals in vars(self).items():
            for layer, value in getattr(other, kind).items():
                totals[layer] = totals.get(layer, 0.0) + value
        return self

    def scores(self, dataset: str, *, exp: bool = False) -> dict[str, float]:
        """The means, named "dev_score" and "dev_error", or with several losses "dev_score_LAYER". `exp` adds ":exp"."""
        losses = self._means(self.losses)
        if exp:
            losses |= {f"{layer}:exp": math.inf if loss > 700 else math.exp(loss) for layer, loss in losses.items()}
        return _named(f"{dataset}_score", losses) | _named(f"{dataset}_error", self._means(self.errors))

    def _means(self, sums: Mapping[str, float]) -> dict[str, float]:
        # With nothing to count there is no score. A 0 would make such an epoch the best one.
        return {layer: total / self.counts[layer] if self.counts[layer] else math.nan for layer, total in sums.items()}


def _named(prefix: str, values: Mapping[str, float]) -> dict[str, float]:
    return {prefix if len(values) == 1 else f"{prefix}_{layer}": value for layer, value in sorted(values.items())}


def format_scores(scores: Mapping[str, float]) -> str:
    """The scores as a part of a log line."""
    return ", ".join(f"{key} {value:.4g}" for key, value in scores.items())
