"""Further requests for one training, and trainings that continue another."""

import numpy as np
import pytest

from recipe.base.errors import ConfigError
from recipe.returnn.checkpoints.checkpoint import Checkpoint, write_checkpoint
from recipe.tasks import running
from recipe.tasks.checkpoints import AverageTFCheckpointsJob, GetBestTFCheckpointJob
from recipe.tasks.config import ReturnnConfig
from recipe.tasks.search import ReturnnSearchJobV2
from recipe.tasks.training import ReturnnTrainingJob
from recipe.workflow import input_path, tk


def training(values, **options):
    return ReturnnTrainingJob(ReturnnConfig(values), **{"num_epochs": 6} | options)


both_orders = pytest.mark.parametrize("order", [1, -1])


@both_orders
@pytest.mark.parametrize(
    ("requests", "epochs", "keep"),
    [
        ([{"keep_epochs": [2]}, {"keep_epochs": [3, 5]}], [2, 3, 5, 6], [2, 3, 5, 6]),
        ([{"keep_epochs": [2]}, {}], [1, 2, 3, 4, 5, 6], None),
        ([{"save_interval": 2}, {"save_interval": 4}], [2, 4, 6], None),
        ([{"save_interval": 2, "keep_epochs": [4]}, {"save_interval": 3, "keep_epochs": [3]}], [3, 4, 6], [3, 4, 6]),
    ],
)
def test_two_requests_keep_the_checkpoints_of_both(values, order, requests, epochs, keep):
    job, same = (training(values, **options) for options in requests[::order])
    assert job is same and list(job.out_checkpoints) == epochs
    assert (job.returnn_config.get("cleanup_old_models") or {}).get("keep") == keep
    assert not any(epoch % job.returnn_config.get("save_interval", 1) for epoch in epochs[:-1])


@both_orders
def test_two_requests_get_the_larger_of_each_unhashed_argument(values, order):
    requests = [
        ({"cleanup_old_models": {"keep_best_n": 5}, "log": "a"}, {"mem_rqmt": 9, "log_verbosity": 5}),
        ({"cleanup_old_models": {"keep_last_n": 3}, "save_interval_minutes": 2}, {"time_rqmt": 9, "device": "gpu"}),
    ]
    job, _ = (training(values | keys, **options) for keys, options in requests[::order])
    get = job.returnn_config.get
    assert job.rqmt == {"cpu": 2, "mem": 9, "time": 9, "gpu": 1}
    assert (get("device"), get("log_verbosity"), get("save_interval_minutes"), [*get("log")]) == ("gpu", 5, 2, ["a"])
    assert get("cleanup_old_models").items() >= {"keep_best_n": 5, "keep_last_n": 3}.items()
    arguments = values["dev"], tk.Path("model.h5"), ReturnnConfig(values)
    search, _ = (ReturnnSearchJobV2(*arguments, num_shards=count) for count in (1, 3)[::order])
    assert search.num_shards == 3


def test_requests_that_contradict_each_other_get_a_warning(values, capsys):
    job = training(values, device="cpu")
    job.rqmt["mem"] = 1
    assert training(values).rqmt["mem"] == 1 and not capsys.readouterr().err
    assert training(values, device="gpu").rqmt["gpu"] == 0
    assert "device='cpu', and again with 'gpu'" in capsys.readouterr().err


@pytest.mark.parametrize("library", [None, "libcudnn.so.9"])
def test_missing_cuda_libraries_are_reported_once_before_the_queue(values, monkeypatch, capsys, library):
    monkeypatch.setattr(running, "find_spec", lambda name: None)
    monkeypatch.setattr("ctypes.util.find_library", lambda name: library)
    running._warn_of_missing_cuda.cache_clear()
    assert [training(values, device="gpu", num_epochs=count).rqmt["gpu"] for count in (1, 2)] == [1, 1]
    assert capsys.readouterr().err.count("./sis install --gpu") == (library is None)


@pytest.mark.parametrize("from_file", [False, True])
def test_a_continued_training_offers_only_later_epochs(values, setup, capsys, from_file):
    write_checkpoint(setup / "old.h5", Checkpoint(params={"w": np.zeros(1)}, epoch=4))
    values["load"] = input_path(setup / "old.h5") if from_file else training(values).out_checkpoints[4]
    job = training(values)
    assert list(job.out_checkpoints) == [5, 6] and not capsys.readouterr().err
    with pytest.raises(ConfigError, match=r"saves no epoch 4\. It continues after epoch 4"):
        job.out_checkpoints[4]
    with pytest.raises(ConfigError, match="saves no epoch 3"):
        AverageTFCheckpointsJob(job.out_model_dir, [3, 6])
    with pytest.raises(ConfigError, match=r"num_epochs \(4\) leaves nothing to train"):
        training(values, num_epochs=4)


def test_loading_an_average_or_an_unknown_epoch_gets_a_warning(values, capsys):
    first = training(values)
    training(values | {"load": AverageTFCheckpointsJob(first.out_model_dir, [5, 6]).out_checkpoint})
    assert "starts at epoch 1" in capsys.readouterr().err
    best = GetBestTFCheckpointJob(first.out_model_dir, first.out_learning_rates).out_checkpoint
    job = training(values | {"load": best}, num_epochs=3)
    assert "is not known yet" in capsys.readouterr().err
    write_checkpoint(best.get_path(), Checkpoint(params={"w": np.zeros(1)}, epoch=5))
    with pytest.raises(ConfigError, match="leaves nothing to train"):
        job.create_files()


@pytest.mark.parametrize(
    ("num_epochs", "cycle", "warns"), [(9, {}, True), (9, {"first_epoch": 4}, False), (6, {}, False)]
)
def test_a_cycle_that_would_jump_gets_a_warning(values, capsys, num_epochs, cycle, warns):
    load = training(values | {"learning_rate_schedule": "one_cycle"}).out_checkpoints[3]
    training(values | {"load": load, "learning_rate_schedule": {"class": "one_cycle", **cycle}}, num_epochs=num_epochs)
    assert ("give the schedule 'first_epoch': 4" in capsys.readouterr().err) == warns
