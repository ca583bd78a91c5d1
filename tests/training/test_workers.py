"""Data-parallel training: replicas on logical CPU devices in one process, and two processes on loopback."""

import os
import signal

import numpy as np
import pytest

from recipe.base.errors import BoulderError
from recipe.returnn.run.train.distribution import workers
from recipe.returnn.run.train.distribution.workers import Worker
from tests.support.processes import error_at, exit_at, record_reads, set_variable, signal_at, touch_at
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

STEP = "run.train.optimization.steps:Steps.launch"
BARRIER = "run.train.distribution.replicas:Replicas.barrier"
# With dropout, L2 and a loss that is divided by the whole batch's frames. Batches have 4, 4, 4 and 1 sequences.
SHARED = {
    "network": AUTOENCODER
    | {
        "hidden": AUTOENCODER["hidden"] | {"L2": 0.1, "dropout": 0.2, "dropout_noise_shape": {"*": None}},
        "aux": AUTOENCODER["output"] | {"loss_scale": 3.0, "loss_opts": {"use_normalized_loss": True}},
    },
    "optimizer": {"class": "momentum", "momentum": 0.9},  # Adam would hide a wrong scale of the gradient.
    "learning_rate": 0.001,
    "batch_size": 1000,
    "max_seqs": 4,
    "num_epochs": 3,
}


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    train = write_dataset(folder / "train", utterances(39, seed=0)) | {"partition_epoch": 3}
    settings = SHARED | {"train": train, "dev": write_dataset(folder / "dev", utterances(5, seed=1))}
    run_config(folder, **settings)
    return checkpoint(folder, 3), settings


def assert_close(found, expected):
    assert found.step == expected.step == 12
    for name, value in expected.params.items():
        np.testing.assert_allclose(found.params[name], value, atol=2e-6)
    for epoch, data in expected.history.items():
        assert found.history[epoch].scores == pytest.approx(data.scores, rel=1e-5)


def assert_ended(runs, *statuses):
    assert [run.wait() for run in runs] == list(statuses), [run.log for run in runs]


@pytest.mark.slow
def test_three_devices_in_one_process_train_as_one_does(tmp_path, alone, processes):
    expected, settings = alone
    config = write_config(tmp_path, **settings, num_replicas=3)
    assert_ended([processes.start(config, (signal_at, STEP, 6, signal.SIGTERM))], -signal.SIGTERM)
    assert_ended([processes.start(config)], 0)
    assert_close(checkpoint(tmp_path, 3), expected)


@pytest.mark.slow
def test_two_workers_train_as_one_does_and_see_each_sequence_once(tmp_path, alone, processes):
    """Pitfall: a dataset and its parts were both sharded, so most of the data was skipped."""
    expected, settings = alone
    config = write_config(tmp_path, **settings, num_replicas=2)
    assert_ended(processes.start_workers(config, *([(record_reads, tmp_path / name)] for name in "ab")), 0, 0)
    assert_close(checkpoint(tmp_path, 3), expected)
    # The first read is a check of the format. The others run in several threads, so they come in any order.
    first, second = ((tmp_path / name).read_text().splitlines()[1:] for name in "ab")
    assert len(first) == len(second) == 12
    # Each epoch's last batch has one sequence, which the second worker reads only as a stand-in.
    stand_ins = [batch for batch in first if " " not in batch]
    assert len(stand_ins) == 3
    for batch in stand_ins:
        second.remove(batch)
    assert sorted(" ".join(first + second).split()) == sorted(utterances(39, seed=0))
    assert not [name for name in os.listdir(tmp_path / "models") if name.startswith(".")]


