"""What the release wrote opens, resumes, transcribes and counts as finished. It comes from `setup/config/tones.py`."""

import ast
import json
import os
import shutil
import tarfile

import h5py
import numpy as np
import pytest

from tests.release.setups import ARCHIVE, PLACEHOLDER, Setup, replace_everywhere

TEST_SET = {"test0.wav": "low high", "test1.wav": "middle low high", "test2.wav": "high middle"}


@pytest.fixture
def setup(tmp_path):
    setup = Setup(tmp_path / "setup")
    with tarfile.open(ARCHIVE) as archive:
        archive.extraction_filter = lambda entry, path: entry  # Its links are absolute, as a manager makes them.
        archive.extractall(setup.path)
    replace_everywhere(setup.path, PLACEHOLDER, str(setup.path))
    return setup


def job_behind(setup, output):
    return (setup / "output" / output).resolve().parents[1]


def job_folders(setup):
    return sorted(setup.path.glob("work/tasks/*/*"))


def stored_arrays(path, group):
    """Read as the manual describes the format, without the product."""
    with h5py.File(path) as file:
        return {name.replace("%2F", "/"): array[()] for name, array in file[group].items()}


def assert_same_arrays(found, expected, atol=0):
    assert found.keys() == expected.keys() and expected
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], rtol=0, atol=atol, err_msg=name)


def assert_same_hypotheses(found, expected):
    found, expected = ast.literal_eval(found), ast.literal_eval(expected)
    assert list(expected) == list(TEST_SET)
    assert found == {tag: [(pytest.approx(s, abs=1e-3), text) for s, text in best] for tag, best in expected.items()}


@pytest.mark.parametrize(("name", "epoch", "step"), [("epoch.001.h5", 1, 6), ("epoch.002.unfinished.h5", 2, 9)])
def test_a_checkpoint_opens(setup, name, epoch, step):
    from recipe.returnn.training.checkpoint import read_checkpoint

    checkpoint = read_checkpoint(path := setup / "stopped" / name)
    assert (checkpoint.epoch, checkpoint.step, list(checkpoint.history)) == (epoch, step, [1])
    assert (checkpoint.within is not None) == ("unfinished" in name)
    assert_same_arrays(checkpoint.params, stored_arrays(path, "params"))


def test_checkpoints_are_averaged(setup):
    from recipe.returnn.training.checkpoint import average_checkpoints, read_checkpoint

    average = average_checkpoints(sorted(setup.path.glob("alias/lm/training/output/models/*.h5")))
    (released,) = setup.path.glob("alias/lm/average/output/**/*.h5")
    assert_same_arrays(average.params, read_checkpoint(released).params, atol=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "start"), [("after-epoch", "epoch.001.h5"), ("within-epoch", "epoch.002.unfinished.h5")]
)
def test_a_training_resumes_to_the_weights_that_the_release_reached(setup, name, start):
    from recipe.returnn.training.checkpoint import read_checkpoint

    (setup / "models").mkdir()
    shutil.copy(setup / "stopped" / start, setup / "models")
    setup.run("boulder", "run", "resume.config", "++model", "models/epoch")
    reached = read_checkpoint(setup / "models/epoch.002.h5")
    assert (reached.epoch, reached.step, list(reached.history)) == (2, 12, [1, 2])
    assert_same_arrays(reached.params, stored_arrays(setup / f"stopped/resumed-{name}.h5", "params"), atol=2e-4)


def test_a_manifest_opens_with_its_audio(setup):
    from recipe.corpora.audio import read_utterance
    from recipe.corpora.manifest import read_manifest

    utterances = list(read_manifest(setup / "output/test.jsonl"))
    assert {each.id: each.text for each in utterances} == TEST_SET
    first = utterances[0]
    assert (first.duration, first.speaker, first.speed) == (0.4, "test-speaker", 1.0)
    samples = np.concatenate(list(read_utterance(first, 16000)))
    assert len(samples) == 6400 and samples[[0, 40, 2400]] == pytest.approx([8600 / 2**15, -8600 / 2**15, 0])


