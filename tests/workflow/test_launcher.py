import errno
import fcntl
import os
import re
import runpy
import shutil
import subprocess
import tomllib
import zipfile
from importlib.metadata import requires

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.setup_folder import ROOT


def write_wheel(folder, version, name="pebble"):
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}.py", f"VERSION = {version}")
        metadata = f"{name}-{version}.dist-info"
        wheel.writestr(f"{metadata}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        wheel.writestr(f"{metadata}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{metadata}/RECORD", "")


@pytest.mark.slow
def test_the_launcher_installs_once_and_again_only_when_needed(tmp_path):
    checkout = tmp_path / "a checkout"
    (checkout / "recipe/workflow").mkdir(parents=True)
    (checkout / "recipe/workflow/cli.py").write_text("import pebble\ndef main(): print(pebble.VERSION, __file__)")
    shutil.copy(ROOT / "sis", checkout)
    (checkout / "requirements.lock").write_text("pebble==1")
    offline = {**os.environ, "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(tmp_path), "PYTHONPATH": ""}

    def run(command="sis", *words):
        return subprocess.run([checkout / command, *words], cwd=tmp_path, env=offline, capture_output=True, text=True)

    failed = run()
    assert failed.returncode == 1
    assert "pip could not install requirements.lock" in failed.stderr

    write_wheel(tmp_path, 1)
    assert run().stdout.startswith("1 ")
    assert list(checkout.glob(".venv/lib/*/site-packages/__pycache__/pebble.*.pyc"))

    checkout = checkout.rename(tmp_path / "moved")
    for command in ("sis", ".venv/bin/sis"):
        moved = run(command)
        assert (moved.stdout, moved.stderr) == (f"1 {checkout}/recipe/workflow/cli.py\n", "")

    write_wheel(tmp_path, 22)
    (checkout / "requirements.lock").write_text("pebble==22")
    assert run().stdout.startswith("22 ")

    # What a pip that was killed half-way leaves: a package that is on record, but incomplete.
    next(checkout.glob(".venv/lib/*/site-packages/pebble.py")).unlink()
    (checkout / ".venv/boulder-installed").rename(checkout / ".venv/boulder-installing")
    assert run().stdout.startswith("22 ")

    # The CUDA libraries come on request, and then follow their lock file.
    for version, words in {1: ["install", "--gpu"], 22: ["install"]}.items():
        write_wheel(tmp_path, version, "cuda")
        (checkout / "requirements-gpu.lock").write_text(f"cuda=={version}")
        assert run("sis", *words).returncode == 0
        assert next(checkout.glob(".venv/lib/*/site-packages/cuda.py")).read_text() == f"VERSION = {version}"
    assert "install takes only --gpu" in run("sis", "install", "--gpus").stderr


def no_locks(file, operation):
    raise OSError(errno.ENOLCK, "")


# NFS turns flock into lockf, which needs a file that is open for writing.
@pytest.mark.parametrize("flock", [fcntl.lockf, no_locks])
def test_the_launcher_installs_on_a_network_file_system(tmp_path, monkeypatch, flock):
    monkeypatch.setattr(fcntl, "flock", flock)
    install_if_needed = runpy.run_path(shutil.copy(ROOT / "sis", tmp_path))["install_if_needed"]
    calls = []
    install_if_needed.__globals__["install"] = calls.append
    install_if_needed(gpu=False)
    assert calls == [False]


def test_the_gpu_lock_file_pins_what_the_locked_tensorflow_asks_for():
    lines = (ROOT / "requirements-gpu.lock").read_text().splitlines()
    pins = dict(re.fullmatch(r"([a-z0-9-]+)==([\d.]+)", line).groups() for line in lines if not line.startswith("#"))
    wanted = [each for each in map(Requirement, requires("tensorflow")) if each.name.startswith("nvidia")]
    assert wanted and all(pins[each.name] in each.specifier for each in wanted)


def test_the_lock_file_pins_every_dependency_and_names_no_index():
    lines = [line for line in (ROOT / "requirements.lock").read_text().splitlines() if not line.startswith("#")]
    pins = [re.fullmatch(r"([a-z0-9-]+)==([\w.]+)( ; [^:/]+)?", line) for line in lines]
    assert all(pins)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for wanted in map(Requirement, project["dependencies"] + project["optional-dependencies"]["dev"]):
        versions = [pin[2] for pin in pins if pin[1] == canonicalize_name(wanted.name)]
        assert versions, wanted
        assert all(version in wanted.specifier for version in versions), wanted
