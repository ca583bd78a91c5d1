import math
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from recipe.base.errors import BoulderError, ConfigError
from recipe.base.literals import read_literal
from recipe.returnn.checkpoints.checkpoint import Checkpoint, read_checkpoint, write_checkpoint
from recipe.returnn.checkpoints.history import EpochData, save_position, write_history
from recipe.returnn.data.hdf import HDFDataset
from recipe.tasks.checkpoints import AverageTFCheckpointsJob, GetBestEpochJob, GetBestTFCheckpointJob
from recipe.tasks.config import ReturnnConfig
from recipe.tasks.forward import ReturnnForwardJob
from recipe.tasks.search import ReturnnSearchJobV2
from recipe.tasks.training import ReturnnTrainingJob
from recipe.workflow import gs, input_path, tk
from tests.support.jobs import enter_setup, run


def training(values, **options):
    return ReturnnTrainingJob(ReturnnConfig(values), **{"num_epochs": 4} | options)


def test_resources_device_and_verbosity_keep_the_id(values):
    options = {"device": "gpu", "cpu_rqmt": 8, "mem_rqmt": 30, "time_rqmt": 99, "log_verbosity": 5}
    job = training(values, keep_epochs=[2], save_interval=2, **options)
    assert job.rqmt == {"cpu": 8, "mem": 30, "time": 99, "gpu": 1}
    assert job is training(values) is training(values | {"num_epochs": 4, "task": "train"}, num_epochs=None)
    arguments = values["dev"], job.out_checkpoints[4], ReturnnConfig(values)
    for kind in (ReturnnSearchJobV2, ReturnnForwardJob):
        assert kind(*arguments, **options) is kind(*arguments)


def test_network_data_and_epochs_change_the_id(values, setup):
    jobs = [training(values), training(values, num_epochs=5)]
    values["network"]["hidden"]["n_out"] = 9
    jobs.append(training(values))
    (setup / "words").write_text("x\ny\nzz\n")
    values["extern_data"]["classes"]["vocab"]["vocab_file"] = input_path(setup / "words")
    jobs.append(training(values))
    assert len({job.job_id() for job in jobs}) == 4


def test_a_search_counts_its_data_model_and_beam_but_no_training_data(values):
    features = values["dev"]["datasets"]["features"]
    arguments = {"search_data": features, "model_checkpoint": tk.Path("a.h5"), "returnn_config": ReturnnConfig(values)}
    changes = [
        {},
        {"search_data": values["dev"]},
        {"model_checkpoint": tk.Path("b.h5")},
        {"returnn_config": ReturnnConfig(values | {"beam_size": 2})},
        {"output_mode": "txt"},
    ]
    jobs = [ReturnnSearchJobV2(**arguments | change) for change in changes]
    assert len({job.job_id() for job in jobs}) == len(changes)
    assert ReturnnSearchJobV2(**arguments | {"returnn_config": ReturnnConfig(values | {"train": None})}) is jobs[0]


@pytest.mark.parametrize(
    ("keys", "options", "message"),
    [
        ({}, {"num_epochs": None}, "needs num_epochs"),
        ({}, {"num_epochs": 0}, "needs num_epochs"),
        ({}, {"keep_epochs": [5]}, "keep_epochs has 5"),
        ({}, {"keep_epochs": 2}, "keep_epochs must be a list of epochs"),
        ({"cleanup_old_models": {"keep": 2}}, {}, "'keep' of cleanup_old_models must be a list"),
        ({"cleanup_old_models": "no"}, {}, "must be True or a dict"),
        ({}, {"keep_epochs": [3], "save_interval": 2}, "keep_epochs has 3"),
        ({}, {"device": "cuda"}, "device must be"),
        ({"model": "mine"}, {}, "sets 'model' itself"),
        ({"task": "search"}, {}, "sets 'task' itself"),
        ({"learnig_rate": 1}, {}, "Did you mean 'learning_rate'"),
    ],
)
def test_mistakes_show_when_the_job_is_made(values, keys, options, message):
    with pytest.raises(ConfigError, match=message):
        training(values | keys, **options)


@pytest.mark.parametrize(
    ("keys", "options", "epochs"),
    [
        ({}, {}, [1, 2, 3, 4]),
        ({}, {"save_interval": 3}, [3, 4]),
        ({}, {"keep_epochs": range(1, 2)}, [1, 4]),
        ({"cleanup_old_models": {"keep": None}}, {}, [4]),
        ({"cleanup_old_models": True}, {}, [4]),
        ({"cleanup_old_models": {"keep": [2, 80]}}, {"keep_epochs": [1]}, [1, 2, 4]),
    ],
)
def test_only_checkpoints_that_stay_are_offered(values, keys, options, epochs):
    assert list(training(values | keys, **options).out_checkpoints) == epochs


