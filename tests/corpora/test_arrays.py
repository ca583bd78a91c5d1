"""Feature extraction and scoring of large corpora, which here are those of more than three utterances."""

import json
import random
import tracemalloc
from pathlib import Path

import h5py
import numpy as np
import pytest

from recipe.base.errors import BoulderError
from recipe.speech.manifest import Utterance, write_manifest
from recipe.speech.scoring.hypotheses import paired, read_hypotheses
from recipe.tasks import features, scoring
from recipe.workflow import input_path, tk
from tests.support.jobs import enter_setup, run, text_manifest, write_tone


def write_inputs(folder, count):
    audio = write_tone(folder / "a.wav", seconds=0.05)
    rows = [Utterance(f"é{n}", audio=audio, text=f"a {n}", duration=1, speed=1 + n % 10 / 20) for n in range(count)]
    write_manifest(folder / "m", rows)
    (folder / "search.py").write_text(repr({row.id: "a 3" for row in rows[::-1]}), encoding="utf-8")


def contents(hdf):
    with h5py.File(hdf) as file:
        return {name: np.asarray(value).tolist() for name, value in [*file.items(), *file.attrs.items()]}


def test_parts_give_the_results_and_ids_of_the_whole(tmp_path, monkeypatch):
    write_inputs(tmp_path, 10)
    monkeypatch.chdir(tmp_path)
    results = []
    for size, task_counts in ((10, [1, 1]), (3, [4, 1, 1, 4, 1])):
        enter_setup(monkeypatch, tmp_path / str(size))
        monkeypatch.setattr(features, "UTTERANCES_PER_TASK", size)
        monkeypatch.setattr(scoring, "UTTERANCES_PER_TASK", size)
        manifest = input_path(tmp_path / "m")
        extraction = run(features.LogMelFeaturesJob(manifest, cpu_rqmt=1))
        score = run(scoring.ScoreJob(input_path(tmp_path / "search.py"), manifest))
        assert [len(task.task_ids()) for job in (extraction, score) for task in job.tasks()] == task_counts
        with h5py.File(extraction.out_hdf.get_path()) as file:
            assert file.attrs["origin"].decode() == extraction.job_id()
        texts = [Path(path.get_path()).read_bytes() for path in (score.out_score, score.out_alignments, score.out_wer)]
        results.append((extraction.job_id(), score.job_id(), contents(extraction.out_hdf.get_path()), texts))
    extraction.join()  # as after a kill
    assert results[0] == results[1] and not list(tmp_path.glob("features.*"))


def test_tasks_can_be_listed_before_the_manifest_exists():
    for job in (features.LogMelFeaturesJob(tk.Path("m")), scoring.ScoreJob(tk.Path("s"), tk.Path("m"))):
        assert [task.name() for task in job.tasks()] == ["run"]


@pytest.mark.slow
def test_arrays_under_a_manager_that_makes_the_manifest_first(launched, either):
    write_inputs(launched.path, 5)
    with (launched / "recipe/mine/jobs.py").open("a") as file:
        file.write("\nfrom recipe.tasks import corpus, features, scoring\n")
        file.write("features.UTTERANCES_PER_TASK = scoring.UTTERANCES_PER_TASK = 3\n")
        file.write("class Features(features.LogMelFeaturesJob): pass\nclass Score(scoring.ScoreJob): pass\n")
    launched.config(
        """
        manifest = corpus.PerturbSpeedJob(input_path("m"), speeds=[1]).out_manifest
        tk.register_output("features.hdf", Features(manifest, cpu_rqmt=1).out_hdf)
        tk.register_output("score.json", Score(input_path("search.py"), manifest).out_score)
        """
    )
    launched.run("-r", **either)
    assert contents(launched / "output/features.hdf")["seqTags"] == [f"é{n}".encode() for n in range(5)]
    assert json.loads((launched / "output/score.json").read_text())["words"]["substitutions"] == 4
    logs = {log.name for job in launched.job_folders() for log in job.glob("log.*_part.*")}
    assert logs == {f"log.{task}_part.{number}" for task in ("extract", "score") for number in (1, 2)}


def write_search_output(path, best, n_best=False):
    entry = "{!r}: [\n(-1.5, {!r}),\n(-inf, 'x'),\n],\n" if n_best else "{!r}: {!r},\n"
    path.write_text("{\n" + "".join(entry.format(*item) for item in best.items()) + "}\n", encoding="utf-8")
    return path


@pytest.mark.parametrize("n_best", [False, True])
def test_long_search_output_is_read_in_pieces_like_short(tmp_path, n_best):
    generator = random.Random(0)
    best = {f"u{n}": "".join(generator.choices("ab '\"\\,}é\n", k=20)) for n in range(2000)}
    path = write_search_output(tmp_path / "search.py", best, n_best)
    assert read_hypotheses(path) == best
    text = path.read_text()
    path.write_text(text.replace("\n'u", "\n#,\n'u").replace(": ", ":#,\n", 1500))  # cuts that fall inside an entry
    assert read_hypotheses(path) == best
    path.write_text(text.replace("'u1999'", "u1999"))
    with pytest.raises(BoulderError, match=f"line {2 + 1999 * (4 if n_best else 1)}:"):
        read_hypotheses(path)
    path.write_text(text.replace("'u1999'", "'u0'"))
    with pytest.raises(BoulderError, match="'u0' is repeated"):
        next(paired(path, text_manifest(tmp_path / "m", best).get_path()))
    with pytest.raises(BoulderError, match="'u0' is repeated"):
        read_hypotheses(path)


@pytest.mark.slow
def test_pairing_holds_no_more_for_ten_times_the_utterances(tmp_path):
    peaks = []
    for count in (300, 3000):
        best = {f"u{n}": "word " * 30 for n in range(count)}
        paths = write_search_output(tmp_path / "search.py", best), text_manifest(tmp_path / "m", best).get_path()
        tracemalloc.start()
        assert sum(1 for _ in paired(*paths)) == count
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]
