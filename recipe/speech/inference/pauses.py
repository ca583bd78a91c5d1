"""Finding the quiet places of a recording: to cut it into pieces, and to say where a word ends."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np

STEP = 0.01  # seconds between two values of the loudness
SILENCE_DB = -90.0  # about the rounding noise of 16 bits
# A moving average of this length holds what lies below about 250 Hz, such as mains hum and rumble.
_LOW_PASS_SECONDS = 0.004
# Within a word, a level counts as speech from this share of the way up from the noise to the loudest sound.
SPEECH_SHARE = 0.25
# A word may extend this far beyond the frames in which the model gave its labels.
REACH_SECONDS = 0.5
# The boundary between two words keeps this distance from the labels of both, where there is room.
MARGIN_SECONDS = 0.04


class Piece(NamedTuple):
    """A stretch of a recording that is recognised by itself."""

    start: float  # in seconds
    samples: np.ndarray


def loudness(samples: np.ndarray, sample_rate: int) -> np.ndarray:
    """The level of each `STEP` in dB relative to full scale. Hum, rumble and a DC offset are filtered out first."""
    edges = np.arange(0, max(len(samples) - STEP * sample_rate / 2, 1), STEP * sample_rate).astype(int)
    counts, wide = np.diff(edges, append=len(samples)), samples.astype(np.float64)
    high_passed = wide - _moving_average(wide, round(_LOW_PASS_SECONDS * sample_rate / 2), reflect_type="odd")
    # The filter smears a sudden sound into the next step, so take the unfiltered power where that is lower.
    power = np.minimum(np.add.reduceat(high_passed**2, edges), np.add.reduceat(wide**2, edges)) / counts
    return 10 * np.log10(np.maximum(power, 10 ** (SILENCE_DB / 10)))


def pieces(blocks: Iterable[np.ndarray], sample_rate: int, max_seconds: float) -> Iterator[Piece]:
    """Cuts a stream of samples into pieces of at most `max_seconds`, each at the best pause of its second half."""
    limit, start = round(min(max_seconds * sample_rate, sys.maxsize)), 0
    pending = np.zeros(0, np.float32)
    for block in blocks:
        pending = np.concatenate([pending, block])
        while len(pending) > limit:
            levels = loudness(pending[:limit], sample_rate)
            # The long window prefers a real pause to the closure of a plosive, and the short one finds its inside.
            depth = _smoothed(levels, 0.5) + _smoothed(levels, 0.05)
            cut = round((_quietest(depth, len(levels) // 2, len(levels)) + 0.5) * STEP * sample_rate)
            yield Piece(start / sample_rate, pending[:cut])
            start, pending = start + cut, pending[cut:]
    if len(pending):
        yield Piece(start / sample_rate, pending)


def widened(spans: Sequence[tuple[float, float]], samples: np.ndarray, sample_rate: int) -> list[tuple[float, float]]:
    """Stretches each word's (start, end) over the sound that belongs to it, since CTC marks only a frame or two.

    The boundary between two words is the quietest place between their labels, and silence belongs to neither.
    """
    levels = loudness(samples, sample_rate)
    noise, top = np.percentile(levels, [5, 99])
    is_loud, depth = levels > noise + SPEECH_SHARE * (top - noise), _smoothed(levels, 0.05)
    steps = np.clip(np.round(np.reshape(spans, (-1, 2)) / STEP).astype(int), 0, len(levels) - 1)
    boundaries = []
    for (_, end), (start, _) in pairwise(steps):
        margin = min(round(MARGIN_SECONDS / STEP), (start - end) // 3)
        boundaries.append(_quietest(depth, end + margin, start - margin + 1))
    reach, result = round(REACH_SECONDS / STEP), []
    for (start, end), left, right in zip(steps, [0, *boundaries], [*boundaries, len(levels)], strict=False):
        left, right = max(left, start - reach), min(right, end + reach)
        loud = left + np.flatnonzero(is_loud[left:right])
        first, last = (loud[0], loud[-1] + 1) if len(loud) else (start, min(end + 1, right))
        result.append((round(int(first) * STEP, 2), round(int(last) * STEP, 2)))
    return result


def _smoothed(levels: np.ndarray, seconds: float) -> np.ndarray:
    return _moving_average(levels, round(seconds / STEP / 2))


def _moving_average(values: np.ndarray, half: int, reflect_type: Literal["even", "odd"] = "even") -> np.ndarray:
    """The average under a Hann window that reaches `half` values to each side. The ends are padded as by `np.pad`."""
    window = np.hanning(2 * half + 3)[1:-1]
    return np.convolve(np.pad(values, half, "reflect", reflect_type=reflect_type), window / window.sum(), "valid")


def _quietest(levels: np.ndarray, start: int, stop: int) -> int:
    """The index of the lowest level from `start` to `stop`. Of equal ones, as in digital silence, the middle one."""
    (places,) = np.nonzero(levels[start:stop] <= levels[start:stop].min() + 1e-6)
    return int(start + places[len(places) // 2])
