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
from recipe.workflow.bookkeeping.processes import log_is_locked, read_usage, recorded_process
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
    """Asks Slurm once at most, and only about jobs that went there."""

    def of(self, folder: Path) -> State:
        names = set(os.listdir(folder))
        if names & {"finished", "finished.tar.gz"}:
            return State("finished")
        if ".cleared." in folder.name:
            return State("stopped")
        markers = [match for match in map(_MARKER.fullmatch, sorted(names)) if match]
        done = {(task, number) for kind, task, number, _ in (m.groups() for m in markers) if kind == "finished"}
        begun = [(m[2], m[3]) for m in markers if m[1] == "log" and (m[2], m[3]) not in done]
        if in_slurm := self._in_slurm(folder, names):
            return in_slurm
        for task, number in begun:
            if _worker_lives(folder, f"{task}.{number}"):
                return State("running", task)
        if failed := [m[2] for m in markers if m[1] == "error" and (m[2], m[3]) not in done]:
            return State("failed", failed[0])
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


def _worker_lives(folder: Path, run: str) -> bool:
    usage = folder / f"usage.{run}"
    if log_is_locked(folder / f"log.{run}") or recorded_process(usage):
        return True
    elsewhere = read_usage(usage).get("host") not in (None, socket.gethostname())
    if not elsewhere or (folder / f"error.{run}").exists():
        return False
    return time.time() - usage.stat().st_mtime < _MISSED_HEARTBEATS * gs.PLOGGING_UPDATE_FILE_PERIOD
