"""Reading lexicons in each dialect, and spelling words."""

import gzip
import random
import re

import pytest

from recipe.base.errors import DataError
from recipe.returnn.data.vocabulary import load_vocabulary
from recipe.speech.lexicons import Lexicon, Pronunciation, read_lexicon, write_lexicon
from recipe.speech.lexicons.spelling import spell_by_labels

PLAIN = {"A": {"AH": 1, "EY": 1}, "CAFÉ": {"K AE F EY": 1}}
WEIGHTED = {"A": {"AH": 1, "EY": 0.5}, "CAFÉ": {"K AE F EY": 1}}
BLISS = """<?xml version="1.0" encoding="utf-8"?>
<lexicon>
  <phoneme-inventory>{}</phoneme-inventory>
  <lemma special="silence"><orth>[SILENCE]</orth><orth/><phon>si</phon><synt/><eval/></lemma>
  <lemma special="sentence-end"><orth>[SENTENCE-END]</orth><synt><tok>&lt;/s&gt;</tok></synt></lemma>
  <lemma special="unknown"><orth>[UNKNOWN]</orth></lemma>
  <lemma><orth>A</orth><phon score="0">AH</phon><phon weight="0.5">EY</phon></lemma>
  <lemma>
    <orth> CAFÉ </orth> <phon>K AE
    F EY</phon>
  </lemma>
</lexicon>
""".format("".join(f"<phoneme><symbol>{each}</symbol></phoneme>" for each in ("si", "AH", "EY", "K", "AE", "F")))


def read(folder, content, name="lexicon"):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_lexicon(folder / name)


def as_dict(lexicon):
    return {word: {" ".join(each.units): each.probability for each in own} for word, own in lexicon.words.items()}


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (";;; # CMUdict\nA  AH0\nA(1)  EY1\nA(2)  AH1\nCAFÉ  K AE0 F EY1\n", PLAIN),
        ("A AH0\nA(2) EY1 # letter\nCAFÉ K AE2 F EY1 # foreign french\n", PLAIN),
        ("## Sphinx\n<s> SIL\n<sil> SIL\nA     AH\nCAFÉ  K AE F EY\nA(2)  EY\n", PLAIN),
        ("# Kaldi\n!SIL\tSIL\nA\tAH\nA\tEY #1\nCAFÉ\tK AE F EY", PLAIN),
        ("\ufeffA AH \r\n\r\n  A\tEY\r\n\ufeffCAFE\u0301 K AE F EY\r\n\r\n", PLAIN),
        ("A 1.0\tAH\nA 0.5\tEY\nCAFÉ 1\tK AE F EY\n", WEIGHTED),
        ("A\t1.0\t0.2\t1.1\t0.9\tAH\nA\t5e-1\t0.2\t1.0\t1.0\tEY\nCAFÉ\tK AE F EY\n", WEIGHTED),
        ("A\t1\t0.2\t1\t1\tAH\nA\t0.5\t0.2\t1.0\t1\tEY\nCAFÉ\t1\tK AE F EY\n", WEIGHTED),
        (BLISS, WEIGHTED),
        (BLISS.replace("utf-8", "ISO-8859-1").encode("latin-1"), WEIGHTED),
        (BLISS.replace("utf-8", "utf-16").encode("utf-16"), WEIGHTED),
        (BLISS.replace('weight="0.5"', 'score="0.6931471805599453"').partition("\n")[2], WEIGHTED),
        ("#H  H\n;S  S\n(P  P\nC#  C #\n", {"#H": {"H": 1}, ";S": {"S": 1}, "(P": {"P": 1}, "C#": {"C #": 1}}),
        ("10 1 0\nma m a1\nab a b\n", {"10": {"1 0": 1}, "ma": {"m a1": 1}, "ab": {"a b": 1}}),
    ],
)
def test_dialects(content, expected, tmp_path):
    assert as_dict(read(tmp_path, content).without_stress()) == expected


def test_stress_marks_stay_until_they_are_dropped(tmp_path):
    lexicon = read(tmp_path, gzip.compress(b"A AH0\nA AH1\nB B IY1\n"), "lexicon.gz")
    assert lexicon.units == ("AH0", "AH1", "B", "IY1")
    assert lexicon.without_stress().units == ("AH", "B", "IY")


def test_any_lexicon_is_read_back_as_it_was_written(tmp_path):
    rng, symbols = random.Random(0), ["#", ";;;", "##", "a(2)", "1", "0.5", "▁a", "<lexicon>", "b"]
    for _ in range(100):
        lexicon = Lexicon.of(
            (word, Pronunciation(tuple(rng.choices(symbols, k=rng.randint(1, 5))), rng.choice([1, 0.25, 1e-7])))
            for word in rng.choices(symbols, k=rng.randint(1, 3))
        )
        write_lexicon(lexicon, tmp_path / "lexiconp.txt")
        assert read_lexicon(tmp_path / "lexiconp.txt") == lexicon


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("A AH\nB\nC S IY\nD # none\n", "line 2: 'B' has no pronunciation\n  line 4: 'D' has no pronunciation"),
        ("A 1.5 AH\nB 0,5 B\n", "line 1: the probability of 'A' must be above 0 and at most 1.0, not 1.5\n  line 2:"),
        ("A\tAH\nNEW YORK\tN UW\n", "line 2: 'NEW YORK' is several words"),
        (";;; nothing\n", "lexicon: has no words"),
        (b"A AH\nD\xc9J\xc0 D EY\n", "lexicon, line 2: is not UTF-8"),
        (BLISS.replace(">AH</phon", ">XX</phon"), "line 7: the phoneme 'XX' is not in the phoneme inventory"),
        (BLISS.replace('"0.5"', '"half"'), "line 7: a <phon>'s weight must be above 0"),
        (BLISS.replace(' special="unknown"', ""), "line 6: '[UNKNOWN]' has no pronunciation"),
        (BLISS.replace("CAFÉ", "A & B"), "lexicon, line 9: is not XML"),
        (BLISS[:-12], "lexicon, line 11: is not XML"),
        ('<corpus name="a"/>', "line 1: starts with <corpus>, where a Bliss lexicon has <lexicon>"),
        ('<!DOCTYPE lexicon [<!ENTITY a "b">]><lexicon/>', "line 1: XML entities can't be defined"),
    ],
)
def test_bad_files(content, message, tmp_path):
    with pytest.raises(DataError, match=re.escape(message)):
        read(tmp_path, content)


def test_words_without_a_pronunciation_are_listed_together(tmp_path):
    lexicon = read(tmp_path, "a AH\nb B IY\n")
    lexicon.require(["a", "b", "a"], "the text")
    with pytest.raises(DataError, match=r"no pronunciation for 2 of the words of the text: c, d$"):
        lexicon.require(["d", "a", "c", "d"], "the text")
    with pytest.raises(DataError, match=r"A, B, C\. Most differ only in letter case: .*case='upper'"):
        lexicon.require("ABC", "the text")


@pytest.mark.parametrize("unknown", ["?", None])
def test_words_that_the_labels_cannot_spell_are_left_out(unknown):
    options = {"class": "CharacterTargets", "labels": [*"$? ab"], "unknown_label": unknown, "seq_postfix": [0]}
    assert as_dict(spell_by_labels(["ab", "ac", "b"], load_vocabulary(options))) == {"ab": {"a b": 1}, "b": {"b": 1}}
