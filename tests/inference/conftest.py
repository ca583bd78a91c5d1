from functools import partial
from types import SimpleNamespace

import pytest

from recipe import asr
from recipe.speech.inference.onnx_export import export_onnx
from tests.support.experiments import make_outputs
from tests.support.jobs import enter_setup
from tests.support.tones import write_corpus


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A system that has learned the tones, with its exported model and that in ONNX."""
    folder = tmp_path_factory.mktemp("trained")
    write_corpus(folder / "tones", margin=1600)
    with pytest.MonkeyPatch.context() as monkeypatch:
        enter_setup(monkeypatch, folder)
        data = asr.prepare(asr.get_corpus(folder / "tones"), frontend=asr.LogMel(24), tokenizer=asr.Bpe(30))
        model = partial(asr.ConvCtc, num_layers=1, dim=32, strides=(2, 3))
        system = asr.train("tones", model, data, asr.Training(epochs=30, learning_rate=1e-2, average_last=1))
        asr.recognize(system, data, asr.CtcSearch(4), splits=["test"])
        make_outputs("tones/model")
    export_onnx(folder / "output/tones/model", folder / "onnx")
    return SimpleNamespace(
        folder=folder, tones=folder / "tones", model=folder / "output/tones/model", onnx=folder / "onnx"
    )
