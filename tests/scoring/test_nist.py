import random
import re
import subprocess
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest

from recipe.base.errors import DataError
from recipe.speech.manifest import Utterance, perturb_speed, write_manifest
from recipe.speech.scoring.ctm import TimedWord, read_word_times, write_word_times
from recipe.speech.scoring.score import Counts, Score
from recipe.tasks.scoring import CorpusToStmJob, ScoreJob, SearchWordsToCTMJob
from recipe.workflow import input_path
from tests.scoring.sclite import sclite_command
from tests.support.jobs import enter_setup, run

AUDIO = Path("/corpus/a.wav")
SEGMENT = Utterance("u", audio=AUDIO, text="go on", duration=2, speaker="A B", start=10, channel=1, recording="call")


@pytest.fixture
def jobs(tmp_path, monkeypatch):
    enter_setup(monkeypatch, tmp_path)

    def jobs(utterances, hypotheses, times=None):
        write_manifest(tmp_path / "m", utterances)
        (tmp_path / "search.py").write_text(repr(hypotheses), encoding="utf-8")
        write_word_times(tmp_path / "times", (times or {}).items())
        search, manifest, word_times = (input_path(tmp_path / name) for name in ("search.py", "m", "times"))
        ctm = run(SearchWordsToCTMJob(search, manifest, word_times=word_times if times else None)).out_ctm_file
        stm = run(CorpusToStmJob(manifest)).out_stm_path
        return Path(stm.get_path()), Path(ctm.get_path()), ScoreJob(search, manifest)

    return jobs


def test_the_lines(jobs):
    whole = Utterance("a b.wav", audio=AUDIO, text="yes", duration=1)
    stm, ctm, _ = jobs([SEGMENT, whole], {"u": "go in", "a b.wav": ""})
    assert stm.read_text().splitlines()[1:] == [
        "a_b.wav 1 unknown 0.000 1.000 <d0> yes",
        "call 2 A_B 10.000 12.000 <d0> go on",
    ]
    assert ctm.read_text() == "a_b.wav 1 0.000 1.000 @\ncall 2 10.000 1.000 go\ncall 2 11.000 1.000 in\n"


def test_real_times_stay_inside_their_segment(jobs):
    times = {"u": [TimedWord("go", 0.25, 0.5, 0.9), TimedWord("in", 1.9, 2.1)]}
    assert (
        jobs([SEGMENT], {"u": "go in"}, times)[1].read_text()
        == "call 2 10.250 0.250 go 0.900\ncall 2 11.900 0.100 in\n"
    )
    with pytest.raises(DataError, match="has other words for 'u'"):
        jobs([SEGMENT], {"u": "go on"}, times)
    with pytest.raises(DataError, match=r"line 2: .*'go' can't last from 1 to 0"):
        jobs([SEGMENT], {"u": "go"}, {"u": [TimedWord("go", 1, 0)]})


def test_word_times_from_an_editor_with_crlf_and_blank_lines(tmp_path):
    times = {"u": [TimedWord("go", 0.25, 0.5)], "silent": []}
    write_word_times(tmp_path / "times", times.items())
    (tmp_path / "copy").write_bytes((tmp_path / "times").read_bytes().replace(b"\n", b"\r\n \r\n"))
    assert read_word_times(tmp_path / "copy") == times


@pytest.mark.parametrize("timed", [False, True])
def test_sclite_counts_what_the_score_job_counts(jobs, timed):
    """Among the segments, some touch, overlap, are empty, or differ only in the case of their recording's name."""
    generator = random.Random(0)

    def text():
        return " ".join(generator.choices(["a", "B", "é", "<unk>", "it's", "[noise]"], k=generator.randint(0, 5)))

    utterances = []
    for index in range(300):
        name = generator.choice(["r", "R", "r~2", "r 1", "r;;", None])
        place = {"start": generator.randrange(40) / 2 + generator.choice([0, 3500]), "channel": index % 2}
        audio, duration = Path(f"/{index % 3}.wav"), generator.choice([0.02, 0.5, 1.2345])
        utterances.append(replace(SEGMENT, id=f"u{index}", audio=audio, text=text(), recording=name, duration=duration))
        utterances[-1] = replace(utterances[-1], **place)
    utterances = list(perturb_speed(utterances, [1, 1.1]))
    hypotheses = {utterance.id: text() for utterance in utterances}
    times = {
        tag: [TimedWord(word, start := generator.uniform(-0.1, 1.5), start + 0.04) for word in words.split()]
        for tag, words in hypotheses.items()
    }
    stm, ctm, score = jobs(utterances, hypotheses, times if timed else None)
    command = [*sclite_command(), "-r", stm, "stm", "-h", ctm, "ctm", "-e", "utf-8", "-o", "pralign", "stdout"]
    result = subprocess.run(command, capture_output=True, check=True, encoding="utf-8")
    assert not result.stderr
    counts = Counter()
    for line in re.findall(r"Scores: \(#C #S #D #I\)(.*)", result.stdout):
        counts.update(dict(zip("CSDI", map(int, line.split()), strict=True)))
    assert Counts.of(counts) == Score.read(run(score).out_score.get_path()).words
