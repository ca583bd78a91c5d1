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
    """A factor that rises linearly from 0 to 1 over `steps` or `epochs`, and then stays or follows its `decay`."""

    steps: Count | None = None
    epochs: Positive | None = None
    decay: Literal["inverse_sqrt"] | None = None

    def __post_init__(self) -> None:
        if (self.steps is None) == (self.epochs is None):
            raise ConfigError("give either steps or epochs")

    def check(self, num_epochs: int) -> None:
        """A warm-up fits a training of any length."""

    def factor(self, progress: Progress) -> float:
        share = progress.epochs / self.epochs if self.epochs else progress.steps / (self.steps or 1)
        return min(share, share**-0.5 if self.decay else 1.0)


@dataclass(frozen=True, kw_only=True)
class OneCycle:
    """The one-cycle schedule: a factor that goes linearly up to 1, back down, and then to nearly 0.

    Args:
        peak_at: The share of the cycle after which the factor is 1.
        end_at: The share after which it is back at `initial_factor`.
        initial_factor: The factor at the start.
        final_factor: The factor at the end of the training.
        first_epoch: The cycle spans this epoch to `num_epochs`. Set it to continue a training with a new cycle.
    """

    peak_at: Fraction = 0.45
    end_at: Positive = 0.9
    initial_factor: NonNegative = 0.1
    final_factor: NonNegative = 0.001
    first_epoch: Count = 1

    def __post_init__(self) -> None:
        if not self.peak_at < self.end_at <= 1:
            raise ConfigError(f"end_at ({self.end_at}) must be above peak_at ({self.peak_at}), and at most 1")

    def check(self, num_epochs: int) -> None:
        if self.first_epoch > num_epochs:
            raise ConfigError(
                f"learning_rate_schedule: first_epoch ({self.first_epoch}) is after num_epochs ({num_epochs})"
            )

    def factor(self, progress: Progress) -> float:
        before = self.first_epoch - 1
        share = (progress.epochs - before) / (progress.num_epochs - before)
        corners = {0.0: self.initial_factor, self.peak_at: 1.0, self.end_at: self.initial_factor}
        corners[1.0] = self.final_factor
        return float(np.interp(share, list(corners), list(corners.values())))


StepSchedule = WarmUp | OneCycle
_CLASSES: dict[str, type[StepSchedule]] = {"warmup": WarmUp, "one_cycle": OneCycle}


def parse_step_schedule(options: str | Mapping[str, Any]) -> StepSchedule:
    return parse_class(_CLASSES, {"class": options} if isinstance(options, str) else options, "learning_rate_schedule")
