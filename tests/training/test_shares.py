"""Sharing a batch among cores changes no result."""

import os
import platform
import signal
import sys
from itertools import combinations

import numpy as np
import pytest

from recipe.base.errors import NetworkError
from recipe.returnn import Network, batch_dim
from recipe.returnn.backend.shares import SharedFunction, split
from recipe.returnn.extend import F
from recipe.returnn.graph.coupling import coupling
from recipe.returnn.run.config.load import load_config
from recipe.returnn.run.config.optimization import OptimizerOptions
from recipe.returnn.run.config.update_rules import SGD
from recipe.returnn.run.cores import choose_kernels, share_cores
from recipe.returnn.run.train.optimization.optimizer import Optimizer
from recipe.returnn.run.train.optimization.shared_steps import SharedSteps
from recipe.returnn.run.train.optimization.steps import Steps
from tests.support.networks import EXTERN_DATA, assert_close, layer, linear, make_batch, make_model, probe
from tests.support.processes import signal_at
from tests.support.searches import attention_model
from tests.support.toy import AUTOENCODER, STATEFUL, assert_same_end, checkpoint, run_config, write_config

VERSION = 21
BATCHES = [make_batch((4, 9, 0, 7, 2), (2, 3, 0, 1, 3), junk=np.nan), make_batch((5,), (2,))]
NORM = {"masked_time": True}
OWN_MASKS = {"dropout": 0.3, "dropout_noise_shape": {"*": None}}


def centred(layer, mode="mean"):
    x = layer.input
    return F.sub(x, F.reduce(mode, x, batch_dim, x.type.time))


def centred_frames(layer):
    return F.sub(layer.input, F.reduce("mean", layer.input, batch_dim))


NETWORKS = {
    "statistics and masks": {
        "x": linear("data", 6, L2=0.1, **OWN_MASKS),
        "left": layer("batch_norm", "x", **NORM),
        "right": layer("batch_norm", "data", **NORM),
        "own": {"class": centred, "from": "x"},
        "prior": layer("accumulate_mean", "x", exp_average=0.5, is_output_layer=True),
        "output": linear(
            ["left", "right", "own"], 3, loss="mse", target="data", loss_opts={"use_normalized_loss": True}
        ),
        "weights": layer("variable", shape=[2], add_batch_axis=False),
        "loss without sequences": probe("weights"),
    },
    "lstm and ctc": {
        "lstm": layer("rec", "data", unit="nativelstm2", n_out=4, direction=-1),
        "output": layer("softmax", "lstm", loss="ctc", target="classes", **OWN_MASKS),
    },
}


def steps_of(net, cores):
    model = make_model(net, behavior_version=VERSION)
    model.cores = cores
    variables = {name: variable for name, variable in model.variables.items() if variable.trainable}
    return model, (SharedSteps if cores > 1 else Steps)(model, Optimizer(variables, SGD(), OptimizerOptions()))


@pytest.fixture
def share_counts(monkeypatch):
    """How many shares each batch was cut into, so that a test can't pass by not sharing."""
    counts, call = [], SharedFunction.__call__

    def counting(*arguments):
        counts.append(len(results := call(*arguments)))
        return results

    monkeypatch.setattr(SharedFunction, "__call__", counting)
    return counts


@pytest.mark.slow
@pytest.mark.parametrize("name", NETWORKS)
def test_shared_steps_equal_whole_ones(name, share_counts):
    (whole, whole_steps), (shared, shared_steps) = (steps_of(NETWORKS[name], cores) for cores in (1, 2))
    for step, batch in enumerate(BATCHES):
        feed = whole_steps.feed(batch)
        for run in (lambda steps: steps.train(feed, step=step, learning_rate=0.1), lambda steps: steps.evaluate(feed)):  # noqa: B023
            expected, actual = vars(run(whole_steps)), vars(run(shared_steps))
            for kind in expected:
                assert_close(actual[kind], expected[kind], tolerance=1e-5)
        assert_close(shared.get_params(), whole.get_params(), tolerance=1e-5)
    assert share_counts == [2, 2, 1, 1]


def test_a_batch_is_left_out_if_one_share_is_not_finite():
    model, steps = steps_of({"output": linear("data", 3, None, loss="mse", target="data")}, cores=2)
    before, batch = model.get_params(), make_batch()
    batch["data"][0][2, 0] = np.inf
    assert steps.train(steps.feed(batch), step=0, learning_rate=0.1) is None
    np.testing.assert_equal(model.get_params(), before)


@pytest.mark.parametrize(
    ("net", "layers", "options"),
    [
        (NETWORKS["statistics and masks"], ["left", "own", "x", "weights"], {"behavior_version": VERSION}),
        (attention_model(max_seq_len="max_len_from('base:encoder')", beam_size=3), ["output"], {"search": True}),
    ],
    ids=["forward", "search"],
)
def test_shared_outputs_equal_whole_ones(net, layers, options, share_counts):
    whole, shared = (make_model(net, **options) for _ in range(2))
    shared.cores = 2
    expected, actual = (model.forward(BATCHES[0], layers, train="search" not in options) for model in (whole, shared))
    for name in layers:
        for part, values in vars(expected[name]).items():
            if values is not None:
                assert getattr(actual[name], part).dtype == values.dtype
                np.testing.assert_allclose(getattr(actual[name], part), values, atol=1e-5, rtol=1e-5)
    assert share_counts == [2]


