"""Reports of made-up results, without a model or a browser."""

import html
import math
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile

from recipe.returnn.checkpoints.history import EpochData, write_history
from recipe.speech.manifest import Utterance, write_manifest
from recipe.speech.report.curves import charts_of
from recipe.speech.report.error_analysis import analyse_errors
from recipe.speech.report.experiment import Experiment, JobNode, ScoredSearch
from recipe.speech.report.graph import WIDTH, draw
from recipe.speech.report.page import write_report
from recipe.speech.report.ranking import rankings
from recipe.speech.scoring.score import score
from recipe.tasks.report import ReportJob
from tests.support.jobs import enter_setup, run


def recognitions(folder, references, systems, *, speakers="ab", seconds=1):
    """The audio is `sound.wav`, if the test writes it."""
    utterances = [
        Utterance(f"u{i}", audio=folder / "sound.wav", text=text, duration=seconds, speaker=speakers[i % len(speakers)])
        for i, text in enumerate(references)
    ]
    write_manifest(manifest := folder / "manifest", utterances)
    made = []
    for number, (system, texts) in enumerate(systems.items()):
        found, scored = folder / f"search{number}", folder / f"score{number}"
        found.write_text(repr({f"u{i}": text for i, text in enumerate(texts)}), encoding="utf-8")
        score(found, manifest, folder / "alignments").write(scored)
        made.append(ScoredSearch(system=system, split="test", score=scored, search_file=found, manifest=manifest))
    return made


def page_of(folder, made, **parts):
    write_report(folder / "r.html", Experiment(name="x", corpus="c", synthetic=False, recognitions=made, **parts))
    return (folder / "r.html").read_text(encoding="utf-8")


def test_systems_are_ranked_and_their_errors_counted(tmp_path):
    systems = {"poor": ["a x", "", "x y g", "h"], "good": ["a x", "c d e", "F g", "h"]}
    (ranking,) = rankings(recognitions(tmp_path, ["a b", "c d e", "f g", "h"], systems))
    good, poor = ranking.rows
    assert (good.recognition.system, good.behind_best) == ("good", None)
    assert (poor.behind_best.points, poor.behind_best.p) == pytest.approx((62.5, 0.5))
    analysis = analyse_errors(ranking, 10)
    assert analysis.speakers == [("a", 2, 4, [25, 75]), ("b", 2, 4, [0, 75])]
    assert analysis.confusions["S"] == [("b", "x", 2), ("f", "y", 1)]
    assert analysis.confusions["I"] == [("", "x", 1)]
    assert [[each.counts.errors for each in worst] for worst in analysis.worst] == [[0, 3], [1, 1], [0, 2]]


def test_words_heard_in_silent_utterances_are_insertions(tmp_path):
    soundfile.write(tmp_path / "sound.wav", np.zeros(16000), 16000)
    systems = {"quiet": ["a b", "", ""], "chatty": ["a b", "oh oh", ""]}
    made = recognitions(tmp_path, ["a b", "", ""], systems, speakers="pqq")
    with np.errstate(divide="raise", invalid="raise"):
        (ranking,) = rankings(made)
        page = page_of(tmp_path, made)
    assert [row.score.words.error_rate for row in ranking.rows] == [0, 100]
    assert ranking.rows[1].interval == (0, 200)  # at worst, the spoken one once and "oh oh" twice
    analysis = analyse_errors(ranking, 10)
    assert analysis.speakers == [("p", 1, 2, [0, 0])] and analysis.confusions["I"] == [("", "oh", 2)]
    assert "all their transcripts are empty: 1" in page and page.count("<audio") == 1


def test_notes_are_shown_as_text(tmp_path):
    assert '"notice">Dev &lt;overlaps&gt; test.<' in page_of(tmp_path, [], notes=["Dev <overlaps> test."])


def test_the_job_shows_notes_but_does_not_hash_them(tmp_path, monkeypatch):
    enter_setup(monkeypatch, tmp_path)
    job = ReportJob("x", {}, corpus="c", synthetic=False, notes=["Mind the overlap."])
    assert job.job_id() == ReportJob("x", {}, corpus="c", synthetic=False).job_id()
    assert "Mind the overlap." in Path(run(job).out_report.get_path()).read_text(encoding="utf-8")


def test_it_says_what_it_cannot_show(tmp_path):
    page = html.unescape(page_of(tmp_path, recognitions(tmp_path, ["a"], {"s": ["<i>\udc80"]}, speakers=[None])))
    for note in ("No audio: there is no audio file", "names no speakers", "No training", "has no exported model"):
        assert note in page
    assert "a → <i>\\udc80" in page


@pytest.mark.parametrize("samples", [0, 1])
def test_audio_that_is_too_short_to_play_is_left_out(tmp_path, samples):
    soundfile.write(tmp_path / "sound.wav", np.zeros(samples), 48000)
    assert "sound.wav has no samples" in page_of(tmp_path, recognitions(tmp_path, ["a"], {"s": ["b"]}))


