"""Finding the quiet places of a recording: to cut it into pieces, and to say where a word ends."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

STEP = 0.01  # seconds between two values of the loudness
SILENCE_DB = -90.0  # about the rounding noise of 16 bits
# Speech rises and falls by far more than this.
STEADY_DB = 6.0
# The share of the way from a piece's noise to its loudest sound at which speech begins.
SPEECH_SHARE = 0.25
# How far a word reaches beyond the frames in which the model gave its labels: at least, and at most.
MARGIN_SECONDS, REACH_SECONDS = 0.04, 0.5


class Piece(NamedTuple):
    start: float  # in seconds
    samples: np.ndarray
    is_whole: bool


def loudness(samples: np.ndarray, sample_rate: int) -> np.ndarray:
    """In dB below full scale, for each `STEP`. A constant offset doesn't count."""
    edges = np.arange(0, max(len(samples) - STEP * sample_rate / 2, 1), STEP * sample_rate).astype(int)
    counts, wide = np.diff(edges, append=len(samples)), samples.astype(np.float64)
    power = np.add.reduceat(wide**2, edges) / counts - (np.add.reduceat(wide, edges) / counts) ** 2
    return 10 * np.log10(np.maximum(power, 10 ** (SILENCE_DB / 10)))


def pieces(blocks: Iterable[np.ndarray], sample_rate: int, max_seconds: float) -> Iterator[Piece]:
    """All the samples, in order. A piece that would be too long ends at the best pause of its second half."""
    limit, start = round(min(max_seconds * sample_rate, sys.maxsize)), 0
    pending = np.zeros(0, np.float32)
    for block in blocks:
        pending = np.concatenate([pending, block])
        while len(pending) > limit:
            levels = loudness(pending[:limit], sample_rate)
            # The long window prefers a real pause to the closure of a plosive, and the short one finds its inside.
            depth = _smoothed(levels, 0.5) + _smoothed(levels, 0.05)
            cut = round((_quietest(depth, len(levels) // 2, len(levels)) + 0.5) * STEP * sample_rate)
            yield Piece(start / sample_rate, pending[:cut], is_whole=False)
            start, pending = start + cut, pending[cut:]
    if len(pending):
        yield Piece(start / sample_rate, pending, is_whole=not start)


def is_steady(samples: np.ndarray, sample_rate: int) -> bool:
    """Whether it is only silence, hum or hiss."""
    return bool(np.ptp(_smoothed(loudness(samples, sample_rate), 0.1)) < STEADY_DB)


def widened(spans: Sequence[tuple[float, float]], samples: np.ndarray, sample_rate: int) -> list[tuple[float, float]]:
    """CTC gives a label in a frame or two. This stretches each word's span over the sound that belongs to it.

    Two words part at the quietest place between their labels, and silence belongs to neither.
    """
    levels = loudness(samples, sample_rate)
    noise, top = np.percentile(levels, [5, 99])
    is_loud, depth = levels > noise + SPEECH_SHARE * (top - noise), _smoothed(levels, 0.05)
    steps = np.clip(np.round(np.reshape(spans, (-1, 2)) / STEP).astype(int), 0, len(levels) - 1)
    partings = []
    for (_, end), (start, _) in pairwise(steps):
        margin = min(round(MARGIN_SECONDS / STEP), (start - end) // 3)
        partings.append(_quietest(depth, end + margin, start - margin + 1))
    reach, result = round(REACH_SECONDS / STEP), []
    for (start, end), left, right in zip(steps, [0, *partings], [*partings, len(levels)], strict=False):
        left, right = max(left, start - reach), min(right, end + reach)
        loud = left + np.flatnonzero(is_loud[left:right])
        first, last = (loud[0], loud[-1] + 1) if len(loud) else (start, min(end + 1, right))
        result.append((round(int(first) * STEP, 2), round(int(last) * STEP, 2)))
    return result


def _smoothed(levels: np.ndarray, seconds: float) -> np.ndarray:
    half = round(seconds / STEP / 2)
    window = np.hanning(2 * half + 3)[1:-1]
    return np.convolve(np.pad(levels, half, "reflect"), window / window.sum(), "valid")


def _quietest(levels: np.ndarray, start: int, stop: int) -> int:
    """Of places that are equally quiet, as in digital silence, the middle one."""
    (places,) = np.nonzero(levels[start:stop] <= levels[start:stop].min() + 1e-6)
    return int(start + places[len(places) // 2])
