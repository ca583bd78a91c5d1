"""The links under alias/ and output/."""

import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path, PurePath

from recipe.base.errors import BoulderError
from recipe.workflow.embedded import settings as gs
from recipe.workflow.embedded.folders import link
from recipe.workflow.embedded.job import Job
from recipe.workflow.embedded.paths import AbstractPath


def link_aliases(jobs: Iterable[Job], warn: Callable[[str], None]) -> None:
    owners: dict[str, Job] = {}
    for job in jobs:
        for alias in sorted(job._sis_aliases):
            if owners.setdefault(alias, job) is not job:
                warn(f"the alias {alias} stays with {owners[alias].job_id()}, and is not given to {job.job_id()}")
    _refuse_nesting(gs.ALIAS_DIR, owners)
    for alias, job in owners.items():
        link(_link_path(gs.ALIAS_DIR, alias), job._sis_file())


def unlink_stale_outputs(outputs: dict[str, AbstractPath]) -> None:
    """Removes links to earlier results, so that none is taken for a result of the present config."""
    _refuse_nesting(gs.OUTPUT_DIR, outputs)
    for name, path in outputs.items():
        old = _link_path(gs.OUTPUT_DIR, name)
        if old.is_symlink() and os.path.realpath(old) != os.path.realpath(path.get_path()):
            old.unlink()


def link_output(name: str, path: AbstractPath) -> None:
    if link(_link_path(gs.OUTPUT_DIR, name), path.get_path()):
        with suppress(OSError):  # Nothing reads this list, and `sis manager > log` takes its folder's name.
            Path(gs.BASE_DIR, "log").mkdir(exist_ok=True)
            with Path(gs.BASE_DIR, "log", "finished.log").open("a", encoding="utf-8") as log:
                print(time.strftime("%Y-%m-%d %H:%M:%S:"), os.path.join(gs.OUTPUT_DIR, name), file=log)


def _link_path(folder: str, name: str) -> Path:
    """Drops an earlier config's link where a folder is needed now, since it leads into a job's own files."""
    work = os.path.realpath(os.path.join(gs.BASE_DIR, gs.WORK_DIR))
    for parent in reversed(PurePath(name).parents[:-1]):
        above = Path(gs.BASE_DIR, folder, parent)
        if above.is_symlink() and (not above.exists() or above.resolve().is_relative_to(work)):
            above.unlink()
    return Path(gs.BASE_DIR, folder, name)


def _refuse_nesting(folder: str, names: Iterable[str]) -> None:
    links = set(names)
    for name in links:
        for parent in links.intersection(map(str, PurePath(name).parents)):
            raise BoulderError(f"{folder}/{name} cannot be made, since {folder}/{parent} is a link itself")
