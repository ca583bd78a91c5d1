"""config/asr.py, scaled down, through the launcher."""

import re
import shutil

import pytest

from recipe.speech.inference.folder import read_model
from tests.support.main_experiment import Experiment

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    experiment = Experiment(tmp_path_factory.mktemp("pipeline") / "my $etup")
    experiment.printed = experiment.run()
    return experiment


@pytest.fixture
def moved(finished, tmp_path):
    """A copy of the finished setup in another place, while the original is away."""
    experiment = Experiment(tmp_path / "moved")
    shutil.copytree(finished.path, experiment.path, symlinks=True, dirs_exist_ok=True)
    away = finished.path.rename(finished.path.with_name("away"))
    yield experiment
    experiment.close()
    away.rename(finished.path)


def test_it_learns_and_prints_the_results(finished):
    results = finished.results()
    assert {split: row["words"] for split, row in results.items()} == {"dev": 10, "test": 10}
    assert results["test"]["wer"] <= 10
    assert (finished / "output/asr/summary.txt").read_text() in finished.printed


def test_the_report_and_the_model_serve_after_a_move(moved):
    output = moved / "output/asr"
    moved.run()
    links = re.findall(r'<a href="(\.\./[^"]*)"', (output / "report.html").read_text(encoding="utf-8"))
    assert all((output / link).exists() for link in links)
    assert any(re.search(r"ReturnnTrainingJob.*/log\.run", link) for link in links)
    assert read_model(output / "model").ctc is not None


def test_a_second_run_does_nothing_even_after_a_move(moved):
    before = moved.attempts()
    moved.run()
    assert moved.attempts() == before and before
    assert (moved / "output/asr/results.json").resolve().is_relative_to(moved.path)


def test_another_beam_size_reruns_only_search_and_scoring(moved):
    jobs, attempts = moved.jobs(), moved.attempts()
    moved.choose(beam_size=3)
    moved.run()
    added = sorted(name.partition(".")[0] for name in moved.jobs() - jobs)
    searches = ["FrameSearchJob", "FrameSearchJob", "PickFrameScalesJob"]
    assert added == ["ExportModelJob", *searches, "ReportJob", "ResultsJob", "ScoreJob", "ScoreJob"]
    assert attempts.items() <= moved.attempts().items()


def test_a_typo_fails_at_load_without_tensorflow(tmp_path):
    experiment = Experiment(tmp_path / "typo")
    experiment.choose(mask="time_mask")
    (tmp_path / "tensorflow.py").write_text("raise SystemExit('TensorFlow was imported')")
    printed = experiment.run(status=1, PYTHONPATH=str(tmp_path))
    assert re.search(r"layer 'spec_augment_1'.*'time_mask'.*Did you mean 'time_masks'", printed, re.DOTALL), printed
    preset, *error = printed.splitlines()
    assert preset.startswith("Preset for tones") and len(error) <= 6 and "Traceback" not in printed
    assert not experiment.jobs()


def test_the_real_sisyphus_runs_the_same_jobs_and_each_accepts_the_others(real, moved, tmp_path):
    theirs = Experiment(tmp_path / "theirs")
    theirs.run(**real)
    for experiment, manager in ((theirs, {}), (moved, real)):
        before = experiment.attempts()
        experiment.run(**manager)
        assert experiment.attempts() == before
    assert (theirs.jobs(), theirs.results()) == (moved.jobs(), moved.results())
