"""The five old configs train and search as they are."""

import numpy as np
import pytest

from recipe.returnn.data.hdf import HDFDataset
from recipe.returnn.training.history import read_history
from tests.legacy.corpus import write_data
from tests.legacy.engines import boulder, priors_and_scores, run, search


@pytest.fixture
def folder(tmp_path):
    return write_data(tmp_path)


def labels_of(path):
    with HDFDataset([path]) as dataset:
        return {tag: dataset.read(index, "classes") for index, tag in enumerate(dataset.tags)}


def spoken(folder):
    return {tag: " ".join(map(str, labels[:-1])) for tag, labels in labels_of(folder / "speech.dev.hdf").items()}


def assert_mostly_right(found, expected):
    """These models train for seconds, so they may miss a sentence. An untrained one gets none."""
    assert found.keys() == expected.keys()
    assert 2 * sum(found[tag] == expected[tag] for tag in expected) >= len(expected), found


def test_attention_with_pretraining_and_specaugment(folder):
    run(boulder, folder, "attention")
    history = read_history(folder / "newbob.data")
    assert [history[epoch].learning_rate for epoch in (1, 2, 3)] == pytest.approx([0.01, 0.02, 0.03])
    log = (folder / "log/crnn.train.log").read_text()
    assert log.count("Not used: ") == 1 and "Epoch 3 has another network" in log
    assert_mostly_right(search(boulder, folder, "attention", beam_size=2), spoken(folder))


def test_chunked_hybrid_with_priors(folder):
    run(boulder, folder, "hybrid", num_epochs=3)
    priors, scores = priors_and_scores(boulder, folder, chunking=0)
    labels = np.concatenate(list(labels_of(folder / "frames.train.hdf").values()))
    np.testing.assert_allclose(np.exp(priors), np.bincount(labels) / len(labels), atol=0.06)
    for tag, expected in labels_of(folder / "frames.dev.hdf").items():
        posteriors = np.exp(scores[tag] + 0.7 * np.array(priors))
        np.testing.assert_allclose(posteriors.sum(axis=1), 1, atol=1e-4)
        assert (posteriors.argmax(axis=1) == expected).mean() > 0.8


def test_transformer_for_translation(folder):
    run(boulder, folder, "translation")
    found = search(boulder, folder, "translation").values()
    assert_mostly_right(dict(enumerate(found)), dict(enumerate((folder / "target.dev").read_text().splitlines())))


def test_transformer_language_model(folder):
    run(boulder, folder, "lm")
    assert read_history(folder / "newbob.data")[6].scores["dev_score_output/output:exp"] < 5  # of 8 labels
    for (_, best), *_ in search(boulder, folder, "lm").values():
        steps = np.diff([ord(word[0]) for word in best.split()]) % 6
        assert len(steps) and set(steps) <= {1, 2}


def test_transducer_on_chunks_of_an_alignment(folder):
    run(boulder, folder, "transducer")
    assert_mostly_right(search(boulder, folder, "transducer"), spoken(folder))
