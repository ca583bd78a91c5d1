import gzip
from types import SimpleNamespace

import numpy as np
import pytest

from recipe.base.errors import BoulderError
from recipe.base.literals import read_literal
from recipe.returnn.checkpoints.checkpoint import Checkpoint, write_checkpoint
from recipe.returnn.data.hdf import HDFDataset
from recipe.returnn.run.search import recognition
from tests.support.toy import AUTOENCODER, EXTERN_DATA, run_config, utterances, write_dataset

NETWORK = {"output": {"class": "softmax", "from": "data", "loss": "ctc", "target": "classes"}}
CORPUS = utterances(9, seed=0) | {"it's empty": (np.zeros((0, 4)), "")}
TEXTS = {tag: text for tag, (_, text) in CORPUS.items()}


def run_task(folder, task, corpus=CORPUS, **changes):
    """The weights pass each feature on to its label, so the model is right by construction."""
    params = {"output/W": 8 * np.eye(4, dtype=np.float32), "output/b": np.zeros(4, np.float32)}
    write_checkpoint(folder / "model.h5", Checkpoint(params=params))
    features = write_dataset(folder / "test", corpus)["datasets"]["features"]
    settings = {
        "network": NETWORK,
        "load": str(folder / "model.h5"),
        # What thins out training data must not drop a test sequence.
        f"{task}_data": features | {"partition_epoch": 2, "seq_ordering": "random"},
        "max_seq_length": 5,
        "batch_size": {"data": 30, "classes": 30},
        "search_output_file" if task == "search" else "output_file": str(folder / "out"),
    }
    run_config(folder, task=task, **settings | changes)
    return folder / "out"


def test_greedy_search_writes_every_sequence_in_corpus_order(tmp_path):
    assert run_task(tmp_path, "search").read_text().splitlines() == list(TEXTS.values())
    assert list(read_literal(run_task(tmp_path, "search", search_output_file_format="py")).items()) == [*TEXTS.items()]


def test_n_best_lists(tmp_path):
    lists = read_literal(run_task(tmp_path, "search", search_output_file_format="py", beam_size=4, n_best=3))
    assert {tag: n_best[0][1] for tag, n_best in lists.items()} == TEXTS
    assert lists.pop("it's empty") == [(0.0, "")]
    for n_best in lists.values():
        assert len({text for _, text in n_best}) == 3 and n_best == sorted(n_best, reverse=True)
        assert 0.9 < sum(np.exp(score) for score, _ in n_best) <= 1


def test_a_ctc_layer_may_give_logits(tmp_path):
    linear = {"class": "linear", "activation": None, "n_out": 4, "loss_opts": {"output_in_log_space": True}}
    logits = {"output": NETWORK["output"] | linear}
    settings = {"search_output_file_format": "py", "beam_size": 2, "n_best": 2}
    expected = read_literal(run_task(tmp_path, "search", **settings))["seq-0"]
    found = read_literal(run_task(tmp_path, "search", network=logits, **settings))["seq-0"]
    assert found == [(pytest.approx(score, abs=1e-4), text) for score, text in expected]


def test_a_failed_search_names_the_sequence_and_writes_nothing(tmp_path):
    with pytest.raises(BoulderError, match="sequence 'spoilt': the layer 'output' gave NaN"):
        run_task(tmp_path, "search", CORPUS | {"spoilt": (np.full((2, 4), np.nan), "")}, beam_size=2)
    assert not (tmp_path / "out").exists()


def test_a_vocabulary_of_another_size_is_refused(tmp_path):
    extern_data = EXTERN_DATA | {"classes": EXTERN_DATA["classes"] | {"vocab": {"labels": ["a", "b"]}}}
    with pytest.raises(BoulderError, match="3 labels, but the vocabulary of 'classes' has 2"):
        run_task(tmp_path, "search", extern_data=extern_data)


def test_forward_writes_each_sequence_without_padding(tmp_path):
    with HDFDataset([run_task(tmp_path, "forward")]) as written:
        assert written.tags == list(CORPUS)
        for index, (frames, _) in enumerate(CORPUS.values()):
            expected = np.exp(8 * frames) / np.exp(8 * frames).sum(axis=1, keepdims=True)
            np.testing.assert_allclose(written.read(index, "data"), expected, atol=1e-5)
    with pytest.raises(BoulderError, match="exists already"):
        run_task(tmp_path, "forward", forward_override_hdf_output=False)


def test_forward_of_a_layer_without_time(tmp_path):
    network = NETWORK | {"sum": {"class": "reduce", "from": "data", "mode": "sum", "axis": "T"}}
    with HDFDataset([run_task(tmp_path, "forward", network=network, forward_output_layer="sum")]) as written:
        for index, (frames, _) in enumerate(CORPUS.values()):
            np.testing.assert_allclose(written.read(index, "data"), frames.sum(axis=0, keepdims=True), atol=1e-5)


