"""The jobs, arguments and kinds of config that the shipped experiments leave out. It is only loaded."""

from functools import partial

from config.tones import SETTINGS, config_with_code
from recipe.mine.model import MyCtc
from recipe.mine.words import CountWordsJob
from recipe.models.language_models import TransformerLm
from recipe.returnn import Dim, get_variable, nn
from recipe.tasks.checkpoints import AverageTFCheckpointsJob, GetBestEpochJob, GetBestTFCheckpointJob
from recipe.tasks.config import ReturnnConfig, WriteReturnnConfigJob
from recipe.tasks.corpus import ImportCorpusJob, PerturbSpeedJob, SynthesizeCorpusJob, UnpackCorpusJob, get_corpus
from recipe.tasks.download import DownloadJob
from recipe.tasks.export import ExportTFCheckpointJob
from recipe.tasks.features import LogMelFeaturesJob
from recipe.tasks.forward import ReturnnForwardJob
from recipe.tasks.late_dims import with_late_dim
from recipe.tasks.perplexity import PerplexityJob
from recipe.tasks.pipeline import prepare_data, recognize, report, train
from recipe.tasks.report import ReportJob
from recipe.tasks.results import ResultsJob
from recipe.tasks.scales import PickScalesJob, with_scales
from recipe.tasks.scoring import CorpusToStmJob, ScoreJob, SearchWordsToCTMJob
from recipe.tasks.search import ReturnnSearchJobV2
from recipe.tasks.systems import recognize_with, train_language_model, train_model
from recipe.tasks.training import ReturnnTrainingJob
from recipe.tasks.transcription import ExportModelJob, WordTimesJob
from recipe.tasks.translation import WriteTranslationDataJob
from recipe.tasks.vocabulary import CharacterVocabularyJob, LabelsToHDFJob, TrainSentencePieceJob
from recipe.workflow import input_path, tk


def get_network(epoch, **kwargs):
    hidden = Dim(4 if epoch == 1 else 8, name="hidden")
    return {
        "hidden": {"class": "linear", "from": "data", "out_dim": hidden},
        "output": {"class": "softmax", "from": "hidden", "loss": "ctc"},
        "#config": {"learning_rate": 1e-4} if epoch == 1 else {},
    }


def tied(shape, **kwargs):
    return get_variable("first/W", shape)


def late_network(labels):
    with nn.Net() as net:
        time = nn.SpatialDim("time")
        x = nn.get_extern_data("data", [nn.batch_dim, time, nn.FeatureDim("features", 40)])
        nn.make_layer({"class": "linear", "from": x, "out_dim": labels + 1}, name="out").mark_as_default_output()
    return net.config


def corpora(corpus, data):
    SynthesizeCorpusJob(synthesizer_version="1.0", num_train=5, num_dev=2, num_test=3, seed=4).add_alias("synthesis")
    DownloadJob("https://example.org/a.txt").add_alias("download/plain")
    archive = DownloadJob("https://example.org/a.tar", "b.tar", "0" * 64).add_alias("download/checked")
    DownloadJob("https://example.org/a.tar", checksum="1" * 64, unpack=["*.wav"]).add_alias("download/unpacked")
    UnpackCorpusJob([archive.out_file]).add_alias("unpack")
    ImportCorpusJob(input_path("tones"), dev_fraction=0.2, run_commands=True).add_alias("import")
    tk.register_output("joined", get_corpus("tones", train=["train.tsv", "dev.tsv"], dev=[], test="test.tsv").dev)
    PerturbSpeedJob(corpus.dev, speeds=[1, 2]).add_alias("speeds")
    options = {"num_mel_bins": 20, "sample_rate": 8000, "window_ms": 20, "step_ms": 5, "normalization": "mean"}
    assert LogMelFeaturesJob(corpus.dev, **options, cpu_rqmt=1).add_alias("features").dim == 20
    characters = CharacterVocabularyJob(data.text).add_alias("characters")
    pieces = TrainSentencePieceJob(data.text, vocab_size=20).add_alias("pieces")
    LabelsToHDFJob(corpus.dev, characters.vocabulary).add_alias("labels/characters")
    LabelsToHDFJob(corpus.dev, pieces.vocabulary).add_alias("labels/pieces")
    WriteTranslationDataJob({"train": [("a b", "c")]}).add_alias("translation")
    CountWordsJob(input_path("tones/train.tsv")).add_alias("mine/by-content")
    CountWordsJob(tk.Path("/data/book.txt")).add_alias("mine/by-spelling")


