"""What an export holds for each kind of model, and what opening one refuses."""

import json
import shutil
from functools import partial

import numpy as np
import pytest

from recipe.asr.released.corpus import get_corpus
from recipe.asr.released.pipeline import prepare_data, recognize, train
from recipe.asr.released.systems import recognize_with, train_model
from recipe.base.errors import BoulderError
from recipe.models.blstm_attention import attention_network, attention_search_network
from recipe.models.conformer import ConformerAttention, ConformerTransducer
from recipe.models.encoders import blstm_encoder
from recipe.returnn import Dim, batch_dim
from recipe.returnn.identity.writing.json_form import from_json, to_json
from recipe.returnn.run.config.load import load_config
from recipe.speech.inference import Transcriber
from recipe.speech.inference.folder import read_model, subsampling
from recipe.speech.scoring.hypotheses import read_hypotheses
from recipe.tasks.config import ReturnnConfig
from recipe.tasks.transcription import ExportModelJob
from tests.support.bit_flips import assert_flips_are_caught
from tests.support.experiments import make, make_outputs, skip_training
from tests.support.jobs import enter_setup
from tests.support.tones import write_corpus

CTC = {"output": {"class": "softmax", "from": "data", "loss": "ctc"}}
OWN_CODE = {"class": "eval", "from": "data", "eval": lambda source, self: source(0)}


@pytest.fixture(scope="module")
def setup(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    write_corpus(folder / "tones")
    with pytest.MonkeyPatch.context() as monkeypatch:
        enter_setup(monkeypatch, folder)
        yield folder


@pytest.fixture(scope="module")
def data(setup):
    return prepare_data(get_corpus(setup / "tones"), vocab_size=30, speeds=[1.0], num_mel_bins=24)


def export(name, data, network, search=None, **keys):
    """Gives the search of the test split, which has not run."""
    config = ReturnnConfig({"network": network, "extern_data": data.extern_data, "train": data.train})
    checkpoint = skip_training(train(name, config.updated({"learning_rate": 0.1}), num_epochs=1))
    scores = recognize(name, config.updated({"network": search or network, **keys}), checkpoint, data, splits=["test"])
    make_outputs(f"{name}/model")
    return scores["test"].creator.search_file


def network_of(search_file):
    make(*search_file.creator._sis_inputs)
    search_file.creator.create_files()
    return load_config(search_file.creator.out_returnn_config_file.get_path()).network


@pytest.mark.slow
@pytest.mark.parametrize("kind", [ConformerAttention, ConformerTransducer])
def test_an_nn_model_keeps_its_search_and_gets_the_ctc_of_its_training(setup, data, kind):
    name, model = kind.__name__, partial(kind, num_layers=1, dim=8, conv_layers=0, strides=(2, 3))
    checkpoint = skip_training(train_model(name, model, data, {"learning_rate": 0.1}, num_epochs=1))
    scores = recognize_with(name, model, checkpoint, data, beam_size=3, splits=["test"])
    make_outputs(f"{name}/model")
    exported = read_model(setup / "output" / name / "model")
    assert exported.search.network.hash == network_of(scores["test"].creator.search_file).hash
    assert (exported.ctc.options.search_output_layer, subsampling(exported.ctc)) == ("ctc", 6)


def assert_same_text(setup, name, search_file):
    """With random parameters the text is nonsense, and any difference would show."""
    make(search_file)
    found, transcriber = read_hypotheses(search_file.get_path()), Transcriber(setup / "output" / name / "model")
    for tag, text in found.items():
        transcript = transcriber.transcribe(setup / "tones" / tag, word_times=True)
        assert (transcript.text, [word.word for word in transcript.words]) == (text, text.split())
    assert len(set(found.values())) > 1


@pytest.mark.slow
def test_a_net_dict_with_a_decoder_aligns_with_its_deepest_ctc_layer(setup, data):
    network = attention_network(blstm_encoder(num_layers=2, dim=4, strides=(2, 2)), dim=4)
    network["a_shallow_one"] = network["z_shallow_one"] = CTC["output"]
    search_file = export("decoder", data, network, attention_search_network(network, beam_size=2))
    aligner = read_model(setup / "output/decoder/model").ctc
    assert (aligner.options.search_output_layer, subsampling(aligner)) == ("ctc", 4)
    assert_same_text(setup, "decoder", search_file)


@pytest.fixture(scope="module")
def plain(setup, data):
    return export("plain", data, CTC, beam_size=3)


@pytest.mark.slow
def test_ctc_decoding_gives_the_searchs_text(setup, plain):
    assert_same_text(setup, "plain", plain)


def test_a_model_without_ctc_says_that_it_has_no_times(setup, data):
    network = attention_network(blstm_encoder(num_layers=1, dim=4, strides=(2,)), dim=4, ctc_scale=0)
    export("timeless", data, network, attention_search_network(network, beam_size=2))
    with pytest.raises(BoulderError, match=r"timeless/model: can't give word times: .* no layer with the loss 'ctc'"):
        Transcriber(setup / "output/timeless/model").transcribe(setup / "tones/test0.wav", word_times=True)


@pytest.mark.parametrize(
    ("name", "layer", "reason"),
    [
        ("function", OWN_CODE, r"network\['own'\]\['eval'\] is code"),
        ("text", OWN_CODE | {"eval": "tf.reverse(source(0), [2])"}, "layer 'own': it runs code"),
    ],
)
def test_own_code_is_not_exported_and_does_not_stop_the_experiment(setup, data, name, layer, reason):
    network = {"own": layer, "output": CTC["output"] | {"from": "own"}}
    search = export(name, data, network).creator
    with pytest.raises(BoulderError, match=f"could not be exported: {reason}"):
        Transcriber(setup / "output" / name / "model")
    config = ReturnnConfig({"network": network, "extern_data": data.extern_data})
    with pytest.raises(BoulderError, match=reason):
        make(ExportModelJob(search.returnn_config.get("load"), config, features=[data.features["dev"]]).out_model)


def test_the_features_must_be_those_of_a_job(data, plain):
    config = plain.creator.returnn_config
    for features in ({"num_mel_bins": 24}, data.features["dev"], [data.features["dev"], data.labels["dev"]], []):
        with pytest.raises(BoulderError, match="features must be a list of outputs of LogMelFeaturesJob"):
            ExportModelJob(config.get("load"), config, features=features)


def test_code_that_only_training_needs_is_no_obstacle(setup, data):
    export("augmented", data, {"own": OWN_CODE, "output": CTC["output"] | {"from": "own"}}, CTC)
    assert read_model(setup / "output/augmented/model").ctc is not None


def with_code_in_a_loop(stored):
    code = {"class": "eval", "from": ["data:source", "prev:output"], "eval": "open('ran', 'w')", "n_out": 24}
    stored["search"]["network"]["own"] = {"class": "rec", "from": "data", "unit": {"output": code}}
    stored["search"]["network"]["output"]["from"] = "own"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (with_code_in_a_loop, "layer 'own/output': it runs code"),
        (lambda stored: stored.update(version=3), "format version 3"),
        (lambda stored: stored.update(format="other"), "is not the description"),
        (lambda stored: stored.pop("features"), "is damaged"),
        (lambda stored: stored.update(max_seconds=0), "max_seconds must be"),
        (lambda stored: stored["features"].update(num_mel_bins=40), "with 40 features a frame"),
        (lambda stored: stored.update(vocabulary={"labels": ["a"]}), "a vocabulary of 1 labels"),
        (lambda stored: stored["search"]["network"]["output"].update(name_scope="x"), "no parameter 'x/"),
    ],
)
def test_a_changed_description_is_refused_by_name(setup, plain, tmp_path, change, message):
    folder = shutil.copytree(setup / "output/plain/model", tmp_path / "copy")
    change(stored := json.loads((folder / "model.json").read_text()))
    (folder / "model.json").write_text(json.dumps(stored))
    (folder / "SHA256SUMS").unlink()
    with pytest.raises(BoulderError, match=f"copy/model.json: .*{message}"):
        Transcriber(folder)


