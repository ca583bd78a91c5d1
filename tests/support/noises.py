"""Noise without speech, at 16 kHz. Each kind takes a NumPy generator and a number of samples, and has a power of 1."""

from functools import partial

import numpy as np

RATE = 16000


def hum(generator, count, hertz, slope):
    """Mains hum that is slightly off its frequency. Of its 100 harmonics, the k-th has the amplitude k ** -slope."""
    harmonics, phases = np.arange(1, 101), np.exp(2j * np.pi * generator.random(100))
    period = np.fft.irfft([0, *(harmonics ** -float(slope) * phases)], 2**14)
    cycles = hertz * generator.uniform(0.996, 1.004) * np.arange(count) / RATE
    return _unit(np.interp(cycles, np.arange(len(period)) / len(period), period, period=1))


def coloured(generator, count, gain):
    """Gaussian noise whose amplitude at each frequency is `gain(hertz)`."""
    size = 2 ** (count + RATE).bit_length()
    spectrum = np.fft.rfft(generator.normal(size=size)) * gain(np.fft.rfftfreq(size, 1 / RATE))
    return _unit(np.fft.irfft(spectrum)[:count])


def _unit(samples):
    return samples / np.sqrt(np.mean(samples**2))


NOISES = {
    "hum 50 Hz": partial(hum, hertz=50, slope=2),
    "hum 60 Hz": partial(hum, hertz=60, slope=2),
    "buzz 50 Hz": partial(hum, hertz=50, slope=1),
    "buzz 60 Hz": partial(hum, hertz=60, slope=1),
    "white hiss": partial(coloured, gain=np.ones_like),
    "pink hiss": partial(coloured, gain=lambda hertz: np.maximum(hertz, 20) ** -0.5),
    "rumble": partial(coloured, gain=lambda hertz: 1 / (1 + (hertz / 60) ** 2)),
    "DC offset": lambda generator, count: np.ones(count),
}


def recorded(generator, samples):
    """The samples as a 16-bit file would hold them, with the dither of a converter."""
    steps = np.round(samples * 32768 + generator.triangular(-1, 0, 1, len(samples)))
    return (np.clip(steps, -32768, 32767) / 32768).astype(np.float32)
