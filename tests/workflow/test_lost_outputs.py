"""Which deletions in a finished job's folder are errors, which get a note, and which are the user's business."""

from pathlib import Path

import pytest

from recipe.workflow import Job
from recipe.workflow.bookkeeping.outputs import INVENTORY_NAME, check_finished_jobs
from recipe.workflow.graph import folder_of
from tests.support.jobs import enter_setup


class Step(Job):
    def __init__(self, source=None):
        self.source, self.out = source, self.output_path("models", directory=True)


def finish(job):
    Path(job.out).mkdir(parents=True)
    for name in "ab":
        Path(job.out, name).write_text("weights")
    (folder_of(job) / "finished").touch()
    assert counts(job.out) == (0, 0)  # which also takes the inventory


def counts(path):
    findings = check_finished_jobs([path])
    return len(findings.lost), len(findings.notes)


@pytest.fixture
def job(tmp_path, monkeypatch):
    enter_setup(monkeypatch, tmp_path)
    finish(Step())
    return Step()


def test_a_result_needs_all_its_files_and_an_input_some(job):
    Path(job.out, "a").unlink()
    assert counts(job.out) == (1, 0)
    assert counts(job.out.join_right("b")) == (0, 0)
    assert counts(Step(job.out).out) == (0, 1)
    Path(job.out, "b").write_text("cut")
    assert counts(Step(job.out).out) == (1, 0)


def test_the_inputs_of_finished_jobs_may_be_deleted(job):
    finish(Step(job.out))
    for name in "ab":
        Path(job.out, name).unlink()
    assert counts(Step(job.out).out) == (0, 0)


def test_without_an_inventory_only_an_empty_output_gets_a_note(job):
    for name, expected in {"a": (0, 0), "b": (0, 1)}.items():
        (folder_of(job) / INVENTORY_NAME).unlink()
        Path(job.out, name).unlink()
        assert counts(job.out) == counts(job.out) == expected
