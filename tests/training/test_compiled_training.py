"""The tasks with the key `compile`, against the same tasks op by op."""

import re
import signal

import h5py
import numpy as np
import pytest

from recipe.base.errors import NetworkError
from recipe.returnn.run.compiling import compiles
from recipe.returnn.run.config.check import check_config
from recipe.tasks.config import ReturnnConfig
from tests.support.processes import signal_at
from tests.support.toy import (
    AUTOENCODER,
    NETWORK,
    STATEFUL,
    assert_same_end,
    checkpoint,
    config_values,
    run_config,
    utterances,
    write_config,
    write_dataset,
)

STEP = "run.train.optimization.compiled_steps:CompiledSteps.launch"
# With dropout, L2 and a loss that is divided by the batch's frames. Momentum shows a wrong scale of the gradient.
BUCKETED = {
    "network": AUTOENCODER
    | {
        "hidden": AUTOENCODER["hidden"] | {"L2": 0.1, "dropout": 0.2, "dropout_noise_shape": {"*": None}},
        "aux": AUTOENCODER["output"] | {"loss_scale": 3.0, "loss_opts": {"use_normalized_loss": True}},
    },
    "optimizer": {"class": "momentum", "momentum": 0.9},
    "learning_rate": 0.001,
    "batch_size": 64,
    "batch_buckets": 2,
}


@pytest.fixture(autouse=True)
def without_cache(monkeypatch):
    """TensorFlow reads its flags only once, so a cache would be shared by all later tests of this process."""
    monkeypatch.setenv("TF_XLA_FLAGS", "--tf_xla_persistent_cache_directory=")


@pytest.fixture(scope="module")
def op_by_op(tmp_path_factory):
    folder = tmp_path_factory.mktemp("op-by-op")
    train, dev = (
        write_dataset(folder / "train", utterances(21, seed=0)),
        write_dataset(folder / "dev", utterances(5, 1)),
    )
    settings = BUCKETED | {"train": train, "dev": dev}
    run_config(folder, **settings)
    return folder, settings


def assert_close(found, expected):
    assert found.step == expected.step
    for name, value in expected.params.items():
        np.testing.assert_allclose(found.params[name], value, atol=2e-6)
    for epoch, data in expected.history.items():
        assert found.history[epoch].scores == pytest.approx(data.scores, rel=1e-5)


@pytest.mark.slow
def test_training_gives_the_same_weights_with_one_compilation_for_each_bucket(tmp_path, op_by_op, capsys):
    folder, settings = op_by_op
    run_config(tmp_path, **settings, compile=True)
    assert_close(checkpoint(tmp_path, 2), checkpoint(folder, 2))
    log = capsys.readouterr().out
    assert sorted(re.findall("Compiled the training step for data (.*) in", log)) == ["4 x 16", "8 x 8"]
    assert log.count("Compiled the update in") == 1 and "Compiled the evaluation step" in log and "op by op" not in log


@pytest.mark.slow
def test_three_replicas_train_as_one_device_does(tmp_path, op_by_op, processes):
    folder, settings = op_by_op
    run = processes.start(write_config(tmp_path, **settings, compile=True, num_replicas=3))
    assert run.wait() == 0, run.log
    assert_close(checkpoint(tmp_path, 2), checkpoint(folder, 2))
    assert set(re.findall("the training step for data (\\d+ x \\d+)", run.log)) == {"2 x 16", "3 x 8"}
    assert "op by op" not in run.log


@pytest.mark.slow
def test_two_workers_train_as_one_does(tmp_path, op_by_op, processes):
    folder, settings = op_by_op
    runs = processes.start_workers(write_config(tmp_path, **settings, compile=True, num_replicas=2), [], [])
    assert [run.wait() for run in runs] == [0, 0], [run.log for run in runs]
    assert_close(checkpoint(tmp_path, 2), checkpoint(folder, 2))
    assert "the training step for data 2 x 16" in runs[0].log and "op by op" not in runs[0].log


