"""A throwaway setup folder, driven through the launcher as a user would."""

import os
import subprocess
import sys
import textwrap
import time
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
HEADER = "from sisyphus import tk\nfrom recipe.mine.jobs import *\nfrom recipe.workflow import input_path\n"
# The defaults on a cluster leave time for a network file system.
NO_WAITING = {
    **{f"SIS_WAIT_PERIOD_{name}": "0" for name in ("JOB_FS_SYNC", "JOB_CLEANUP", "MTIME_OF_INPUTS")},
    **{f"SIS_WAIT_PERIOD_{name}": "0.5" for name in ("BETWEEN_CHECKS", "CACHE")},
}


def real_sisyphus():
    """The folder to put on PYTHONPATH: SISYPHUS_CHECKOUT, or where Sisyphus is importable from. Else None."""
    if folder := os.environ.get("SISYPHUS_CHECKOUT"):
        return os.path.abspath(folder)
    spec = find_spec("sisyphus")
    return str(Path(spec.origin).parents[1]) if spec and spec.origin else None


def wait_until(condition, seconds=100, pause=0.02):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(pause)


def read_until(process, text):
    """What a running process prints, up to the line that has `text`."""
    printed = ""
    while text not in printed:
        line = process.stdout.readline()
        assert line, printed
        printed += line
    return printed


class SetupFolder:
    def __init__(self, path):
        self.path = path
        self.managers = []
        (path / "config").mkdir(parents=True, exist_ok=True)
        (path / "recipe" / "mine").mkdir(parents=True, exist_ok=True)
        (path / "recipe" / "mine" / "jobs.py").write_text(Path(__file__).with_name("users_jobs.py").read_text())

    def __truediv__(self, name):
        return self.path / name

    def config(self, text):
        (self / "config/x.py").write_text(HEADER + textwrap.dedent(text).lstrip())

    def environment(self, **changes):
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("SIS_", "SLURM_"))}
        return {**inherited, "SIS_MANAGER": "embedded", "SIS_LOCAL_CPUS": "2", "CUDA_VISIBLE_DEVICES": "", **changes}

    def start(self, *flags, config="config/x.py", stdout=subprocess.PIPE, **environment):
        return self._spawn([ROOT / "sis", "manager", *flags, config], stdout, environment)

    def start_boulder(self, *arguments, **environment):
        return self._spawn([sys.executable, "-m", "recipe.commands", *arguments], subprocess.PIPE, environment)

    def boulder(self, *arguments, status=0, **environment):
        return self.output_of(self.start_boulder(*arguments, **environment), status)

    def _spawn(self, command, stdout, environment):
        manager = subprocess.Popen(
            command,
            cwd=self.path,
            env=self.environment(**environment),
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self.managers.append(manager)
        return manager

    def run(self, *flags, status=0, **options):
        return self.output_of(self.start(*flags, **options), status)

    def output_of(self, manager, status=0):
        output, _ = manager.communicate(timeout=300)
        assert manager.returncode == status, output
        return output

    def calls(self):
        """What the jobs have noted so far, in order."""
        return (self / "calls").read_text().splitlines() if (self / "calls").exists() else []

    def job_folders(self, pattern="*"):
        return sorted((self / "work/mine/jobs").glob(pattern))

    def close(self):
        (self / "gate").touch()
        for manager in self.managers:
            if manager.poll() is None:
                manager.terminate()
                manager.communicate()
