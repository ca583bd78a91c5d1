"""`asr.LexiconSearch` in an experiment, and the models that it exports. The networks keep their random parameters."""

import ast
import json
import shutil
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest

from recipe import asr
from recipe.base.errors import BoulderError
from recipe.commands import main
from recipe.speech.inference import Transcriber
from recipe.speech.scoring.hypotheses import read_hypotheses
from recipe.workflow import input_path
from tests.support.experiments import make, make_outputs, skip_training
from tests.support.jobs import enter_setup
from tests.support.tones import write_corpus

TRAINING = asr.Training(epochs=1, batch_size=500)
NET_DICT = {
    "pool": {"class": "pool", "from": "data", "mode": "avg", "pool_size": [4]},
    "output": {"class": "softmax", "from": "pool", "loss": "ctc"},
}


@pytest.fixture(scope="module")
def setup(tmp_path_factory):
    folder = tmp_path_factory.mktemp("decoding")
    write_corpus(folder / "tones")
    with pytest.MonkeyPatch.context() as monkeypatch:
        enter_setup(monkeypatch, folder)
        yield folder


@pytest.fixture(scope="module")
def data(setup):
    return asr.prepare(asr.get_corpus(setup / "tones"), frontend=asr.LogMel(24), tokenizer=asr.Characters())


@pytest.fixture(scope="module")
def bigram(data):
    return asr.train_ngram("bigram", data, order=2)


def untrained(system):
    return replace(system, checkpoint=skip_training(system.checkpoints[1]))


@pytest.fixture(scope="module")
def ctc(data):
    return untrained(asr.train("ctc", NET_DICT, data, TRAINING))


@pytest.fixture(scope="module")
def tuned(setup, ctc, data, bigram):
    decoder = asr.LexiconSearch(
        bigram, scales={"word_bonus": [-100, 3], "lm_scale": 0.5}, hotwords={"mill": 2}, n_best=3
    )
    recognition = asr.recognize(ctc, data, decoder, name="tuned", num_shards=2)
    make_outputs("tuned/model", "tuned/scales.json")
    make(*recognition.scores.values())
    return recognition


def assert_same_text(setup, recognition, split):
    make(recognition.hypotheses[split], recognition.model)
    transcriber = Transcriber(recognition.model.get_path())
    for tag, text in read_hypotheses(recognition.hypotheses[split].get_path()).items():
        transcript = transcriber.transcribe(setup / "tones" / tag, word_times=True)
        assert text and (transcript.text, [word.word for word in transcript.words]) == (text, text.split())
        times = [time for word in transcript.words for time in (word.start, word.end)]
        assert times == sorted(times) and times[0] >= 0 and times[-1] <= transcript.duration


@pytest.mark.slow
def test_scales_are_picked_on_dev_and_exported(setup, tuned):
    rows = json.loads((setup / "output/tuned/scales.json").read_text())
    best = min(rows, key=lambda row: (row["wer"], row["cer"]))
    assert len({row["wer"] for row in rows}) == 2 and tuned.wer["dev"].get() == pytest.approx(best["wer"], abs=0.01)
    stored = json.loads((setup / "output/tuned/model/model.json").read_text())
    assert (stored["version"], stored["decoder"]["scales"]) == (2, {"lm_scale": 0.5, **best["scales"]})
    assert len(list(setup.glob("work/tasks/forward/*"))) == 2
    assert_same_text(setup, tuned, "test")


def test_n_best_lists_are_sorted_and_distinct(tuned):
    for found in ast.literal_eval(Path(tuned.hypotheses["test"].get_path()).read_text()).values():
        assert len({text for _, text in found}) == 3 and found == sorted(found, key=lambda each: -each[0])


def test_other_options_share_the_output_of_the_network(tuned, ctc, data):
    other = asr.recognize(ctc, data, asr.LexiconSearch(beam=5), name="other")
    assert other.hypotheses["test"].creator.log_probs == tuned.hypotheses["test"].creator.log_probs


