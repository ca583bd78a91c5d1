import numpy as np
import pytest

from recipe.base.errors import BoulderError
from recipe.returnn.checkpoints.checkpoint import Checkpoint, write_checkpoint
from recipe.returnn.run.config.check import check_config
from recipe.returnn.run.weights import start_of_training, trained_params
from tests.support.toy import NETWORK, config_values

MAIN = {"hidden/W": (4, 8), "hidden/b": (8,), "output/W": (8, 4), "output/b": (4,)}
WITH_LM = NETWORK | {
    "lm": {"class": "subnetwork", "from": "data", "subnetwork": {"output": NETWORK["hidden"] | {"n_out": 2}}},
    "hidden": NETWORK["hidden"] | {"from": ["lm", "lm"]},
}
SEARCH = {"task": "search", "search_data": "train", "search_output_file": "out"}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    """The parameters of a file all have one value, which tells where they came from."""
    monkeypatch.chdir(tmp_path)
    write("main.h5", MAIN, 1)
    write("lm.h5", {"output/W": (4, 2), "output/b": (2,)}, 2)


def write(path, shapes, value, epoch=0):
    write_checkpoint(path, Checkpoint(params={k: np.full(shape, value) for k, shape in shapes.items()}, epoch=epoch))


def config(**changes):
    return check_config(config_values(".", **{"network": WITH_LM} | changes))


def origins(params):
    return {name: int(array.flat[0]) for name, array in params.items()}


def preloaded(**entry):
    entries = {"lm": {"filename": "lm", "init_for_train": True} | entry}
    return origins(start_of_training(config(preload_from_files=entries)).params)


def test_a_search_joins_a_model_and_an_lm():
    entries = {"lm": {"filename": "lm", "prefix": "lm/"}, "other": {"filename": "absent", "init_for_train": True}}
    params = trained_params(config(**SEARCH, load="main", preload_from_files=entries))
    assert origins(params) == dict.fromkeys(MAIN, 1) | {"lm/output/W": 2, "lm/output/b": 2}
    with pytest.raises(BoulderError, match="main: lacks the parameter 'lm/output/W' and 1 more"):
        trained_params(config(**SEARCH, load="main"))


def test_a_prefix_that_matches_nothing_is_an_error():
    """Pitfall: it was ignored, and the model trained without the weights."""
    with pytest.raises(BoulderError, match=r"\['lm'\]: the prefix 'lm_' matches no parameter. Did you mean 'lm/'"):
        preloaded(prefix="lm_")


@pytest.mark.parametrize(
    "entry, expected",
    [
        ({"prefix": "lm/", "ignore_params": ["output/b"]}, {"lm/output/W": 2}),
        ({"prefix": "lm/", "init_for_train": False}, {}),
        ({"filename": "main", "ignore_missing": True}, dict.fromkeys(MAIN, 1)),
        ({"filename": "main", "ignore_params_prefixes": ["lm/", "out"]}, {"hidden/W": 1, "hidden/b": 1}),
        ({"prefix": "lm/output/", "var_name_mapping": {"b": "output/b"}, "ignore_missing": True}, {"lm/output/b": 2}),
    ],
)
def test_preloading_for_training(entry, expected):
    assert preloaded(**entry) == expected


@pytest.mark.parametrize(
    "entry, message",
    [
        ({"filename": "main"}, "lacks the parameter 'lm/output/W'"),
        ({"prefix": "hidden/", "ignore_missing": True}, "lacks the parameter 'W'"),
        ({"ignore_missing": True}, r"'output/.' has the shape \[.*2\], but the network's"),
        ({"prefix": "lm/", "ignore_params_prefixes": ["output"]}, "every parameter"),
        ({"filename": "absent"}, "absent: can't be read"),
    ],
)
def test_preloading_that_cannot_work(entry, message):
    with pytest.raises(BoulderError, match=message):
        preloaded(**entry)


def test_which_checkpoint_is_used():
    def start(**changes):
        checkpoint = start_of_training(config(network=NETWORK, num_epochs=9, **changes))
        return checkpoint.epoch, origins(checkpoint.params).get("output/W")

    write("other.h5", MAIN, 5, epoch=5)
    assert [start(), start(load="other"), start(import_model_train_epoch1="other")] == [(0, None), (5, 5), (0, 5)]
    with pytest.raises(BoulderError, match="needs trained parameters"):
        trained_params(config(network=NETWORK, **SEARCH))
    for epoch in (6, 7):
        write(f"models/epoch.00{epoch}.h5", MAIN, epoch, epoch)
    entries = {"main": {"filename": "main", "init_for_train": True}}
    assert start(load="other", preload_from_files=entries) == (7, 7)
    assert origins(trained_params(config(network=NETWORK, **SEARCH)))["output/W"] == 7
    assert origins(trained_params(config(network=NETWORK, **SEARCH, load_epoch=6)))["output/W"] == 6
