"""The settings of log-mel features, checked without loading an audio library."""

import math
from bisect import bisect_right
from dataclasses import dataclass

from recipe.base.errors import DataError

NORMALIZATIONS = ("utterance", "mean", "none")
LOWEST_HERTZ = 20


@dataclass(frozen=True, kw_only=True)
class LogMelOptions:
    """`normalization` is "utterance" (each bin to mean 0 and variance 1), "mean" (mean 0 only) or "none"."""

    num_mel_bins: int = 40
    sample_rate: int = 16000
    window_ms: float = 25.0
    step_ms: float = 10.0
    normalization: str = "utterance"

    def __post_init__(self) -> None:
        if self.normalization not in NORMALIZATIONS:
            raise DataError(f"normalization must be one of {NORMALIZATIONS}, not {self.normalization!r}")
        for name, kind, low, high in (
            ("num_mel_bins", int, 3, 256),
            ("sample_rate", int, 4000, 192000),
            ("window_ms", int | float, 5, 200),
            ("step_ms", int | float, 1, 200),
        ):
            value = getattr(self, name)
            if not (isinstance(value, kind) and low <= value <= high):
                number = "a whole number" if kind is int else "a number"
                raise DataError(f"{name} must be {number} from {low} to {high}, not {value!r}")
        if self._has_empty_bin():
            raise DataError(
                f"num_mel_bins={self.num_mel_bins} is too many for {self.window_ms} ms at {self.sample_rate} Hz:"
                " a bin would hold no frequency. Take fewer bins or a longer window."
            )

    def _has_empty_bin(self) -> bool:
        fft_size = 2 ** math.ceil(math.log2(int(self.sample_rate * self.window_ms / 1000)))
        mels = [_mel(index * self.sample_rate / fft_size) for index in range(fft_size // 2)] + [math.inf]
        lowest = _mel(LOWEST_HERTZ)
        step = (_mel(self.sample_rate / 2) - lowest) / (self.num_mel_bins + 1)
        left_edges = (lowest + index * step for index in range(self.num_mel_bins))
        return any(mels[bisect_right(mels, left)] >= left + 2 * step for left in left_edges)


def _mel(hertz: float) -> float:
    return 1127 * math.log1p(hertz / 700)
