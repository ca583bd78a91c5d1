"""Normalisers, scripts without spaces, and the output of other recognisers."""

import json
from pathlib import Path

import pytest

from recipe import asr
from recipe.base.errors import BoulderError
from recipe.speech.manifest import Utterance, write_manifest
from recipe.speech.scoring.foreign import format_of, import_hypotheses
from recipe.speech.scoring.hypotheses import read_hypotheses
from recipe.speech.scoring.score import score
from tests.support.experiments import make, make_outputs
from tests.support.jobs import enter_setup, text_manifest, write_tsv_corpus

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def scored(reference, hypothesis, normalizer=None):
    text_manifest(Path("manifest").absolute(), {"u": reference})
    Path("search").write_text(repr({"u": hypothesis}))
    return score("search", "manifest", "alignments", normalizer=normalizer)


@pytest.mark.parametrize(
    ("reference", "hypothesis", "options", "errors", "words"),
    [
        ("DON'T GO TO THE STRASSE", "Don\u2019t go\u2014to the “Straße”!", {}, 0, 5),
        ("WE'LL", "well", {}, 1, 1),
        ("ÉTÉ", "été", {"case": False}, 1, 1),
        ("YES", "Yes.", {"punctuation": False}, 1, 1),
        ("P I T", "P-I-T.", {}, 0, 3),
        ("MARCH NINETEEN SIXTY FOUR", "March, 1964", {"numbers": "en"}, 0, 5),
        ("FOUR ONE TWO", "4-13", {"numbers": "en"}, 1, 3),
        ("einundzwanzig", "21", {"numbers": "de"}, 0, 2),
        ("MISTER UH NEW YORK HUH", "Mr. NY huh", {"replace": {"Mr.": "mister", "uh": "", "new york": "ny"}}, 0, 3),
        (
            "the noise [NOISE] 50% c# c",
            "the 50 percent c sharp c",
            {"replace": {"[noise]": "", "%": "percent", "c#": "c sharp"}},
            1,
            7,
        ),
        ("three point five", "3.5", {"numbers": "en"}, 0, 2),
        ("ab cd", "abce", {"characters": True}, 1, 4),
        ("今天天气很好", "今天 天汽很好。", {}, 1, 6),
        ("今天天气很好", "今天天汽很好", {"characters": False}, 1, 1),
    ],
)
def test_both_sides_are_normalised_alike(reference, hypothesis, options, errors, words):
    counts = scored(reference, hypothesis, asr.Normalizer(**options)).words
    assert (counts.errors, counts.reference_length) == (errors, words)


def test_a_language_without_spaces_is_judged_by_characters_unless_its_references_are_segmented():
    result = scored("我用Linux写程序", "我用Linux写成序")
    assert (result.words.errors, result.words.reference_length) == (1, 1)  # as many letters as characters
    result = scored("我每天都用Linux写程序", "我每天都用 linux 写成序")
    assert (result.words.errors, result.words.reference_length) == (1, 9) and "without spaces" in result.normalization
    result = scored("今天 天气 很 好", "今天 天汽 很 好")
    assert (result.words.errors, result.words.reference_length, result.normalization) == (1, 4, "")


@pytest.mark.parametrize("options", [{"numbers": "xx"}, {"replace": {" ": "x"}}, {"case": "lower"}])
def test_a_bad_option_is_named(options):
    with pytest.raises(BoulderError, match=next(iter(options))):
        asr.Normalizer(**options)


def imported(name, content):
    utterances = [
        Utterance("a/one.wav", audio=Path("a/one.wav"), text="", duration=1),
        Utterance("b/my two.wav", audio=Path("b/my two.wav"), text="", duration=1),
        *(
            Utterance(
                f"call-{channel}-{start}",
                audio=Path("call.wav"),
                text="",
                duration=2,
                start=start,
                end=start + 2,
                channel=channel,
                recording="call",
            )
            for channel, start in [(0, 0), (0, 3), (1, 0)]
        ),
    ]
    write_manifest("manifest", utterances)
    Path(name).write_text(content)
    import_hypotheses("search", name, "manifest", format_of(name))
    return list(read_hypotheses("search").values())