@pytest.mark.slow
def test_a_resumed_training_loads_its_compilations_and_ends_with_the_same_bits(tmp_path, op_by_op, processes):
    settings = STATEFUL | {"train": op_by_op[1]["train"], "batch_buckets": 2, "compile": True, "num_epochs": 3}
    run_config(tmp_path / "straight", **settings)
    config, no_flags = write_config(tmp_path / "a folder", **settings), {"TF_XLA_FLAGS": ""}
    first = processes.start(config, (signal_at, STEP, 8, signal.SIGTERM), environment=no_flags)
    assert first.wait() == -signal.SIGTERM, first.log
    second = processes.start(config, environment=no_flags)
    assert second.wait() == 0, second.log
    assert_same_end(tmp_path / "straight", tmp_path / "a folder", 3)
    assert (first.log.count("Compiled the"), second.log.count("Compiled the")) == (3, 0)
    assert second.log.count("from the cache") == len(list(config.parent.glob("models/epoch.compilations/*"))) == 3


@pytest.mark.slow
def test_evaluating_forwarding_and_priors_give_the_same_files(tmp_path, op_by_op, capsys):
    data = op_by_op[1]["dev"]
    common = {"network": NETWORK, "train": data, "dev": data, "allow_random_model_init": True, "batch_size": 1000}
    for name, compile in (("compiled", True), ("plain", False)):
        folder, keys = tmp_path / name, common | {"compile": compile, "model": None}
        run_config(folder, **keys, task="eval", eval_output_file=str(folder / "scores"))
        run_config(folder, **keys, task="forward", forward_data="dev", output_file=str(folder / "hdf"))
        run_config(folder, **keys, task="compute_priors", output_file=str(folder / "priors"))
    assert re.findall("Compiled the (.*) for", capsys.readouterr().out) == ["evaluation step", *["forward pass"] * 2]
    found, expected = (tmp_path / name for name in ("compiled", "plain"))
    scores = [
        [float(n) for n in re.findall(r": ([\d.]+)", (each / "scores").read_text())] for each in (found, expected)
    ]
    assert len(scores[0]) == 2 and scores[0] == pytest.approx(scores[1], rel=1e-5)
    np.testing.assert_allclose(np.loadtxt(found / "priors"), np.loadtxt(expected / "priors"), atol=1e-5)
    with h5py.File(found / "hdf") as a, h5py.File(expected / "hdf") as b:
        np.testing.assert_allclose(a["inputs"], b["inputs"], atol=1e-5)
        np.testing.assert_array_equal(a["seqLengths"], b["seqLengths"])


@pytest.mark.slow
def test_a_failed_check_stops_the_training_with_its_own_error(tmp_path, op_by_op):
    network = {"output": {"class": "softmax", "from": "data", "loss": "ce", "target": "classes"}}
    with pytest.raises(NetworkError, match=r"layer 'output': dims .* must be the same, but their sizes are \[\d"):
        run_config(tmp_path, network=network, train=op_by_op[1]["train"], compile=True)


@pytest.mark.parametrize(
    ("keys", "on_cpu", "on_gpu"),
    [
        ({}, False, False),
        ({"batch_buckets": 8}, False, True),
        ({"batch_buckets": 8, "compile": False}, False, False),
        ({"compile": True}, True, True),
        ({"compile": True, "task": "search"}, False, False),
    ],
)
def test_a_gpu_compiles_by_default_where_there_are_buckets(keys, on_cpu, on_gpu):
    options = check_config(config_values(**keys)).options
    assert (compiles(options, on_gpu=False), compiles(options, on_gpu=True)) == (on_cpu, on_gpu)


def test_buckets_count_for_the_id_and_compiling_does_not():
    plain, compiled, bucketed = (
        ReturnnConfig(config_values(**keys))._sis_hash() for keys in ({}, {"compile": True}, {"batch_buckets": 8})
    )
    assert plain == compiled != bucketed
