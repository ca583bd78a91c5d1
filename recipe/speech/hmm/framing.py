"""From frames to seconds."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Framing:
    """Where a front end's frames lie, in seconds. Without a `step`, an utterance's frames share its time evenly."""

    step: float | None = None
    window: float = 0.0

    def boundaries(self, frames: int, duration: float) -> np.ndarray:
        """When each frame starts, and when the last ends. Two frames meet halfway between their windows' centres."""
        if self.step is None:
            return np.linspace(0, duration, frames + 1)
        inner = np.arange(1, frames) * self.step + (self.window - self.step) / 2
        return np.concatenate([[0], np.clip(inner, 0, duration), [duration]]).round(6)
