"""What the engine's jobs ask a cluster for, sharded searches, and checkpoints that other jobs need."""

import copy
import json
import os
from pathlib import Path

import numpy as np
import pytest

from recipe.asr.released.corpus import get_corpus
from recipe.asr.released.pipeline import prepare_data, recognize
from recipe.base.errors import BoulderError, ConfigError
from recipe.base.files import write_text
from recipe.returnn.checkpoints.checkpoint import Checkpoint, existing_checkpoints, write_checkpoint
from recipe.returnn.checkpoints.history import EpochData
from recipe.returnn.run.config.load import load_config
from recipe.returnn.run.runtime import import_tensorflow
from recipe.returnn.run.search.journal import Journal
from recipe.returnn.run.train.saving import save_checkpoint
from recipe.tasks.checkpoints import AverageTFCheckpointsJob, GetBestEpochJob
from recipe.tasks.config import ReturnnConfig
from recipe.tasks.forward import ReturnnForwardJob
from recipe.tasks.scales import PickScalesJob
from recipe.tasks.search import ReturnnSearchJobV2
from recipe.tasks.training import ReturnnTrainingJob
from recipe.workflow import gs, sis_hash_helper, tk
from tests.support.jobs import enter_setup, run, text_manifest
from tests.support.tones import write_corpus


@pytest.fixture
def start_anew(monkeypatch, setup):
    """As if the experiment were loaded by a new manager."""

    def start(engine="local", device=""):
        enter_setup(monkeypatch, setup)
        monkeypatch.setattr(gs, "ENGINE", engine)
        monkeypatch.setenv("ASR_DEVICE", device)

    start()
    return start


def training(values, **options):
    return ReturnnTrainingJob(ReturnnConfig(values), **{"num_epochs": 8} | options)


@pytest.mark.parametrize(
    ("engine", "variable", "argument", "expected"),
    [
        ("slurm", "", None, "gpu"),
        ("sge", "", None, "gpu"),
        ("slurm", "cpu", None, "cpu"),
        ("slurm", "cpu", "gpu", "cpu"),
        ("slurm", "gpu", "cpu", "cpu"),
        ("local", "gpu", None, "gpu"),
        ("local", "", None, "cpu"),
    ],
)
def test_jobs_ask_for_a_gpu_on_a_cluster_and_keep_their_ids(values, start_anew, engine, variable, argument, expected):
    def jobs(**options):
        inputs = values["dev"], tk.Path("model.h5"), ReturnnConfig(values)
        return [
            training(values, **options),
            ReturnnSearchJobV2(*inputs, **options),
            ReturnnForwardJob(*inputs, **options),
        ]

    ids = [job.job_id() for job in jobs()]
    start_anew(engine, variable)
    found = [(job.job_id(), job.returnn_config.get("device"), job.rqmt["gpu"]) for job in jobs(device=argument)]
    assert found == [(job_id, expected, expected == "gpu") for job_id in ids]


@pytest.mark.slow
def test_a_bad_device_and_a_missing_gpu_are_errors(values, start_anew):
    start_anew(device="cuda")
    with pytest.raises(ConfigError, match="ASR_DEVICE is 'cuda', but must be 'cpu' or 'gpu'"):
        training(values)
    start_anew("slurm")
    if import_tensorflow().config.list_physical_devices("GPU"):
        pytest.skip("this machine has a GPU")
    with pytest.raises(BoulderError, match=r"device is 'gpu', but TensorFlow sees none .*use the device 'cpu'"):
        run(training(values))


@pytest.mark.parametrize(
    ("engine", "device", "gpus", "nodes", "expected"),
    [
        ("slurm", "", 2, 2, (2, 2)),
        ("slurm", "", 4, 1, (4, None)),
        ("slurm", "cpu", 1, 4, (0, 4)),
        ("slurm", "cpu", 2, 2, (0, None)),
        ("local", "gpu", 2, 2, (4, None)),
        ("local", "", 1, 4, (0, None)),
    ],
)
def test_only_the_number_of_replicas_is_hashed(values, start_anew, engine, device, gpus, nodes, expected):
    single, four = training(values).job_id(), training(values, num_gpus=4).job_id()
    start_anew(engine, device)
    job = training(values, num_gpus=gpus, num_nodes=nodes)
    assert job.job_id() == four != single and job.returnn_config.get("num_replicas") == 4
    assert (job.rqmt["gpu"], job.rqmt.get("multi_node_slots")) == expected


def test_wrong_counts_are_refused(values):
    with pytest.raises(ConfigError, match="needs num_gpus as a whole number above 0"):
        training(values, num_gpus=0)
    with pytest.raises(ConfigError, match="num_replicas = 2, but num_gpus times num_nodes is 1"):
        training(values | {"num_replicas": 2})
    for count in (0, 1.5, 10**9):
        with pytest.raises(ConfigError, match="num_shards"):
            ReturnnSearchJobV2(values["dev"], tk.Path("model.h5"), ReturnnConfig(values), num_shards=count)


@pytest.fixture
def model(setup, monkeypatch):
    """Random weights for `values`, and the setup as the job's work folder."""
    monkeypatch.chdir(setup)
    shapes = {"hidden/W": (4, 8), "hidden/b": (8,), "output/W": (8, 4), "output/b": (4,)}
    params = {name: np.random.default_rng(0).normal(size=shape).astype("f") for name, shape in shapes.items()}
    write_checkpoint(setup / "model.h5", Checkpoint(params=params))
    return tk.Path("model.h5")


