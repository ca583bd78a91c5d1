"""Flipped bits in the files of a work folder."""

from pathlib import Path

import pytest

from recipe.base.errors import DataError
from recipe.tasks.config import ReturnnConfig
from recipe.workflow import Job, tk
from recipe.workflow.cleaning import trash
from recipe.workflow.embedded import folders, worker
from recipe.workflow.graph import folder_of
from recipe.workflow.inspection.folders import RECORD_NAME, JobFolder
from tests.support.bit_flips import assert_flips_are_caught
from tests.support.jobs import enter_setup


class Say(Job):
    def __init__(self, text):
        self.text = text

    def run(self):
        print(self.text)


@pytest.fixture
def job_folder(tmp_path, monkeypatch):
    enter_setup(monkeypatch, tmp_path)
    monkeypatch.chdir(tmp_path)
    folders.set_up(Say("hello"))
    return folder_of(Say("hello")).relative_to(tmp_path)


def test_a_saved_job(job_folder):
    saved = job_folder / "job.save"
    assert_flips_are_caught(saved, lambda: worker._load(saved, "run", 1).job.text)


def test_the_record_of_a_config(job_folder):
    ReturnnConfig({"learning_rate": 0.125})._write_record(job_folder / "output/returnn.config")
    assert_flips_are_caught(job_folder / "output" / RECORD_NAME, lambda: JobFolder(job_folder).config)


def test_restoring_by_a_damaged_list_deletes_nothing(job_folder):
    trash.move_to_trash([job_folder])
    (contents,) = Path("work/.trash").glob("*/contents.json")
    contents.write_text(contents.read_text().replace("Say", "Sax"))
    with pytest.raises(DataError, match=r"contents\.json: .* by hand"):
        trash.restore()
    assert list(contents.parent.rglob("job.save"))


@pytest.mark.parametrize("pickle", [False, True])
def test_a_variable(tmp_path, pickle):
    variable = tk.Variable(str(tmp_path / "value"), pickle=pickle)
    variable.set({"epoch": 17, "scales": [0.25, 1 + 2j]})
    assert_flips_are_caught(tmp_path / "value", variable.get)
