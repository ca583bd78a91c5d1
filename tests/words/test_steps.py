"""Lexicons and n-grams in an experiment. The networks keep their random parameters."""

import json
import re
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import pytest

from recipe import asr
from recipe.base.errors import BoulderError
from recipe.commands import main
from recipe.speech.inference import Transcriber
from recipe.speech.lexicons import read_lexicon
from recipe.speech.ngrams import read_arpa
from recipe.speech.scoring.hypotheses import read_hypotheses
from recipe.workflow import input_path
from tests.support.experiments import make, make_outputs, skip_training
from tests.support.jobs import enter_setup, write_an4_corpus
from tests.support.tones import write_corpus
from tests.words.record_kenlm import FOLDER

TRAINING = asr.Training(epochs=1, batch_size=500)
TRANSDUCER = partial(asr.ConformerTransducer, num_layers=0, dim=8, num_heads=2, conv_layers=1, strides=[4])


@pytest.fixture(scope="module")
def setup(tmp_path_factory):
    folder = tmp_path_factory.mktemp("words")
    write_corpus(folder / "tones")
    with pytest.MonkeyPatch.context() as monkeypatch:
        enter_setup(monkeypatch, folder)
        yield folder


@pytest.fixture(scope="module")
def data(setup):
    return asr.prepare(asr.get_corpus(setup / "tones"), frontend=asr.LogMel(24), tokenizer=asr.Characters())


@pytest.fixture(scope="module")
def system(data):
    system = asr.train("transducer", TRANSDUCER, data, TRAINING)
    return replace(system, checkpoint=skip_training(system.checkpoints[1]))


def spellings(lexicon):
    make(lexicon.file)
    return {word: " ".join(own[0].units) for word, own in read_lexicon(lexicon.file.get_path()).words.items()}


def test_a_corpus_has_its_own_lexicon_or_is_spelled_by_letters(setup, data):
    assert spellings(asr.lexicon_for(data)) == {"high": "h i g h", "low": "l o w", "middle": "m i d d l e"}
    folder = write_an4_corpus(setup / "sphinx")
    (folder / "etc/mine.dic").write_text("go G OW1\n")
    assert spellings(asr.lexicon_for(asr.get_corpus(folder), case="upper")) == {"GO": "G OW"}
    assert spellings(asr.lexicon_for(asr.get_corpus(folder), keep_stress=True)) == {"go": "G OW1"}
    (folder / "etc/other.dic").write_text("go G OW1\n")
    with pytest.raises(BoulderError, match=r"several lexicons: .*mine\.dic, .*other\.dic"):
        asr.lexicon_for(asr.get_corpus(folder))
    (downloaded,) = asr.get_corpus("an4").lexicons
    assert re.search(r"DownloadJob\.\w+/output/an4/etc/an4\.dic$", downloaded.get_path())


def test_words_from_anywhere_are_spelled_with_a_systems_labels(setup, data):
    (setup / "words.txt").write_text("lid\nzoo dig\nquiz\n")
    (setup / "lexicon.txt").write_text("lid L IH D\ndig D IH G\nzoo Z UW\nquiz K W IH Z\n")
    ngram = asr.train_ngram("words", "words.txt", order=1)
    for words in ("words.txt", ["lid", "zoo dig", "quiz"], asr.get_lexicon("lexicon.txt"), ngram):
        assert spellings(lexicon := asr.spell(data, words)) == {"dig": "d i g", "lid": "l i d"}
        assert Path(lexicon.file.creator.out_missing).read_text() == "quiz\nzoo\n"
    assert list(spellings(asr.spell(data))) == ["high", "low", "middle"]
    with pytest.raises(BoulderError, match=r"can't spell 1 of 1 words: LOW\. Are they in the letter case"):
        make(asr.spell(data, ["LOW"]).file)


def test_an_ngram_is_estimated_and_measured(setup, data):
    asr.train_ngram("unigram", data, order=1)
    make_outputs("unigram/lm.arpa", "unigram/perplexity.json")
    measured = json.loads((setup / "output/unigram/perplexity.json").read_text())
    assert (measured["sentences"], measured["words"], measured["oov_words"]) == (4, 10, 0)
    assert measured["perplexity"] == pytest.approx(4, abs=0.2)  # three words and the end, about equally often


def test_an_arpa_file_is_imported(setup):
    make(arpa := asr.get_ngram(FOLDER / "gaps.arpa.gz", case="upper").arpa)
    assert Path(arpa).read_text().startswith("\\data\\\nngram 1=6\n")
    assert read_arpa(arpa).score(["A", "B"], "C") == pytest.approx(-0.05)


