"""Spectral features with the conventions of librosa 0.10 and later, which RETURNN and Whisper follow."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

_BLOCK_FRAMES = 256  # Stays in the processor's cache.
_DELTA_WIDTH = 9
_DECIBEL_RANGE = 80


@dataclass(frozen=True)
class Framing:
    """The frames of an STFT, in samples: a Hann window of length `window`, centred in an FFT of `size`."""

    size: int
    window: int
    step: int
    center: bool

    def count(self, samples: int) -> int:
        return max((samples + 2 * self._padding - self.size) // self.step + 1, 0)

    @property
    def _padding(self) -> int:
        return self.size // 2 if self.center else 0

    def frames(self, samples: np.ndarray) -> np.ndarray:
        if not self.count(len(samples)):
            return np.zeros((0, self.size))
        return np.lib.stride_tricks.sliding_window_view(np.pad(samples, self._padding), self.size)[:: self.step]

    def map_spectra(self, frames: np.ndarray, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Applies `function` to the frames' complex spectra, block by block."""
        taper = hann(self.window, self.size)
        starts = range(0, max(len(frames), 1), _BLOCK_FRAMES)
        return np.concatenate([function(np.fft.rfft(frames[i : i + _BLOCK_FRAMES] * taper)) for i in starts])


@lru_cache(16)
def hann(window: int, size: int) -> np.ndarray:
    left = (size - window) // 2
    return np.pad(np.hanning(window + 1)[:-1], (left, size - window - left))


def mel_powers(framing: Framing, frames: np.ndarray, rate: int, bands: int, low: float, high: float) -> np.ndarray:
    filters = _mel_filters(framing.size, rate, bands, low, high)
    return framing.map_spectra(frames, lambda spectra: (spectra.real**2 + spectra.imag**2).astype(np.float32) @ filters)


@lru_cache(16)
def _mel_filters(size: int, rate: int, bands: int, low: float, high: float) -> np.ndarray:
    """Triangles of equal area on Slaney's mel scale, which is linear up to 1 kHz (15 mel) and logarithmic above."""
    mels_per_log = 27 / math.log(6.4)
    ends = [hertz * 0.015 if hertz < 1000 else 15 + math.log(hertz / 1000) * mels_per_log for hertz in (low, high)]
    mels = np.linspace(ends[0], ends[1], bands + 2)
    corners = np.where(mels < 15, mels / 0.015, 1000 * np.exp((mels - 15) / mels_per_log))
    left, top, right = corners[:-2], corners[1:-1], corners[2:]
    bins = np.fft.rfftfreq(size, 1 / rate)[:, None]
    triangles = np.minimum((bins - left) / (top - left), (right - bins) / (right - top)).clip(0)
    return (triangles * 2 / (right - left)).astype(np.float32)


def decibels(powers: np.ndarray) -> np.ndarray:
    levels = 10 * np.log10(np.maximum(powers, 1e-10))
    return np.maximum(levels, levels.max(initial=-math.inf) - _DECIBEL_RANGE)


@lru_cache(16)
def cosine_transform(bands: int, coefficients: int) -> np.ndarray:
    """The orthonormal DCT-II, without its first coefficient."""
    angles = np.outer(np.arange(bands) + 0.5, np.arange(1, coefficients)) * math.pi / bands
    return (np.cos(angles) * math.sqrt(2 / bands)).astype(np.float32)


def delta(features: np.ndarray, order: int) -> np.ndarray:
    """Delta features by a Savitzky-Golay filter over nine frames. Frames at the ends use the nearest nine."""
    if not len(features):
        return features
    half = _DELTA_WIDTH // 2
    weights = np.linalg.pinv(np.vander(np.arange(-half, half + 1), order + 1))[0] * math.factorial(order)
    padded = np.pad(features, [(0, max(_DELTA_WIDTH - len(features), 0)), (0, 0)], "edge")
    inner = np.lib.stride_tricks.sliding_window_view(padded, _DELTA_WIDTH, axis=0) @ weights
    return np.pad(inner, [(half, half), (0, 0)], "edge")[: len(features)].astype(np.float32)
