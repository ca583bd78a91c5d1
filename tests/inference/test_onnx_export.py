"""`boulder export`, and the folder that it writes."""

import json
import shutil
import subprocess
import sys
import venv
from functools import partial

import onnx
import pytest

from recipe import asr
from recipe.base.errors import BoulderError
from recipe.commands import main
from recipe.returnn.onnx import pointwise
from recipe.speech.inference import Transcriber
from recipe.speech.inference.onnx_export import export_onnx
from recipe.speech.scoring.hypotheses import read_hypotheses
from tests.support.experiments import make_outputs, skip_training
from tests.support.jobs import enter_setup
from tests.support.manual import examples
from tests.support.setup_folder import ROOT
from tests.support.tones import write_corpus

pytestmark = pytest.mark.slow
CONV = partial(asr.ConvCtc, num_layers=0, dim=8, strides=(2, 3))


@pytest.fixture
def data(tmp_path, monkeypatch):
    enter_setup(monkeypatch, tmp_path)
    write_corpus(tmp_path / "tones")
    return asr.prepare(asr.get_corpus(tmp_path / "tones"), frontend=asr.LogMel(24))


def untrained(model, data):
    """With random parameters the text is nonsense, and any difference would show."""
    system = asr.train("x", model, data, asr.Training(epochs=1))
    skip_training(system.checkpoint)
    return system


@pytest.mark.parametrize("kind", ["fusion", "lexicon", "net dict"])
def test_the_text_is_the_pipelines(data, tmp_path, kind):
    ngram, scales = asr.train_ngram("lm", data), {"ngram_scale": 0.1, "word_bonus": 3.0}
    model, decoder = {
        "fusion": (CONV, asr.BeamSearch(3, ngram=ngram, hotwords={"mow": 2.0}, scales=scales)),
        "lexicon": (CONV, asr.LexiconSearch(ngram, scales={"word_bonus": 2.0})),
        "net dict": (
            {"output": {"class": "softmax", "from": "data", "loss": "ctc"}},
            asr.NetDictSearch(settings={"beam_size": 3}),
        ),
    }[kind]
    recognition = asr.recognize(untrained(model, data), data, decoder, splits=["test"])
    folder = asr.export_onnx(recognition)
    make_outputs("x/onnx", "x/test.alignments.txt")
    expected = read_hypotheses(recognition.hypotheses["test"].get_path())
    found = Transcriber(folder.get_path()).transcribe_many([tmp_path / "tones" / tag for tag in expected])
    assert [each.text for each in found] == [" ".join(text.split()) for text in expected.values()]
    assert len(set(expected.values())) > 1


class Sharper(asr.ConvCtc):
    def search(self, speech, *, time, beam_size, lm):
        return super().search(speech * 3.0, time=time, beam_size=beam_size, lm=lm)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (
            partial(asr.ConformerTransducer, num_layers=0, dim=8, conv_layers=0),
            "layer 'loop.*/choice.*': its search runs a network",
        ),
        (partial(Sharper, **CONV.keywords), "layer 'output': its search is not CTC's plain"),
    ],
)
def test_another_search_is_refused_and_leaves_nothing(data, tmp_path, model, message):
    asr.recognize(untrained(model, data), data, asr.BeamSearch(2), splits=["test"])
    make_outputs("x/model")
    with pytest.raises(BoulderError, match=message):
        export_onnx(tmp_path / "output/x/model", tmp_path / "new/onnx")
    assert not list(tmp_path.glob("new/*"))


def test_a_wrong_conversion_is_caught_and_nothing_is_overwritten(trained, tmp_path, monkeypatch):
    monkeypatch.setitem(pointwise._OPS, "relu", "Abs")
    with pytest.raises(BoulderError, match="layer 'output': its probabilities in ONNX differ from TensorFlow's"):
        export_onnx(trained.model, tmp_path / "onnx")
    assert not list(tmp_path.iterdir())
    with pytest.raises(BoulderError, match="exists already"):
        export_onnx(trained.model, trained.tones)
    with pytest.raises(BoulderError, match="is in ONNX already"):
        export_onnx(trained.onnx, tmp_path / "again")


def test_int8_is_smaller_and_gives_the_same_words_in_any_batch(trained, tmp_path):
    assert main(["export", str(trained.model), str(tmp_path / "int8"), "--format", "onnx", "--int8"]) == 0
    files, folders = sorted(trained.tones.glob("test*.wav")), (trained.model, trained.onnx, tmp_path / "int8")
    engine, exact, small = (list(Transcriber(each).transcribe_many(files, word_times=True)) for each in folders)
    assert engine == exact and [each.text for each in small] == [each.text for each in exact]
    assert small == [Transcriber(tmp_path / "int8").transcribe(file, word_times=True) for file in files]
    weights = [
        sum(len(each.raw_data) for each in onnx.load(folder / "model.onnx").graph.initializer) for folder in folders[1:]
    ]
    assert weights[1] < 0.4 * weights[0]


def test_it_has_what_sherpa_onnx_reads(trained):
    """benchmarks/shipping.py runs sherpa-onnx itself."""
    metadata = {each.key: each.value for each in onnx.load(trained.onnx / "model.onnx").metadata_props}
    assert (metadata["model_type"], metadata["subsampling_factor"]) == ("fire-red-asr-2-ctc", "6")
    tokens, indices = zip(*map(str.split, (trained.onnx / "tokens.txt").read_text().splitlines()), strict=True)
    assert tokens[-1] == "<blk>" and "▁low" in tokens and indices == tuple(map(str, range(len(tokens))))


@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        ("model.onnx", lambda content: content[:-50], r"model\.onnx: ONNX Runtime can't load it"),
        ("model.json", lambda content: json.dumps(json.loads(content) | {"decoder": {}}).encode(), "needs a decoder"),
        ("model.json", lambda content: content.replace(b'bins": 24', b'bins": 40'), "doesn't go from 40 features"),
    ],
)
def test_damage_is_named_with_and_without_checksums(trained, tmp_path, file, damage, message):
    folder = shutil.copytree(trained.onnx, tmp_path / "copy")
    (folder / file).write_bytes(damage((folder / file).read_bytes()))
    with pytest.raises(BoulderError, match=f"{file}: is damaged"):
        Transcriber(folder)
    (folder / "SHA256SUMS").unlink()
    with pytest.raises(BoulderError, match=message):
        Transcriber(folder)


def test_the_manuals_small_installation_transcribes_without_tensorflow(trained, tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    shutil.copytree(trained.onnx, tmp_path / "shipped")
    shutil.copy(trained.tones / "train0.wav", tmp_path / "a.wav")
    venv.create(tmp_path / "env", symlinks=True)
    (commands,) = [block for block in examples("shipping.md", "sh") if "--no-deps" in block]
    options = f'-q --no-compile -c "{ROOT}/requirements.lock"'
    pip = f'pip() {{ "{sys.executable}" -m pip --python env/bin/python "$@" {options}; }}'
    script = f"set -e; PATH=$PWD/env/bin:$PATH; unset PYTHONPATH\n{pip}\n{commands}\nboulder align shipped a.wav low"
    done = subprocess.run(["sh", "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines()[0] == Transcriber(trained.onnx).transcribe(tmp_path / "a.wav").text != ""
    assert not {"tensorflow", "h5py", "onnx"} & {path.name for path in tmp_path.glob("env/lib/*/site-packages/*")}
