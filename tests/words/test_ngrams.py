"""ARPA files and Kneser-Ney estimation, against recordings of KenLM."""

import bz2
import gzip
import json
import lzma
import random
import re

import numpy as np
import pytest

from recipe.base.errors import DataError
from recipe.base.files import read_text
from recipe.speech.ngrams import arpa, kneser_ney, read_arpa, write_arpa
from recipe.speech.ngrams.arpa import read_arpa_words
from recipe.speech.ngrams.kneser_ney import estimate
from recipe.speech.ngrams.perplexity import measure_perplexity
from tests.words.record_kenlm import FOLDER, GAPS, MODELS

QUERIES = json.loads((FOLDER / "queries.json").read_text())


def entries(model):
    return {words: values for order in range(1, model.order + 1) for words, *values in model.entries(order)}


def assert_same(model, expected):
    found, wanted = entries(model), entries(expected)
    assert found.keys() == wanted.keys()
    found["<s>",][0] = wanted["<s>",][0]  # It is never predicted, and toolkits write 0 or -99.
    np.testing.assert_allclose([found[words] for words in wanted], list(wanted.values()), atol=2e-6)


def written(folder, content, name="lm.arpa"):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name


@pytest.mark.parametrize("name", QUERIES)
def test_scores_and_perplexity_are_kenlms(name, tmp_path):
    model, recorded = read_arpa(FOLDER / f"{name}.arpa.gz"), QUERIES[name]
    for sentence, expected in recorded["sentences"].items():
        words = ["<s>", *sentence.split(), "</s>"]
        singly = [model.score(words[:at], words[at]) for at in range(1, len(words))]
        at_once = model.scores(np.array([model.id_of(word) for word in words]))[1:]
        np.testing.assert_allclose([singly, at_once], [expected] * 2, rtol=1e-6)
    result = measure_perplexity(model, written(tmp_path, "\n".join(recorded["sentences"])))
    for key in ("perplexity", "perplexity_without_oov", "oov_words"):
        assert getattr(result, key) == pytest.approx(recorded[key], rel=1e-5)


@pytest.mark.parametrize("name", MODELS)
def test_estimates_are_those_of_lmplz(name, tmp_path, monkeypatch):
    monkeypatch.setattr(kneser_ney, "_BATCH_TOKENS", 97)
    monkeypatch.setattr(arpa, "_BATCH_LINES", 50)
    text, order, prune = MODELS[name]
    write_arpa(estimate(FOLDER / f"{text}.txt.gz", order, prune), tmp_path / "lm.arpa")
    assert_same(read_arpa(tmp_path / "lm.arpa"), read_arpa(FOLDER / f"{name}.arpa.gz"))


@pytest.mark.parametrize("seed", range(25))
def test_any_small_text_gives_distributions(seed, tmp_path):
    rng = random.Random(seed)
    words = ["a", "b", "c", "é", "<unk>", "\\", "%s"][: rng.randint(1, 7)]
    lines = [" ".join(rng.choices(words, k=rng.randint(1, 4))) for _ in range(rng.choice([1, 3, 40]))]
    order = rng.randint(1, 7)
    prune = sorted(rng.choices([0, 0, 1, 3], k=rng.randint(0, order)))
    write_arpa(estimate(written(tmp_path, "\n".join(lines), "text"), order, prune), tmp_path / "lm.arpa")
    model = read_arpa(tmp_path / "lm.arpa")
    for history in entries(model):
        ids = tuple(map(model.id_of, history))
        scores = model.scores_after(ids, np.arange(len(model.words)))
        assert (10.0**scores).sum() == pytest.approx(1, abs=1e-5)
        assert (model.scores_after(model.context(ids), np.arange(len(model.words))) == scores).all()


def test_sentence_marks_blank_lines_and_spacing_leave_a_text_as_it_is(tmp_path):
    messy = written(tmp_path, "\ufeff<s> e\u0301  b </s>\r\n\r\n\tb <UNK>\r\n\r\n", "messy")
    assert_same(estimate(messy, 2), estimate(written(tmp_path, "é b\nb <unk>", "clean"), 2))
    with pytest.raises(DataError, match="empty: has no words"):
        estimate(written(tmp_path, "\n<s> </s>\n", "empty"), 2)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("lm.gz", lambda text: gzip.compress(text.encode())),
        ("lm.bz2", lambda text: bz2.compress(text.encode())),
        ("lm.xz", lambda text: lzma.compress(text.encode())),
        ("lm", lambda text: "\ufeff" + text.replace("\n", " \r\n").replace("\t", "   ").rstrip()),
        ("lm", lambda text: f"Data starts at \\data\\\nngram 1=nr\n\\1-grams:\n\\end\\\n\n{text}\nBy me\n"),
        ("lm", lambda text: text.replace("=", "=   ").replace("\n\n", "\n").replace("\tc\n", "\tc 0\n\n")),
    ],
)
def test_a_file_as_other_programs_save_it(name, save, tmp_path):
    path = written(tmp_path, save(GAPS), name)
    assert_same(read_arpa(path), read_arpa(FOLDER / "gaps.arpa.gz"))
    assert read_arpa_words(path) == ("a", "b", "c")


