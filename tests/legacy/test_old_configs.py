"""The five old configs train and search as they are."""

import numpy as np
import pytest

from recipe.returnn.checkpoints.history import read_history
from recipe.returnn.data.hdf import HDFDataset
from tests.legacy.corpus import BLANK, WORDS, write_data
from tests.legacy.engines import PRIORS, SCORES, read_priors_and_scores, run, search
from tests.legacy.forcing import n_best_lists

pytestmark = pytest.mark.slow


@pytest.fixture
def folder(tmp_path):
    return write_data(tmp_path)


def labels_of(path):
    with HDFDataset([path]) as dataset:
        return {tag: dataset.read(index, "classes") for index, tag in enumerate(dataset.tags)}


def assert_learned(folder, first_epoch=1):
    history = read_history(folder / "rates")
    first, last = history[first_epoch].scores, history[max(history)].scores
    keys = [key for key in last if key.startswith("train_score")]
    assert keys and all(last[key] < first[key] for key in keys), (first, last)


def assert_scored_as_when_forced(n_best_lists, beam_size, expected_scores):
    assert len(n_best_lists) == 4
    for n_best in n_best_lists.values():
        assert len({tuple(each.labels) for each in n_best}) == beam_size
        assert [each.score for each in n_best] == pytest.approx(expected_scores(n_best), rel=1e-4)


def summed(n_best):
    return [each.forced.sum() for each in n_best]


def length_normalized(n_best):
    """As in docs/loops.md. How many steps the search took shows only in the scores, but it is one whole number."""
    divisor = 1 + max(len(each.labels) for each in n_best)
    steps = round(divisor * n_best[0].score / n_best[0].forced.mean())
    assert steps >= max(len(each.forced) for each in n_best)
    return [each.forced.mean() * steps / divisor for each in n_best]


def best_texts(n_best_lists, spell=str, separator=" ", without=None):
    best = {tag: max(n_best, key=lambda each: each.score).labels for tag, n_best in n_best_lists.items()}
    return {tag: separator.join(spell(x) for x in labels if x != without) for tag, labels in best.items()}


def test_attention_with_pretraining_and_specaugment(folder):
    run(folder, "attention", num_epochs=8, dev=None)
    history = read_history(folder / "rates")
    assert [history[epoch].learning_rate for epoch in (1, 2, 3)] == pytest.approx([0.01, 0.02, 0.03])
    log = (folder / "log/train.log").read_text()
    assert log.count("Not used: ") == 1 and "Epoch 3 has another network" in log
    assert_learned(folder, first_epoch=3)
    found = n_best_lists(folder, "attention", target="classes", limit=lambda frames: frames // 2, beam_size=2)
    assert_scored_as_when_forced(found, 2, length_normalized)
    # The HDF file names its labels by single characters, which are joined without spaces.
    assert search(folder, "attention", beam_size=2) == best_texts(found, separator="")


def test_chunked_hybrid_with_priors(folder):
    run(folder, "hybrid", num_epochs=3)
    for task in (PRIORS, SCORES):
        run(folder, "hybrid", chunking=0, **task)
    priors, scores = read_priors_and_scores(folder)
    labels = np.concatenate(list(labels_of(folder / "frames.train.hdf").values()))
    np.testing.assert_allclose(np.exp(priors), np.bincount(labels) / len(labels), atol=0.06)
    for tag, expected in labels_of(folder / "frames.dev.hdf").items():
        posteriors = np.exp(scores[tag] + 0.7 * np.array(priors))
        np.testing.assert_allclose(posteriors.sum(axis=1), 1, atol=1e-4)
        assert (posteriors.argmax(axis=1) == expected).mean() > 0.8


def test_transformer_for_translation(folder):
    run(folder, "translation", num_epochs=8, dev=None)
    assert_learned(folder)
    found = n_best_lists(folder, "translation", target="classes", limit=lambda words: 3 * words)
    assert_scored_as_when_forced(found, 3, length_normalized)
    assert search(folder, "translation") == best_texts(found, list(WORDS).__getitem__)


def test_transformer_language_model(folder):
    run(folder, "lm")
    assert read_history(folder / "rates")[6].scores["dev_score_output/output:exp"] < 5  # of 8 labels
    for (_, best), *_ in search(folder, "lm").values():
        steps = np.diff([ord(word[0]) for word in best.split()]) % 6
        assert len(steps) and set(steps) <= {1, 2}


def test_transducer_on_chunks_of_an_alignment(folder):
    run(folder, "transducer")
    assert_learned(folder)
    found = n_best_lists(folder, "transducer", target="alignment", limit=lambda frames: frames // 2)
    assert_scored_as_when_forced(found, 3, summed)
    assert search(folder, "transducer") == best_texts(found, without=BLANK)
