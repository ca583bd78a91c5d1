"""The option `random_permute`: random changes of loudness, speed, tempo and pitch."""

import math
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from recipe.base.options import Positive, Rule
from recipe.speech.audio.spectra import Framing, hann

_SIZE, _OVERLAP = 2048, 4
_VOCODER = Framing(size=_SIZE, window=_SIZE, step=_SIZE // _OVERLAP, center=True)

Chance = Annotated[float, Rule("a number from 0 to 1", lambda chance: 0 <= chance <= 1)]
Factor = Annotated[float, Rule("a number from 0.25 to 4", lambda factor: 0.25 <= factor <= 4)]
Semitones = Annotated[float, Rule("a number from -24 to 24", lambda steps: abs(steps) <= 24)]


@dataclass(frozen=True, kw_only=True)
class Perturbation:
    rnd_scale_lower: Positive = 0.8
    rnd_scale_upper: Positive = 1.0
    rnd_zoom_switch: Chance = 0.2
    rnd_zoom_lower: Factor = 0.9
    rnd_zoom_upper: Factor = 1.1
    rnd_stretch_switch: Chance = 0.2
    rnd_stretch_lower: Factor = 0.9
    rnd_stretch_upper: Factor = 1.2
    rnd_pitch_switch: Chance = 0.2
    rnd_pitch_lower: Semitones = -1.0
    rnd_pitch_upper: Semitones = 1.0

    def apply(self, samples: np.ndarray, random: np.random.RandomState) -> np.ndarray:
        import soxr

        samples = samples * random.uniform(self.rnd_scale_lower, self.rnd_scale_upper)
        if random.uniform() < self.rnd_zoom_switch:
            samples = soxr.resample(samples, 1.0, random.uniform(self.rnd_zoom_lower, self.rnd_zoom_upper))
        if random.uniform() < self.rnd_stretch_switch:
            samples = change_tempo(samples, random.uniform(self.rnd_stretch_lower, self.rnd_stretch_upper))
        if random.uniform() < self.rnd_pitch_switch:
            tempo = 2 ** (-random.uniform(self.rnd_pitch_lower, self.rnd_pitch_upper) / 12)
            samples = _with_length(soxr.resample(change_tempo(samples, tempo), 1.0, tempo), len(samples))
        return samples


def change_tempo(samples: np.ndarray, tempo: float) -> np.ndarray:
    """Changes the tempo without changing the pitch, with a phase vocoder."""
    spectra = _VOCODER.map_spectra(_VOCODER.frames(samples), lambda block: block)
    shares, whole = np.modf(np.arange(0, len(spectra), tempo))
    before, shares = whole.astype(int), shares[:, None]
    magnitudes, angles = (np.pad(part, [(0, 2), (0, 0)]) for part in (np.abs(spectra), np.angle(spectra)))
    turns = angles[before + 1] - angles[before]
    phases = angles[0] + np.cumsum(turns, axis=0) - turns
    paced = ((1 - shares) * magnitudes[before] + shares * magnitudes[before + 1]) * np.exp(1j * phases)
    taper = hann(_SIZE, _SIZE)
    weights = _overlap_add(np.broadcast_to(taper**2, (len(paced), _SIZE)))
    signal = _overlap_add(np.fft.irfft(paced) * taper) / np.maximum(weights, math.ulp(1))
    return _with_length(signal[_SIZE // 2 :], round(len(samples) / tempo))


def _overlap_add(frames: np.ndarray) -> np.ndarray:
    total = np.zeros((len(frames) + _OVERLAP - 1, _VOCODER.step))
    for shift, part in enumerate(np.split(frames, _OVERLAP, axis=1)):
        total[shift : shift + len(frames)] += part
    return total.ravel()


def _with_length(samples: np.ndarray, length: int) -> np.ndarray:
    return np.pad(samples[:length], (0, max(length - len(samples), 0)))
