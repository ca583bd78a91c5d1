"""config/librispeech.py."""

import json
import runpy
import shutil
from contextlib import closing

import pytest

from recipe.workflow.embedded import job as embedded_job
from tests.support.jobs import enter_setup, write_librispeech
from tests.support.setup_folder import ROOT, SetupFolder


@pytest.mark.slow
def test_it_loads_at_full_size(tmp_path, monkeypatch):
    enter_setup(monkeypatch, tmp_path)
    monkeypatch.delenv("ASR_CORPUS", raising=False)
    runpy.run_path(str(ROOT / "config/librispeech.py"))["py"]()
    jobs = embedded_job._jobs_by_id
    downloads = [job.url.rpartition("/")[2] for name, job in jobs.items() if "DownloadJob" in name]
    assert downloads == ["train-clean-100.tar.gz", "dev-clean.tar.gz", "test-clean.tar.gz"]
    assert [job.num_epochs for name, job in jobs.items() if "TrainingJob" in name] == [70, 5]


@pytest.mark.slow
def test_it_runs_scaled_down(tmp_path):
    launched = SetupFolder(tmp_path)
    write_librispeech(launched / "LibriSpeech", {"train-clean-100": 4, "dev-clean": 2, "test-clean": 3})
    shutil.copy(ROOT / "config/librispeech.py", launched / "config")
    launched.config(
        """
        from dataclasses import replace
        from functools import partial

        from config import librispeech
        from recipe import asr

        model = partial(librispeech.MODEL, num_layers=1, dim=8, kernel_size=3, decoder_layers=1)
        resources = asr.Resources(cpus=1, memory=2)
        training = replace(librispeech.TRAINING, epochs=2, average_last=2, num_gpus=1, resources=resources)
        lm = partial(librispeech.LM, num_layers=1, dim=8)
        librispeech.py(model, training, lm, {"ctc_scale": 0.3, "lm_scale": 0.2})
        """
    )
    with closing(launched):
        launched.run(ASR_CORPUS="LibriSpeech")
    rows = json.loads((launched / "output/librispeech/results.json").read_text())
    assert [(row["split"], row["words"]) for row in rows] == [("dev", 4), ("test", 6)]