@pytest.mark.slow
def test_the_end_of_one_worker_ends_the_other_and_both_resume(tmp_path, data, processes):
    settings = data | STATEFUL | {"num_replicas": 2, "num_epochs": 3}
    assert_ended(processes.start_workers(write_config(tmp_path / "whole", **settings), [], []), 0, 0)
    config = write_config(tmp_path / "disturbed", **settings)

    runs = processes.start_workers(config, [], [(signal_at, STEP, 2, signal.SIGTERM)])
    assert_ended(runs, -signal.SIGTERM, -signal.SIGTERM)
    runs = processes.start_workers(config, [], [(signal_at, STEP, 4, signal.SIGKILL)])
    assert_ended(runs, -signal.SIGTERM, -signal.SIGKILL)
    assert "Resuming in epoch 1" in runs[0].log and "Another worker has ended" in runs[0].log
    runs = processes.start_workers(config, [(error_at, STEP, 2)], [])
    assert_ended(runs, 1, -signal.SIGTERM)
    assert_ended(processes.start_workers(config, [], []), 0, 0)
    assert_same_end(tmp_path / "disturbed", tmp_path / "whole", 3)


@pytest.mark.slow
def test_a_bad_sequence_in_one_share_stops_the_update_of_all(tmp_path, processes):
    corpus = utterances(7, seed=0) | {"spoilt": (np.full((4, 4), np.nan), "a")}
    settings = {"network": AUTOENCODER, "batching": "default", "batch_size": 1000, "max_seqs": 4, "num_epochs": 1}
    run_config(tmp_path / "clean", train=write_dataset(tmp_path / "a", utterances(4, seed=0)), **settings)
    config = write_config(tmp_path / "spoilt", train=write_dataset(tmp_path / "b", corpus), **settings, num_replicas=2)
    assert_ended([run := processes.start(config)], 0)
    assert "The sequences are 'spoilt'. The batch is left out." in run.log
    for name, value in checkpoint(tmp_path / "clean", 1).params.items():
        np.testing.assert_allclose(checkpoint(tmp_path / "spoilt", 1).params[name], value, atol=1e-5)


@pytest.mark.parametrize(
    ("tasks", "rank", "num_replicas", "expected"),
    [
        ("", "", 4, Worker(0, 1, 4)),
        ("2", "1", 8, Worker(1, 2, 4)),
        ("4", "0", 1, Worker()),
        ("4", "2", 1, r"Slurm started 4 tasks, so num_replicas \(1\) must be a multiple"),
        ("2", "0", 3, r"num_replicas \(3\) must be a multiple"),
        ("two", "0", 2, "SLURM_STEP_NUM_TASKS must be a whole number"),
    ],
)
def test_slurm_s_variables_say_who_a_worker_is(monkeypatch, tasks, rank, num_replicas, expected):
    for name, value in {"STEP_NUM_TASKS": tasks, "PROCID": rank, "LOCALID": "0"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    if isinstance(expected, Worker):
        assert Worker.from_environment(num_replicas) == expected
    else:
        with pytest.raises(BoulderError, match=expected):
            Worker.from_environment(num_replicas)


def test_workers_that_miss_each_other_or_start_elsewhere_say_so(tmp_path, monkeypatch):
    monkeypatch.setattr(workers, "_SECONDS_TO_WAIT", 0)
    monkeypatch.setenv("BOULDER_HOST", "127.0.0.1")
    with pytest.raises(BoulderError, match=r"worker\..*\.1: no worker wrote this"):
        Worker(0, 2).rendezvous(tmp_path / "epoch", "after epoch 1").__enter__()
    with pytest.raises(BoulderError, match=r"see different checkpoints .*after epoch 1.*after epoch 2"):
        Worker(1, 2).rendezvous(tmp_path / "epoch", "after epoch 2").__enter__()


@pytest.mark.slow
def test_a_worker_that_leaves_a_finished_training_first_fails_no_other(tmp_path, data, processes):
    """Also with a proxy in the environment: a closed port of the workers' own network namespace."""
    config = write_config(tmp_path, **data, network=AUTOENCODER, num_replicas=2, num_epochs=1)
    proxy = (set_variable, "https_proxy", "http://127.0.0.1:9")
    last_barrier = BARRIER, 2, tmp_path / "worker 0 is waiting"
    runs = processes.start_workers(config, [proxy, (touch_at, *last_barrier)], [proxy, (exit_at, *last_barrier)])
    assert_ended(runs, 0, 0)
    assert checkpoint(tmp_path, 1).epoch == 1
    assert all("is open on all network interfaces" in run.log for run in runs)