@pytest.mark.parametrize("wrong_row", [0, 3])
def test_an_error_in_one_share_names_its_layer_and_frees_the_others(wrong_row):
    net = {
        "labels": linear("data:classes", 3),
        "tied": layer("reinterpret_data", "labels", size_base="data"),
        "output": layer("batch_norm", "tied", **NORM),
    }
    model = make_model(net)
    model.cores, lengths = 2, [5, 4, 3, 2]
    with pytest.raises(NetworkError, match=r"tied.*must be the same"):
        model.forward(make_batch(lengths, np.subtract(lengths, np.arange(4) == wrong_row)), ["output"], train=True)
    values = model.forward(make_batch(lengths, lengths), ["output"], train=True)["output"].values
    assert_close(
        values.sum((0, 1)) / sum(lengths), model.get_params()["output/batch_norm/output_output_output_beta"][0, 0]
    )


_NORM_IN_A_LOOP = {"x": linear(["data:source", "prev:output"], 3), "output": layer("batch_norm", "x", n_out=3, **NORM)}


@pytest.mark.parametrize(
    ("y", "in_training", "otherwise"),
    [
        (layer("batch_norm", "data", **NORM), None, None),
        (layer("eval", "data", eval="source(0) * 2"), None, None),
        (
            layer("eval", "data", eval="tf.reverse(source(0), [0])"),
            "'y' has TensorFlow code",
            "'y' has TensorFlow code",
        ),
        (layer("print", "data"), "'y' prints", "'y' prints"),
        ({"class": centred, "from": "data", "mode": "max"}, "'y' combines", "'y' combines"),
        ({"class": centred_frames, "from": "data"}, "'y' combines", "'y' combines"),
        (layer("rec", "data", unit=_NORM_IN_A_LOOP), "'y/output' combines", None),
    ],
)
def test_what_keeps_a_batch_whole(y, in_training, otherwise):
    output = Network({"y": y}, EXTERN_DATA, behavior_version=VERSION, outputs=["y"]).tensor("y")
    for train, expected in ((True, in_training), (False, otherwise)):
        obstacle = coupling([output], train=train).obstacle
        assert obstacle is None if expected is None else expected in obstacle


def test_the_largest_share_is_as_small_as_can_be():
    random = np.random.default_rng(0)
    for _ in range(100):
        lengths, count = random.integers(0, 30, random.integers(1, 9)), random.integers(1, 5)
        shares, ranked = split(lengths, count), np.maximum(np.sort(lengths)[::-1], 1)
        assert len(shares) <= count and sorted(np.concatenate(shares)) == list(range(len(lengths)))
        cuts = combinations(range(1, len(lengths)), min(count, len(lengths)) - 1)
        least = min(max(len(part) * part[0] for part in np.split(ranked, cut)) for cut in cuts)
        assert max(len(rows) * max(lengths[rows].max(), 1) for rows in shares) == least


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"max_seqs": 3}, "max_seqs is 3"),
        ({"num_replicas": 2}, "replicas do"),
        ({"network": AUTOENCODER | {"hidden": linear("data", 10**7)}}, "large enough for 4 threads"),
        ({"network": AUTOENCODER | {"hidden": layer("print", "data")}, "cpu_parallelism": "batch"}, "'hidden' prints"),
    ],
)
def test_the_log_says_why_cores_do_not_share(tmp_path, monkeypatch, caplog, keys, reason):
    monkeypatch.setenv("TF_NUM_INTRAOP_THREADS", "4")
    with caplog.at_level("INFO"):
        assert share_cores(load_config(write_config(tmp_path, **keys))) == 1
    assert reason in caplog.text


@pytest.mark.parametrize(("width", "given", "expected"), [(8, None, None), (2**19, None, "1"), (2**19, "0", "0")])
def test_a_large_layer_switches_onednn_on_unless_the_user_chose(tmp_path, monkeypatch, width, given, expected):
    config = load_config(write_config(tmp_path, network=AUTOENCODER | {"hidden": linear("data", width)}))
    monkeypatch.setattr(os, "environ", {"TF_ENABLE_ONEDNN_OPTS": given} if given else {})
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    monkeypatch.delitem(sys.modules, "tensorflow")
    choose_kernels(config)
    assert os.environ.get("TF_ENABLE_ONEDNN_OPTS") == expected


@pytest.mark.slow
def test_a_shared_training_resumes_with_the_same_bits(tmp_path, data, processes):
    settings, cores = data | STATEFUL | {"num_epochs": 2, "save_interval_minutes": 0}, {"OMP_NUM_THREADS": "3"}
    whole, killed = (write_config(tmp_path / name, **settings) for name in ("whole", "killed"))
    assert (run := processes.start(whole, environment=cores)).wait() == 0, run.log
    assert "Each batch is shared among 3 cores" in run.log
    kill = (signal_at, "backend.shares:SharedFunction.__call__", 3, signal.SIGKILL)
    assert processes.start(killed, kill, environment=cores).wait() == -signal.SIGKILL
    assert (run := processes.start(killed, environment=cores)).wait() == 0, run.log
    assert "Resuming in epoch" in run.log
    assert_same_end(tmp_path / "killed", tmp_path / "whole", 2)
    run_config(tmp_path / "alone", **settings)
    assert_close(checkpoint(tmp_path / "whole", 2).params, checkpoint(tmp_path / "alone", 2).params, tolerance=1e-3)
