"""A job's state, from the markers in its folder, the processes of this machine and Slurm's queue."""

import os
import re
import shutil
import socket
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from recipe.base.errors import BoulderError
from recipe.workflow import gs
from recipe.workflow.bookkeeping.lock import manager_is_running
from recipe.workflow.bookkeeping.processes import read_usage, recorded_process, worker_holds_log
from recipe.workflow.graph import FINISHED_MARKERS
from recipe.workflow.inspection.folders import job_id
from recipe.workflow.scheduling import slurm

ORDER = ("finished", "waiting", "hold", "stopped", "unknown", "queued", "running", "failed")  # the most urgent last
ACTIVE = ("unknown", "queued", "running")
_MARKER = re.compile(r"(log|error|finished)\.(\w+)\.(\d+)(\.\d+)?")
_MISSED_HEARTBEATS = 2


@dataclass(frozen=True)
class State:
    name: str
    detail: str = ""


class States:
    """Tells the states of job folders. It asks Slurm once at most, and only if a job went there."""

    def of(self, folder: Path) -> State:
        names = set(os.listdir(folder))
        if names.intersection(FINISHED_MARKERS):
            return State("finished")
        if ".cleared." in folder.name:
            return State("stopped")
        begun = _unfinished(names, "log")
        if in_slurm := self._in_slurm(folder, names):
            return in_slurm
        for task, number in begun:
            if _worker_lives(folder, f"{task}.{number}"):
                return State("running", task)
        if failed := _unfinished(names, "error"):
            return State("failed", failed[0][0])
        if "hold" in names:
            return State("hold")
        return State("queued" if self._manager_is_running else "stopped")

    def _in_slurm(self, folder: Path, names: set[str]) -> State | None:
        logs = [folder / name for name in sorted(names) if name.startswith("submit_log.")]
        tasks = [log.suffix[1:] for log in logs if b"'engine_name': 'slurm'" in log.read_bytes()]
        if not tasks or not shutil.which("squeue"):
            return None
        if isinstance(self._queue, BoulderError):
            return State("unknown", str(self._queue))
        for task in tasks:
            name = slurm.job_name(job_id(folder), task)
            if entries := [entry for (other, _), entry in self._queue.items() if other == name]:
                entry = min(entries, key=lambda entry: entry.pending)
                why = f" ({entry.reason})" if entry.pending and entry.reason != "None" else ""
                return State("queued" if entry.pending else "running", f"{task}, Slurm job {entry.slurm_id}{why}")
        return None

    @cached_property
    def _queue(self) -> dict[tuple[str, int], slurm.Entry] | BoulderError:
        try:
            return slurm.queue()
        except BoulderError as error:
            return error

    @cached_property
    def _manager_is_running(self) -> bool:
        return manager_is_running()


def has_unfinished_task(folder: Path) -> bool:
    return ".cleared." not in folder.name and bool(_unfinished(set(os.listdir(folder)), "log"))


def _unfinished(names: set[str], kind: str) -> list[tuple[str, str]]:
    """The tasks and ids that have a file of this kind, "log" or "error", but no marker that they are finished."""
    markers = [match.groups() for match in map(_MARKER.fullmatch, sorted(names)) if match]
    return [
        (task, number) for each, task, number, _ in markers if each == kind and f"finished.{task}.{number}" not in names
    ]


def _worker_lives(folder: Path, run: str) -> bool:
    usage = folder / f"usage.{run}"
    if worker_holds_log(folder / f"log.{run}") or recorded_process(usage):
        return True
    elsewhere = read_usage(usage).get("host") not in (None, socket.gethostname())
    if not elsewhere or (folder / f"error.{run}").exists():
        return False
    return time.time() - usage.stat().st_mtime < _MISSED_HEARTBEATS * gs.PLOGGING_UPDATE_FILE_PERIOD
