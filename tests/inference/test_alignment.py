"""The best path, word times and cutting, on made-up numbers."""

import itertools
import tracemalloc

import numpy as np
import pytest

from recipe.returnn.data.vocabulary import load_vocabulary
from recipe.speech.inference.alignment import align_words, best_path
from recipe.speech.inference.pauses import is_steady, pieces

RATE = 8000


def sound(seconds, *loud):
    """Faint noise, and a tone in each span."""
    samples = np.random.default_rng(0).normal(0, 1e-3, round(seconds * RATE)).astype(np.float32)
    for start, end in loud:
        span = np.arange(round(start * RATE), round(end * RATE))
        samples[span] += 0.3 * np.sin(span)
    return samples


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


def test_cuts_fall_into_pauses_rather_than_brief_gaps_and_lose_nothing():
    samples = sound(10, (0, 2.4), (2.8, 3.5), (3.55, 5.7), (6.2, 9))
    found = list(pieces(np.array_split(samples, 7), RATE, 4))
    assert [piece.start for piece in found] == pytest.approx([0, 2.6, 5.95, 9.5], abs=0.5)
    assert 2.4 < found[1].start < 2.8 and 5.7 < found[2].start < 6.2
    assert np.array_equal(np.concatenate([piece.samples for piece in found]), samples)
    assert [is_steady(piece.samples, RATE) for piece in found] == [False, False, False, True]
    assert [piece.is_whole for piece in (*found, *pieces([samples], RATE, 10))] == [False] * 4 + [True]


def test_any_limit_beyond_the_recording_leaves_it_whole():
    assert [piece.is_whole for piece in pieces([sound(1)], RATE, 1e308)] == [True]


def test_cutting_holds_only_a_few_pieces_of_a_long_recording():
    block = sound(30, (0, 30))
    tracemalloc.start()
    lengths = [len(piece.samples) for piece in pieces(itertools.repeat(block, 60), RATE, 10)]
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert sum(lengths) == 60 * len(block) and max(lengths) <= 10 * RATE and peak < 8 * block.nbytes
