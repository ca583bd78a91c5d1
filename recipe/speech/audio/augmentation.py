"""Random changes to a recording: speed, reverberation, noise and gain."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from recipe.base.errors import DataError
from recipe.speech.audio.augmentation_options import Augmentation
from recipe.speech.audio.reading import audio_files_in, joined, read_blocks, read_header

_MAX_RESPONSE_SECONDS = 4
_NOISE_SLOPES = (0, 2)  # The power of generated noise falls as 1 / f ** slope: from white to brown.
_LOWEST_NOISE_HERTZ = 50
_DIRECT_TO_REVERBERANT_DB = (-5, 10)


class Augmenter:
    """Applies an `Augmentation` to mono samples at `sample_rate`. All its randomness comes from the caller."""

    def __init__(self, options: Augmentation, sample_rate: int) -> None:
        self._options, self._rate = options, sample_rate
        self._noises = list(_with_lengths(options.noise_folder))
        self._responses = list(_with_lengths(options.reverb_folder))

    def speed(self, random: np.random.Generator) -> float:
        """The speed at which to read the recording, since it is resampled then anyway."""
        return round(random.uniform(*self._options.speed), 3)

    def __call__(self, samples: np.ndarray, random: np.random.Generator) -> np.ndarray:
        options, power = self._options, _power(samples)
        if random.random() < options.reverb and power:
            samples = _with_power(_convolved(samples, self._response(random)), power)
        if random.random() < options.noise and power:
            ratio = 10 ** (random.uniform(*options.snr_db) / 10)
            samples = samples + _with_power(self._noise(len(samples), random), power / ratio)
        return (samples * 10 ** (random.uniform(*options.gain_db) / 20)).astype(np.float32)

    def _noise(self, length: int, random: np.random.Generator) -> np.ndarray:
        if not self._noises:
            size = _fft_size(length)
            hertz = np.fft.rfftfreq(size, 1 / self._rate).clip(_LOWEST_NOISE_HERTZ).astype(np.float32)
            white = random.standard_normal(2 * len(hertz), np.float32).view(np.complex64)
            return np.fft.irfft(white * hertz ** -(random.uniform(*_NOISE_SLOPES) / 2), size)[:length]
        (path, seconds), wanted = self._noises[random.integers(len(self._noises))], length / self._rate
        start = random.uniform(0, max(seconds - wanted, 0))
        stretch = joined(read_blocks(path, self._rate, start=start, end=min(start + wanted, seconds)))
        return np.resize(stretch, length)  # A short noise is repeated.

    def _response(self, random: np.random.Generator) -> np.ndarray:
        """A room's impulse response that starts with the direct sound, so that the words stay where they are."""
        if self._responses:
            path, seconds = self._responses[random.integers(len(self._responses))]
            response = joined(read_blocks(path, self._rate, end=min(seconds, _MAX_RESPONSE_SECONDS), channel=0))
            if not response.any():
                raise DataError(f"{path} is silent, so it is no impulse response")
            return response[np.abs(response).argmax() :]
        length = max(round(random.uniform(*self._options.rt60) * self._rate), 2)
        echoes = random.standard_normal(length, np.float32) * np.logspace(0, -3, length, dtype=np.float32)
        energy = 10 ** (-random.uniform(*_DIRECT_TO_REVERBERANT_DB) / 10)
        return np.concatenate([np.ones(1, np.float32), _with_power(echoes, energy / length)])


def _with_lengths(folder: str | None) -> Iterator[tuple[Path, float]]:
    for path in [] if folder is None else audio_files_in(folder):
        if not (seconds := read_header(path).seconds):
            raise DataError(f"{path} has no samples")
        yield path, seconds


def _power(samples: np.ndarray) -> float:
    return float(np.square(samples).mean()) if len(samples) else 0.0


def _with_power(samples: np.ndarray, power: float) -> np.ndarray:
    return samples * (power / own) ** 0.5 if (own := _power(samples)) else samples


def _convolved(samples: np.ndarray, response: np.ndarray) -> np.ndarray:
    size = _fft_size(len(samples) + len(response))
    return np.fft.irfft(np.fft.rfft(samples, size) * np.fft.rfft(response, size), size)[: len(samples)]


def _fft_size(length: int) -> int:
    return 1 << length.bit_length()