def test_only_what_changes_an_ngram_changes_its_id(data):
    def train(name, **options):
        return asr.train_ngram(name, data, **options)

    assert train("a") == train("b", prune=[0, 0], resources=asr.Resources(memory=9))
    assert train("c", prune=[0, 1]) == train("d", prune=(0, 1, 1)) != train("e", prune=[0, 0, 1])


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda data: asr.train_ngram("x", data, prune=[1, 0]), "prune must be at most 3 counts that don't decrease"),
        (lambda data: asr.train_ngram("x", data, order=0), "order"),
        (lambda data: asr.train_ngram("x", 5), "text must be the name of a file"),
        (lambda data: asr.get_lexicon("tones"), "tones: is a folder"),
        (lambda data: asr.get_ngram("absent.arpa"), "absent.arpa"),
        (lambda data: asr.spell(data.corpus), "system must be what train or prepare gives"),
        (lambda data: asr.BeamSearch(lm=asr.train_ngram("y", data)), "Pass an n-gram as ngram="),
        (lambda data: asr.BeamSearch(ngram="lm.arpa"), "ngram must be what train_ngram or get_ngram gives"),
        (lambda data: asr.BeamSearch(hotwords="low"), "hotwords must be a list"),
    ],
)
def test_mistakes_show_when_the_config_loads(step, message, data):
    with pytest.raises(BoulderError, match=message):
        step(data)


@dataclass
class Fixed:
    hypotheses: object
    lexicon: object = None

    def search(self, request):
        return asr.Search({"dev": self.hypotheses}, lexicon=self.lexicon)


def test_the_results_and_the_report_show_the_out_of_vocabulary_rate(setup, data, system):
    (setup / "found.py").write_text(repr({f"dev{index}.wav": "low" for index in range(4)}))
    (setup / "few.txt").write_text("LOW L OW\nhigh HH AY\n")
    decoders = {"open": Fixed(input_path("found.py")), "few": Fixed(input_path("found.py"), asr.get_lexicon("few.txt"))}
    recognize = partial(asr.recognize, system, data, splits=["dev"])
    asr.report("oov", [recognize(decoder, name=f"oov/{name}") for name, decoder in decoders.items()])
    make_outputs("oov/results.json", "oov/summary.txt", "oov/report.html", "oov/few/dev.oov.txt")
    output, count = setup / "output/oov", (setup / "tones/dev.tsv").read_text().count("middle")
    assert (output / "few/dev.oov.txt").read_text() == f"{count}\tmiddle\n"
    assert [row.get("oov") for row in json.loads((output / "results.json").read_text())] == [None, 10 * count]
    last_cells = [line.split()[-1] for line in (output / "summary.txt").read_text().splitlines()[:3]]
    assert last_cells == ["%", "-", f"{10 * count}.00"]
    assert re.search(rf"OOV %</th>.*<td>{10 * count}\.00</td>", (output / "report.html").read_text(), re.DOTALL)


@pytest.mark.slow
def test_a_fused_search_is_tuned_and_exported_and_takes_more_hotwords(setup, data, system, capsys):
    scales = {"ngram_scale": 2, "word_bonus": [-50, 5]}
    decoder = asr.BeamSearch(6, ngram=asr.train_ngram("bigram", data, order=2), hotwords={"low": 1}, scales=scales)
    recognition = asr.recognize(system, data, decoder, name="fused", splits=["test"])
    make(recognition.hypotheses["test"], recognition.model)
    found, transcriber = read_hypotheses(recognition.hypotheses["test"].get_path()), Transcriber(recognition.model)
    for tag, text in found.items():
        # The network knows nothing, so the n-gram and the bonus choose the words, until the frames run out.
        assert set(text.split()[:-1] or [text.strip()]) <= {"low", "middle", "high"}
        assert transcriber.transcribe(setup / "tones" / tag).text == text
    (setup / "hotwords.txt").write_text("mild: 40\n")
    capsys.readouterr()
    main(["transcribe", str(recognition.model), str(setup / "tones" / tag), "--hotwords", str(setup / "hotwords.txt")])
    assert "mild" in capsys.readouterr().out.split()


@pytest.mark.slow
def test_a_plain_export_takes_hotwords_without_its_ctc_output(setup, data, system):
    make(model := asr.recognize(system, data, asr.BeamSearch(4), name="plain", splits=["test"]).model)
    transcriber = Transcriber(model, hotwords={"mild": 40})
    assert "mild" in transcriber.transcribe(setup / "tones/test0.wav").text.split()
    assert "_aligner" not in vars(transcriber._runner._network)
