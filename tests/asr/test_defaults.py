import dataclasses
import runpy

import pytest

from recipe.tasks import corpus
from recipe.tasks.training import ReturnnTrainingJob
from recipe.workflow.embedded import job as embedded_job
from tests.conftest import ROOT
from tests.support.jobs import enter_setup
from tests.support.tones import write_corpus


@pytest.mark.parametrize(("num_train", "num_epochs"), [(80, 36), (500, 20), (948, 12), (30_000, 12)])
def test_a_small_corpus_is_trained_for_more_epochs(num_train, num_epochs, tmp_path, monkeypatch):
    enter_setup(monkeypatch, tmp_path)
    write_corpus(tmp_path / "tones")
    sized = dataclasses.replace(corpus.get_corpus(tmp_path / "tones"), num_train=num_train)
    monkeypatch.setattr(corpus, "get_corpus", lambda name: sized)
    runpy.run_path(str(ROOT / "config/asr.py"))["py"]()
    (training,) = (job for job in embedded_job._jobs_by_id.values() if isinstance(job, ReturnnTrainingJob))
    assert max(training.out_checkpoints) == num_epochs
