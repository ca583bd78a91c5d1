"""config/librispeech.py."""

import json
import runpy
import shutil

from recipe.workflow.embedded import job as embedded_job
from tests.conftest import ROOT
from tests.support.jobs import write_librispeech


def test_it_loads_at_full_size(monkeypatch):
    monkeypatch.delenv("ASR_CORPUS", raising=False)
    runpy.run_path(str(ROOT / "config/librispeech.py"))["py"]()
    jobs = embedded_job._jobs_by_id
    downloads = [job.url.rpartition("/")[2] for name, job in jobs.items() if "DownloadJob" in name]
    assert downloads == ["train-clean-100.tar.gz", "dev-clean.tar.gz", "test-clean.tar.gz"]
    assert [job.num_epochs for name, job in jobs.items() if "TrainingJob" in name] == [70, 5]


def test_it_runs_scaled_down(launched):
    write_librispeech(launched / "LibriSpeech", {"train-clean-100": 4, "dev-clean": 2, "test-clean": 3})
    shutil.copy(ROOT / "config/librispeech.py", launched / "config")
    launched.config(
        """
        from config import librispeech

        librispeech.SIZES |= {"num_layers": 1, "dim": 8, "kernel_size": 3, "decoder_layers": 1}
        librispeech.LM_SIZES |= {"num_layers": 1, "dim": 8}
        librispeech.TRAINING |= {"num_epochs": 2, "average_last": 2, "num_gpus": 1}
        librispeech.RESOURCES |= {"cpu_rqmt": 1, "mem_rqmt": 2}
        librispeech.SCALES |= {"ctc_scale": 0.3, "lm_scale": 0.2}
        librispeech.py()
        """
    )
    manager = launched.start(ASR_CORPUS="LibriSpeech")
    output, _ = manager.communicate(timeout=900)
    assert manager.returncode == 0, output
    rows = json.loads((launched / "output/librispeech/results.json").read_text())
    assert [(row["split"], row["words"]) for row in rows] == [("dev", 4), ("test", 6)]
