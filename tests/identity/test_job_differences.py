import json
import shutil
import tarfile
from pathlib import Path

import pytest

from recipe.base.files import write_text
from recipe.commands import main
from recipe.tasks.config import ReturnnConfig
from recipe.tasks.search import ReturnnSearchJobV2
from recipe.tasks.training import ReturnnTrainingJob
from recipe.tasks.unhashed import unhashed_arguments
from recipe.workflow import input_path
from recipe.workflow.embedded.folders import set_up
from tests.support.jobs import enter_setup
from tests.support.setup_folder import SetupFolder, real_sisyphus
from tests.support.toy import EXTERN_DATA, NETWORK


@pytest.fixture
def diff(capsys):
    def diff(first, second, status=0):
        assert main(["diff", str(first), str(second)]) == status
        printed = capsys.readouterr()
        return (printed.err if status else printed.out).splitlines()

    return diff


@pytest.fixture
def setup(tmp_path, monkeypatch):
    folder = tmp_path / "my $etup"
    folder.mkdir()
    enter_setup(monkeypatch, folder)
    monkeypatch.chdir(folder)
    (folder / "train.hdf").write_text("one")
    return folder


def prepared(job):
    set_up(job)
    job.create_files()
    return job


def recognition(*, beam_size=1, num_epochs=2, device="cpu", **hidden):
    """The folders of a training and of its search."""
    data = {"class": "HDFDataset", "files": [input_path("train.hdf")]}
    network = NETWORK | {"hidden": NETWORK["hidden"] | hidden}
    config = ReturnnConfig({"network": network, "extern_data": EXTERN_DATA, "train": data, "learning_rate": 0.1})
    training = prepared(ReturnnTrainingJob(config, num_epochs=num_epochs, device=device, cpu_rqmt=num_epochs))
    test_data = {"class": "HDFDataset", "files": ["test.hdf"]}
    config = config.updated({"beam_size": beam_size})
    search = prepared(ReturnnSearchJobV2(test_data, training.out_checkpoints[2], config))
    return Path(training._sis_file()), Path(search._sis_file())


def test_it_names_the_layer_and_option_and_nothing_unhashed(setup, diff):
    (a, _), (b, _) = recognition(), recognition(n_out=9, L2=0.1, num_epochs=3, device="gpu")
    assert diff(a, b) == [
        f"{a.name} -> {b.name}",
        "  network['hidden']['L2']: added, 0.1",
        "  network['hidden']['n_out']: 8 -> 9",
        "  num_epochs: 2 -> 3",
    ]
    assert diff(a, a) == [f"Both are {a.name}."]


def test_it_follows_inputs_to_the_first_cause_also_after_a_move(setup, diff, monkeypatch):
    a, search_a = recognition()
    (setup / "train.hdf").write_text("other")
    b, search_b = recognition()
    moved = setup.rename(setup.with_name("moved"))
    monkeypatch.chdir(moved)
    assert diff(search_a.name, search_b.name) == [
        f"{a.name} -> {b.name}, an input of ReturnnSearchJobV2",
        f"  train['files'][0]: the content of {str(setup / 'train.hdf')!r} differs",
    ]
    shutil.rmtree(moved / b.relative_to(setup))
    assert diff(search_a.name, search_b.name)[1].endswith(f"but {b.name} has no folder")


def test_nothing_in_a_folder_is_run_and_cleaned_folders_do(setup, diff):
    (_, a), (_, b) = recognition(), recognition(beam_size=4)
    (a / "output/returnn.config").write_text("raise SystemExit")
    (a / "job.save").write_text("no pickle")
    for entry in b.iterdir():
        if entry.name not in ("info", "output"):
            shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
    assert diff(a, b)[1:] == ["  beam_size: 1 -> 4"]


def test_what_cannot_be_compared_is_said(setup, diff):
    (a, search), (b, _) = recognition(), recognition(n_out=9)
    assert diff(a, search)[1:] == ["  they are jobs of different classes"]
    assert "is a part of 2 job ids" in diff("TrainingJob", a, 1)[0]
    assert "'nothing' is no job folder" in diff(a, "nothing", 1)[0]
    assert "not one of each" in diff(a, "train.hdf", 1)[0]
    record = b / "output/returnn.config.json"
    for content, message in [("{", "is not the record"), (json.dumps({"version": 2}), "needs a newer Boulder")]:
        write_text(record, content)
        assert str(record) in (line := diff(a, b, 1)[0]) and message in line
    record.unlink()
    assert diff(a, b)[1].endswith(f"{b.name} has not written its config yet")