@pytest.mark.parametrize("file", ["model.json", "weights.h5", "vocabulary-model.model"])
def test_a_file_that_is_cut_off_or_missing_is_named(setup, plain, tmp_path, file):
    folder = shutil.copytree(setup / "output/plain/model", tmp_path / "copy")
    (folder / file).write_bytes((folder / file).read_bytes()[:-9])
    with pytest.raises(BoulderError, match=file):
        Transcriber(folder)
    (folder / file).unlink()
    with pytest.raises(BoulderError, match=file):
        Transcriber(folder)


@pytest.mark.parametrize("file", ["model.json", "vocabulary-model.model", "SHA256SUMS"])
def test_a_flipped_bit_is_caught_also_in_a_copy_without_hidden_files(setup, plain, tmp_path, file):
    for path in (setup / "output/plain/model").glob("[!.]*"):
        shutil.copy(path, tmp_path)

    def contents():
        model = read_model(tmp_path)
        return model.features, model.max_seconds, model.search.network.hash, model.vocabulary.decode(range(20))

    assert_flips_are_caught(tmp_path / file, contents, count=150)


def test_values_come_back_from_json():
    time, other = Dim(None, "time"), Dim(None, "time")
    plain = {"a": (1, [2.5, None, True]), "b": {3, "x"}, "$c": -np.inf, (1, 2): "$dim"}
    dims = [time, other, (2 * time + other * other).ceildiv(3), batch_dim, Dim.automatic("keys", time)]
    stored = json.dumps(to_json({"plain": plain, "dims": dims, "array": np.float32([[np.inf, 1]])}), allow_nan=False)
    back = from_json(json.loads(stored))
    time, other, *derived = back["dims"]
    assert back["plain"] == plain and time != other and time.name == "time"
    assert derived == [(2 * time + other * other).ceildiv(3), batch_dim, Dim.automatic("keys", time)]
    np.testing.assert_array_equal(back["array"], np.float32([[np.inf, 1]]), strict=True)
