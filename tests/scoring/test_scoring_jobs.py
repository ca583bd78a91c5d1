import json
from pathlib import Path

import pytest

from recipe.base.errors import BoulderError, DataError
from recipe.speech.scoring.score import Counts, Score
from recipe.tasks.results import ResultsJob
from recipe.tasks.scoring import ScoreJob
from recipe.workflow import input_path
from tests.support.jobs import enter_setup, run, text_manifest

REFERENCES = {"u1": "the cat sat down", "u2": "go café"}
HYPOTHESES = {"u2": "GO  cafe\u0301 now", "u1": "cat sit down"}


@pytest.fixture
def scored(tmp_path, monkeypatch):
    enter_setup(monkeypatch, tmp_path)

    def scored(hypotheses, references=REFERENCES, **options):
        (tmp_path / "search.py").write_text(str(hypotheses), encoding="utf-8")
        return run(ScoreJob(input_path(tmp_path / "search.py"), text_manifest(tmp_path / "m", references), **options))

    return scored


def text_of(path):
    return Path(path.get_path()).read_text(encoding="utf-8")


def test_counts_rates_and_alignments(scored):
    job = scored(HYPOTHESES)
    assert Score.read(job.out_score.get_path()) == Score(
        utterances=2,
        words=Counts(correct=4, substitutions=1, deletions=1, insertions=1),
        characters=Counts(correct=15, substitutions=1, deletions=3, insertions=3),
    )
    variables = job.out_wer, job.out_cer, job.out_num_errors, job.out_ref_words
    assert [variable.get() for variable in variables] == [50, 700 / 19, 3, 6]
    assert text_of(job.out_alignments) == (
        "id: u1\nREF:  the cat sat down\nHYP:  *** cat sit down\nEval: D       S\n\n"
        "id: u2\nREF:  go café ***\nHYP:  GO café now\nEval:         I\n\n"
    )


def test_case_can_count(scored):
    assert scored(HYPOTHESES, case_sensitive=True).out_num_errors.get() == 4


def test_the_first_of_an_n_best_list_counts(scored):
    lists = "{'u1': [(-1, 'the cat sat'), (-2.5, 'the cat sat down')], 'u2': [(-inf, 'go café')]}"
    assert scored(lists).out_num_errors.get() == 1


@pytest.mark.parametrize("empty", ["", " ", [], [(0.0, "")]])
def test_an_empty_hypothesis_counts_as_deletions(scored, empty):
    words = Score.read(scored({**REFERENCES, "u1": empty}).out_score.get_path()).words
    assert words == Counts(correct=2, substitutions=0, deletions=4, insertions=0)


@pytest.mark.parametrize(
    ("hypotheses", "message"),
    [
        ({"u1": "a"}, "'u2' has no hypothesis"),
        ({**HYPOTHESES, "u3": "a"}, "'u3' is not in the manifest"),
        ("{'u1': 'a', 'u2': 'b', 'u1': 'a'}", "'u1' is repeated"),
        ({"u1": "a", "u9": "b"}, "'u2' has no hypothesis\n  'u9' is not in"),
        ({"u1": "a", "u2": [3, 4]}, "'u2' should have a text"),
        (["a", "b"], "expected a dict"),
        ("{'u1': 'a', 'u2': 'b", "line 1"),
        ("{'u1': 'a', 'u2': str(1)}", "never run"),
    ],
)
def test_damaged_search_output_is_an_error_and_gives_no_score(scored, tmp_path, hypotheses, message):
    with pytest.raises(BoulderError, match=message):
        scored(hypotheses)
    assert not list(tmp_path.glob("work/**/output/*"))


def test_words_recognised_in_a_silent_utterance_are_insertions(scored):
    job = scored({"a": "go on", "b": "oh no", "c": ""}, {"a": "go on", "b": "", "c": ""})
    result = Score.read(job.out_score.get_path())
    assert result.words == Counts(correct=2, substitutions=0, deletions=0, insertions=2)
    assert (job.out_wer.get(), job.out_cer.get(), result.utterances) == (100, 100, 3)
    assert "id: b\nREF:  ** **\nHYP:  oh no\nEval: I  I\n" in text_of(job.out_alignments)


def test_counts_without_reference_words_have_a_rate():
    rates = [Counts(correct=0, substitutions=0, deletions=0, insertions=count).error_rate for count in (0, 1)]
    assert rates == [0, float("inf")]


def test_unusable_references(scored):
    with pytest.raises(DataError, match="no words"):
        scored({"u": "a"}, {"u": ""})
    with pytest.raises(DataError, match="'u' is too long"):
        scored({"u": "a" * 20_000}, {"u": "a" * 20_000})


@pytest.mark.parametrize("synthetic", [False, True])
def test_results(scored, synthetic):
    scores = {"ctc": {"dev": scored(REFERENCES).out_score, "test": scored(HYPOTHESES).out_score}}
    job = run(ResultsJob(scores, synthetic=synthetic))
    dev, test = json.loads(text_of(job.out_results))
    assert (dev["split"], dev["wer"]) == ("dev", 0)
    assert test == {
        **{"system": "ctc", "split": "test", "wer": 50, "errors": 3, "words": 6},
        **{"substitutions": 1, "deletions": 1, "insertions": 1},
        **{"cer": 700 / 19, "character_errors": 7, "characters": 19, "utterances": 2, "synthetic": synthetic},
    }
    assert text_of(job.out_summary).splitlines()[:3] == [
        "system  split  WER %  CER %  errors  words  sub  del  ins",
        "ctc     dev     0.00   0.00       0      6    0    0    0",
        "ctc     test   50.00  36.84       3      6    1    1    1",
    ]
    assert ("synthetic" in text_of(job.out_summary)) == synthetic


def test_results_take_only_scores(scored):
    job = scored(HYPOTHESES)
    with pytest.raises(DataError, match="'ctc' must be a dict from split"):
        ResultsJob({"ctc": job.out_score}, synthetic=False)
    with pytest.raises(DataError, match="not the out_score"):
        run(ResultsJob({"ctc": {"dev": job.out_alignments}}, synthetic=False))
