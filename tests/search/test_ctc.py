from collections import defaultdict
from itertools import groupby, product

import numpy as np
import pytest

from recipe.returnn.run.search.ctc import greedy_search, prefix_beam_search


def random_probs(seed, frames, labels):
    return np.random.default_rng(seed).dirichlet(np.full(labels + 1, 0.6), frames)


def brute_force(probs):
    blank = probs.shape[1] - 1
    totals = defaultdict(float)
    for path in product(range(blank + 1), repeat=len(probs)):
        labels = tuple(label for label, _ in groupby(path) if label != blank)
        totals[labels] += np.prod(probs[np.arange(len(probs)), list(path)])
    return totals


def plain_beam_search(probs, beam_size):
    """The textbook form, which tries every label."""
    beam = {(): (1.0, 0.0)}
    for frame in probs:
        following = defaultdict(lambda: np.zeros(2))
        for prefix, (in_blank, in_label) in beam.items():
            following[prefix] += (in_blank + in_label) * frame[-1], in_label * frame[prefix[-1]] if prefix else 0
            for label, prob in enumerate(frame[:-1]):
                following[*prefix, label][1] += prob * (in_blank + (in_label if prefix[-1:] != (label,) else 0))
        beam = dict(sorted(following.items(), key=lambda item: -item[1].sum())[:beam_size])
    return {prefix: sum(parts) for prefix, parts in beam.items()}


def assert_same(hypotheses, expected):
    assert [tuple(labels) for _, labels in hypotheses] == sorted(expected, key=expected.get, reverse=True)
    np.testing.assert_allclose(np.exp([score for score, _ in hypotheses]), sorted(expected.values(), reverse=True))


@pytest.mark.parametrize("frames, labels", [(1, 1), (6, 1), (6, 2), (5, 3), (3, 6)])
def test_a_wide_beam_equals_brute_force(frames, labels):
    for seed in range(3):
        probs = random_probs(seed, frames, labels)
        assert_same(prefix_beam_search(np.log(probs), 1000), brute_force(probs))


@pytest.mark.parametrize("beam_size", [1, 2, 3, 8])
def test_pruning_labels_changes_nothing(beam_size):
    for seed in range(20):
        probs = random_probs(seed, 15, 3 + seed % 10)
        assert_same(prefix_beam_search(np.log(probs), beam_size), plain_beam_search(probs, beam_size))


def test_greedy_joins_repeats_unless_a_blank_parts_them():
    log_probs = np.log(np.eye(3)[[0, 0, 2, 0, 1, 1, 2]] * 0.7 + 0.1)
    assert greedy_search(log_probs) == (pytest.approx(7 * np.log(0.8)), [0, 0, 1])


def test_no_frames_give_the_empty_hypothesis():
    assert [greedy_search(np.zeros((0, 4)))] == prefix_beam_search(np.zeros((0, 4)), 3) == [(0.0, [])]


def test_impossible_labels_are_never_listed():
    log_probs = np.where(np.eye(3)[[1, 2, 1]] == 1, 0.0, -np.inf)
    assert prefix_beam_search(log_probs, 4) == [(0.0, [1, 1])]
