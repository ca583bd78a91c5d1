"""The wheel, in an environment that has Boulder from nowhere else."""

import json
import os
import re
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest

from tests.support.main_experiment import Experiment
from tests.support.setup_folder import ROOT
from tests.support.toy import AUTOENCODER, utterances, write_config, write_dataset

pytestmark = pytest.mark.slow

MINE = """
from pathlib import Path
from sisyphus import Job

class Shout(Job):
    def __init__(self, text):
        self.text, self.out = text, self.output_path("loud")

    def run(self):
        Path(self.out).write_text(Path(self.text).read_text().upper())
"""


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=ROOT, check=True)
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_every_file_of_the_package(wheel):
    files = {str(file.relative_to(ROOT)) for file in (ROOT / "recipe").rglob("*") if file.is_file()}
    packed = set(zipfile.ZipFile(wheel).namelist())
    assert {name for name in files if "__pycache__" not in name} <= packed
    assert {name.partition("/")[0] for name in packed} == {"recipe", "-".join(wheel.name.split("-")[:2]) + ".dist-info"}
    assert not [name for name in packed if name.endswith(".pyc")]


def test_a_new_setup_runs_the_main_experiment_beside_a_users_own_job(wheel, tmp_path):
    environment = tmp_path / "venv"
    venv.create(environment, symlinks=True)
    pip = [sys.executable, "-m", "pip", "--python", environment / "bin/python", "install", "--quiet"]
    subprocess.run([*pip, "--no-index", "--no-deps", "--disable-pip-version-check", wheel], check=True)
    # The other packages are borrowed. Python reads no .pth file in that folder, so not the one naming the checkout.
    (next(environment.glob("lib/*/site-packages")) / "borrowed.pth").write_text(str(Path(pytest.__file__).parents[1]))

    def run(command, cwd, **variables):
        variables |= {"PATH": f"{environment}/bin:{os.defpath}", "HOME": str(Path.home())}
        done = subprocess.run(command, shell=True, cwd=cwd, env=variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    assert str(ROOT) not in run("python -c 'import recipe; print(recipe.__path__)'", tmp_path)
    root = Path(run("boulder root", tmp_path).strip())
    assert root.is_relative_to(environment.resolve())
    assert "--subset_segment_file" in run(f"python {root}/tools/bliss-to-ogg-zip.py --help", tmp_path)
    write_config(tmp_path / "toy", train=write_dataset(tmp_path / "toy-data", utterances(4, 0)), network=AUTOENCODER)
    run(f"python {root}/rnn.py toy/returnn.config", tmp_path)
    assert (tmp_path / "toy/models/epoch.002.index").exists()
    assert "cd 'my $etup' && sis manager config/asr.py" in run("boulder init 'my $etup'", tmp_path)
    setup = tmp_path / "my $etup"
    for file in [ROOT / "settings.py", *ROOT.glob("config/**/*.py")]:
        assert (setup / file.relative_to(ROOT)).read_bytes() == file.read_bytes()

    Experiment(setup)  # adds a tiny corpus, and config/x.py, which scales config/asr.py down
    (setup / "recipe/mine/shout.py").write_text(MINE)
    (setup / "config/shout.py").write_text(
        "from sisyphus import tk\nfrom recipe.mine.shout import Shout\n"
        "tk.register_output('loud', Shout(tk.Path('tones/dev.tsv')).out)"
    )
    run("sis manager config/x.py config/shout.py", setup, ASR_CORPUS="tones")
    results = json.loads((setup / "output/asr/results.json").read_text())
    assert {row["split"]: row["words"] for row in results} == {"dev": 10, "test": 10}
    assert (setup / "output/loud").read_text().startswith("AUDIO\tTEXT")
    assert re.search(r"Versions: .*boulder \d", run("boulder logs Shout", setup))
    assert run("boulder clean config/x.py config/shout.py", setup, ASR_CORPUS="tones").startswith("Every job folder")


def test_init_replaces_no_file_of_the_users(folder):
    folder.boulder("init", ".")
    assert (folder / "config/asr.py").read_bytes() == (ROOT / "config/asr.py").read_bytes()
    folder.boulder("init", ".")
    (folder / "settings.py").unlink()
    (folder / "config/asr.py").write_text("mine")
    assert "config/asr.py exists already" in folder.boulder("init", ".", status=1)
    assert (folder / "config/asr.py").read_text() == "mine"
    assert not (folder / "settings.py").exists()
    assert "can't be written" in folder.boulder("init", Path("config/asr.py/below"), status=1)
