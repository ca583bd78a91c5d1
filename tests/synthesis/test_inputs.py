"""From alignments and from sentences to a synthesiser's inputs."""

import ast
import gzip
import json
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest

from recipe.base.errors import DataError
from recipe.returnn.data.hdf import HDFDataset, HDFWriter
from recipe.speech.hmm.topology import HmmTopology, write_topology
from recipe.speech.lexicons import Lexicon
from recipe.speech.manifest import Utterance, write_manifest
from recipe.speech.synthesis import text
from recipe.speech.synthesis.inventory import Inventory, read_inventory, write_inventory
from recipe.speech.synthesis.sentences import Pronouncer
from recipe.tasks.synthesis import PhonemizeJob, SynthesizerDataJob
from recipe.workflow import tk
from tests.support.jobs import enter_setup, run

PHONEMES = ["[SILENCE]", "AH", "B", "EY", "IY"]
INVENTORY = Inventory(phonemes=PHONEMES, speakers=["ann", "bob"], pronunciations={"A": ["EY"], "B": ["B", "IY"]})


@pytest.fixture(autouse=True)
def setup(tmp_path, monkeypatch):
    enter_setup(monkeypatch, tmp_path)
    monkeypatch.chdir(tmp_path)


def manifest(*rows):
    utterances = [Utterance(tag, audio=Path("x.wav"), text=words, duration=1, speaker=who) for tag, words, who in rows]
    write_manifest("manifest", utterances)
    return tk.Path(str(Path("manifest").resolve()))


def sequences(hdf, key):
    with HDFDataset([hdf.get_path()]) as dataset:
        return {tag: dataset.read(index, key).tolist() for index, tag in enumerate(dataset.tags)}


def test_an_alignment_gets_a_pause_around_each_word_and_tells_the_commonest_variants(tmp_path):
    aligned = {  # phonemes, durations, words
        "[1]": ([0, 1, 2, 4, 0, 3], [9, 3, 4, 5, 7, 6], [-1, 0, 1, 1, -1, 2]),
        "held": ([3, 3, 0], [3, 4, 2], [0, 1, -1]),
        "silent": ([0], [8], [-1]),
    }
    with HDFWriter("phonemes.hdf", 5, sparse=True) as writer:
        for tag, (phonemes, durations, words) in aligned.items():
            writer.add(tag, phonemes, {"durations": np.int32(durations), "words": np.int32(words)})
    write_topology(HmmTopology(PHONEMES[1:]), "topology")
    listed = manifest(("[1]", "A B A", "zoe"), ("unaligned", "C", "cy"), ("held", "A A", "di"), ("silent", "", None))
    job = run(SynthesizerDataJob(tk.Path(str(tmp_path / "phonemes.hdf")), listed, tk.Path(str(tmp_path / "topology"))))

    assert sequences(job.out_hdf, "data") == {"[1]": [0, 1, 0, 2, 4, 0, 3, 0], "held": [0, 3, 0, 3, 0], "silent": [0]}
    durations = {"[1]": [9, 3, 0, 4, 5, 7, 6, 0], "held": [0, 3, 0, 4, 2], "silent": [8]}
    assert sequences(job.out_hdf, "durations") == durations
    assert sequences(job.out_hdf, "speaker").items() >= {"[1]": [1], "silent": [0]}.items()
    tags = [ast.literal_eval(Path(each.get_path()).read_text()) for each in (job.out_train_tags, job.out_dev_tags)]
    assert tags == [["[1]", "silent"], ["held"]]
    assert asdict(read_inventory(job.out_inventory.get_path())) == asdict(INVENTORY) | {"speakers": ["unnamed", "zoe"]}
    assert (job.out_num_phonemes.get(), job.out_num_speakers.get()) == (5, 2)


def phonemize(sentences, **options):
    write_inventory(INVENTORY, "inventory")
    Path("lexicon").write_text("A 1.0 AH\nBAY 0.2 B AH\nBAY 0.8 B EY\nB. 1.0 B\nZED 1.0 Z EY\n")
    files = (tk.Path(str(Path(name).resolve())) for name in ("inventory", "lexicon"))
    return run(PhonemizeJob(sentences, *files, **options))


def test_words_are_said_as_in_training_or_else_as_in_the_lexicon():
    job = phonemize(["“a”, bay — b!", "b."], speaker="bob")
    assert sequences(job.out_hdf, "data") == {"1": [0, 3, 0, 2, 3, 0, 2, 4, 0], "2": [0, 2, 0]}
    assert sequences(job.out_hdf, "speaker") == {"1": [1], "2": [1]}


def test_a_corpus_keeps_its_known_speakers_and_loses_only_the_words_that_cannot_be_said():
    job = phonemize(manifest(*((f"u{i}", "A ZED CAT", "bob" if i < 10 else "new") for i in range(30))))
    script = [json.loads(line) for line in Path(job.out_script.get_path()).read_text().splitlines()]
    assert script[0] == {"id": "u0", "text": "A ZED CAT", "speaker": "bob"}
    assert [{line["speaker"] for line in part} for part in (script[:10], script[10:])] == [{"bob"}, {"ann", "bob"}]
    assert sequences(job.out_hdf, "data")["u0"] == [0, 3, 0]
    assert Path(job.out_unknown_words.get_path()).read_text() == "CAT\nZED\n"


def test_your_own_sentences_must_have_known_words_and_speakers():
    with pytest.raises(DataError, match="can't pronounce 2 of the words: cat, zed"):
        phonemize(["a zed", "cat"])
    with pytest.raises(DataError, match=r"no speaker 'anne'.*'ann'"):
        phonemize(["a"], speaker="anne")
    with pytest.raises(DataError, match="utterance 'long': has 2,001 characters"):
        phonemize(manifest(("long", "A " * 1000 + "A", None)))


def test_only_a_synthesizer_that_learnt_from_letters_spells_new_words():
    letters = Inventory(phonemes=["[SILENCE]", "a", "b"], speakers=["ann"], pronunciations={"ab": ["a", "b"]})
    assert [Pronouncer(letters, Lexicon({}))(word) for word in ("Baa!", "cab")] == [["b", "a", "a"], None]
    assert Pronouncer(INVENTORY, Lexicon({}))("BB") is None


def test_a_file_of_sentences_is_read_as_people_save_it():
    Path("said.txt.gz").write_bytes(gzip.compress("\ufeffone\ttwo \r\n\r\n cafe\u0301\r\n\r\n".encode()))
    assert text.read_sentences("said.txt.gz") == ["one two", "café"]


@pytest.mark.parametrize(
    ("content", "message"),
    [("\n \n", "said: has no sentence"), ("a\n\n" + "b" * 2001, "said, line 3: has 2,001"), ("a\n" * 4, "more than 3")],
)
def test_a_bad_file_of_sentences_is_refused(content, message, monkeypatch):
    monkeypatch.setattr(text, "MAX_SENTENCES", 3)
    Path("said").write_text(content)
    with pytest.raises(DataError, match=message):
        text.read_sentences("said")
