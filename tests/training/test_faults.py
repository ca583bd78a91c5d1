"""Kills, full disks, damaged files and NaNs lose nothing, and the message says where they were."""

import os
import random
import resource
import signal
import time

import numpy as np
import pytest

from recipe.base.errors import BoulderError
from recipe.returnn.checkpoints.history import read_history, saved_position
from recipe.returnn.run.train.events import read_events
from tests.support.processes import signal_at
from tests.support.toy import (
    AUTOENCODER,
    STATEFUL,
    assert_same_end,
    checkpoint,
    run_config,
    utterances,
    write_config,
    write_dataset,
)

KILLS = int(os.environ.get("BOULDER_KILLS", 6))
STEP, EVALUATION = "run.train.optimization.steps:Steps.launch", "run.evaluate:Evaluator.launch_evaluation"
WRITE_ARRAY = "checkpoints.checkpoint:_write_array"
# Between any two of the writes that end a batch or an epoch.
BETWEEN_WRITES = (
    "run.train.loop:save_history",
    "run.train.loop:save_checkpoint",
    "run.train.saving:_remove_superseded",
    "run.train.events:Events.add",
)


def curves(folder):
    (file,) = (folder / "models/epoch.tensorboard").glob("*tfevents*")
    return [(value.tag, event.step, value.simple_value) for event in read_events(file) for value in event.summary.value]


def files(folder):
    return sorted(os.listdir(folder / "models"))


@pytest.fixture(scope="module")
def whole(tmp_path_factory, data):
    folder = tmp_path_factory.mktemp("whole")
    run_config(folder, **data, **STATEFUL)
    return folder


@pytest.mark.slow
def test_random_kills_end_with_the_same_bits(tmp_path, data, processes):
    """Pitfall: a half-written checkpoint blocked resuming. BOULDER_KILLS sets the number of kills."""
    settings = data | STATEFUL | {"num_epochs": 5 * KILLS, "cleanup_old_models": True, "min_learning_rate": 0.005}
    run_config(tmp_path / "whole", **settings)
    killed, chance = tmp_path / "killed", random.Random(KILLS)
    config = write_config(killed, **settings, save_interval_minutes=0, log_verbosity=5)
    resumed_within = 0
    for kill in range(KILLS):
        # The first two kinds are sure to hit the writes. The third hits whatever is going on, also the start.
        if kill % 3 == 0:
            run = processes.start(config, (signal_at, WRITE_ARRAY, chance.randint(30, 200), signal.SIGKILL))
        elif kill % 3 == 1:
            run = processes.start(config, (signal_at, chance.choice(BETWEEN_WRITES), 2, signal.SIGKILL))
        else:  # It halts before it can finish, however late the kill comes.
            run = processes.start(config, (signal_at, STEP, 16, signal.SIGSTOP))
            run.wait_for(chance.choice(["TensorFlow 2", ", batch ", ", batch "]))
            time.sleep(chance.uniform(0, 0.2))
            run.process.kill()
        assert run.wait() == -signal.SIGKILL, run.log
        assert "Warning" not in run.log
        if kill % 3 == 0:
            assert any(name.endswith(".partial") for name in files(killed))
        resumed_within += "Resuming in epoch" in run.log
    assert processes.start(config).wait() == 0
    assert resumed_within or KILLS < 2
    assert_same_end(killed, tmp_path / "whole", settings["num_epochs"])
    assert files(killed) == files(tmp_path / "whole")
    assert curves(killed) == curves(tmp_path / "whole")
    assert read_history(killed / "learning_rates")[5].learning_rate < 0.05


@pytest.mark.slow
def test_sigterm_saves_all_that_was_done(tmp_path, data, whole, processes, capsys):
    config = write_config(tmp_path, **data, **STATEFUL, save_interval_minutes=None, save_interval=5)
    assert processes.start(config, (signal_at, STEP, 2, signal.SIGTERM)).wait() == -signal.SIGTERM
    assert files(tmp_path) == ["epoch.001.unfinished.h5", "epoch.position", "epoch.tensorboard"]
    assert saved_position(tmp_path / "models/epoch") == 2 / (checkpoint(whole, 1).step)
    assert checkpoint(tmp_path, 1, unfinished=True).step == 2
    assert processes.start(config, (signal_at, EVALUATION, 3, signal.SIGTERM)).wait() == -signal.SIGTERM
    assert files(tmp_path) == ["epoch.002.unfinished.h5", "epoch.position", "epoch.tensorboard"]
    assert saved_position(tmp_path / "models/epoch") == 2
    run_config(tmp_path, **data, **STATEFUL)
    assert "Resuming in epoch 2 (sequences done: 20)" in capsys.readouterr().out
    assert_same_end(tmp_path, whole)
    assert curves(tmp_path) == curves(whole) and "epoch.position" not in files(tmp_path)
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_tensorboard_gets_the_scores_and_the_rate(whole):
    history, found = read_history(whole / "learning_rates"), curves(whole)
    for key in ("train_score", "dev_score"):
        expected = [(f"epoch/{key}", epoch, np.float32(data.scores[key])) for epoch, data in history.items()]
        assert [entry for entry in found if entry[0] == f"epoch/{key}"] == expected
    assert ("step/learning_rate", 1, np.float32(0.05 / 12)) in found


