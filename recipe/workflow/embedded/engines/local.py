"""Runs tasks as processes on this machine."""

import fcntl
import os
import signal
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import psutil

from recipe.workflow.bookkeeping.processes import log_is_locked, recorded_process
from recipe.workflow.embedded import settings as gs
from recipe.workflow.embedded.folders import Run
from recipe.workflow.scheduling.machine import Machine, task_environment

_POLL_SECONDS = 0.01
_GRACE_SECONDS = 30  # between SIGTERM and SIGKILL, for writing a checkpoint


@dataclass
class _Worker:
    run: Run
    gpus: list[str]
    child: subprocess.Popen[bytes] | None = None  # None if an earlier manager started it

    def alive(self) -> bool:
        if self.child:
            self.run.exit_status = self.child.poll()
            return self.run.exit_status is None
        return self.holds_log() or self.process() is not None

    def holds_log(self) -> bool:
        return log_is_locked(self.run.file("log"))

    def process(self) -> psutil.Process | None:
        return recorded_process(self.run.file("usage"))

    def send(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError, psutil.Error):
            if self.child:
                os.killpg(self.child.pid, number)
            elif process := self.process():
                for member in [process, *process.children(recursive=True)]:
                    member.send_signal(number)


class LocalEngine:
    """Fills the machine in the order of submission. Mini tasks have places of their own, beside the others."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._queue: list[Run] = []
        self._workers: list[_Worker] = []
        self._may_start_more = False

    def fit(self, run: Run) -> dict[str, Any]:
        return self._machine.fit(gs.check_engine_limits(dict(run.task.rqmt()), run.task))

    def adopt(self, run: Run) -> bool:
        worker = _Worker(run, gpus=[])
        if not worker.alive():
            return False
        with suppress(psutil.Error):
            if process := worker.process():
                worker.gpus = process.environ().get("CUDA_VISIBLE_DEVICES", "").split(",")
        self._workers.append(worker)
        return True

    def submit(self, run: Run) -> None:
        run.record_submission("local", [run.task_id])
        self._queue.append(run)
        self._may_start_more = True

    def running(self) -> list[Run]:
        return [worker.run for worker in self._workers]

    def start_what_fits(self) -> bool:
        """Says whether anything has started."""
        queued = len(self._queue)
        if self._may_start_more:
            self._may_start_more = False
            self._queue = [run for run in self._queue if not self._start_if_room(run)]
        return len(self._queue) < queued

    def ended(self) -> list[Run]:
        ended = [worker for worker in self._workers if not worker.alive()]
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
            while time.monotonic() < deadline and any(w.alive() or w.holds_log() for w in self._workers):
                time.sleep(_POLL_SECONDS)
        self._workers.clear()

    def _start_if_room(self, run: Run) -> bool:
        lane = [run, *(other for other in self.running() if other.is_mini() == run.is_mini())]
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
                [*run.command(), str(run.task_id)],
                cwd=gs.BASE_DIR,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._workers.append(_Worker(run, gpus, child))
