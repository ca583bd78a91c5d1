"""Runs tasks as processes on this machine."""

import os
import signal
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import psutil

from recipe.base.errors import DataError
from recipe.base.files import write_text
from recipe.workflow.bookkeeping.lock import take_lock
from recipe.workflow.bookkeeping.processes import lock_holders, log_is_locked, pid_file, recorded_process, worker_among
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
    adopted: psutil.Process | None = None  # that worker, unless it runs where we can't see it

    def alive(self) -> bool:
        if self.child:
            self.run.exit_status = self.child.poll()
            return self.run.exit_status is None
        with suppress(psutil.Error):
            if self.adopted:
                return self.adopted.is_running() and self.adopted.status() != psutil.STATUS_ZOMBIE
            return self.holds_log()
        return False

    def holds_log(self) -> bool:
        return log_is_locked(self.run.file("log"))

    def send(self, number: int) -> None:
        """Signals the worker and the processes that it has started, also those that have left its group."""
        members = lock_holders(self.run.file("log"))
        with suppress(ProcessLookupError, PermissionError, psutil.Error):
            if self.child:
                members = [member for member in members if _group_of(member) != self.child.pid]
                os.killpg(self.child.pid, number)
            elif self.adopted:
                members += [self.adopted, *self.adopted.children(recursive=True)]
        for member in set(members):
            with suppress(psutil.Error):
                member.send_signal(number)


def _group_of(process: psutil.Process) -> int | None:
    with suppress(OSError):
        return os.getpgid(process.pid)
    return None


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
        log = run.file("log")
        holders = lock_holders(log)
        worker = _Worker(run, gpus=[], adopted=worker_among(holders, log) or recorded_process(run.file("usage")))
        if (holders and not worker.adopted) or not worker.alive():
            if holders:  # the orphans of a worker that was killed, perhaps just now, such as its pool
                worker.send(signal.SIGKILL)
            return False
        with suppress(psutil.Error):
            if worker.adopted:
                worker.gpus = worker.adopted.environ().get("CUDA_VISIBLE_DEVICES", "").split(",")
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
            take_lock(log)
            pid_file(run.file("log")).unlink(missing_ok=True)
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
        with suppress(DataError):  # The worker reports a full disk.
            write_text(pid_file(run.file("log")), f"{child.pid}\n")
