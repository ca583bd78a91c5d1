"""The steps of synthesis in `recipe.asr`, and config/tts.py scaled down."""

import json
import runpy
from functools import partial

import pytest
import soundfile

from recipe import asr
from recipe.base.errors import BoulderError
from recipe.speech.manifest import read_manifest
from recipe.workflow.embedded.toolkit import targets
from recipe.workflow.graph import jobs_behind
from tests.support.experiments import make_outputs
from tests.support.jobs import enter_setup
from tests.support.manual import examples
from tests.support.setup_folder import ROOT
from tests.support.tones import write_corpus

SMALL = partial(asr.ConvSynthesizer, dim=32, encoder_layers=1, decoder_layers=1)
SHORT = asr.Training(epochs=2)


@pytest.fixture
def corpus(tmp_path, monkeypatch):
    enter_setup(monkeypatch, tmp_path)
    monkeypatch.chdir(tmp_path)
    write_corpus(tmp_path / "tones")
    return asr.get_corpus(tmp_path / "tones")


@pytest.fixture
def aligner(corpus):
    data = asr.prepare(corpus, frontend=asr.LogMel(20), tokenizer=asr.Characters())
    return asr.train_aligner("aligner", data, asr.lexicon_for(corpus))


@pytest.mark.slow
def test_the_recogniser_understands_the_synthesised_tones(corpus, tmp_path, monkeypatch):
    made, train = [], asr.train_synthesizer
    monkeypatch.setattr(asr, "train_synthesizer", lambda *arguments: made.append(train(*arguments)) or made[0])
    monkeypatch.setenv("ASR_CORPUS", str(tmp_path / "tones"))
    config = runpy.run_path(str(ROOT / "config/tts.py"))
    config["py"](SMALL, epochs=40, recognizer_epochs=6, aligner_training=asr.Training(epochs=4))
    said = asr.speak("mine", made[0], ["Low.", "high, middle, low"])
    make_outputs()

    rows = json.loads((tmp_path / "output/tts/results.json").read_text())
    wer = {(row["system"], row["split"]): row["wer"] for row in rows}
    assert wer.keys() == {(system, split) for system in ("synthesized", "recorded") for split in ("dev", "test")}
    assert max(wer.values()) <= 20
    samples = (tmp_path / "output/tts/report.html").read_text().partition('id="samples"')[2].partition("</section>")[0]
    assert samples.count("<audio") == 8
    seconds = [soundfile.info(tmp_path / f"output/mine/audio/0000{number}.wav").duration for number in (1, 2)]
    assert seconds == pytest.approx([0.25, 0.75], abs=0.12)  # Each word lasts a quarter of a second.
    assert [each.duration for each in read_manifest(said.get_path())] == seconds


def test_synthesis_reads_no_audio_or_alignment_of_what_it_says(corpus, aligner):
    synthesizer = asr.train_synthesizer("voice", SMALL, asr.align(aligner, corpus, splits=["train"]), SHORT)
    speech = asr.synthesize(synthesizer, corpus)
    readers = [job for job in jobs_behind([speech.test]) if corpus.test in job._sis_inputs]
    assert [type(job).__name__ for job in readers] == ["PhonemizeJob"]
    assert speech.original is corpus and not speech.synthetic


def test_mistakes_are_refused_when_the_config_loads(corpus, aligner):
    alignment = asr.align(aligner, corpus, splits=["train"])
    train = partial(asr.train_synthesizer, "voice", training=SHORT)
    synthesizer = train(SMALL, alignment)
    mistakes = {
        "no option 'dims'.*'dim'": lambda: train(partial(asr.ConvSynthesizer, dims=8), alignment),
        "model must be a class": lambda: train({"output": {"class": "copy"}}, alignment),
        "called as ConvCtc.phonemes": lambda: train(partial(asr.ConvCtc, num_layers=1, dim=8), alignment),
        "alignment must be what align gives": lambda: train(SMALL, aligner),
        r"splits=\['train'\]": lambda: train(SMALL, asr.align(aligner, corpus, splits=["dev"], name="dev")),
        "num_mel_bins=200 is too many": lambda: train(SMALL, alignment, num_mel_bins=200),
        "synthesizer must be": lambda: asr.synthesize(aligner, corpus),
        "speaker": lambda: asr.synthesize(synthesizer, corpus, speaker=3),
        r"sentences\[1\]: is empty": lambda: asr.speak("mine", synthesizer, ["low", " "]),
        "low high: can't be read": lambda: asr.speak("mine", synthesizer, "low high"),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(BoulderError, match=message):
            mistake()


def test_the_examples_of_the_manual_make_their_jobs(corpus, aligner, tmp_path):
    system = asr.train("asr", partial(asr.ConvCtc, num_layers=1, dim=8), aligner.data, SHORT)
    names = {"corpus": corpus, "data": aligner.data, "system": system}
    targets.outputs.clear()
    (tmp_path / "manual.py").write_text("\n".join(examples("synthesis.md")))
    runpy.run_path("manual.py", names)
    assert {"mine/report.html", "mine/greeting/audio", "mine/plain/inventory.json"} <= targets.outputs.keys()