@pytest.fixture
def searched(monkeypatch):
    """The size of each batch that is searched. With `fails_at`, that batch is interrupted."""
    record, original = SimpleNamespace(sizes=[], fails_at=None), recognition.hypotheses

    def hypotheses(config, model, batch):
        if len(record.sizes) == record.fails_at:
            record.fails_at = None
            raise KeyboardInterrupt
        record.sizes.append(len(batch["data"][0]))
        return original(config, model, batch)

    monkeypatch.setattr(recognition, "hypotheses", hypotheses)
    return record


@pytest.mark.parametrize(
    ("changes", "corpus", "searched_again"),
    [
        ({}, CORPUS, 1),  # the one whose line is torn
        ({"beam_size": 4}, CORPUS, 3),
        ({}, {tag: (frames[:, [1, 0, 2, 3]], text) for tag, (frames, text) in CORPUS.items()}, 3),
    ],
    ids=["same", "other beam", "other features"],
)
def test_an_interrupted_search_resumes_unless_it_has_changed(tmp_path, searched, changes, corpus, searched_again):
    settings = {"search_output_file_format": "py", "beam_size": 2, "n_best": 2, "max_seqs": 1}
    expected = run_task(tmp_path, "search", corpus, **settings | changes).rename(tmp_path / "expected").read_text()
    searched.sizes, searched.fails_at = [], 3
    with pytest.raises(KeyboardInterrupt):
        run_task(tmp_path, "search", **settings)
    journal = tmp_path / ".out.journal"
    journal.write_bytes(journal.read_bytes()[:-1])
    assert run_task(tmp_path, "search", corpus, **settings | changes).read_text() == expected
    assert len(searched.sizes) == len(CORPUS) + searched_again and not journal.exists()


def test_output_may_be_packed(tmp_path):
    run_task(tmp_path, "search", search_output_file=str(tmp_path / "out.gz"))
    assert gzip.decompress((tmp_path / "out.gz").read_bytes()).decode().splitlines() == list(TEXTS.values())


def test_a_checkpoint_may_lack_a_variable_that_is_not_critical(tmp_path):
    dataset = write_dataset(tmp_path / "data", CORPUS)
    run_config(tmp_path, network=AUTOENCODER, num_epochs=1, train=dataset, dev=None)
    variable = {"class": "variable", "shape": [], "init": 0.5}
    network = AUTOENCODER | {
        "half": {"class": "combine", "kind": "mul", "from": ["data", "new"], "is_output_layer": True}
    }
    settings = {
        "task": "forward",
        "forward_data": dataset,
        "forward_output_layer": "half",
        "output_file": f"{tmp_path}/new.hdf",
    }
    with pytest.raises(BoulderError, match="lacks the parameter 'new/new'"):
        run_config(tmp_path, **settings, network=network | {"new": variable})
    run_config(tmp_path, **settings, network=network | {"new": variable | {"non_critical_for_restore": True}})
    with HDFDataset([tmp_path / "new.hdf"]) as written:
        np.testing.assert_allclose(written.read(2, "data"), 0.5 * np.asarray(CORPUS["seq-2"][0]), atol=1e-6)


def test_hdf_dump_writes_further_layers_as_data_keys(tmp_path):
    network = {
        "best": {"class": "reduce", "from": "data", "mode": "argmax", "axis": "F"},
        "count": {"class": "length", "from": "data"},
        "dump": {
            "class": "hdf_dump",
            "from": "data",
            "filename": f"{tmp_path}/dump.hdf",
            "extra": {"labels": "best", "copy": "data", "length": "count"},
            "is_output_layer": True,
        },
    }
    dataset = write_dataset(tmp_path / "data", CORPUS)
    run_config(tmp_path, task="eval", dev=dataset, allow_random_model_init=True, network=AUTOENCODER | network)
    with HDFDataset([tmp_path / "dump.hdf"]) as written:
        for index in range(len(CORPUS)):
            features = written.read(index, "data")
            np.testing.assert_array_equal(written.read(index, "copy"), features)
            assert written.read(index, "labels").tolist() == features.argmax(1).tolist()
            assert written.read(index, "length").tolist() == [len(features)]


def test_hdf_dump_writes_in_eval_and_is_refused_where_it_would_not(tmp_path):
    dump = {
        "class": "hdf_dump",
        "from": "data",
        "filename": f"{tmp_path}/{{dataset_name}}.hdf",
        "is_output_layer": True,
    }
    dataset = write_dataset(tmp_path / "data", CORPUS)
    settings = {"task": "eval", "dev": dataset, "eval": dataset, "allow_random_model_init": True}
    run_config(tmp_path, **settings, network=AUTOENCODER | {"dump": dump | {"dump_per_run": True}})
    for name in ("dev", "eval"):
        with HDFDataset([tmp_path / f"{name}.hdf"]) as written:
            np.testing.assert_allclose(written.read(2, "data"), CORPUS["seq-2"][0], atol=1e-6)
    with pytest.raises(BoulderError, match="layer 'dump': dev and eval would share one file"):
        run_config(tmp_path, **settings, network=AUTOENCODER | {"dump": dump})
    with pytest.raises(BoulderError, match="layer 'dump': hdf_dump writes only in the tasks eval and forward"):
        run_config(tmp_path, network=AUTOENCODER | {"dump": dump})