@pytest.mark.parametrize("systems", [{}, {"perfect": ["a"]}])
def test_nothing_to_analyse_is_no_error(tmp_path, systems):
    page = page_of(tmp_path, recognitions(tmp_path, ["a"], systems))
    assert ("No utterance has an error" in page) == bool(systems) and "<audio" not in page


@pytest.mark.slow
def test_its_size_is_bounded_for_long_utterances_and_many_speakers_systems_and_jobs(tmp_path):
    soundfile.write(tmp_path / "sound.wav", np.random.default_rng(0).uniform(-1, 1, 8000 * 40), 8000)
    references = ["word " * 300] * 2 + ["a"] * 100
    systems = {f"s{number}": [""] * 2 + ["a"] * (100 - number) + ["b"] * number for number in range(12)}
    made = recognitions(tmp_path, references, systems, speakers=[f"p{i}" for i in range(60)], seconds=40)
    jobs = [JobNode(id=f"tasks/SearchJob.{number}", needs=("tasks/CorpusJob.0",)) for number in range(1500)]
    page = page_of(tmp_path, made, jobs=[JobNode(id="tasks/CorpusJob.0"), *jobs])
    for note in ("6 best of 12 systems", "worst 25 of 60", "first 30 s", "and 100 more", "1500 jobs", "1000 of 1501"):
        assert note in page
    assert len(re.findall("<audio", page)) == 7 and len(page) < 2.5e6


def test_curves_leave_out_what_is_not_finite_and_keep_the_last_epoch():
    history = {e: EpochData(1 / e, {"dev_score_ctc": 1000 / e, "train_score": math.nan}) for e in range(1, 1001)}
    loss, rate = charts_of(history | {1001: EpochData(1.0)})
    ((label, points, last),) = loss.lines
    assert (label, last, points[-1], len(points)) == ("dev ctc", 1, (100, 100), 200)
    assert [tick.label for tick in loss.values] == ["1", "10", "100", "1000"] and rate.title == "Learning rate"
    (flat,) = charts_of({1: EpochData(1.0, {"dev_error": 0.0})})
    assert flat.lines[0].points == [(100, 100)]


def test_the_learning_rate_that_was_used_is_plotted():
    used = {1: 0.5, 2: 1.0, 3: 0.0}
    _, chart = charts_of({e: EpochData(1.0, {"dev_score": 1.0}, effective_learning_rate=used[e]) for e in used})
    assert [y for _, y in chart.lines[0].points] == [50, 0, 100]


def test_a_training_that_skipped_much_gets_a_note(tmp_path):
    write_history(tmp_path / "rates", {1: EpochData(1.0, {"dev_score": 1.0}, skipped={"train": {"unaligned": 0.6}})})
    assert "asr: In epoch 1, 60 % of the train sequences" in page_of(
        tmp_path, [], histories={"asr": tmp_path / "rates"}
    )


def test_the_graph_runs_downwards_and_leaves_out_implied_arrows():
    needs = {"a": "", "b": "a", "c": "ab", "d": "", "e": "cd"}
    drawing = draw([JobNode(id=name, needs=tuple(before)) for name, before in needs.items()])
    assert {above.jobs[0].id + below.jobs[0].id for above, below in drawing.arrows} == {"ab", "bc", "ce", "de"}
    assert all(above.y < below.y for above, below in drawing.arrows)
    assert len({(box.x, box.y) for box in drawing.boxes if 0 < box.x < WIDTH}) == 5


@pytest.mark.parametrize("recordings_are_scored", [True, False])
def test_synthesized_sentences_are_played_beside_their_recordings(tmp_path, recordings_are_scored):
    texts, made = [f"<word{i}>" for i in range(12)], {}
    for name, seconds in (("real", 1), ("fake", 2)):
        (tmp_path / name).mkdir()
        soundfile.write(tmp_path / name / "sound.wav", np.zeros(1600 * seconds), 16000)
        (made[name],) = recognitions(tmp_path / name, texts, {name: texts})
    fake = replace(made["fake"], original=made["real"].manifest)
    page = page_of(tmp_path, [fake, made["real"]] if recordings_are_scored else [fake])
    samples = page.partition('<section id="samples">')[2].partition("</section>")[0]
    assert re.findall(r"<h4>(\w+)", samples) == [f"u{i}" for i in range(1, 12, 2) for _ in made]
    assert re.findall(r'data-seconds="(.*?)"', samples) == ["0.2", "0.1"] * 6 and samples.count("<audio") == 12
    assert samples.count("&lt;word1&gt;") == (4 if recordings_are_scored else 2)
    assert "synthesized test WER" in page and 'id="samples"' not in page_of(tmp_path, [made["real"]])
