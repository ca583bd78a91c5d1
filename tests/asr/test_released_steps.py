"""The first release's steps refuse, when the config loads, what would fail late or be ignored."""

from functools import partial

import numpy as np
import pytest

from recipe.asr.released.corpus import get_corpus
from recipe.asr.released.pipeline import prepare_data
from recipe.asr.released.systems import recognize_with, train_model
from recipe.base.errors import BoulderError
from recipe.models.convolutional import ConvCtc
from recipe.models.language_models import LstmLm
from recipe.tasks.config import ReturnnConfig
from recipe.tasks.transcription import ExportModelJob
from tests.support.jobs import enter_setup
from tests.support.tones import write_corpus

MODEL = partial(ConvCtc, num_layers=1, dim=8)
SETTINGS = {"learning_rate": 0.1}


@pytest.fixture
def data(tmp_path, monkeypatch):
    enter_setup(monkeypatch, tmp_path)
    write_corpus(tmp_path / "tones")
    return prepare_data(get_corpus(tmp_path / "tones"), vocab_size=30)


@pytest.mark.parametrize(
    ("settings", "options", "kept"),
    [({"cleanup_old_models": True}, {}, [7, 8, 9]), ({}, {"keep_epochs": [2]}, [2, 7, 8, 9])],
)
def test_a_cleanup_keeps_the_epochs_to_average(data, settings, options, kept):
    average = train_model("a", MODEL, data, SETTINGS | settings, num_epochs=9, average_last=3, **options).creator
    assert average.model_dir.creator.returnn_config.get("cleanup_old_models")["keep"] == kept


def test_mistakes_in_training(data):
    with pytest.raises(BoulderError, match="average_last=3 needs epoch 5"):
        train_model("a", MODEL, data, SETTINGS, num_epochs=6, average_last=3, save_interval=2)
    with pytest.raises(BoulderError, match="settings cannot have 'network'"):
        train_model("a", MODEL, data, SETTINGS | {"network": {}}, num_epochs=1)
    with pytest.raises(BoulderError, match=r"get_corpus\('demo'\)"):
        prepare_data("demo", vocab_size=30)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"splits": "test"}, "splits must be a list"),
        ({"splits": ["eval"]}, "splits must be a list"),
        ({"lm": partial(LstmLm, dim=4)}, "what train_language_model gives"),
        ({"settings": {"extern_data": {}}}, "settings cannot have 'extern_data'"),
        ({"settings": {"beam_size": 8}}, "settings cannot have 'beam_size'"),
        ({"output_mode": "txt"}, "only the output_mode 'py' can be scored"),
        ({"scales": {"lm_scale": np.linspace(0, 1, 3)}}, "the candidates for 'lm_scale' must be a list"),
    ],
)
def test_mistakes_in_search(data, options, message):
    checkpoint = train_model("a", MODEL, data, SETTINGS, num_epochs=1)
    with pytest.raises(BoulderError, match=message):
        recognize_with("a", MODEL, checkpoint, data, beam_size=2, **options)


def test_a_checkpoint_may_be_given_by_its_name(data, tmp_path):
    assert list(recognize_with("named", MODEL, str(tmp_path / "model.h5"), data, beam_size=2)) == ["dev", "test"]


def test_other_features_than_the_training_read_are_refused(data):
    checkpoint = train_model("a", MODEL, data, SETTINGS, num_epochs=3, average_last=2)
    raw = prepare_data(data.corpus, vocab_size=30, normalization="none")
    with pytest.raises(BoulderError, match=r"trained on LogMel.*'utterance'.*now given LogMel.*'none'"):
        recognize_with("a", MODEL, checkpoint, raw, beam_size=2, export=False)
    with pytest.raises(BoulderError, match=r"trained on LogMel.*'utterance'.*now given LogMel.*'none'"):
        ExportModelJob(checkpoint, ReturnnConfig({}), features=[raw.features["test"]], optional=True)
