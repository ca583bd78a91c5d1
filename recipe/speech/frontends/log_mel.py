"""Log-mel features, as Kaldi computes them but without dither."""

from __future__ import annotations

import math
from bisect import bisect_right
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Literal, get_args

from recipe.base.errors import DataError

if TYPE_CHECKING:
    import numpy as np

Normalization = Literal["utterance", "mean", "none"]
NORMALIZATIONS = get_args(Normalization)
FULL_SCALE = 32768  # Kaldi works on the values of 16-bit samples.
# About the level of 16-bit rounding noise. Without it, digital silence would dominate the variance.
LOG_ENERGY_FLOOR = 0.0
MIN_DEVIATION = 1e-2
SAMPLES_PER_BLOCK = 2**18
LOWEST_HERTZ = 20


@dataclass(frozen=True)
class LogMel:
    """The log-mel filterbank front end, which equals Kaldi's `fbank` without dither.

    Args:
        num_mel_bins: The number of features in a frame.
        sample_rate: The rate in Hz to which all audio is resampled first.
        window_ms: The length of a frame.
        step_ms: The shift from one frame to the next.
        normalization: Within each utterance, "utterance" gives each bin mean 0 and variance 1, and "mean" only mean 0.
            "none" is for a model that normalises its input itself, such as one with `level_norm=True`.
    """

    num_mel_bins: int = 40
    _: KW_ONLY
    sample_rate: int = 16000
    window_ms: float = 25.0
    step_ms: float = 10.0
    normalization: Normalization = "utterance"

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

    @property
    def dim(self) -> int:
        return self.num_mel_bins

    def extract(self, samples: np.ndarray) -> np.ndarray:
        """[frames, bins] from mono samples. Audio that is shorter than a window gives one frame."""
        # Imported here, so that loading an experiment doesn't wait for them.
        import kaldi_native_fbank as knf
        import numpy as np

        settings = knf.FbankOptions()
        settings.frame_opts.dither = 0
        settings.frame_opts.samp_freq = self.sample_rate
        settings.frame_opts.frame_length_ms = self.window_ms
        settings.frame_opts.frame_shift_ms = self.step_ms
        settings.mel_opts.num_bins = self.num_mel_bins
        settings.mel_opts.low_freq = LOWEST_HERTZ
        fbank = knf.OnlineFbank(settings)
        for start in range(0, len(samples), SAMPLES_PER_BLOCK):
            # A memoryview hands over its numbers several times as fast as an array.
            fbank.accept_waveform(self.sample_rate, (samples[start : start + SAMPLES_PER_BLOCK] * FULL_SCALE).data)
        while not fbank.num_frames_ready:
            fbank.accept_waveform(self.sample_rate, [0.0] * math.ceil(self.sample_rate / 1000))
        features = np.array([fbank.get_frame(index) for index in range(fbank.num_frames_ready)], np.float64)
        features = np.maximum(features, LOG_ENERGY_FLOOR)
        if self.normalization != "none":
            features -= features.mean(axis=0)
        if self.normalization == "utterance":
            features /= np.maximum(features.std(axis=0), MIN_DEVIATION)
        return features.astype(np.float32)

    def _has_empty_bin(self) -> bool:
        fft_size = 2 ** math.ceil(math.log2(int(self.sample_rate * self.window_ms / 1000)))
        mels = [_mel(index * self.sample_rate / fft_size) for index in range(fft_size // 2)] + [math.inf]
        lowest = _mel(LOWEST_HERTZ)
        step = (_mel(self.sample_rate / 2) - lowest) / (self.num_mel_bins + 1)
        left_edges = (lowest + index * step for index in range(self.num_mel_bins))
        return any(mels[bisect_right(mels, left)] >= left + 2 * step for left in left_edges)


def _mel(hertz: float) -> float:
    return 1127 * math.log1p(hertz / 700)
