"""Tones in faint noise."""

import numpy as np

RATE = 8000


def sound(seconds, *loud):
    """Faint noise, and a tone in each span."""
    samples = np.random.default_rng(0).normal(0, 1e-3, round(seconds * RATE)).astype(np.float32)
    for start, end in loud:
        span = np.arange(round(start * RATE), round(end * RATE))
        samples[span] += 0.3 * np.sin(span)
    return samples