def test_picking_scales_goes_on_after_the_last_whole_search(values, model, setup, capsys):
    values["network"] |= {
        "scale": {"class": "constant", "value": 1.0},
        "scaled": {"class": "combine", "kind": "mul", "from": ["hidden", "scale"]},
        "output": values["network"]["output"] | {"from": "scaled"},
    }
    manifest = text_manifest(setup / "manifest", {f"seq{index}": "a b" for index in range(12)})
    job = run(PickScalesJob(values["dev"], manifest, model, ReturnnConfig(values), {"scale": [0, 1, -1]}))
    table = Path(job.out_table.get_path())
    rows = json.loads(table.read_text())
    write_text(table, json.dumps(rows[:2]), checksum=True)
    assert job.completed_fraction() == 2 / 3
    capsys.readouterr()
    run(job)
    assert json.loads(table.read_text()) == rows and capsys.readouterr().out.count("WER") == 1


def test_shards_change_neither_the_result_nor_the_id(values, model, start_anew):
    config = ReturnnConfig(values | {"beam_size": 3, "n_best": 3, "batch_size": 36})
    results = []
    for count in (1, 3):  # There are two batches, so one shard has none.
        start_anew()
        job = run(ReturnnSearchJobV2(values["dev"], model, config, num_shards=count))
        output = Path(job.out_search_file.get_path())
        results.append((job.job_id(), output.read_text()))
        output.unlink()
    assert results[0] == results[1] and results[0][1].count("seq") == 12
    assert [len(Path(f"shard.{number}-of-3").read_text().splitlines()) - 1 for number in (1, 2, 3)] == [6, 6, 0]
    Path("shard.2-of-3").write_text("12\n")
    with pytest.raises(BoulderError, match=r"6 of 12 sequences are in none of shard\.1-of-3"):
        job.join_shards()
    start_anew()
    with pytest.raises(BoulderError, match="num_shards has changed"):
        ReturnnSearchJobV2(values["dev"], model, config, num_shards=2).join_shards()


@pytest.mark.parametrize(
    ("count", "journals"), [(1, ["output/.search_out.journal"]), (3, ["work/shard.1-of-3", "work/shard.3-of-3"])]
)
def test_a_search_shows_its_progress(values, model, count, journals):
    job = ReturnnSearchJobV2(values["dev"], model, ReturnnConfig(values), num_shards=count)
    assert job.completed_fraction() == 0
    for done, name in enumerate(journals, 1):
        journal = Journal(Path(job.out_search_file.get_path()).parents[1] / name, 8)
        journal.create()
        assert job.completed_fraction() == (done - 1) / 4
        journal.add(np.array([done, done + 4]), 0, ["a\n", "b\n"])
        assert job.completed_fraction() == done / 4


def test_the_pipeline_hands_on_the_number_of_shards(values, setup):
    write_corpus(setup / "tones")
    data = prepare_data(get_corpus(setup / "tones"), vocab_size=30)
    scores = recognize("a", ReturnnConfig(values), tk.Path("model.h5"), data, export=False, num_shards=3)
    searches = [path.creator for score in scores.values() for path in score.creator._sis_inputs]
    assert [job.num_shards for job in searches if isinstance(job, ReturnnSearchJobV2)] == [3, 3]


SCORES = {1: 9.0, 2: 3.0, 3: 1.0, 4: 2.0, 5: 5.0, 6: 6.0, 7: 7.0, 8: 8.0}


@pytest.mark.parametrize("running_already", [False, True])
@pytest.mark.parametrize(
    ("add_job", "kept"),
    [
        (lambda job: None, [3, 8]),
        (lambda job: job.out_checkpoints[5], [3, 5, 8]),
        (lambda job: AverageTFCheckpointsJob(job.out_model_dir, [6, 7]), [3, 6, 7, 8]),
        (lambda job: AverageTFCheckpointsJob(job.out_model_dir, [best(job, 2)]), [2, 3, 4, 8]),
        (lambda job: best(job, -1), [1, 3, 8]),
        (lambda job: AverageTFCheckpointsJob(job.out_model_dir, [best(job, 0) + 1]), list(SCORES)),
    ],
)
def test_a_cleanup_keeps_what_other_jobs_need(values, start_anew, monkeypatch, add_job, kept, running_already):
    def pretend_to_train(job):
        options = load_config(job._config_file()).options
        for epoch in SCORES:
            history = {number: EpochData(0.1, {"dev_score": SCORES[number]}) for number in range(1, epoch + 1)}
            save_checkpoint(options, Checkpoint(params={}, epoch=epoch, history=history))
            if running_already and epoch == 1:
                start_anew()
                add_job(training(values))

    monkeypatch.setattr(ReturnnTrainingJob, "_run_engine", pretend_to_train)
    values["cleanup_old_models"] = {"keep_last_n": 1, "keep_best_n": 1}
    job = training(values)
    if not running_already:
        add_job(job)
    os.makedirs(job.out_model_dir.get_path())
    run(job)
    assert list(existing_checkpoints(f"{job.out_model_dir.get_path()}/epoch")) == kept


def best(job, index):
    return GetBestEpochJob(job.out_model_dir, job.out_learning_rates, index=index).out_epoch


def test_the_offered_checkpoints_serve_as_a_dict(values):
    offered = training(values, keep_epochs=[2], save_interval=2).out_checkpoints
    assert type(plain := copy.deepcopy(offered)) is dict and list(plain) == [2, 8]
    assert sis_hash_helper(offered) == sis_hash_helper(plain) and offered.get(3) is None
    with pytest.raises(ConfigError, match="saves no epoch 3"):
        offered[3]
