"""Schedules within and across epochs: a factor on the epoch's learning rate, for each step."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from recipe.base.errors import ConfigError
from recipe.base.options import Count, Fraction, NonNegative, Positive, parse_class


@dataclass(frozen=True, kw_only=True)
class Progress:
    """How far a training is once the current step is done. `epochs` has a fractional part."""

    steps: int
    epochs: float
    num_epochs: int


@dataclass(frozen=True, kw_only=True)
class WarmUp:
    """Rises linearly from 0 to 1, then stays or falls with the inverse square root."""

    steps: Count | None = None
    epochs: Positive | None = None
    decay: Literal["inverse_sqrt"] | None = None

    def __post_init__(self) -> None:
        if (self.steps is None) == (self.epochs is None):
            raise ConfigError("give either steps or epochs")

    def factor(self, progress: Progress) -> float:
        share = progress.epochs / self.epochs if self.epochs else progress.steps / (self.steps or 1)
        return min(share, share**-0.5 if self.decay else 1.0)


@dataclass(frozen=True, kw_only=True)
class OneCycle:
    """Linearly up to 1 at `peak_at`, back down at `end_at`, then to `final_factor`, in shares of the training."""

    peak_at: Fraction = 0.45
    end_at: Positive = 0.9
    initial_factor: NonNegative = 0.1
    final_factor: NonNegative = 0.001

    def __post_init__(self) -> None:
        if not self.peak_at < self.end_at <= 1:
            raise ConfigError(f"end_at ({self.end_at}) must be above peak_at ({self.peak_at}), and at most 1")

    def factor(self, progress: Progress) -> float:
        corners = {0.0: self.initial_factor, self.peak_at: 1.0, self.end_at: self.initial_factor}
        corners[1.0] = self.final_factor
        return float(np.interp(progress.epochs / progress.num_epochs, list(corners), list(corners.values())))


StepSchedule = WarmUp | OneCycle
_CLASSES: dict[str, type[StepSchedule]] = {"warmup": WarmUp, "one_cycle": OneCycle}


def parse_step_schedule(options: str | Mapping[str, Any]) -> StepSchedule:
    return parse_class(_CLASSES, {"class": options} if isinstance(options, str) else options, "learning_rate_schedule")
