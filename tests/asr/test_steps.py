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


def test_a_language_model_must_have_the_labels_of_the_system(system, data):
    letters = asr.prepare(data.corpus, frontend=data.frontend, tokenizer=asr.Characters())
    lm = asr.train_lm("lm", partial(asr.LstmLm, dim=4), letters, SHORT)
    with pytest.raises(BoulderError, match="'lm' has other labels than the system 'a'"):
        asr.recognize(system, data, asr.BeamSearch(2, lm=lm))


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
    ],
)
def test_a_slip_is_named_when_the_config_loads(system, data, step, message):
    with pytest.raises(BoulderError, match=message):
        step(system, data)


def test_a_sweep_shares_trainings_and_leaves_the_test_set_alone(data):
    grid = {"dim": [8, 16], "seed": [0, 1], "beam_size": [1, 4]}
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
