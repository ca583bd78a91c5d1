"""The steps of `recipe.asr`: which jobs they make, and what they refuse when the config loads."""

import inspect
import json
from dataclasses import FrozenInstanceError, fields, is_dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from recipe import asr
from recipe.base.errors import BoulderError
from recipe.models.blstm_attention import attention_network, attention_search_network
from recipe.models.encoders import blstm_encoder
from recipe.returnn.checkpoints.checkpoint import read_checkpoint
from recipe.returnn.checkpoints.history import read_history
from recipe.workflow.embedded import job as embedded_job
from recipe.workflow.embedded.toolkit import targets
from tests.support.experiments import make, make_outputs
from tests.support.jobs import enter_setup
from tests.support.tones import write_corpus

MODEL = partial(asr.ConvCtc, num_layers=1, dim=16)
SHORT = asr.Training(epochs=2)
CTC = {"output": {"class": "softmax", "from": "data", "loss": "ctc"}}
NEWBOB = replace(SHORT, settings={"learning_rate_control": "newbob", "learning_rate_schedule": None})


class Silent(asr.CtcDecoder):
    text = ""

    def decode(self, log_probs, vocabulary):
        return self.text


class Loudness:
    sample_rate, dim, window = 16000, 1, 160

    def extract(self, samples):
        return np.abs(samples[:: self.window, None])


@pytest.fixture
def data(tmp_path, monkeypatch):
    enter_setup(monkeypatch, tmp_path)
    monkeypatch.chdir(tmp_path)
    write_corpus(tmp_path / "tones")
    return asr.prepare(asr.get_corpus(tmp_path / "tones"), frontend=asr.LogMel(20), tokenizer=asr.Bpe(30))


@pytest.fixture
def system(data):
    return asr.train("a", MODEL, data, SHORT)


def jobs(kind):
    return [job for job in embedded_job._jobs_by_id.values() if type(job).__name__ == kind]


@pytest.mark.parametrize("name", asr.__all__)
def test_the_docstring_names_each_argument(name):
    value = getattr(asr, name)
    if is_dataclass(value):
        arguments = {field.name for field in fields(value)} & vars(value).get("__annotations__", {}).keys()
    else:
        arguments = inspect.signature(value).parameters if inspect.isfunction(value) else ()
    assert [argument for argument in arguments if f"    {argument}: " not in value.__doc__] == []


@pytest.mark.parametrize(
    ("num_train", "dim", "epochs", "speeds"), [(80, 192, 36, 9), (500, 192, 20, 9), (30_000, 384, 12, 3)]
)
def test_the_preset_follows_the_size_of_the_corpus_and_says_so(data, capsys, num_train, dim, epochs, speeds):
    asr.preset_for(replace(data.corpus, num_train=num_train))
    printed = capsys.readouterr().err
    assert f"({num_train:,} training utterances)" in printed
    assert f"dim={dim}), {epochs} epochs, {speeds} speeds, 40 log-mel bins with normalization='none'" in printed


def test_ones_own_model_is_left_as_it_is_for_a_large_corpus(data):
    def model(features, labels):
        return asr.ConvCtc(features, labels, num_layers=1, dim=8)

    preset = asr.preset_for(replace(data.corpus, num_train=30_000), model=model)
    assert preset.frontend.normalization == "utterance"
    assert asr.train("own", preset.model, data, SHORT).model is model


def test_a_system_is_searched_only_with_its_own_features(system, data):
    other = asr.prepare(data.corpus, frontend=asr.LogMel(20, step_ms=20), tokenizer=asr.Characters())
    with pytest.raises(BoulderError, match=r"trained on LogMel.*step_ms=10.*data has LogMel.*step_ms=20"):
        asr.recognize(system, other, asr.BeamSearch(2))
    by_corpus, by_data = (asr.recognize(system, each, asr.BeamSearch(2)) for each in (other.corpus, data))
    assert by_corpus.scores == by_data.scores and by_corpus.model.creator.features == asr.LogMel(20)
    with pytest.raises(FrozenInstanceError):
        system.data = other


def test_a_training_that_mixes_kinds_of_features_gets_a_warning(system, data, capsys):
    other = asr.prepare(data.corpus, frontend=asr.LogMel(20, normalization="none"), tokenizer=data.tokenizer)
    tuning = replace(SHORT, settings={"import_model_train_epoch1": system.checkpoint})
    asr.train("b", MODEL, data, tuning)
    assert "Warning" not in capsys.readouterr().err
    asr.train("c", MODEL, other, tuning)
    assert "`import_model_train_epoch1` was trained on LogMel" in capsys.readouterr().err
    asr.train("d", MODEL, data, replace(SHORT, settings={"dev": other.dev}))
    assert "but its dev set has LogMel" in capsys.readouterr().err


