"""A dataset class of the user's own, in jobs."""

import runpy

import pytest

from recipe.base.errors import BoulderError
from recipe.base.literals import read_literal
from recipe.tasks.config import ReturnnConfig
from recipe.tasks.training import ReturnnTrainingJob
from tests.support.setup_folder import SetupFolder

DATASET = """
from pathlib import Path

import numpy as np

from recipe.returnn.extend import MapDataset


class Spelled(MapDataset):
    vocabularies = {"classes": {"labels": ["a", "b", "c"]}}

    def __init__(self, path: Path, repeats: int = 2):
        self.lines, self.repeats = path.read_text().splitlines(), repeats

    def __len__(self):
        return len(self.lines)

    def __getitem__(self, index):
        sounds = ["abc_".index(word) for word in self.lines[index].split() or "_"]
        return {"data": np.eye(4)[np.repeat(sounds, self.repeats)], "classes": self.lines[index]}
"""
CONFIG = """
from recipe.mine.spelled import Spelled
from recipe.tasks.config import ReturnnConfig
from recipe.tasks.search import ReturnnSearchJobV2
from recipe.tasks.training import ReturnnTrainingJob

def py():
    data = {"class": Spelled, "path": input_path("text"), "repeats": 3}
    config = ReturnnConfig({
        "network": {"output": {"class": "softmax", "from": "data", "loss": "ctc"}},
        "extern_data": {"data": {"dim": 4}, "classes": {"dim": 3, "sparse": True}},
        "train": data | {"seq_ordering": "random", "repeat_epoch": 10},
        "dev": data,
        "max_seqs": 1,
        "optimizer": "adam",
        "learning_rate": 0.1,
    })
    training = ReturnnTrainingJob(config, num_epochs=2, cpu_rqmt=1)
    tk.register_output("search", ReturnnSearchJobV2(data, training.out_checkpoints[2], config).out_search_file)
"""
TEXTS = ["a b", "", "c a b", "b c"]  # One utterance is silent, and has a batch to itself.


@pytest.mark.slow
def test_it_trains_and_searches(tmp_path):
    setup = SetupFolder(tmp_path)
    (setup / "recipe/mine/spelled.py").write_text(DATASET)
    (setup / "text").write_text("\n".join(TEXTS))
    setup.config(CONFIG)
    setup.run("-r")
    assert read_literal(setup / "output/search") == {f"seq-{index}": text for index, text in enumerate(TEXTS)}


def test_its_code_counts_in_the_id_and_its_options_are_checked_before_the_job(values, setup):
    def training(source, **options):
        (file := setup / f"spelled{hash(source)}.py").write_text(source)
        data = {"class": runpy.run_path(str(file))["Spelled"], "path": "/text", **options}
        return ReturnnTrainingJob(ReturnnConfig(values | {"train": data}), num_epochs=1).job_id()

    assert training(DATASET) == training(f"# A comment.{DATASET}") != training(DATASET.replace("eye(4)", "eye(5)"))
    with pytest.raises(BoulderError, match=r"train \(Spelled\): repeats must be a whole number, not 'two'"):
        training(DATASET, repeats="two")
