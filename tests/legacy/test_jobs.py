import ast
import copy
import pickle

import numpy as np
import pytest

from recipe.base.errors import BoulderError
from recipe.compat.configs.embedding import ConfigFile
from recipe.compat.tf_checkpoints import write_variables
from recipe.returnn.checkpoints.checkpoint import read_checkpoint
from recipe.returnn.data.hdf import HDFDataset
from recipe.returnn.run.config.load import load_config
from recipe.tasks.config import ReturnnConfig
from recipe.tasks.export import ExportTFCheckpointJob
from recipe.tasks.forward import ReturnnForwardJob
from recipe.tasks.training import ReturnnTrainingJob
from recipe.workflow import input_path
from tests.legacy.corpus import write_data
from tests.legacy.small import CALLBACK, FIRST_OWN_LINE, MASKING, write
from tests.support.jobs import enter_setup, run

LINES = f"""{CALLBACK}{MASKING}
task = config.value("task", "train")
pretrain = "default"
if task == "forward":
    network["output"]["class"] = "linear"
"""


@pytest.fixture(autouse=True)
def setup(tmp_path, monkeypatch):
    enter_setup(monkeypatch, tmp_path)
    return write_data(tmp_path)


def dataset(part):
    return {"class": "HDFDataset", "files": [input_path(f"frames.{part}.hdf")]}


def from_file(setup, lines=LINES, **overrides):
    return ReturnnConfig.from_file(write(setup, lines), {"train": dataset("train"), "dev": dataset("dev")} | overrides)


@pytest.mark.slow
def test_an_old_file_trains_exports_and_forwards(setup):
    config = from_file(setup, num_epochs=2)
    (setup / "old.config").unlink()
    training = ReturnnTrainingJob(config)
    run(training)
    export = ExportTFCheckpointJob(training.out_checkpoints[2], 2)
    run(export)
    ours, theirs = (read_checkpoint(path.get_path()) for path in (training.out_checkpoints[2], export.out_checkpoint))
    np.testing.assert_equal((ours.params, 2, ours.step), (theirs.params, theirs.epoch, theirs.step))
    forward = ReturnnForwardJob(dataset("dev"), export.out_checkpoint, config)
    run(forward)
    with HDFDataset([forward.out_default_hdf.get_path()]) as output:
        assert len(output) == 4 and output.read(0, "data").min() < 0  # The file saw the job's task.


def test_the_id_follows_what_the_file_says(setup):
    def job_id(lines=LINES, **overrides):
        return ReturnnTrainingJob(from_file(setup, lines, **overrides)).job_id()

    assert job_id() == job_id(LINES + "# a comment\nlog_verbosity = 5\n")
    assert len({job_id(), job_id(LINES.replace("i < 4", "i < 5")), job_id(batch_size=9)}) == 3
    config = from_file(setup)
    assert ReturnnTrainingJob(config).num_epochs == 3
    assert config._sis_hash() == pickle.loads(pickle.dumps(copy.deepcopy(config)))._sis_hash()


def test_the_id_follows_the_content_of_returnns_checkpoint(setup):
    def job_id(name, value):
        checkpoint = input_path(write_variables(setup / name, {"W": np.full(1000, value)}))
        return ReturnnForwardJob(dataset("dev"), checkpoint, from_file(setup)).job_id()

    assert job_id("a/model.001", 1.0) == job_id("b/model.001", 1.0) != job_id("c/model.001", 1.0001)


def test_a_mistake_shows_when_the_job_is_made(setup):
    with pytest.raises(BoulderError, match=f"^old.config, line {FIRST_OWN_LINE}: NameError"):
        ReturnnTrainingJob(from_file(setup, "x = y"))


def halved(data, network):
    from TFUtil import safe_log

    return safe_log(data.placeholder) / 2


def test_a_config_made_of_values_may_have_old_keys_and_callbacks(setup):
    code = "self.network.get_config().typed_value('halved')(source(0, as_data=True), self.network)"
    network = {"in": {"class": "eval", "eval": code}, "output": {"class": "softmax", "from": "in", "loss": "ce"}}
    values = {"network": network, "halved": halved, "num_outputs": {"data": (10, 2), "classes": (7, 1)}}
    job = ReturnnTrainingJob(ReturnnConfig(values | {"train": dataset("dev"), "learning_rate": 0.1}), num_epochs=1)
    run(job)
    assert read_checkpoint(job.out_checkpoints[1].get_path()).params["output/b"].any()
    assert load_config(job.out_returnn_config_file.get_path()).notes == []


@pytest.mark.parametrize("text", ["x = '''a\\n'''\n", "x = 'a''''b'''\n", "x = 1 + \\\n  2\n", "# ''''' ü \\\n"])
def test_the_text_of_the_file_is_kept_to_the_letter(text):
    call = ast.parse(ConfigFile("name", text).inclusion([])).body[-1].value
    assert call.keywords[-1].value.value == text