def test_a_finished_training_says_so(whole, data, capsys):
    before = {path: path.read_bytes() for path in whole.rglob("*") if path.is_file()}
    run_config(whole, **data, **STATEFUL)
    log = capsys.readouterr().out
    assert "The training has finished already" in log and "TensorFlow" not in log
    assert before == {path: path.read_bytes() for path in whole.rglob("*") if path.is_file()}


@pytest.mark.slow
def test_a_full_disk_and_damaged_checkpoints_cost_only_time(tmp_path, data, whole, processes, capsys):
    run_config(tmp_path, **data, **STATEFUL | {"num_epochs": 3})
    config = write_config(tmp_path, **data, **STATEFUL)
    run = processes.start(config, (resource.setrlimit, resource.RLIMIT_FSIZE, (8000, 8000)))
    assert run.wait() == 1
    assert run.log.endswith(f"Error: {tmp_path}/models/epoch.004.h5: can't be written: File too large\n")
    assert files(tmp_path) == ["epoch.001.h5", "epoch.002.h5", "epoch.003.h5", "epoch.tensorboard"]

    (tmp_path / "models/epoch.004.unfinished.h5").touch()
    os.truncate(tmp_path / "models/epoch.003.h5", 5000)
    content = (tmp_path / "models/epoch.002.h5").read_bytes()
    weights = checkpoint(tmp_path, 2).params["output/W"].tobytes()
    (tmp_path / "models/epoch.002.h5").write_bytes(content.replace(weights, weights[::-1]))
    run_config(tmp_path, **data, **STATEFUL)
    log = capsys.readouterr().out
    for name in ("004.unfinished", "003", "002"):
        assert f"epoch.{name}.h5: can't be read as a checkpoint" in log
    assert log.count("Falling back") == 3 and "Resuming after epoch 1" in log
    assert_same_end(tmp_path, whole)
    assert (files(tmp_path), curves(tmp_path)) == (files(whole), curves(whole))


@pytest.mark.parametrize("size", [0, 100, 3000, -100])
def test_a_cut_off_hdf_file_is_named(tmp_path, size):
    train = write_dataset(tmp_path / "train", utterances(3, seed=0))
    path = tmp_path / "train.features.hdf"
    path.write_bytes(path.read_bytes()[:size])
    with pytest.raises(BoulderError, match=r"train: .*train\.features\.hdf: can't be read as an HDF dataset"):
        run_config(tmp_path, train=train)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "value", "place"),
    [
        ("tf.exp(source(0))", 1000, "the layer 'risky'"),
        ("tf.sqrt(tf.abs(source(0) * source(1) - 7))", 7, "gradient of the layer 'risky'"),
    ],
    ids=["forward", "backward"],
)
def test_the_log_names_the_layer_and_the_sequence_that_are_not_finite(tmp_path, code, value, place):
    corpus = utterances(5, seed=0)
    corpus["seq-3"][0][1] = value
    network = {
        "scale": {"class": "variable", "shape": [4], "init": 1.0},
        "risky": {"class": "eval", "from": ["data", "scale"][: code.count("source(1)") + 1], "eval": code},
        "hidden": AUTOENCODER["hidden"] | {"from": "risky", "activation": None, "batch_norm": True},
        "output": AUTOENCODER["output"],
    }
    settings = {"network": network, "batch_size": 1000, "stop_on_nonfinite_train_score": True}
    with pytest.raises(
        BoulderError, match=rf"Epoch 1, batch 1/1: .* begins in .*{place}\. The sequences are 'seq-3'\.$"
    ):
        run_config(tmp_path, train=write_dataset(tmp_path / "train", corpus), **settings)
