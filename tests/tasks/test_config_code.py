"""`python_epilog` and `staged_network_dict`."""

import copy
import pickle

import pytest

from recipe.base.errors import BoulderError
from recipe.returnn.run.config.load import load_config
from recipe.tasks.config import ReturnnConfig, WriteReturnnConfigJob
from recipe.tasks.running import for_inference
from recipe.tasks.training import ReturnnTrainingJob
from recipe.workflow.embedded.hashing import sis_hash_helper
from tests.support import toy
from tests.support.jobs import enter_setup

BASE = {key: toy.config_values()[key] for key in ("extern_data", "train", "learning_rate")}
WIDER = "size = 2 * 8\nnetwork = " + repr(toy.NETWORK).replace("'n_out': 8", "'n_out': size")


@pytest.fixture(autouse=True)
def setup(tmp_path, monkeypatch):
    enter_setup(monkeypatch, tmp_path)


def written(config, tmp_path):
    ReturnnTrainingJob(pickle.loads(pickle.dumps(config)), num_epochs=4).returnn_config.write(tmp_path / "written")
    return load_config(tmp_path / "written")


def with_epilog(epilog, **keys):
    return ReturnnConfig(BASE | {"network": toy.NETWORK} | keys, python_epilog=epilog)


@pytest.mark.parametrize("style", [{}, {"use_tensorflow": True}], ids=["new", "old"])
def test_an_epilog_reads_and_changes_the_keys(tmp_path, style):
    config = with_epilog("learning_rate *= 2\nnetwork['hidden']['n_out'] = 5", **style)
    assert config.get("learning_rate") == 0.1
    loaded = written(config, tmp_path)
    assert (loaded.options.learning_rate, loaded.network.param_shapes["hidden/b"]) == (0.1, (5,))
    assert toy.NETWORK["hidden"]["n_out"] == 8


def test_an_epilog_counts_by_its_syntax_and_by_what_it_reads(monkeypatch):
    def hashed(epilog):
        return copy.deepcopy(with_epilog(epilog)).updated({})._sis_hash()

    assert hashed("") == hashed("# nothing") == ReturnnConfig(BASE | {"network": toy.NETWORK})._sis_hash()
    assert hashed("") != hashed("max_seqs = 3") == hashed("max_seqs=3  # few") != hashed("max_seqs = 4")
    before = hashed(reading := "import os\nmax_seqs = int(os.environ.get('SEQS', 3))")
    monkeypatch.setenv("SEQS", "5")
    assert hashed(reading) != before


def test_an_epilog_may_call_its_own_variable_like_an_unhashed_key():
    assert with_epilog("def size(device): return len(device)\nmax_seqs = size('cpu')").get("max_seqs") == 3


@pytest.mark.parametrize("style", [{}, {"use_tensorflow": True}], ids=["new", "old"])
def test_a_key_that_a_job_leaves_out_does_not_return_through_the_epilog(style):
    config = with_epilog("load_epoch = max_seqs = 3", **style)
    for _ in range(2):
        config = for_inference(config)
        assert (config.get("load_epoch"), config.get("max_seqs")) == (None, 3)
        assert config._sis_hash() != with_epilog("", **style)._sis_hash()


@pytest.mark.parametrize("job", [ReturnnTrainingJob, WriteReturnnConfigJob])
def test_a_job_class_as_an_argument_is_hashed_like_any_other(job):
    assert sis_hash_helper(job).startswith(b"(JobSingleton, ")


def test_update_appends_the_epilog():
    config = with_epilog("max_seqs = 3")
    config.update(ReturnnConfig({}, python_epilog="max_seqs += 1"))
    assert config.get("max_seqs") == 4


@pytest.mark.parametrize(
    ("epilog", "message"),
    [
        ("model = 'elsewhere'", "'model' can't be set, since python_epilog assigns it"),
        ("from os import sep as model", "'model' can't be set"),
        ("max_seqs = 2 if device == 'cpu' else 8", "python_epilog can't read 'device'"),
        ("def rate(): return 1 / save_interval", "python_epilog can't read 'save_interval'"),
        ("\nmax_seqs = (", "python_epilog, line 2"),
        ("max_seqs = unknown", "python_epilog fails: NameError"),
        ("network['hidden']['n_out'] = 'x'", "n_out"),
        ("import tests.support.toy", "python_epilog imports your module"),
        ([print], "python_epilog must be source text"),
    ],
)
def test_an_error_in_an_epilog_shows_when_the_job_is_made(epilog, message):
    with pytest.raises(BoulderError, match=message):
        ReturnnTrainingJob(with_epilog(epilog), num_epochs=1)


@pytest.mark.parametrize("imports", ["", "from returnn.tf.util.data import Dim\n"], ids=["new", "old"])
def test_each_epoch_gets_its_stage(tmp_path, imports):
    config = written(ReturnnConfig(BASE, None, {3: imports + WIDER, 1: toy.NETWORK}), tmp_path)
    assert [config.at(epoch).network.param_shapes["hidden/b"] for epoch in (1, 2, 3, 4)] == [(8,), (8,), (16,), (16,)]


def test_stages_count_by_their_epochs_and_networks():
    def hashed(stages):
        return ReturnnConfig(BASE, staged_network_dict=stages)._sis_hash()

    first = hashed({1: toy.NETWORK, 3: WIDER})
    assert first == hashed({3: WIDER + "  # twice", 1: dict(reversed(toy.NETWORK.items()))})
    others = [{1: toy.NETWORK, 2: WIDER}, {1: toy.AUTOENCODER, 3: WIDER}, {1: toy.NETWORK, 3: WIDER.replace("2", "3")}]
    assert first not in map(hashed, others)


@pytest.mark.parametrize(
    ("keys", "stages", "message"),
    [
        ({"network": toy.NETWORK}, {1: toy.NETWORK}, "either staged_network_dict or network"),
        ({}, {2: toy.NETWORK}, "epochs from 1 on"),
        ({}, {1: "\nnetwork = {"}, r"staged_network_dict\[1\], line 2"),
        ({}, {1: toy.NETWORK, 2: {"output": {"class": "linaer"}}}, r"epoch=2.*linaer"),
    ],
)
def test_an_error_in_the_stages_shows_when_the_job_is_made(keys, stages, message):
    with pytest.raises(BoulderError, match=message):
        ReturnnTrainingJob(ReturnnConfig(BASE | keys, staged_network_dict=stages), num_epochs=2)
