"""Users' work folders are found by these ids. Never update them."""

import runpy

from recipe.asr.released.corpus import get_corpus
from recipe.asr.released.pipeline import prepare_data, recognize, train
from recipe.models.encoders import blstm_encoder
from recipe.tasks.checkpoints import GetBestEpochJob, GetBestTFCheckpointJob
from recipe.tasks.config import ReturnnConfig, WriteReturnnConfigJob
from recipe.tasks.forward import ReturnnForwardJob
from recipe.tasks.training import ReturnnTrainingJob
from recipe.workflow.embedded import job as embedded_job
from tests.support.jobs import enter_setup
from tests.support.setup_folder import ROOT
from tests.support.tones import write_corpus

PINNED = """
tasks/checkpoints/AverageTFCheckpointsJob.nzStWxFDRBZ7
tasks/checkpoints/GetBestEpochJob.BOnIfA7VHWVF
tasks/checkpoints/GetBestTFCheckpointJob.UuwjPnGwjTEs
tasks/config/WriteReturnnConfigJob.vuuw62rrYXKl
tasks/corpus/CorpusToTxtJob.ImMDdqQP3pFU
tasks/corpus/ImportCorpusJob.5YapsKtR2DQ4
tasks/corpus/PerturbSpeedJob.I9wjADFK0zqf
tasks/features/LogMelFeaturesJob.WWOowU5N3Li2
tasks/features/LogMelFeaturesJob.mut58SEPCE0W
tasks/features/LogMelFeaturesJob.w8aQjkb8Ov8d
tasks/forward/ReturnnForwardJob.Cp78612gMTHy
tasks/pipeline/CountFramesJob.NccTkny97Fkt
tasks/scoring/ScoreJob.kepCkwkBYrUB
tasks/search/ReturnnSearchJobV2.UwQeWZCGGfcL
tasks/training/ReturnnTrainingJob.6mxDJLPVbYnT
tasks/training/ReturnnTrainingJob.RPLYe6J28eS7
tasks/transcription/ExportModelJob.Dln9M2seWpfb
tasks/vocabulary/LabelsToHDFJob.3k4yFS0Rxszw
tasks/vocabulary/LabelsToHDFJob.Vtk3p8amrLJ6
tasks/vocabulary/TrainSentencePieceJob.moP6idwbkByO
"""


def test_job_ids_are_pinned(tmp_path, monkeypatch):
    enter_setup(monkeypatch, tmp_path)
    write_corpus(tmp_path / "tones")
    data = prepare_data(get_corpus(tmp_path / "tones"), vocab_size=30)
    keys = {"extern_data": data.extern_data, "train": data.train, "dev": data.dev, "learning_rate": 1e-3}
    keys["batch_size"] = (data.train_frames // 10).function(min, 1000)

    encoder = blstm_encoder(num_layers=2, dim=8, spec_augment={})
    network = encoder | {"output": {"class": "softmax", "from": "encoder", "loss": "ctc"}}
    blstm = ReturnnConfig(keys | {"network": network})
    checkpoint = train("pinned", blstm, num_epochs=3, average_last=2)
    recognize("pinned", blstm.updated({"beam_size": 4}), checkpoint, data, splits=["test"])

    training = ReturnnTrainingJob(blstm, num_epochs=2)
    GetBestEpochJob(training.out_model_dir, training.out_learning_rates)
    best = GetBestTFCheckpointJob(training.out_model_dir, training.out_learning_rates, "dev_score")
    ReturnnForwardJob(data.dev, best.out_checkpoint, blstm)
    WriteReturnnConfigJob(blstm.updated({"model": "model", "num_epochs": 1}))
    assert sorted(embedded_job._jobs_by_id) == PINNED.split()


def test_the_main_experiment_on_the_demo_reuses_the_features_and_training_of_the_first_release(tmp_path, monkeypatch):
    enter_setup(monkeypatch, tmp_path)
    monkeypatch.delenv("ASR_CORPUS", raising=False)
    runpy.run_path(str(ROOT / "config/asr.py"))["py"]()
    released = (ROOT / "tests/release/ids/asr.txt").read_text()
    new = {job_id.rpartition("/")[2].partition(".")[0] for job_id in embedded_job._jobs_by_id if job_id not in released}
    ngram = {"EstimateNgramJob", "CorpusToTxtJob", "NgramPerplexityJob"}  # The text is that of the dev set.
    search = ngram | {"ReturnnForwardJob", "PickFrameScalesJob", "FrameSearchJob"}
    assert new == search | {"ScoreJob", "ResultsJob", "ExportModelJob", "ReportJob"}
