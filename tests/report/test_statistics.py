import itertools
import math

import numpy as np
import pytest

from recipe.speech.report.statistics import bootstrap_interval, p_value


@pytest.mark.parametrize("seed", range(20))
def test_p_is_the_share_of_all_swaps_that_differ_as_much(seed):
    differences = np.random.default_rng(seed).integers(-2, 5, seed % 10 + 1)
    swapped = np.array(list(itertools.product((1, -1), repeat=len(differences)))) @ differences
    assert p_value(differences) == pytest.approx(np.mean(np.abs(swapped) >= abs(differences.sum())))


def test_p_of_single_errors_is_that_of_the_sign_test():
    tail = sum(math.comb(2000, wins) for wins in range(951)) / 2**2000
    assert p_value(np.repeat([1, -1, 0], [1050, 950, 5000])) == pytest.approx(2 * tail)
    assert p_value(np.zeros(5, int)) == 1


def test_the_interval_is_that_of_drawing_the_utterances_one_by_one():
    random = np.random.default_rng(1)
    words = random.integers(0, 20, 200)
    errors = random.binomial(words, random.beta(1, 5, 200))
    drawn = random.integers(0, 200, (20_000, 200))
    expected = np.percentile(100 * errors[drawn].sum(axis=1) / words[drawn].sum(axis=1), [2.5, 97.5])
    assert bootstrap_interval(errors, words) == pytest.approx(expected, abs=0.12)


def test_samples_without_words_are_left_out():
    assert bootstrap_interval(np.array([0, 1]), np.array([0, 4])) == (25, 25)
