"""Each dataset gives what RETURNN's was recorded to give for the same files."""

from contextlib import chdir

import numpy as np
import pytest

from recipe.compat.audio.perturbation import change_tempo
from recipe.returnn.data.options import parse_dataset
from recipe.returnn.data.vocabulary import load_vocabulary
from tests.data import samples
from tests.returnn_reference.datasets import (
    AUDIO,
    BPE_HEADERS,
    CUTS,
    FILTERS,
    ORDERS,
    OTHERS,
    PASSES,
    RECORDED,
    write_cases,
)


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("datasets")):
        return folder, write_cases()


@pytest.fixture
def compared(written, monkeypatch):
    """Gives a case's arguments, and RETURNN's answer."""
    folder, questions = written
    monkeypatch.chdir(folder)
    return lambda case: (questions[case].arguments, RECORDED.answer(case, questions[case]))


@pytest.mark.slow
@pytest.mark.parametrize("name", [*AUDIO, *ORDERS, *PASSES, *CUTS, *FILTERS, *OTHERS])
def test_epochs_have_the_same_items_in_the_same_order(compared, name):
    given, epochs = compared(name)
    parsed = parse_dataset(given["options"])
    assert len(epochs) == given["count"]
    with parsed.open_chunks(given["keys"]) as dataset:
        for epoch, items in enumerate(epochs, 1):
            order = dataset.epoch_order(parsed.ordering(), epoch=epoch)
            assert items and [dataset.tags[index] for index in order] == [tag for tag, _ in items]
            for key in given["keys"]:
                assert dataset.streams[key].lengths[order].tolist() == [len(values[key]) for _, values in items]
                for index, (_, values) in zip(order, items, strict=True):
                    np.testing.assert_allclose(dataset.read(index, key), values[key], rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("version", BPE_HEADERS)
def test_byte_pair_encoding(compared, version):
    given, expected = compared(f"bpe {version}")
    assert list(map(load_vocabulary(given["options"]).encode, given["texts"])) == expected


def test_a_cache_that_returnn_wrote(compared, tmp_path):
    given, content = compared("written")
    (path := tmp_path / "cache").write_bytes(bytes.fromhex(content))
    options = {"class": "SprintCacheDataset", "data": {"data": {"filename": str(path)}}}
    np.testing.assert_equal(samples.read_all(options), given["features"])


def test_change_of_tempo(compared):
    given, expected = compared("tempo")
    np.testing.assert_allclose(change_tempo(given["samples"], given["tempo"]), expected, atol=1e-4)
