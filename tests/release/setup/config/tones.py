"""The experiment behind the stored work folder."""

from functools import partial

import numpy as np

from recipe.models.convolutional import ConvCtc
from recipe.models.language_models import LstmLm
from recipe.returnn import Dim
from recipe.tasks.config import CodeWrapper, ReturnnConfig, WriteReturnnConfigJob
from recipe.tasks.corpus import get_corpus
from recipe.tasks.pipeline import prepare_data, report
from recipe.tasks.scoring import CorpusToStmJob
from recipe.tasks.systems import recognize_with, train_language_model, train_model
from recipe.tasks.vocabulary import CharacterVocabularyJob
from recipe.workflow import tk

MODEL = partial(ConvCtc, num_layers=1, dim=16, kernel_size=3, dropout=0.0, strides=(2, 2))
SETTINGS = {"optimizer": "adam", "learning_rate": 0.01, "max_seqs": 2}
SCALE = 0.5


def halved(source, **kwargs):
    return SCALE * source(0)


def config_with_code(data):
    hidden = Dim(6, name="hidden")
    network = {
        "hidden": {"class": "linear", "from": "data", "out_dim": hidden, "bias_init": np.arange(6.0)},
        "halved": {"class": "eval", "from": "hidden", "eval": halved},
        "wide": {"class": "linear", "from": "halved", "out_dim": 2 * hidden + 1},
        "output": {"class": "softmax", "from": "wide", "loss": "ctc"},
    }
    keys = {"network": network, "extern_data": data.extern_data, "train": data.train, "dev": data.dev}
    keys["learning_rates"] = CodeWrapper("list(numpy.linspace(1e-3, 1e-4, 2))")
    keys["dynamic_learning_rate"] = lambda learning_rate, **kwargs: learning_rate * SCALE
    return ReturnnConfig(keys, post_config={"log_verbosity": 4}, python_prolog="import numpy")


def py():
    corpus = get_corpus("tones")
    data = prepare_data(corpus, vocab_size=30, num_mel_bins=12, normalization="none", speeds=(1.0, 1.1))
    checkpoint = train_model("tones", MODEL, data, SETTINGS | {"save_interval": 6}, num_epochs=12, cpu_rqmt=1)
    lm = train_language_model("lm", partial(LstmLm, dim=4), data, SETTINGS, num_epochs=2, average_last=2, cpu_rqmt=1)
    search = {"beam_size": 2, "lm": lm, "scales": {"lm_scale": [0.1, 0.2]}, "splits": ["test"], "cpu_rqmt": 1}
    scores = recognize_with("tones", MODEL, checkpoint, data, **search)
    report("tones", corpus, {"ctc": scores})

    with_code = config_with_code(data).updated({"model": "with-code/epoch", "num_epochs": 1})
    old = ReturnnConfig.from_file("old.config", {"train": data.train, "num_outputs": {"data": (12, 2), "classes": (30, 1)}})
    outputs = {
        "checkpoint.h5": checkpoint,
        "train.features.hdf": data.features["train"],
        "train.labels.hdf": data.labels["train"],
        "test.features.hdf": data.features["test"],
        "test.jsonl": corpus.test,
        "test.stm": CorpusToStmJob(corpus.test).out_stm_path,
        "score.json": scores["test"],
        "characters": CharacterVocabularyJob(data.text).out_vocab,
    }
    for name, config in {"code": with_code, "faster": with_code.updated({"max_seqs": 17}), "old": old}.items():
        outputs[f"{name}.config"] = WriteReturnnConfigJob(config).add_alias(name).out_returnn_config_file
    for name, path in outputs.items():
        tk.register_output(name, path)