EXPERIMENT = """
    def py():
        for name, text in [("one", "a"), ("two", "b\\nc")]:
            first = Write(text)
            last = Write("same", Write(first.length + 1, mini=True).out)
            last.add_alias(name)
            tk.register_output(name, last.out)
"""


@pytest.mark.parametrize("manager", ["embedded", "sisyphus"])
def test_folders_of_either_manager_by_alias(tmp_path, monkeypatch, diff, manager):
    if manager == "sisyphus" and not real_sisyphus():
        pytest.skip("the real Sisyphus is absent: set SISYPHUS_CHECKOUT to a checkout of it")
    folder = SetupFolder(tmp_path / "my $etup")
    folder.config(EXPERIMENT)
    real = {"PYTHONPATH": real_sisyphus(), "SIS_JOB_AUTO_CLEANUP": "True", "SIS_JOB_CLEANUP_KEEP_INPUT": "False"}
    real["SIS_JOB_CLEANER_INTERVAL"] = "0.05"
    try:
        folder.run(SIS_MANAGER=manager, **(real if manager == "sisyphus" else {}))
    finally:
        folder.close()
    if manager == "sisyphus":
        assert any(map(tarfile.is_tarfile, folder.path.glob("work/mine/jobs/*/finished.tar.gz")))
    monkeypatch.chdir(folder.path)
    *_, title, cause = diff("one", "two")
    assert title.endswith(", an input of Write > Write") and cause == r"  text: 'a' -> 'b\nc'"


CONFIG = """
from recipe.returnn import Dim
SCALE = 2
log_verbosity = 3
time, left, right = Dim(None, name="time"), Dim(4, name="left"), Dim(4, name="right")

def mix(source, **kwargs):
    '''Mixes.'''
    total = source(0) + source(1)  # both
    return total * SCALE

network = {
    "a": {"class": "linear", "out_dim": left, "dropout": 0},
    "b": {"class": "linear", "out_dim": right},
    "c": {"class": "eval", "eval": mix, "out_shape": {time, left}},
    "d": {"class": "eval", "eval": "source(0) * 2"},
}
"""


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("# both", "", ["The configs are the same."]),
        ("Mixes.", "Adds.", ["The configs are the same."]),
        ("log_verbosity = 3", "log_verbosity = 5", ["The configs are the same."]),
        ('"left"', '"renamed"', ["The configs are the same."]),
        ('"dropout": 0', '"dropout": 0.0', ["network['a']['dropout']: 0 -> 0.0"]),
        ("total * SCALE", "total", ["network['c']['eval'], its code: `return total * SCALE` -> `return total`"]),
        ("SCALE = 2", "SCALE = 3", ["network['c']['eval'], value of SCALE: 2 -> 3"]),
        ("(0) * 2", "(0)*3", ["network['d']['eval']: `source(0) * 2` -> `source(0) * 3`"]),
        ('4, name="right"', "5", ["network['b']['out_dim']: dim1[4] -> dim1[5]"]),
        (": right", ": left", ["network['b']['out_dim']: dim1[4] -> dim0[4] (other dims are shared)"]),
        ("network = {", "network = {'_': {'out_dim': Dim(7)},", ["network['_']: added, {'out_dim': dim0[7]}"]),
    ],
)
def test_config_files(tmp_path, diff, old, new, expected):
    (tmp_path / "a").write_text(CONFIG)
    (tmp_path / "b").write_text(CONFIG.replace(old, new))
    assert old in CONFIG and diff(tmp_path / "a", tmp_path / "b") == expected


def test_many_differences_make_a_few_lines(tmp_path, diff):
    for size in (1, 2):
        (tmp_path / str(size)).write_text(f"network = {{str(i): {{'n_out': {size}}} for i in range(100)}}")
    lines = diff(tmp_path / "1", tmp_path / "2")
    assert len(lines) == 9 and lines[-1] == "and 92 more"


@pytest.mark.parametrize(
    ("job", "unhashed", "hashed"),
    [
        ("search/ReturnnSearchJobV2", {"num_shards", "device", "mem_rqmt"}, {"search_data", "output_mode"}),
        ("training/ReturnnTrainingJob", {"keep_epochs", "log_verbosity"}, {"num_epochs", "num_gpus"}),
        ("report/ReportJob", {"notes"}, {"corpus"}),
        ("features/LogMelFeaturesJob", {"cpu_rqmt"}, {"window_ms", "num_mel_bins"}),
    ],
)
def test_unhashed_arguments_follow_from_the_class(job, unhashed, hashed):
    found = unhashed_arguments(Path(f"work/tasks/{job}.abc"))
    assert unhashed <= found and found.isdisjoint(hashed)
