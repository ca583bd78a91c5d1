"""`get_network`: the same network again is kept, and another one takes over what fits."""

import textwrap

import numpy as np
import pytest

from recipe.base.errors import ConfigError
from recipe.base.literals import read_literal
from recipe.returnn import Dim
from recipe.returnn.checkpoints.checkpoint import average_checkpoints, read_checkpoint, write_checkpoint
from recipe.returnn.checkpoints.history import read_history
from recipe.returnn.data.hdf import HDFDataset, HDFWriter
from recipe.returnn.run.config.check import check_config
from recipe.returnn.run.main import run
from recipe.returnn.run.train.optimization.steps import Steps
from tests.support.toy import NETWORK, config_values, utterances, write_dataset

HYBRID = """
from recipe.returnn import Dim, batch_dim
time, features, states = Dim(None, name="time"), Dim(4, name="features"), Dim(4, name="states")
extern_data = {
    "data": {"dim_tags": [batch_dim, time, features]},
    "classes": {"dim_tags": [batch_dim, time], "sparse_dim": states},
}

def make(epoch, **kwargs):
    left, right = Dim(5, name=f"left{epoch}"), Dim(5, name=f"right{epoch}")
    net = {}
    for name, direction, dim in (("forward", 1, left), ("backward", -1, right)):
        net[name] = {"class": "rec", "unit": "nativelstm2", "from": "data", "direction": direction, "out_dim": dim}
        net[name]["out_shape"] = {batch_dim, time, dim}
    net["both"] = {"class": "copy", "from": ["forward", "backward"], "dropout": 0.1}
    net["output"] = {"class": "softmax", "from": "both", "loss": "ce", "out_shape": {batch_dim, time, states}}
    return net
"""

SEVERAL_INPUTS = """
from recipe.returnn import Dim, batch_dim
frames, words = Dim(None, name="frames"), Dim(None, name="words")
extern_data = {
    "data": {"dim_tags": [batch_dim, frames, Dim(4)]},
    "text": {"dim_tags": [batch_dim, words], "sparse_dim": Dim(3)},
    "classes": {"dim_tags": [batch_dim, frames], "sparse_dim": Dim(4)},
}

def make(epoch, **kwargs):
    key, value = Dim(6, name="key"), Dim(6, name="value")
    return {
        "query": {"class": "linear", "from": "data", "out_dim": key, "out_shape": {batch_dim, frames, key}},
        "keys": {"class": "linear", "from": "data:text", "out_dim": key, "out_shape": {batch_dim, words, key}},
        "values": {"class": "linear", "from": "data:text", "out_dim": value},
        "energy": {"class": "dot", "from": ["query", "keys"], "reduce": key, "out_shape": {batch_dim, frames, words}},
        "half": {"class": "eval", "from": "energy", "eval": lambda source, **kwargs: source(0) * 0.5},
        "weights": {"class": "softmax_over_spatial", "from": "half", "axis": words},
        "read": {"class": "dot", "from": ["weights", "values"], "reduce": words},
        "output": {"class": "softmax", "from": "read", "loss": "ce"},
    }
"""

GROWING = """
def get_network(epoch, **kwargs):
    net = {"hidden": {"class": "linear", "from": "data", "n_out": 8, "activation": "tanh"}}
    if epoch > 2:
        net["second"] = {"class": "linear", "from": "hidden", "n_out": 6, "activation": "tanh"}
    net["output"] = {"class": "softmax", "from": list(net)[-1], "loss": "ctc", "dropout": 0.1}
    net["#config"] = {1: {"learning_rate": 0.01, "max_seqs": 1}, 4: {"gradient_clip": 0.5}}.get(epoch, {})
    return net
"""


def run_text(folder, text, **changes):
    folder.mkdir(exist_ok=True)
    values = config_values(folder, **changes)
    del values["network"]
    (folder / "config").write_text("".join(f"{key} = {value!r}\n" for key, value in values.items()) + text)
    run(folder / "config")


def assert_same_bits(first, second):
    a, b = read_checkpoint(first), read_checkpoint(second)
    np.testing.assert_equal(a.params, b.params)
    np.testing.assert_equal(a.optimizer, b.optimizer)
    assert (a.step, a.history, a.network_hash) == (b.step, b.history, b.network_hash)


