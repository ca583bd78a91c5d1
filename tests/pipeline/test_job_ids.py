"""Users' work folders are found by these ids. Never update them."""

from recipe.models.ctc import ctc_network
from recipe.models.encoders import blstm_encoder, conformer_encoder, conv_encoder
from recipe.tasks.checkpoints import GetBestEpochJob, GetBestTFCheckpointJob
from recipe.tasks.config import ReturnnConfig, WriteReturnnConfigJob
from recipe.tasks.corpus import get_corpus
from recipe.tasks.forward import ReturnnForwardJob
from recipe.tasks.pipeline import prepare_data, recognize, train
from recipe.tasks.training import ReturnnTrainingJob
from recipe.workflow.embedded import job as embedded_job
from tests.corpora.jobs import enter_setup
from tests.pipeline.tiny import write_corpus

PINNED = """
tasks/checkpoints/AverageTFCheckpointsJob.e0C8vjhsWvxE
tasks/checkpoints/GetBestEpochJob.P92zRv135eji
tasks/checkpoints/GetBestTFCheckpointJob.ODLEOFXwGy8K
tasks/config/WriteReturnnConfigJob.job0FoNaGcSa
tasks/corpus/CorpusToTxtJob.ImMDdqQP3pFU
tasks/corpus/ImportCorpusJob.5YapsKtR2DQ4
tasks/corpus/PerturbSpeedJob.I9wjADFK0zqf
tasks/features/LogMelFeaturesJob.WWOowU5N3Li2
tasks/features/LogMelFeaturesJob.mut58SEPCE0W
tasks/features/LogMelFeaturesJob.w8aQjkb8Ov8d
tasks/forward/ReturnnForwardJob.pDVVi3tPK0xa
tasks/pipeline/CountFramesJob.NccTkny97Fkt
tasks/scoring/ScoreJob.NatBPi5FFTeP
tasks/search/ReturnnSearchJobV2.SECvU8MQhWKE
tasks/training/ReturnnTrainingJob.Ub6e1qRdyxBq
tasks/training/ReturnnTrainingJob.lFvoZQ6FtuJi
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

    conformer = ReturnnConfig(keys | {"network": ctc_network(conformer_encoder(num_layers=2, dim=8))})
    checkpoint = train("pinned", conformer, num_epochs=3, average_last=2)
    recognize("pinned", conformer.updated({"beam_size": 4}), checkpoint, data, splits=["test"])

    blstm = ReturnnConfig(keys | {"network": ctc_network(blstm_encoder(num_layers=2, dim=8, spec_augment={}))})
    training = ReturnnTrainingJob(blstm, num_epochs=2)
    GetBestEpochJob(training.out_model_dir, training.out_learning_rates)
    best = GetBestTFCheckpointJob(training.out_model_dir, training.out_learning_rates, "dev_score")
    ReturnnForwardJob(data.dev, best.out_checkpoint, blstm)
    conv = ctc_network(conv_encoder(num_layers=2, dim=8))
    WriteReturnnConfigJob(blstm.updated({"network": conv, "model": "model", "num_epochs": 1}))
    assert sorted(embedded_job._jobs_by_id) == PINNED.split()
