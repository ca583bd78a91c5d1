"""Finding out that a finished job's results are gone, in whole or in part, and that a job's folder was deleted."""

from __future__ import annotations

import itertools
import json
import os
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from recipe.base.errors import DataError, first_few
from recipe.base.files import read_text, write_text
from recipe.workflow import Job, gs, tk
from recipe.workflow.graph import folder_of, inputs_of, is_finished, jobs_behind

INVENTORY_NAME = "outputs.json"
_VERSION = 1
_MOST_FILES = 1000  # of each output, since a corpus has too many to look at on every start


@dataclass
class Findings:
    lost: dict[tk.AbstractPath, str] = field(default_factory=dict)  # the error for each path that can't be used
    notes: list[str] = field(default_factory=list)


def write_inventory(job: Job) -> None:
    """Lists the files of a finished job with their sizes."""
    output = folder_of(job) / gs.JOB_OUTPUT
    with suppress(OSError, DataError):  # A job of another user's may be read-only, and counts without an inventory.
        sizes = dict(
            pair for name in os.listdir(output) for pair in itertools.islice(_sizes(output, name), _MOST_FILES)
        )
        write_text(folder_of(job) / INVENTORY_NAME, json.dumps({"version": _VERSION, "sizes": sizes}))


def check_finished_jobs(wanted: list[tk.AbstractPath], *, write_inventories: bool = True) -> Findings:
    """Looks only at what is needed now, so that a user may delete the intermediate results of finished work."""
    findings = Findings(notes=list(_notes_on_deleted_jobs(wanted)))
    inputs = (path for job in jobs_behind(wanted, stop_at=is_finished) for path in inputs_of(job))
    results = set(wanted)
    by_job: defaultdict[Job, list[tk.AbstractPath]] = defaultdict(list)
    for path in dict.fromkeys([*wanted, *inputs]):
        if path.creator and is_finished(path.creator):
            by_job[path.creator].append(path)
    for job, paths in by_job.items():
        folder = os.path.relpath(folder_of(job))
        if (sizes := _read_inventory(job)) is None:
            empty = [os.path.relpath(path.get_path()) for path in paths if _is_empty(path.get_path())]
            findings.notes += [f"{name} is empty or missing. To make it again, delete {folder}." for name in empty]
            if write_inventories and not empty:
                write_inventory(job)
            continue
        for path in paths:
            below = os.path.normpath(path.path)
            written = [name for name in sizes if below in (".", name) or name.startswith(f"{below}/")]
            if gone := [name for name in written if _size(folder_of(job) / gs.JOB_OUTPUT / name) < sizes[name]]:
                message = (
                    f"{folder} is finished, but {len(gone)} of the files that it wrote are missing or cut short:"
                    f" {first_few(gone, 3)}. To run it again, delete that folder. To accept it as it is, delete the"
                    f" file {INVENTORY_NAME} in it."
                )
                # A job may need only a part of a folder, such as the checkpoints that the user has kept.
                if path in results or len(gone) == len(written):
                    findings.lost[path] = message
                else:
                    findings.notes.append(message)
    return findings


def _notes_on_deleted_jobs(wanted: list[tk.AbstractPath]) -> Iterator[str]:
    """Deleting a job's folder doesn't redo the finished jobs after it, which a user who has mended it expects."""
    deleted: dict[Job, set[Job]] = {}  # for each job, the deleted jobs that it is or follows
    followers: defaultdict[Job, list[str]] = defaultdict(list)
    for job in jobs_behind(wanted):
        deleted[job] = set()
        if is_finished(job):
            for maker in filter(None, (path.creator for path in inputs_of(job))):
                deleted[job] |= deleted.get(maker, set())
            for earlier in deleted[job]:
                followers[earlier].append(os.path.relpath(folder_of(job)))
        elif not folder_of(job).exists():
            deleted[job] = {job}
    to_run = set(jobs_behind(wanted, stop_at=is_finished))
    for job, folders in followers.items():
        fate = "runs again, but they keep their results" if job in to_run else "doesn't run again"
        yield (
            f"{job.job_id()} has no folder. The jobs that used it are finished, so it {fate}."
            f" To redo them all, delete {first_few(folders, 10)}."
        )


def _read_inventory(job: Job) -> dict[str, int] | None:
    with suppress(DataError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
        inventory = json.loads(read_text(folder_of(job) / INVENTORY_NAME))
        if inventory["version"] == _VERSION:
            return {name: int(size) for name, size in inventory["sizes"].items()}
    return None


def _sizes(output: Path, top: str) -> Iterator[tuple[str, int]]:
    """Breadth first, so that the files at the top of a large folder are among the first."""
    names = deque([top])
    while names:
        path = output / (name := names.popleft())
        if path.is_dir() and not path.is_symlink():
            names.extend(f"{name}/{inner}" for inner in sorted(os.listdir(path)))
        elif not path.name.startswith(".") and (size := _size(path)) >= 0:
            yield name, size


def _size(path: Path) -> int:
    """In bytes: 0 for a folder, and -1 for what is missing."""
    try:
        return 0 if path.is_dir() else path.stat().st_size
    except OSError:
        return -1


def _is_empty(path: str) -> bool:
    return not os.listdir(path) if os.path.isdir(path) else _size(Path(path)) <= 0