@pytest.fixture
def traces(monkeypatch):
    """One entry for each time that a training step is traced."""
    traced, original = [], Steps._train
    monkeypatch.setattr(Steps, "_train", lambda self, *arguments: traced.append(self) or original(self, *arguments))
    return traced


@pytest.fixture
def aligned(tmp_path):
    corpus = utterances(6, seed=0)
    dataset = write_dataset(tmp_path / "data", corpus)
    with HDFWriter(tmp_path / "states.hdf", 4, sparse=True) as states:
        for tag, (frames, _) in corpus.items():
            states.add(tag, frames.argmax(axis=1))
    dataset["datasets"]["states"] = {"class": "HDFDataset", "files": [str(tmp_path / "states.hdf")]}
    dataset["data_map"] |= {"text": ("labels", "data"), "classes": ("states", "data")}
    return dataset


@pytest.mark.slow
@pytest.mark.parametrize("text", [HYBRID, SEVERAL_INPUTS], ids=["hybrid", "several_inputs"])
def test_the_same_network_again_keeps_the_trace_and_the_optimiser(tmp_path, aligned, traces, capsys, text):
    run_text(tmp_path / "fresh", text + "get_network = make", train=aligned, num_epochs=3)
    assert len(traces) == 1 and "another" not in capsys.readouterr().out
    run_text(tmp_path / "fixed", text + "network = make(0)", train=aligned, num_epochs=3)
    assert_same_bits(*(tmp_path / name / "models/epoch.003.h5" for name in ("fresh", "fixed")))


@pytest.fixture(scope="module")
def grown(tmp_path_factory):
    folder = tmp_path_factory.mktemp("grown")
    dataset = write_dataset(folder / "data", utterances(8, seed=0))
    keys = {"train": dataset, "dev": dataset, "num_epochs": 4, "accum_grad_multiple_step": 3, "log": f"{folder}/log"}
    run_text(folder, GROWING, **keys)
    return folder, keys | {"log": None}


@pytest.mark.slow
def test_a_change_is_logged_in_a_few_lines(grown):
    expected = """
        Epoch 3 has another network:
          network['output']['from']: 'hidden' -> 'second'
          network['second']: added, {'class': 'linear', 'activation': 'tanh', 'from': 'hidden', ...
        Parameters carried over: 3 of 6
        New: output/W, second/W, second/b
        The optimiser starts afresh.
    """
    log = (grown[0] / "log").read_text()
    assert textwrap.dedent(expected).strip() in log
    assert "Epoch 4 has another #config:\n  #config['gradient_clip']: added, 0.5\nThe optimiser goes on." in log


def test_overrides_last_as_long_as_the_network_gives_them(grown):
    folder, _ = grown
    assert [data.learning_rate for data in read_history(folder / "learning_rates").values()] == [0.01, 0.05, 0.05, 0.05]
    first, second = (read_checkpoint(folder / f"models/epoch.00{epoch}.h5").step for epoch in (1, 2))
    assert first == 8 and second - first < 4


@pytest.mark.slow
def test_parameters_that_fit_are_carried_over(tmp_path, grown):
    frozen = GROWING.replace("4: {", "3: {'learning_rate': 0}, 4: {")
    run_text(tmp_path, frozen, **grown[1] | {"num_epochs": 3, "load": f"{grown[0]}/models/epoch.002.h5"})
    before = read_checkpoint(grown[0] / "models/epoch.002.h5").params
    after = read_checkpoint(tmp_path / "models/epoch.003.h5").params
    for name in ("hidden/W", "hidden/b", "output/b"):
        np.testing.assert_array_equal(after[name], before[name])
    assert before["output/b"].any() and after["output/W"].shape == (6, 4) and after["second/W"].any()


@pytest.mark.slow
@pytest.mark.parametrize("epoch", [1, 2, 3])
def test_resuming_across_a_change_gives_the_same_bits(tmp_path, grown, epoch):
    folder, keys = grown
    (tmp_path / "models").mkdir()
    name = f"models/epoch.00{epoch}.h5"
    (tmp_path / name).write_bytes((folder / name).read_bytes())
    run_text(tmp_path, GROWING, **keys)
    assert_same_bits(folder / "models/epoch.004.h5", tmp_path / "models/epoch.004.h5")


