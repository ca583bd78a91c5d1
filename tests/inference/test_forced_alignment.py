"""The best path and word times, on made-up numbers."""

import itertools

import numpy as np
import pytest

from recipe.returnn.data.vocabulary import load_vocabulary
from recipe.speech.inference.forced_alignment import align_words, best_path
from recipe.speech.lexicons.spelling import searched_labels
from tests.inference.sounds import RATE, sound


@pytest.mark.parametrize("labels", [[], [0], [1, 1], [0, 1, 0], [1, 0, 0, 1]])
def test_the_best_path_is_the_best_of_all_that_spell_the_labels(labels):
    def spells(path):
        return [label for label, _ in itertools.groupby(path) if label != 2] == labels

    paths = list(filter(spells, itertools.product(range(3), repeat=6)))
    for seed in range(10):
        log_probs = np.random.default_rng(seed).normal(size=(6, 3))
        found = tuple(2 if place < 0 else labels[place] for place in best_path(log_probs, labels))
        assert found == max(paths, key=lambda path: log_probs[range(6), path].sum())


def aligned(words, frames, samples):
    """`frames` has a character for each tenth of a second: a label, `$` for the end label or `.` for the blank."""
    vocabulary = load_vocabulary({"class": "CharacterTargets", "labels": ["</s>", " ", "a", "b"], "seq_postfix": [0]})
    probs = np.full((len(frames), 5), 0.025)
    probs[range(len(frames)), ["$ ab.".index(frame) for frame in frames]] = 0.9
    return align_words(words, np.log(probs), vocabulary, frame_seconds=0.1, samples=samples, sample_rate=RATE).words


def test_words_reach_over_their_sound_and_not_over_the_pause():
    words = aligned(["ab", "a"], "....a.b.. ....a....$", sound(2, (0.25, 0.8), (1.2, 1.73)))
    assert words == [("ab", 0.25, 0.8, 0.9), ("a", 1.2, 1.73, 0.9)]


@pytest.mark.parametrize(
    "samples", [sound(0.3, (0, 0.3)), np.zeros(2400), np.zeros(1)], ids=["tone", "silent", "short"]
)
def test_more_labels_than_frames_still_get_times_in_order(samples):
    words = aligned(["aa", "bb", "ab"], "a.b", samples)
    times = [time for word in words for time in (word.start, word.end)]
    assert [word.word for word in words] == ["aa", "bb", "ab"] and times == sorted(times) and times[-1] <= 0.3


def test_word_times_ignore_mains_hum():
    samples = sound(2, (0.25, 0.8), (1.2, 1.73))
    words = aligned(["ab", "a"], "....a.b.. ....a....$", samples + np.sin(2 * np.pi * 50 * np.arange(2 * RATE) / RATE))
    np.testing.assert_allclose([(word.start, word.end) for word in words], [(0.25, 0.8), (1.2, 1.73)], atol=0.011)


def test_no_words_have_no_times():
    assert aligned([], "....", sound(0.4)) == []


def test_a_special_label_within_a_word_is_one_label():
    vocabulary = load_vocabulary(
        {"class": "CharacterTargets", "labels": ["</s>", "A", "[UNK]", "<s>"], "unknown_label": None}
    )
    assert searched_labels("A[UNK]<s>A", vocabulary) == [1, 2, 3, 1]