def configs(config, data):
    size = data.extern_data["classes"]["dim"]
    shared = {
        "first": {"class": "linear", "from": "data", "n_out": 40, "with_bias": False},
        "second": {"class": "linear", "from": "first", "n_out": 40, "with_bias": False, "reuse_params": {"custom": tied}},
        "output": {"class": "softmax", "from": "second", "loss": "ctc"},
    }
    old = {"train": data.train, "width": 7}
    variants = {
        "code": config,
        "stages": config.updated({"get_network": get_network}, without=("network",)),
        "shared": config.updated({"network": shared}),
        "delayed": config.updated({"batch_size": (data.train_frames // 10 + size).function(min, 1000)}),
        "file": ReturnnConfig.from_file("old.config", old),
        "old-keys": config.updated({"use_tensorflow": True}),
    }
    for name, variant in variants.items():
        ReturnnTrainingJob(variant, num_epochs=2).add_alias(f"config/{name}")
    late = ReturnnConfig(with_late_dim(late_network, size, name="labels"))
    ReturnnForwardJob(data.dev, tk.Path("/data/epoch.001.h5"), late).add_alias("config/late")
    WriteReturnnConfigJob(config.updated({"model": "model", "num_epochs": 1})).add_alias("config/written")


def engine_jobs(config, corpus, data):
    training = ReturnnTrainingJob(config, num_epochs=4, save_interval=2, keep_epochs=[2], time_rqmt=9)
    training.add_alias("training").update_rqmt("run", {"time": 48})
    ReturnnTrainingJob(config, num_epochs=4, num_gpus=4, num_nodes=2).add_alias("replicas")
    models, rates = training.out_model_dir, training.out_learning_rates
    second = GetBestEpochJob(models, rates, index=1).add_alias("second-best")
    best = GetBestTFCheckpointJob(models, rates, "dev_score").add_alias("best")
    checkpoint = AverageTFCheckpointsJob(models, [best.out_epoch, second.out_epoch, 4]).add_alias("average").out_checkpoint
    ExportTFCheckpointJob(training.out_checkpoints[2], epoch=2).add_alias("for-returnn")
    ReturnnForwardJob(data.dev, best.out_checkpoint, config).add_alias("forward")
    PerplexityJob(data.dev, checkpoint, config).add_alias("perplexity")
    ReturnnSearchJobV2(data.dev, checkpoint, config, output_mode="txt").add_alias("search/txt")
    found = ReturnnSearchJobV2(data.dev, checkpoint, config, num_shards=3).add_alias("search/py").out_search_file
    scaled = config.updated({"network": config.get("network") | {"scale": {"class": "constant", "value": 1.0}}})
    picked = PickScalesJob(data.dev, corpus.dev, checkpoint, scaled, {"scale": [0.5, 1.0]}).add_alias("scales")
    ReturnnSearchJobV2(data.dev, checkpoint, with_scales(scaled, picked.out_scales)).add_alias("search/scaled")

    score = ScoreJob(found, corpus.dev).add_alias("score/plain").out_score
    ScoreJob(found, corpus.dev, case_sensitive=True).add_alias("score/cased")
    CorpusToStmJob(corpus.dev).add_alias("stm")
    model = ExportModelJob(checkpoint, config, features=[data.features["dev"]]).add_alias("model").out_model
    times = WordTimesJob(model, found, corpus.dev).add_alias("times").out_word_times
    SearchWordsToCTMJob(found, corpus.dev).add_alias("ctm/even")
    SearchWordsToCTMJob(found, corpus.dev, word_times=times).add_alias("ctm/timed")
    ResultsJob({"a": {"dev": score}}, synthetic=True).add_alias("results")
    ReportJob("a", {"a": {"dev": score}}, corpus="tones", synthetic=False).add_alias("report")


def steps(config, corpus, data):
    checkpoint = train("dict", config, num_epochs=3, average_last=2, keep_epochs=[1], num_gpus=2)
    scores = {"dict": recognize("dict", config, checkpoint, data, splits=["dev"], export=False, num_shards=2)}
    model = partial(MyCtc, dim=8)
    checkpoint = train_model("nn", model, data, SETTINGS, num_epochs=1)
    lm = train_language_model("lm", partial(TransformerLm, num_layers=1, dim=8, num_heads=2), data, SETTINGS, num_epochs=1)
    search = {"beam_size": 3, "lm": lm, "scales": {"lm_scale": 0.2}, "settings": {"batch_size": 99}}
    scores["nn"] = recognize_with("nn", model, checkpoint, data, **search)
    report("both", corpus, scores)


def py():
    corpus = get_corpus("tones")
    assert (corpus.name, corpus.synthetic, corpus.num_train) == ("tones", False, 12)
    data = prepare_data(corpus, vocab_size=30)
    tk.register_output("labels", data.labels["dev"])
    config = config_with_code(data)
    corpora(corpus, data)
    configs(config, data)
    engine_jobs(config, corpus, data)
    steps(config, corpus, data)
