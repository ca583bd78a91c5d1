"""Confidence intervals and significance tests for error rates. Utterances are taken to be independent."""

import numpy as np

RESAMPLES = 10_000
LEVEL = 95
_CELLS_AT_ONCE = 2**22


def bootstrap_interval(errors: np.ndarray, words: np.ndarray) -> tuple[float, float]:
    """The percentile interval of 100 * errors / words, over corpora of utterances drawn with replacement.

    Given the differences between two systems' errors, it is the interval of the paired difference.
    """
    # Utterances with the same counts are drawn together, so that the time hardly grows with the corpus.
    kinds, counts = np.unique(np.stack([errors, words], axis=1), axis=0, return_counts=True)
    random, step = np.random.default_rng(0), max(_CELLS_AT_ONCE // len(kinds), 1)
    sizes = (min(step, RESAMPLES - done) for done in range(0, RESAMPLES, step))
    sums = np.concatenate([random.multinomial(len(errors), counts / len(errors), size) @ kinds for size in sizes])
    sums = sums[sums[:, 1] > 0]  # A sample of only silent utterances has no error rate.
    low, high = np.percentile(100 * sums[:, 0] / sums[:, 1], [50 - LEVEL / 2, 50 + LEVEL / 2])
    return float(low), float(high)


def p_value(differences: np.ndarray) -> float:
    """The exact, two-sided, paired permutation test, from the difference in errors of each utterance.

    It is the chance of a total difference at least as large, if a coin decided for each utterance which system
    gave which hypothesis.
    """
    sizes, counts = np.unique(np.abs(differences), return_counts=True)
    total = int(sizes @ counts)
    # Each difference counts for the first system with chance 1/2. The distribution of their sum is a convolution (FFT).
    angles = 2 * np.pi * np.fft.rfftfreq(total + 1)
    spectrum = np.ones(len(angles), complex)
    for size, count in zip(sizes, counts, strict=True):
        spectrum *= ((1 + np.exp(-1j * angles * size)) / 2) ** count
    chances = np.fft.irfft(spectrum, total + 1)
    as_large = np.abs(2 * np.arange(total + 1) - total) >= abs(differences.sum())
    return float(np.clip(chances[as_large].sum(), 0, 1))
