"""config/hybrid.py on a corpus of tones, and what the hybrid steps refuse."""

import json
import runpy
from functools import partial
from itertools import groupby

import pytest

from recipe import asr
from recipe.returnn import NetworkError, nn
from recipe.workflow.embedded.toolkit import targets
from tests.support.experiments import make_outputs
from tests.support.jobs import enter_setup
from tests.support.manual import examples
from tests.support.setup_folder import ROOT
from tests.support.tones import write_corpus


@pytest.fixture
def setup(tmp_path, monkeypatch):
    enter_setup(monkeypatch, tmp_path)
    # As in speech, a flat start learns what silence is from the margins. Without them it may take a tone for it.
    write_corpus(tmp_path / "tones", margin=3200)
    return tmp_path


@pytest.mark.slow
def test_from_a_flat_start_to_a_word_error_rate(setup, monkeypatch):
    (setup / "tones/lexicon.txt").write_text("low L\nmiddle M\nmiddle M M\nhigh H\n")
    monkeypatch.setenv("ASR_CORPUS", str(setup / "tones"))
    model = partial(asr.BlstmHybrid, num_layers=1, dim=16, conv_dim=16, level_norm=True)
    runpy.run_path(str(ROOT / "config/hybrid.py"))["py"](model, epochs=8, flat_start=asr.Training(epochs=8))
    make_outputs()
    results = json.loads((setup / "output/hybrid/results.json").read_text())
    assert [(row["system"], row["split"], row["wer"]) for row in results] == [
        ("hybrid", "dev", 0),
        ("hybrid", "test", 0),
    ]
    lines = [line.split() for line in (setup / "output/hybrid/aligner/dev.ctm").read_text().splitlines()]
    assert len(lines) == 10
    for _, words in groupby(lines, key=lambda fields: fields[0]):
        for place, (_, _, start, duration, _) in enumerate(words):  # A tone lasts 0.2 s, and a pause 0.05 s.
            times = float(start), float(start) + float(duration)
            assert times == pytest.approx((0.2 + 0.25 * place, 0.4 + 0.25 * place), abs=0.06)


def test_the_examples_of_the_manual_make_their_jobs(setup):
    exec("\n".join(examples("hybrid.md")), {"corpus": asr.get_corpus(setup / "tones")})
    assert {"aligner/dev.ctm", "praat/test.textgrids", "blstm/test.alignments.txt"} <= targets.outputs.keys()


@pytest.fixture
def steps(setup):
    data = asr.prepare(corpus := asr.get_corpus(setup / "tones"), frontend=asr.LogMel(40))
    aligner = asr.train_aligner("aligner", data, asr.lexicon_for(corpus))
    return data, aligner, asr.align(aligner, data)


def test_a_net_dict_is_trained_on_an_alignment_and_aligns_in_turn(steps):
    data, _, alignment = steps
    network = {"output": {"class": "softmax", "from": "data", "loss": "ce"}}
    system = asr.train_hybrid("dict", network, data, alignment, asr.Training(epochs=1))
    assert system.config.get("network")[system.config.get("forward_output_layer")]["activation"] == "safe_log"
    assert system.topology == alignment.system.topology and system.priors != alignment.system.priors
    assert asr.align(system, data).states["dev"] != alignment.states["dev"]


class Subsampling(asr.AcousticModel):
    def __init__(self, features, labels):
        self.conv = nn.Conv1d(features, labels, 3, padding="same", strides=2)

    def __call__(self, speech, *, time):
        return self.conv(speech, in_spatial_dim=time)[0]


def test_slips_are_refused_when_the_experiment_loads(steps):
    data, aligner, alignment = steps
    train = partial(asr.train_hybrid, "x", asr.FeedForwardHybrid, training=asr.Training(epochs=1))
    with pytest.raises(asr.ConfigError, match=r"use align\(system, data\)"):
        train(asr.prepare(data.corpus, frontend=data.frontend, speeds=[0.9, 1.0]), alignment)
    with pytest.raises(asr.ConfigError, match="has other frames than the aligner's"):
        train(asr.prepare(data.corpus, frontend=asr.LogMel(40, step_ms=20)), alignment)
    with pytest.raises(NetworkError, match="Subsampling must give logits for each frame"):
        asr.train_aligner("x", data, aligner.lexicon, model=Subsampling)
    with pytest.raises(asr.ConfigError, match="ConvCtc is no AcousticModel"):
        asr.train_aligner("x", data, aligner.lexicon, model=partial(asr.ConvCtc, num_layers=1, dim=8))
    with pytest.raises(asr.ConfigError, match="Search it with LexiconSearch"):
        asr.recognize(aligner, data, asr.BeamSearch(4))