def test_a_language_model_must_have_the_labels_of_the_system(system, data):
    letters = asr.prepare(data.corpus, frontend=data.frontend, tokenizer=asr.Characters())
    lm = asr.train_lm("lm", partial(asr.LstmLm, dim=4), letters, SHORT)
    with pytest.raises(BoulderError, match="'lm' has other labels than the system 'a'"):
        asr.recognize(system, data, asr.BeamSearch(2, lm=lm))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda s, d: asr.prepare("demo", frontend=d.frontend, tokenizer=d.tokenizer), "what get_corpus gives"),
        (lambda s, d: asr.prepare(d.corpus, frontend=asr.LogMel, tokenizer=d.tokenizer), "class LogMel itself"),
        (lambda s, d: asr.prepare(d.corpus, frontend=d.frontend, tokenizer=500), "a tokenizer, such as Bpe"),
        (lambda s, d: asr.Training(epochs=0), "epochs must be"),
        (lambda s, d: asr.Training(epochs=2, average_last=3), "average_last must be from 1 to epochs"),
        (lambda s, d: asr.Training(epochs=2, settings={"learning_rate": 1}), "an argument of Training sets"),
        (lambda s, d: asr.Training(epochs=2, weight_decay=0, settings={"optimizer": "adam"}), "without effect"),
        (lambda s, d: asr.train("b", MODEL, d, {"epochs": 2}), "training must be a Training"),
        (lambda s, d: asr.train("b", MODEL, d.corpus, SHORT), "what prepare gives"),
        (lambda s, d: asr.train("b", "conformer", d, SHORT), "model must be a class"),
        (lambda s, d: asr.train("b", partial(MODEL, dims=3), d, SHORT), "'dims'.*Did you mean 'dim'"),
        (lambda s, d: asr.train("b", MODEL, d, replace(SHORT, settings={"network": {}})), "comes from the model"),
        (lambda s, d: asr.train("b", MODEL, d, replace(SHORT, learning_rate=-1)), "learning_rate must be"),
        (lambda s, d: asr.recognize(s, d, asr.BeamSearch), "class BeamSearch itself"),
        (lambda s, d: asr.recognize(s, d, asr.BeamSearch(2), splits="test"), "splits must be a list"),
        (lambda s, d: asr.recognize(s, d, asr.BeamSearch(2, lm=asr.LstmLm)), "what train_lm gives"),
        (lambda s, d: asr.recognize(s, d, asr.BeamSearch(2, scales={"lm_scale": 1})), "no scalar 'constant' layer"),
        (lambda s, d: asr.recognize(s, d, asr.NetDictSearch()), "ConvCtc is a module"),
        (lambda s, d: asr.recognize(asr.train("b", CTC, d, SHORT), d, asr.BeamSearch(2)), "with NetDictSearch"),
        (lambda s, d: asr.report("a", [s]), "what recognize gives"),
        (lambda s, d: asr.report("a", [asr.recognize(s, d, asr.BeamSearch(2)) for _ in "12"]), "two recognitions"),
        (lambda s, d: asr.pick_best_epoch(s, d, asr.BeamSearch(1), epochs=[3]), r"no epoch 3, only \[1, 2\]"),
        (lambda s, d: asr.continue_training("b", s, more_epochs=0), "more_epochs must be"),
        (lambda s, d: asr.sweep("b", MODEL, d, SHORT, asr.BeamSearch(), {"seeds": [1]}), "Did you mean 'seed'"),
        (lambda s, d: asr.sweep("b", MODEL, d, SHORT, asr.BeamSearch(), {"dim": 8}), "must be a list of the values"),
        (lambda s, d: asr.sweep("b", MODEL, d, SHORT, asr.BeamSearch, {"beam_size": [1]}), "class BeamSearch itself"),
        (lambda s, d: asr.sweep("b", MODEL, d, SHORT, Silent(), {"text": ["a"]}), "make Silent a dataclass"),
        (lambda s, d: asr.prepare(d.corpus, frontend=d.frontend, tokenizer=d.tokenizer, speeds="1"), "speeds must be"),
        (lambda s, d: asr.Bpe("500"), "size must be a whole number"),
        (lambda s, d: asr.Resources(cpus="4"), "cpus must be a whole number"),
        (lambda s, d: asr.Resources(memory=-1), "memory must be a number above 0"),
        (lambda s, d: asr.Training(epochs=9, keep_epochs=5), "keep_epochs must be a list"),
        (lambda s, d: asr.Training(epochs=2, warmup=500), "warmup must be a number from 0 to below 1"),
        (lambda s, d: asr.Training(epochs=2, settings={"dropout": 0.1}), "'dropout', which is no config key"),
        (lambda s, d: asr.Training(epochs=2, learning_rate=1, settings={"learning_rates": [2]}), "without effect"),
        (lambda s, d: asr.BeamSearch(settings={"learning_rate": 1}), "no config key of the task 'search'"),
        (lambda s, d: asr.BeamSearch(scales=0.3), "scales must be a dict"),
        (lambda s, d: asr.NetDictSearch(lms=s), "lms must be a dict"),
        (lambda s, d: asr.train("b", asr.ConvCtc, d, SHORT), r"ConvCtc\(features, labels\).*'num_layers'"),
        (lambda s, d: asr.train_lm("b", MODEL, d, SHORT), r"called as ConvCtc\(labels\)"),
        (lambda s, d: asr.train("b", partial(MODEL, num_layers=-1), d, SHORT), "num_layers must be a whole number"),
        (lambda s, d: asr.train("b", partial(MODEL, strides=2), d, SHORT), "ConvCtc: strides must be a list"),
        (lambda s, d: asr.train("b", partial(asr.ConformerAttention, dims=3), d, SHORT), "Did you mean 'dim'"),
        (lambda s, d: asr.train("b", MODEL, replace(d, add_end=True), SHORT), "add_end=True is for net dicts"),
        (lambda s, d: asr.train_lm("b", asr.LstmLm, replace(d, add_end=True), SHORT), "add_end=True is for net dicts"),
        (lambda s, d: asr.recognize(s, d, asr.BeamSearch(), resources={"cpus": 3}), "resources must be a Resources"),
        (lambda s, d: [asr.recognize(s, d, asr.BeamSearch(size)) for size in (1, 2)], "a name of its own"),
        (lambda s, d: asr.report(None, []), "name must be the text"),
        (lambda s, d: asr.pick_best_epoch(s, d, asr.BeamSearch(1), epochs=2), "epochs must be a list"),
        (
            lambda s, d: asr.continue_training("b", asr.pick_best_epoch(s, d, asr.BeamSearch(1)), more_epochs=1),
            "not from the one that was picked",
        ),
        (
            lambda s, d: asr.continue_training(
                "c", asr.train("b", MODEL, d, NEWBOB), more_epochs=1, learning_rate=1e-3
            ),
            "learning_rate would have no effect",
        ),
    ],
)
def test_a_slip_is_named_when_the_config_loads(system, data, step, message):
    with pytest.raises(BoulderError, match=message):
        step(system, data)