def test_odd_words_and_numbers(tmp_path):
    unigrams = "-1 <UNK> 0\n-inf <s> -inf\n-1 </s>\n-2 10\u00a0000\n-3 e\u0301\n-4 7 -1e-1\n"
    model = read_arpa(written(tmp_path, f"\\data\\\nngram 1=6\nngram 2=0\n\\1-grams:\n{unigrams}\\2-grams:\n\\end\\"))
    assert model.words == ("<unk>", "<s>", "</s>", "10\u00a0000", "é", "7")
    assert [model.score(["7"], "é"), model.score(["<s>"], "new")] == pytest.approx([-3.1, -100])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("ngram 2=4", "ngram 2=x", "line 3: expected 'ngram 2=COUNT'"),
        ("ngram 2=4", "ngram 2=5", "line 18: the 2-grams end after 4, but the header has 5"),
        ("ngram 2=4", "ngram 2=2", "line 16: is past the header's 2 2-grams"),
        ("ngram 2=4", "ngram 2=3000000000", "line 3: the model is over the limit of 200,000,000"),
        ("-0.7\tb", "0.7\tb", "line 10: its log probability must be a number that is at most 0: 0.7 b 0.125"),
        ("-0.7\tb", "-0,7\tb", "line 10: its log probability"),
        ("-0.7\tb", "nan\tb", "line 10: its log probability"),
        ("-0.8\tc", "-0.8\ta", "line 11: repeats the 1-gram of line 9"),
        ("-0.9\t</s>", "-0.9\td", "line 12: the 1-grams end without </s>"),
        ("c </s>", "c", "line 16: expected a log probability, 2 words and perhaps"),
        ("c </s>", "c a a", "line 16: it has a word too many"),
        ("c </s>", "c d", "line 16: its word 2 is not among the 1-grams"),
        ("c </s>", "a b", "line 16: repeats the 2-gram of line 15"),
        ("a b c", "b b c", "line 20: its first 2 words are no 2-gram"),
        ("a b c", "a b c -1", "line 20: an n-gram of the highest order can't have a back-off weight"),
        ("\\3-grams:", "\\4-grams:", "line 19: expected \\3-grams:, found: \\4-grams:"),
        ("\\end\\\n", "", "line 22: the file ends before \\end\\"),
        ("\\data\\", "data", "is no ARPA file"),
        ("\\data\\", "mmap lm \0", "is a binary model"),
    ],
)
def test_a_broken_file_names_its_line(old, new, message, tmp_path):
    with pytest.raises(DataError, match=rf"lm\.arpa[,:] {re.escape(message)}"):
        read_arpa(written(tmp_path, GAPS.replace(old, new)))


def test_lines_are_counted_across_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(arpa, "_BATCH_LINES", 50)
    lines = read_text(FOLDER / "trigram.arpa.gz").split("\n")
    for number in range(200, len(lines) - 5, 111):
        with pytest.raises(DataError, match=f"line {number}: expected a log probability"):
            read_arpa(written(tmp_path, "\n".join([*lines[: number - 1], "oops", *lines[number:]])))


def test_a_cut_or_damaged_file_is_an_error_or_a_model(tmp_path):
    rng, packed = random.Random(0), gzip.compress(GAPS.encode())
    for end in range(len(GAPS) - 2):
        with pytest.raises(DataError):
            read_arpa(written(tmp_path, GAPS[:end]))
    with pytest.raises(DataError, match="can't be read"):
        read_arpa(written(tmp_path, packed[:-8] + bytes(8), "lm.gz"))
    for at in range(len(GAPS)):
        try:
            model = read_arpa(written(tmp_path, GAPS[:at] + rng.choice("\\\n\t 9e-x") + GAPS[at + 1 :]))
        except DataError:
            continue
        assert np.isfinite(model.score(["a", "b"], "c"))