@pytest.mark.slow
def test_the_exported_model_transcribes_away_from_its_setup(setup):
    shutil.copytree(setup / "output/tones/model", setup / "model")
    shutil.rmtree(setup / "work")
    printed = setup.run("boulder", "transcribe", "model", "tones/test1.wav", "--word-times", "--format", "json")
    found, released = json.loads(printed), json.loads((setup / "transcript.json").read_text())
    assert (found["text"], found["duration"]) == (released["text"], released["duration"])
    assert [word["word"] for word in found["words"]] == released["text"].split() != []
    assert found["words"][0].keys() >= {"word", "start", "end", "confidence"}


@pytest.mark.slow
def test_a_written_config_searches_the_stored_features_as_it_did(setup):
    output = setup / "alias/tones/search-test/output"
    setup.run("boulder", "run", output / "returnn.config", "++search_output_file", "again.py")
    assert_same_hypotheses((setup / "again.py").read_text(), (output / "search_out").read_text())


@pytest.mark.parametrize(("config", "layer"), [("code.config", "halved"), ("old.config", "squeeze")])
def test_a_written_config_with_code_or_an_old_config_in_it_loads(setup, config, layer):
    (setup / "old.config").unlink()
    assert layer in setup.run("boulder", "check", f"output/{config}")


def test_diff_reads_the_config_records(setup):
    (changed,) = [line for line in setup.run("boulder", "diff", "code", "faster").splitlines() if "max_seqs" in line]
    assert "17" in changed


def test_status_and_logs_read_the_work_folder(setup):
    lines = setup.run("boulder", "status").splitlines()
    for job in job_folders(setup):
        assert any(job.name in line and "finished" in line for line in lines), job
    assert "Epoch 12/12" in setup.run("boulder", "logs", "tones/training")  # the release's own words


@pytest.mark.slow
def test_a_manager_runs_nothing_and_links_the_same_outputs(setup):
    def links():
        found = (path for folder in ("alias", "output") for path in (setup / folder).rglob("*"))
        return {path: path.resolve() for path in found if path.is_symlink()}

    def state():
        files = (path for job in job_folders(setup) for path in (*job.glob("log.*"), *job.glob("output/**/*")))
        return job_folders(setup), {path: path.stat().st_mtime_ns for path in files if path.is_file()}

    links_before, before = links(), state()
    for folder in ("alias", "output"):
        shutil.rmtree(setup / folder)
    setup.run("sis", "manager", "config/tones.py")
    assert state() == before and len(before[0]) == 24
    assert links_before and links_before.items() <= links().items()


@pytest.mark.slow
def test_a_manager_makes_the_same_results_from_the_stored_scores(setup):
    results = setup / "output/tones/results.json"
    (released,) = json.loads(results.read_text())
    shutil.rmtree(job_behind(setup, "tones/results.json"))
    setup.run("sis", "manager", "config/tones.py")
    (found,) = json.loads(results.read_text())
    assert released["words"] == 7 and released.items() <= found.items()


def test_every_saved_job_unpickles(setup):
    jobs = [os.path.relpath(job, setup / "work") for job in job_folders(setup)]
    assert setup.run("python", "list_saved_jobs.py", *jobs).split() == jobs != []


@pytest.mark.slow
def test_tasks_run_again_from_their_saved_jobs(setup):
    features, stm = setup / "output/test.features.hdf", setup / "output/test.stm"
    alignments, config = (
        setup / "output/tones/test.alignments.txt",
        setup / "alias/tones/training/output/returnn.config",
    )
    with h5py.File(features) as file:
        frames = file["inputs"][()]
    texts = {path: path.read_text() for path in (stm, alignments)}
    for path, task in {features: "run", stm: "run", alignments: "run", config: "create_files"}.items():
        (output := path.resolve()).unlink()
        setup.run("sis", "worker", output.parents[1], task)

    assert {path: path.read_text() for path in texts} == texts
    with h5py.File(features) as file:
        np.testing.assert_allclose(file["inputs"][()], frames, atol=1e-2)
    setup.run("boulder", "check", config)
