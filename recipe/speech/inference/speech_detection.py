"""Telling speech from silence, hum, hiss and rumble, by how much the level varies within the speech band."""

from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

# Mains hum, rumble and a DC offset have most of their energy below the first edge. Each band is judged by itself, so
# one band that the noise leaves free is enough.
BAND_EDGES_HERTZ = (200, 700, 1300, 2200, 4000)
WINDOW_SECONDS, STEP_SECONDS = 0.032, 0.01
# How far a band must rise above its background. Steady noise varies less than this, even over a minute.
MIN_RISE_DB = 6.0
# The rise must last for this many steps, which a click does not.
MIN_RISE_STEPS = 6
# A band's background is this percentile of its levels, or the level of its quietest pause if that is lower.
BACKGROUND_PERCENTILE, PAUSE_STEPS = 10, 10
# A shorter recording may be one word without a pause around it, so it also counts as speech if it is voiced.
SHORT_SECONDS = 0.3
PITCH_HERTZ = (70, 400)
MIN_SHARE_IN_BAND = 0.3
MIN_VOICING = 0.5  # the normalised autocorrelation at the pitch period
DIGITAL_SILENCE = 1e-4  # of the peak
FLOOR_DB = -110.0  # just below the rounding noise of 16 bits in one band
_FRAMES_AT_ONCE = 1000


def has_speech(samples: np.ndarray, sample_rate: int) -> bool:
    """Whether the mono samples may hold speech: False only for silence, steady noise and single clicks.

    The answer doesn't depend on the gain. Any other sound that comes and goes, such as music, counts as speech.
    """
    powers = _band_powers(samples, sample_rate)
    if len(powers) <= MIN_RISE_STEPS:
        return False
    is_short = len(samples) < SHORT_SECONDS * sample_rate
    if _rise_db(powers) < MIN_RISE_DB:
        return is_short and _is_voiced(samples, sample_rate)
    return not _is_interrupted_noise(samples, sample_rate)


def _is_interrupted_noise(samples: np.ndarray, sample_rate: int) -> bool:
    """Whether only steady noise is left without the digital silence, which recorders, codecs and editors add."""
    starts = np.arange(0, len(samples), round(STEP_SECONDS * sample_rate))
    peaks = np.maximum.reduceat(np.abs(samples), starts)
    sounds = peaks > DIGITAL_SILENCE * peaks.max()
    if sounds.all():
        return False
    # The steps next to the silence go too, since they are partly silent.
    inner = sliding_window_view(np.pad(sounds, 1, constant_values=True), 3).all(axis=1)
    rest = samples[np.repeat(inner, np.diff(starts, append=len(samples)))]
    if len(rest) < SHORT_SECONDS * sample_rate:  # This may be a whispered word behind a noise gate.
        return False
    return _rise_db(_band_powers(rest, sample_rate)) < MIN_RISE_DB and not _is_voiced(rest, sample_rate)


def _rise_db(powers: np.ndarray) -> float:
    """The most by which any band stays above its background for `MIN_RISE_STEPS`."""
    levels = _decibels((powers[1:] + powers[:-1]) / 2)  # Two steps span one period of 50 Hz, whose ripple cancels.
    top = sliding_window_view(levels, MIN_RISE_STEPS, axis=0).min(axis=-1).max(axis=0)
    pause = sliding_window_view(levels, min(PAUSE_STEPS, len(levels)), axis=0).max(axis=-1).min(axis=0)
    background = np.minimum(pause, np.percentile(levels, BACKGROUND_PERCENTILE, axis=0))
    return float(np.max(top - background))


def _is_voiced(samples: np.ndarray, sample_rate: int) -> bool:
    """Whether the energy is in the speech band, unlike that of hum, and repeats at a voice's pitch, unlike hiss."""
    centred, size = samples - samples.mean(dtype=np.float64), 2 * len(samples)
    spectrum = np.abs(np.fft.rfft(centred * np.hanning(len(samples)), size)) ** 2
    hertz = np.fft.rfftfreq(size, 1 / sample_rate)
    in_band = spectrum * ((BAND_EDGES_HERTZ[0] <= hertz) & (hertz < BAND_EDGES_HERTZ[-1]))
    autocorrelation = np.fft.irfft(in_band)
    at_pitch = autocorrelation[sample_rate // PITCH_HERTZ[1] : sample_rate // PITCH_HERTZ[0]].max()
    return bool(in_band.sum() > MIN_SHARE_IN_BAND * spectrum.sum() and at_pitch > MIN_VOICING * autocorrelation[0])


def _band_powers(samples: np.ndarray, sample_rate: int) -> np.ndarray:
    """[frames, bands] of the speech band, where full scale is 1. Frame i starts at i * `STEP_SECONDS`."""
    size = round(WINDOW_SECONDS * sample_rate)
    starts = np.arange(0, len(samples) - size + 1, STEP_SECONDS * sample_rate).astype(int)
    hertz, window = np.fft.rfftfreq(size, 1 / sample_rate), np.hanning(size)
    bands = np.stack([(low <= hertz) & (hertz < high) for low, high in pairwise(BAND_EDGES_HERTZ)], axis=1)
    powers = np.empty((len(starts), bands.shape[1]))
    for first in range(0, len(starts), _FRAMES_AT_ONCE):
        some = slice(first, first + _FRAMES_AT_ONCE)
        frames = sliding_window_view(samples, size)[starts[some]].astype(np.float64)
        powers[some] = np.abs(np.fft.rfft((frames - frames.mean(axis=1, keepdims=True)) * window)) ** 2 @ bands
    return powers * 2 / (size * window @ window)


def _decibels(powers: np.ndarray) -> np.ndarray:
    """Powers in dB relative to full scale, and at least `FLOOR_DB`."""
    return 10 * np.log10(np.maximum(powers, 10 ** (FLOOR_DB / 10)))