@pytest.mark.slow
def test_a_module_with_subwords(setup, data, bigram):
    subwords = asr.prepare(data.corpus, frontend=data.frontend, tokenizer=asr.Bpe(20))
    system = untrained(asr.train("module", partial(asr.ConvCtc, num_layers=1, dim=8), subwords, TRAINING))
    decoder = asr.LexiconSearch(bigram, scales={"word_bonus": 3})
    assert_same_text(setup, asr.recognize(system, subwords, decoder, splits=["test"]), "test")


@pytest.mark.slow
def test_a_hybrid_system(setup, data, bigram):
    system = untrained(asr.train_aligner("hybrid", data, asr.lexicon_for(data), training=TRAINING, states=2))
    (setup / "priors").write_text(f"{-3.0}\n" * (1 + 2 * len(set("lowmiddlehigh"))))
    system = replace(system, priors=input_path(setup / "priors"))
    decoder = asr.LexiconSearch(bigram, scales={"lm_scale": 2, "word_bonus": 8, "prior_scale": 0.3})
    recognition = asr.recognize(system, data, decoder, splits=["test"])
    assert_same_text(setup, recognition, "test")
    (setup / "more.dic").write_text("Ohio o h i o\n")
    with_new_words = partial(Transcriber, recognition.model.get_path(), pronunciations=setup / "more.dic")
    for word in ("dome", "Ohio"):
        assert word in with_new_words(hotwords={word: 100}).transcribe(setup / "tones/test0.wav").text.split()


@pytest.mark.slow
def test_the_command_takes_hotwords_with_and_without_a_lexicon(setup, tuned, ctc, data, capsys):
    plain = asr.recognize(ctc, data, asr.NetDictSearch(), name="plain", splits=["test"])
    make(plain.model)
    (setup / "hot.txt").write_text("old dog: 100\n")
    for model, hotwords in [(tuned.model, str(setup / "hot.txt")), (plain.model, "mold:0,old dog:100")]:
        capsys.readouterr()
        main(
            ["transcribe", model.get_path(), str(setup / "tones/test0.wav"), "--hotwords", hotwords, "--format", "ctm"]
        )
        assert "old dog" in " ".join(line.split()[4] for line in capsys.readouterr().out.splitlines())
        with pytest.raises(BoulderError, match=r"can't spell these hotwords: DOG\. Did you mean 'dog'"):
            Transcriber(model.get_path(), hotwords=["DOG"])


@pytest.mark.parametrize("file", ["decoder-lexicon*", "decoder-ngram*"])
def test_a_damaged_file_of_the_decoder_is_named(setup, tuned, tmp_path, file):
    (path,) = shutil.copytree(setup / "output/tuned/model", tmp_path / "copy").glob(file)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(BoulderError, match=f"{path.name}: is damaged"):
        Transcriber(tmp_path / "copy")


def test_the_search_needs_no_tensorflow():
    code = "import sys; from recipe.speech.decoding import decoder, spotting; print('tensorflow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "False\n"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lm": "lm.arpa"}, "lm must be what train_ngram or get_ngram gives"),
        ({"scales": {"lm_scal": 1}}, "Did you mean 'lm_scale'"),
        ({"scales": {"lm_scale": [1, 0]}}, "lm_scale must be a number from 0.01"),
        ({"scales": {"lm_scale": []}}, "must be a list of numbers"),
        ({"scales": {"prior_scale": 0.5}}, "prior_scale is a scale of hybrid systems"),
        ({"hotwords": "low"}, "hotwords must be a list"),
        ({"n_best": 0}, "n_best must be a number from 1"),
    ],
)
def test_mistakes_show_when_the_experiment_loads(ctc, data, options, message):
    with pytest.raises(BoulderError, match=message):
        asr.recognize(ctc, data, asr.LexiconSearch(**options), name="mistaken")