def test_an_attention_net_dict_needs_the_end_label_and_has_its_own_beam_size(data, capsys):
    network = attention_network(blstm_encoder(num_layers=1, dim=4), dim=4)
    ended = asr.prepare(data.corpus, frontend=data.frontend, tokenizer=data.tokenizer, add_end=True)
    system = asr.train("b", network, ended, SHORT)
    assert "add_end" not in capsys.readouterr().err
    asr.train("c", network, data, SHORT)
    assert "'c' stops at label 0, which it can't learn unless prepare has add_end=True" in capsys.readouterr().err
    decoder = asr.NetDictSearch(attention_search_network(network, beam_size=2), settings={"beam_size": 12})
    with pytest.raises(BoulderError, match="'beam_size', which is for CTC"):
        asr.recognize(system, ended, decoder)


def test_the_type_of_a_number_changes_no_id(system, data):
    written_out = asr.Training(epochs=np.int64(2), gradient_clip=5, seed=0.0)
    assert asr.train("b", MODEL, data, written_out).checkpoint == system.checkpoint


def test_a_model_that_has_changed_since_its_training_is_not_searched(data):
    systems = []
    for size in (3, 5):
        systems.append(asr.train(f"k{size}", lambda *dims: MODEL(*dims, strides=[size]), data, SHORT))  # noqa: B023
    asr.recognize(systems[1], data, asr.BeamSearch(2))
    with pytest.raises(BoulderError, match="'k3' is no longer the one that was trained"):
        asr.recognize(systems[0], data, asr.BeamSearch(2))