@pytest.mark.slow
def test_other_tasks_use_the_network_of_the_checkpoints_epoch(tmp_path, grown):
    folder, keys = grown
    files = {epoch: f"{folder}/models/epoch.00{epoch}.h5" for epoch in (1, 2, 3)}
    for epoch in (2, 3):
        run_text(tmp_path, GROWING, **keys, task="eval", load=files[epoch], eval_output_file=f"{tmp_path}/scores")
        trained = read_history(folder / "learning_rates")[epoch].scores
        assert read_literal(tmp_path / "scores")["dev_score"] == pytest.approx(trained["dev_score"])

    write_checkpoint(tmp_path / "mean.h5", average_checkpoints([files[1], files[2]]))
    outputs = {"search_data": "dev", "search_output_file": f"{tmp_path}/text"}
    run_text(tmp_path, GROWING, **keys, task="search", load=f"{tmp_path}/mean.h5", **outputs)
    assert (tmp_path / "text").read_text().count("\n") == 8

    outputs = {"forward_data": "dev", "forward_output_layer": "second", "output_file": f"{tmp_path}/out.hdf"}
    keys = keys | outputs | {"task": "forward", "num_epochs": None}
    run_text(tmp_path, GROWING, **keys, load=files[3])
    assert len(HDFDataset([tmp_path / "out.hdf"])) == 8
    with pytest.raises(ConfigError, match=r"get_network\(epoch=2\).*'second'"):
        run_text(tmp_path, GROWING, **keys, load=files[2])


def checked(get_network, **changes):
    return check_config(config_values(**{"network": {}, "get_network": get_network, "num_epochs": 3} | changes))


def test_two_dims_of_equal_size_stay_distinct():
    def get_network(epoch):
        a = Dim(5, name="hidden")
        b = a if epoch == 3 else Dim(5, name="hidden")
        net = {name: {"class": "linear", "from": "data", "out_dim": dim} for name, dim in (("a", a), ("b", b))}
        return net | {"output": {"class": "softmax", "from": ["a", "b"], "loss": "ctc"}}

    config = checked(get_network)
    assert config.at(2) is config and config.at(3).network is not config.network
    assert config.network.layer_type("a").feature != config.network.layer_type("b").feature


def test_a_dict_that_is_edited_in_place_counts_as_it_was():
    net = {name: dict(layer) for name, layer in NETWORK.items()}

    def get_network(epoch):
        net["hidden"]["n_out"] = epoch
        return net

    config = checked(get_network)
    assert len({config.at(epoch).network.hash for epoch in (1, 2, 3)}) == 3


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ({"#config": {"extern_data": {}, "model": "m"}}, "#config can't set extern_data, model"),
        ({"#config": {"batch_sise": 1}}, "Did you mean 'batch_size'"),
        ({"#config": {"batch_size": -1}}, "batch_size must be"),
        ({"#config": 5}, "#config must be a dict"),
        ({"#repetition": 2, "#trainable": False}, "#repetition, #trainable: not supported"),
        ({"#copy_param_mode": "some"}, "#copy_param_mode.*'some'"),
        ({"hidden": {"class": "linear", "n_uot": 3}}, "layer 'hidden'.*n_out"),
        (None, "line [0-9]+, `.*`: TypeError"),
    ],
)
def test_a_mistake_in_the_last_epoch_shows_at_once(extra, message):
    with pytest.raises(ConfigError, match=rf"^get_network\(epoch=3\): .*{message}"):
        checked(lambda epoch: NETWORK | (extra if epoch == 3 else {}))


@pytest.mark.parametrize(
    ("get_network", "changes", "message"),
    [
        (lambda epoch: None, {}, "must return a net dict"),
        ("make", {}, "must be a function"),
        (lambda epoch: NETWORK, {"network": NETWORK}, "either network or get_network"),
    ],
)
def test_other_mistakes(get_network, changes, message):
    with pytest.raises(ConfigError, match=message):
        checked(get_network, **changes)
