"""Runs tasks as processes on this machine."""

import ast
import fcntl
import os
import signal
import socket
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import psutil

from recipe.workflow.embedded import settings as gs
from recipe.workflow.embedded.folders import Run
from recipe.workflow.machine import Machine, task_environment

_POLL_SECONDS = 0.01
_GRACE_SECONDS = 10  # between SIGTERM and SIGKILL


@dataclass
class _Worker:
    """A worker's log is locked for as long as it, or a process that it started, can write there."""

    run: Run
    gpus: list[str]
    child: subprocess.Popen[bytes] | None = None  # None if an earlier manager started it

    def alive(self) -> bool:
        if self.child:
            self.run.exit_status = self.child.poll()
            return self.run.exit_status is None
        return _log_is_locked(self.run) or _recorded_process(self.run) is not None

    def send(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError, psutil.Error):
            if self.child:
                os.killpg(self.child.pid, number)
            elif process := _recorded_process(self.run):
                for member in [process, *process.children(recursive=True)]:
                    member.send_signal(number)


class LocalEngine:
    """Fills the machine in the order of submission. Mini tasks have places of their own, beside the others."""

    name = "local"

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._queue: list[Run] = []
        self._workers: list[_Worker] = []
        self._may_start_more = False

    def fit(self, rqmt: dict[str, Any]) -> dict[str, Any]:
        return self._machine.fit(rqmt)

    def adopt(self, run: Run) -> bool:
        worker = _Worker(run, gpus=[])
        if not worker.alive():
            return False
        with suppress(psutil.Error):
            if process := _recorded_process(run):
                worker.gpus = process.environ().get("CUDA_VISIBLE_DEVICES", "").split(",")
        self._workers.append(worker)
        return True

    def submit(self, run: Run) -> None:
        self._queue.append(run)
        self._may_start_more = True

    def running(self) -> list[Run]:
        return [worker.run for worker in self._workers]

    def wait(self, seconds: float) -> list[Run]:
        if self._may_start_more:
            self._may_start_more = False
            self._queue = [run for run in self._queue if not self._start_if_room(run)]
            return []  # at once, so that the manager sees even the shortest run start
        deadline = time.monotonic() + seconds
        while not (ended := [w for w in self._workers if not w.alive()]) and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        for worker in ended:
            worker.send(signal.SIGKILL)  # what it left behind must not write into the next attempt
            self._workers.remove(worker)
            self._may_start_more = True
        return [worker.run for worker in ended]

    def stop(self) -> None:
        for number in (signal.SIGTERM, signal.SIGKILL):
            for worker in self._workers:
                worker.send(number)
            deadline = time.monotonic() + _GRACE_SECONDS
            while time.monotonic() < deadline and any(w.alive() or _log_is_locked(w.run) for w in self._workers):
                time.sleep(_POLL_SECONDS)
        self._workers.clear()

    def _start_if_room(self, run: Run) -> bool:
        lane = [run, *(other for other in self.running() if _is_mini(other) == _is_mini(run))]
        if sum(other.rqmt["cpu"] for other in lane) > self._machine.cpus:
            return False
        if sum(other.rqmt["mem"] for other in lane) > self._machine.mem:
            return False
        free = [gpu for gpu in self._machine.gpus if not any(gpu in worker.gpus for worker in self._workers)]
        if len(free) < run.rqmt["gpu"]:
            return False
        self._start(run, free[: run.rqmt["gpu"]])
        return True

    def _start(self, run: Run, gpus: list[str]) -> None:
        environment = {**os.environ, **task_environment(run.rqmt["cpu"]), "CUDA_VISIBLE_DEVICES": ",".join(gpus)}
        with run.file("log").open("ab") as log:
            fcntl.flock(log, fcntl.LOCK_EX)
            child = subprocess.Popen(
                gs.worker_wrapper(run.job, run.task.name(), run.command()),
                cwd=gs.BASE_DIR,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._workers.append(_Worker(run, gpus, child))


def _is_mini(run: Run) -> bool:
    return run.rqmt.get("engine") == "short"


def _log_is_locked(run: Run) -> bool:
    try:
        with run.file("log").open("rb") as log:
            fcntl.flock(log, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _recorded_process(run: Run) -> psutil.Process | None:
    """The worker that the usage file names, which either manager may have started. Process ids get reused."""
    with suppress(OSError, SyntaxError, ValueError, KeyError, TypeError, psutil.Error):
        usage = ast.literal_eval(run.file("usage").read_text(encoding="utf-8"))
        if usage["host"] == socket.gethostname():
            process = psutil.Process(usage["pid"])
            # Its current folder tells a worker of this setup from one of a copy.
            folder = os.path.realpath(process.cwd())
            ours = folder == os.path.realpath(gs.BASE_DIR) or folder.startswith(os.path.realpath(run.job._sis_path()))
            if ours and any(run.job.job_id() in word for word in process.cmdline()):
                return process
    return None
