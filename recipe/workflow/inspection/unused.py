"""The job folders that no config uses."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from recipe.base.errors import BoulderError
from recipe.base.files import writing
from recipe.workflow import gs
from recipe.workflow.bookkeeping.runs import VARIABLE_PREFIX, ConfigRun, recorded_runs, runs_file
from recipe.workflow.inspection.folders import JobFolder, job_folders, links_below, work_folder
from recipe.workflow.inspection.states import ACTIVE, States


def unused_folders(configs: Sequence[str] = ()) -> list[Path]:
    """Without `configs`, all under config/ count, and each that a manager has run here, with its variables of then."""
    folders = job_folders(cleared=True)
    if not folders:
        return []
    used = {Path(os.path.realpath(path)) for path in _used_paths(configs)}
    kept = used | _read_by_path(used, {folder.resolve() for folder in folders})
    states = States()
    return [folder for folder in folders if folder.resolve() not in kept and states.of(folder).name not in ACTIVE]


def _read_by_path(paths: Iterable[Path], folders: set[Path]) -> set[Path]:
    """The folders that hold any of the paths, and all behind them: a manifest, say, names an earlier job's audio."""
    found: set[Path] = set()
    pending = list(paths)
    while pending:
        for folder in folders.intersection(pending.pop().parents) - found:
            found.add(folder)
            job = JobFolder(folder)
            for each in job.inputs:
                maker = job.neighbour(each.job) if each.job else None
                pending.append(maker.resolve() / "output" if maker else Path(os.path.realpath(each.path)))
    return found


def size_of(folder: Path) -> int:
    """In bytes, without what links lead to."""
    return sum(os.lstat(os.path.join(top, name)).st_size for top, _, names in os.walk(folder) for name in names)


def remove(folders: Iterable[Path]) -> None:
    """Also the links that led into them."""
    links = [link for name in (gs.ALIAS_DIR, gs.OUTPUT_DIR) for link in links_below(Path(name)) if link.exists()]
    for folder in folders:
        with writing(folder):
            if folder.is_symlink():  # imported from another setup, which keeps it
                folder.unlink()
            else:
                # Renamed first, so that a half-removed folder never passes for a finished job.
                shutil.rmtree(_set_aside(folder))
    for link in links:
        if not link.exists():
            link.unlink()


def _set_aside(folder: Path) -> Path:
    return folder if ".cleared." in folder.name else folder.rename(f"{folder}.cleared.{os.getpid():04}")


def _used_paths(named: Sequence[str]) -> set[str]:
    present = named or sorted(str(file) for file in Path("config").rglob("[!._]*.py"))
    by_variables = defaultdict(list)
    for run in dict.fromkeys([*map(ConfigRun.now, present), *([] if named else recorded_runs())]):
        by_variables[run.variables].append(run.config)
    paths: set[str] = set()
    found = False
    for variables, configs in by_variables.items():
        answer = _load(configs, dict(variables), bool(named))
        if named and answer["absent"]:
            raise BoulderError(f"there is no config {answer['absent'][0]}")
        found |= len(answer["absent"]) < len(configs)
        paths.update(answer["paths"])
    if not found:
        raise BoulderError(f"found no config that says what {work_folder()} is needed for. Name the ones to keep.")
    return paths


def _load(configs: list[str], variables: dict[str, str], named: bool) -> dict[str, list[str]]:
    """With the embedded manager's classes, which give the real one's ids."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(VARIABLE_PREFIX)}
    with tempfile.TemporaryDirectory() as scratch:
        answer = Path(scratch, "answer")
        # Reports that the configs write must not replace those under output/.
        environment = {**inherited, **variables, "SIS_MANAGER": "embedded", "SIS_OUTPUT_DIR": scratch}
        command = [sys.executable, "-m", "recipe.workflow.embedded.uses", str(answer), *configs]
        done = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True)
        if done.returncode == 0 and answer.exists():
            return dict(json.loads(answer.read_text()))
    setting = "".join(f" with {name}={shlex.quote(value)}" for name, value in variables.items())
    advice = "" if named else f"\nMend it, name the configs to keep, or take its line out of {runs_file()}."
    cause = done.stderr.decode(errors="replace").strip()
    raise BoulderError(f"a config does not load{setting}, so it is unknown what is used.\n{cause}{advice}")