def pretend_to_train(job, scores):
    for epoch in scores:
        write_checkpoint(job.out_checkpoints[epoch].get_path(), Checkpoint(params={"w": np.float32([epoch])}))
    history = {epoch: EpochData(0.1, {"dev_score": score, "train_score": -score}) for epoch, score in scores.items()}
    write_history(job.out_learning_rates.get_path(), history)
    return job.out_model_dir, job.out_learning_rates


def test_progress_and_checkpoints_show_while_the_training_goes_on(values):
    job = training(values)
    assert (job.info(), job.completed_fraction(), job.out_checkpoints[1].available()) == ("epoch 0/4", 0, False)
    pretend_to_train(job, {1: 2.0, 2: 0.5})
    assert (job.info(), job.completed_fraction()) == ("epoch 2/4, dev_score 0.500", 0.5)
    save_position(f"{job.out_model_dir.get_path()}/epoch", 2.5)  # An epoch may outlast many time limits.
    assert job.completed_fraction() == 0.625
    assert [path.available() for path in job.out_checkpoints.values()] == [True, True, False, False]
    assert not job.out_model_dir.available() and not job.out_learning_rates.available()


def test_the_best_epoch_has_a_finite_score_and_a_checkpoint(values):
    job = training(values)
    outputs = pretend_to_train(job, {1: 2.0, 2: math.nan, 3: 1.0, 4: 0.5})
    Path(job.out_checkpoints[4].get_path()).unlink()
    choices = [{}, {"index": 1}, {"index": -1}, {"key": "train_score"}]
    assert [run(GetBestEpochJob(*outputs, **choice)).out_epoch.get() for choice in choices] == [3, 1, 1, 1]
    with pytest.raises(BoulderError, match="too few for index 2"):
        run(GetBestEpochJob(*outputs, index=2))

    best = run(run(GetBestTFCheckpointJob(*outputs)))
    shutil.rmtree(job.out_model_dir.get_path())
    assert read_checkpoint(best.out_checkpoint.get_path()).params["w"] == 3


def test_averaging_takes_epochs_and_variables(values):
    folder, scores = pretend_to_train(training(values), {1: 1.0, 2: 3.0, 3: 2.0})
    average = run(AverageTFCheckpointsJob(folder, [run(GetBestEpochJob(folder, scores)).out_epoch, 2]))
    assert read_checkpoint(average.out_checkpoint.get_path()).params["w"] == 1.5
    assert AverageTFCheckpointsJob(folder, range(1, 3)) is AverageTFCheckpointsJob(folder, [1, 2])
    with pytest.raises(BoulderError, match=r"no checkpoint of epoch 4, only of \[1, 2, 3\]"):
        run(AverageTFCheckpointsJob(folder, [3, 4]))
    with pytest.raises(BoulderError, match="saves no epoch 5"):  # before the training, and not after it
        AverageTFCheckpointsJob(folder, [4, 5])


@pytest.mark.slow
def test_train_forward_and_search(values, setup):
    checkpoint = run(training(values, num_epochs=8)).out_checkpoints[8]
    arguments = values["dev"]["datasets"]["features"], checkpoint, ReturnnConfig(values | {"beam_size": 2})
    forward, search = run(ReturnnForwardJob(*arguments)), run(ReturnnSearchJobV2(*arguments))
    with HDFDataset([str(setup / "labels.hdf")]) as labels, HDFDataset([forward.out_default_hdf.get_path()]) as frames:
        texts = {tag: " ".join("abc"[label] for label in labels.read(i, "data")) for i, tag in enumerate(labels.tags)}
        assert sorted(frames.tags) == sorted(texts)
        np.testing.assert_allclose(frames.read(0, "data").sum(axis=1), 1, rtol=1e-5)
    result = Path(search.out_search_file.get_path())
    assert read_literal(result) == texts

    result.unlink()
    by_hand = [sys.executable, "-m", "recipe.commands", "run", search.out_returnn_config_file.get_path()]
    subprocess.run(by_hand, cwd=setup.parent, check=True, capture_output=True)
    assert read_literal(result) == texts


@pytest.mark.slow
def test_a_moved_setup_resumes(values, setup, monkeypatch):
    job = run(training(values))
    first, last = (Path(job.out_checkpoints[epoch].get_path()) for epoch in (1, 4))
    expected, written = read_checkpoint(last).params, first.stat().st_mtime_ns
    for epoch in (3, 4):
        Path(job.out_checkpoints[epoch].get_path()).unlink()

    moved = setup.rename(setup.with_name("moved"))
    enter_setup(monkeypatch, moved)
    for name, part in values["train"]["datasets"].items():
        part["files"] = [input_path(moved / f"{name}.hdf")]
    values["extern_data"]["classes"]["vocab"]["vocab_file"] = input_path(moved / "words")
    resumed = training(values)
    assert resumed.job_id() == job.job_id() and str(moved) == gs.BASE_DIR
    resumed.run()
    assert Path(resumed.out_checkpoints[1].get_path()).stat().st_mtime_ns == written
    np.testing.assert_equal(read_checkpoint(resumed.out_checkpoints[4].get_path()).params, expected)
    assert not setup.exists()