def test_a_record_keeps_its_net_dict_and_its_front_end_as_they_were(data):
    def later_steps():
        recognition = asr.recognize(system, data, asr.NetDictSearch(), splits=["dev"])
        return recognition.scores, asr.continue_training("more", system, more_epochs=1).checkpoint

    frontend = Loudness()
    network = {"hidden": {"class": "linear", "from": "data", "n_out": 4}, "output": CTC["output"] | {"from": "hidden"}}
    data = asr.prepare(data.corpus, frontend=frontend, tokenizer=data.tokenizer)
    system = asr.train("b", network, data, SHORT)
    before = later_steps()
    network["hidden"]["activation"], frontend.window = "relu", 320
    assert later_steps() == before


def test_a_continued_training_asks_for_what_the_first_did(data):
    cycle = {"class": "one_cycle", "peak_at": 0.5}
    network = asr.train_network("net", CTC, data, replace(SHORT, settings={"learning_rate_schedule": cycle}))
    twice = asr.continue_training("net3", asr.continue_training("net2", network, more_epochs=2), more_epochs=1)
    assert targets.outputs["net3/learning_rates"] == twice.learning_rates and list(twice.checkpoints) == [5]
    assert twice.config.get("learning_rate_schedule") == cycle | {"first_epoch": 5}

    other_dev = {"class": "HDFDataset", "files": [data.targets["train"]]}
    lm = asr.train_lm("lm", partial(asr.LstmLm, dim=4), data, replace(SHORT, settings={"dev": other_dev}))
    longer = asr.continue_training("lm2", lm, more_epochs=1)
    perplexity = targets.outputs["lm2/perplexity.dev"].creator.returnn_config
    assert (perplexity.get("load"), perplexity.get("eval")) == (longer.checkpoint, other_dev)


def test_a_picked_epoch_is_reported_beside_the_average_and_is_kept(data):
    system = asr.train("b", MODEL, data, asr.Training(epochs=10, keep_epochs=range(2, 3)))
    best = asr.pick_best_epoch(system, data, asr.BeamSearch(1), epochs=[2, 3], name="b/best")
    asr.report("both", [asr.recognize(each, data, asr.BeamSearch(1)) for each in (system, best)])
    assert list(targets.outputs["both/results.json"].creator.scores) == ["b", "b/best"]
    assert list(system.learning_rates.creator.out_checkpoints) == [2, 3, 9, 10]


@pytest.mark.slow
def test_a_sweep_shares_trainings_and_leaves_the_test_set_alone(data):
    grid = {"dim": [8, 16], "seed": np.arange(2), "beam_size": [1, 4]}
    recognitions = asr.sweep("grid", MODEL, data, SHORT, asr.BeamSearch(), grid)
    assert (len(jobs("ReturnnTrainingJob")), len(jobs("ReturnnSearchJobV2"))) == (4, 8)
    alone = asr.recognize(asr.train("b", MODEL, data, replace(SHORT, seed=1)), data, asr.BeamSearch(4), splits=["dev"])
    assert (recognitions[-1].name, recognitions[-1].scores) == ("grid/dim=16,seed=1,beam_size=4", alone.scores)
    assert next(iter(targets.outputs["grid/results.json"].creator.scores)) == "dim=8,seed=0,beam_size=1"


@pytest.mark.slow
def test_a_training_continues_and_its_best_epoch_is_picked_by_dev_wer(data):
    first = asr.train("first", MODEL, data, asr.Training(epochs=1, learning_rate=1e-4, batch_size=200))
    longer = asr.continue_training("longer", first, more_epochs=12, learning_rate=1e-2)
    assert list(longer.checkpoints) == list(range(2, 14))
    best = asr.pick_best_epoch(longer, data, asr.BeamSearch(1), epochs=[2, 13])
    make(best.checkpoint)
    make_outputs("longer/epochs.json")

    before, after = (read_history(each.learning_rates.get_path()) for each in (first, longer))
    assert after[1] == before[1] and after[13].scores["dev_score"] < before[1].scores["dev_score"] / 2
    early, late = json.loads(Path("output/longer/epochs.json").read_text())
    assert late["wer"] < early["wer"] and late["best"] and not early["best"]
    picked, last = (read_checkpoint(path.get_path()).params for path in (best.checkpoint, longer.checkpoints[13]))
    np.testing.assert_equal(picked, last)
