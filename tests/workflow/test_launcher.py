import os
import re
import shutil
import subprocess
import tomllib
import zipfile

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.setup_folder import ROOT


def write_wheel(folder, version):
    with zipfile.ZipFile(folder / f"pebble-{version}-py3-none-any.whl", "w") as wheel:
        wheel.writestr("pebble.py", f"VERSION = {version}")
        metadata = f"pebble-{version}.dist-info"
        wheel.writestr(f"{metadata}/METADATA", f"Metadata-Version: 2.1\nName: pebble\nVersion: {version}\n")
        wheel.writestr(f"{metadata}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{metadata}/RECORD", "")


def test_the_launcher_installs_once_and_again_only_when_needed(tmp_path):
    checkout = tmp_path / "a checkout"
    (checkout / "recipe/workflow").mkdir(parents=True)
    (checkout / "recipe/workflow/cli.py").write_text("import pebble\ndef main(): print(pebble.VERSION, __file__)")
    shutil.copy(ROOT / "sis", checkout)
    (checkout / "requirements.lock").write_text("pebble==1")
    offline = {**os.environ, "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(tmp_path), "PYTHONPATH": ""}

    def run(command="sis"):
        return subprocess.run([checkout / command], cwd=tmp_path, env=offline, capture_output=True, text=True)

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


def test_the_lock_file_pins_every_dependency_and_names_no_index():
    lines = [line for line in (ROOT / "requirements.lock").read_text().splitlines() if not line.startswith("#")]
    pins = [re.fullmatch(r"([a-z0-9-]+)==([\w.]+)( ; [^:/]+)?", line) for line in lines]
    assert all(pins)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for wanted in map(Requirement, project["dependencies"] + project["optional-dependencies"]["dev"]):
        versions = [pin[2] for pin in pins if pin[1] == canonicalize_name(wanted.name)]
        assert versions, wanted
        assert all(version in wanted.specifier for version in versions), wanted