CALLS = "call-0-0 x\ncall-0-3 y (z)\ncall-1-0 w\n"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("text", f"one p  q\n\nmy_two\n{CALLS}"),
        ("out.tsv", f"/elsewhere/a/one.flac\tp q\nb\\my two.wav\t\n{CALLS}"),
        ("out.trn", "p q (a/one.wav)\n(my two)\nx (call-0-0)\ny (z) (call-0-3)\nw (call-1-0)\n"),
        (
            "out.CTM",
            ";; a comment\none 1 0.5 0.1 q 0.9\none 1 0 0.1 p\n"
            "call A 0 1 x\ncall B 0 1 w\ncall A 2.6 0.2 y\ncall 1 9 1 (z)\n",
        ),
        (
            "out.jsonl",
            "\n".join(
                map(
                    json.dumps,
                    [
                        {"audio_filepath": "one.wav", "text": "the reference", "pred_text": "p q"},
                        {"id": 7, "audio": "my two.wav", "text": ""},
                    ]
                    + [dict(zip(("id", "text"), line.split(" ", 1), strict=True)) for line in CALLS.splitlines()],
                )
            ),
        ),
    ],
)
def test_each_format_gives_the_same_hypotheses(name, content):
    assert imported(name, content) == ["p q", "", "x", "y (z)", "w"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("text", f"one p\n{CALLS}", "'b/my two.wav' has no line"),
        ("text", "one p\ncall-0-4\n", "text, line 2: 'call-0-4' is not .* Did you mean 'call-0-"),
        ("text", "one p\na/one.wav q\n", "line 2: 'a/one.wav' has a hypothesis already"),
        ("text", "call p\n", "'call' is not the id of one utterance"),
        ("o.ctm", "one 1 0 nan p\n", "o.ctm, line 1: should be RECORDING"),
        ("o.ctm", "\n", "o.ctm is empty"),
        ("o.ctm", "three 1 0 1 p\n", "'three' is not one recording"),
        ("o.jsonl", '{"id": "one"}', "o.jsonl, line 1: needs"),
        ("o.json", "[", "line 1: is not one JSON object"),
    ],
)
def test_an_output_that_does_not_fit_is_refused(name, content, message):
    with pytest.raises(BoulderError, match=message):
        imported(name, content)


def test_other_systems_join_a_report_that_names_the_normaliser(tmp_path, monkeypatch):
    enter_setup(monkeypatch, tmp_path)
    corpus, normalizer = asr.get_corpus(write_tsv_corpus(tmp_path / "corpus")), asr.Normalizer()
    Path("good.txt").write_text("6 Say, Z!\n")
    Path("bad.ctm").write_text("6 1 0 1 say\n")
    good, bad = (
        asr.score_output(Path(file).stem, corpus, test=file, normalizer=normalizer) for file in ("good.txt", "bad.ctm")
    )
    asr.report("both", [good, bad], advice="Try harder.")
    asr.report("poor", [bad], advice="Try harder.")
    make_outputs()
    assert [row["wer"] for row in json.loads(Path("output/both/results.json").read_text())] == [0, 50]
    assert "in both texts: letter case is folded" in Path("output/both/report.html").read_text()
    assert ["Try harder." in Path(f"output/{name}/summary.txt").read_text() for name in ("both", "poor")] == [
        False,
        True,
    ]
    cased = asr.score_output("cased", corpus, test="good.txt", normalizer=asr.Normalizer(case=False)).wer["test"]
    make(cased)
    assert cased.get() == 100
    with pytest.raises(BoulderError, match="'good' and 'raw' have different normalizers"):
        asr.report("unfair", [good, asr.score_output("raw", corpus, test="good.txt")])
