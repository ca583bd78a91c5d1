"""The engines and hooks that settings.py gives the real Sisyphus, so that tasks run as under the embedded manager."""

import logging
import os
import re
import shlex
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import sisyphus.engine
from sisyphus.engine import EngineSelector
from sisyphus.localengine import LocalEngine
from sisyphus.simple_linux_utility_for_resource_management_engine import SimpleLinuxUtilityForResourceManagementEngine
from sisyphus.son_of_grid_engine import SonOfGridEngine

from recipe.base.command_line import print_error
from recipe.base.errors import BoulderError
from recipe.workflow import gs
from recipe.workflow.bookkeeping.header import print_header
from recipe.workflow.bookkeeping.progress import keep_recording
from recipe.workflow.inputs.verification import verify_after, verify_before
from recipe.workflow.scheduling import slurm
from recipe.workflow.scheduling.machine import Machine, task_environment
from recipe.workflow.scheduling.requirements import DEFAULT_RQMT, for_sge, for_slurm
from recipe.workflow.scheduling.sbatch_options import clusters_in, merged, srun_options

_CHECKS_BETWEEN_CALLS = 6  # turns of the manager's loop between calls of squeue, and of sbatch while over the quota


def engine() -> EngineSelector:
    machine = Machine.detect()
    long: Any
    if gs.ENGINE == "local":
        long = _Local(cpus=machine.cpus, gpus=len(machine.gpus), available_gpus=",".join(machine.gpus))
    elif gs.ENGINE == "slurm":
        long = _Slurm(default_rqmt=DEFAULT_RQMT)
    elif gs.ENGINE == "sge":
        long = _Sge(default_rqmt=DEFAULT_RQMT)
    else:
        sys.exit(f"Error: SIS_ENGINE is {gs.ENGINE!r}, but must be 'local', 'slurm' or 'sge'")
    return EngineSelector({"short": _Local(cpus=machine.cpus), "long": long}, default_engine="long")


def check_engine_limits(rqmt: dict[str, Any], task: Any) -> dict[str, Any]:
    if gs.ENGINE == "local" or rqmt.get("engine") == "short":
        return Machine.detect().fit(rqmt)
    return for_slurm(rqmt, resumable=task.resumeable()) if gs.ENGINE == "slurm" else for_sge(rqmt)


def worker_wrapper(job: Any, task_name: str, call: list[str]) -> list[str]:
    task = next(task for task in job._sis_tasks() if task.name() == task_name)
    cpu = check_engine_limits(task.rqmt(), task)["cpu"]
    return ["env", *(f"{name}={value}" for name, value in task_environment(cpu).items()), *call]


def _prepare_worker(task: Any, task_id: int) -> None:
    folder = Path(task.path()).absolute()
    print_header(str(folder), task.name(), task_id)
    keep_recording(task._job, folder)
    # Sisyphus has no hook around a task's method, so these take the place of the calls before and after it.
    task.run, task.finished = partial(_run_if_unchanged, task), partial(_finish_if_unchanged, task)


def _run_if_unchanged(task: Any, task_id: int, *args: Any, **kwargs: Any) -> None:
    if _passes(verify_before, task, task_id):
        type(task).run(task, task_id, *args, **kwargs)


def _finish_if_unchanged(task: Any, task_id: Any = None, update: bool | None = None) -> bool:
    return (not update or _passes(verify_after, task, task_id)) and type(task).finished(task, task_id, update)


def _passes(verify: Callable[[Any, Any, int], None], task: Any, task_id: int) -> bool:
    try:
        verify(task._job, task, task_id)
    except BoulderError as error:
        print_error(error)
        task.error(task_id, True)
        return False
    return True


class _Local(LocalEngine):
    def get_task_id(self, task_id: int | None) -> int:
        self._task_id: int = super().get_task_id(task_id)  # which init_worker is not told
        return self._task_id

    def init_worker(self, task: Any) -> None:
        _prepare_worker(task, self._task_id)


class _OverQuota(Exception):
    """sbatch has refused an array for a limit on queued jobs."""


# Sisyphus joins the words of a call with spaces and hands that to a shell, so both engines below quote them.


class _Slurm(SimpleLinuxUtilityForResourceManagementEngine):
    _refusal = ""
    _uses_gpus = False
    _next_submission = _next_look = 0.0

    def options(self, rqmt: dict[str, Any]) -> list[str]:
        return merged(super().options({**rqmt, "sbatch_args": []}), rqmt)

    def submit_call(
        self, call: list[str], logpath: str, rqmt: dict[str, Any], name: str, task_name: str, task_ids: list[int]
    ) -> Any:
        # Sisyphus's own names for the logs, but safe in any folder.
        log = f"{slurm.pattern(logpath)}/%x.%A.%a" + (".%t" if rqmt.get("multi_node_slots", 1) > 1 else "")
        self._batch_log, self._refusal, self._uses_gpus = f"{log}.batch", "", bool(rqmt.get("gpu"))
        words = [shlex.join([*srun_options(rqmt), f"--output={log}", *call])]
        unsent, most, submitted = list(task_ids), len(task_ids), []
        while unsent and most and time.monotonic() >= self._next_submission:
            # Consecutive ids make one call of sbatch, which takes all of them or none.
            array = [each for index, each in enumerate(unsent[:most]) if each == unsent[0] + index]
            try:
                submitted += super().submit_call(words, logpath, rqmt, name, task_name, array)[1]
                del unsent[: len(array)]
            except _OverQuota as error:
                if not (most := len(array) // 2):
                    logging.warning("Waiting for Slurm: %s", error)
                    self._next_submission = time.monotonic() + _CHECKS_BETWEEN_CALLS * gs.WAIT_PERIOD_BETWEEN_CHECKS
        if not submitted:
            time.sleep(min(1, gs.WAIT_PERIOD_BETWEEN_CHECKS))  # Sisyphus doesn't pause while a task is runnable.
            raise sisyphus.engine.DeferSubmission("the quota of queued jobs is used up")
        task_ids[:] = [each for each in task_ids if each not in unsent]  # Sisyphus logs this list as submitted.
        for task_id in task_ids if self._refusal else ():  # or Sisyphus would repeat it for ever
            Path(logpath).with_name(f"log.{task_name}.{task_id}").write_text(f"{self._refusal}\n")
            Path(logpath).with_name(f"error.{task_name}.{task_id}").touch()
        return "slurm", submitted

    def system_call(self, command: list[str], send_to_stdin: str | None = None) -> Any:
        if command[0] == "sbatch":
            return self._sbatch(command)
        out, err, status = super().system_call(command, send_to_stdin)
        for cluster in slurm.other_clusters() if command[0] == "squeue" else ():
            more, more_err, more_status = super().system_call([*command, f"--clusters={cluster}"])
            out += [line for line in more if not line.startswith(b"CLUSTER:") and line not in out]
            err, status = err + more_err, status or more_status
        return out, err, status

    def _sbatch(self, command: list[str]) -> Any:
        gpus = ["-u", "CUDA_VISIBLE_DEVICES"] if self._uses_gpus else ["CUDA_VISIBLE_DEVICES="]
        out, err, status = super().system_call(["env", *gpus, *command, f"--output={self._batch_log}"])
        reason = b"\n".join(err).decode(errors="replace")
        if status and slurm.is_over_quota(reason):
            raise _OverQuota(reason)
        if status and not slurm.is_unanswered(reason):
            self._refusal = reason
        # Sisyphus takes any other answer than these four words for a failure, and submits the task again.
        answer = re.search(rb"(Submitted batch job \d+)(?: on cluster (\S+))?", b"\n".join(out))
        if not answer:
            self._next_look = 0.0
            slurm.remember_clusters(() if self._refusal else clusters_in(command))  # It may have arrived.
            return out, err, status
        slurm.remember_clusters(os.fsdecode(answer[2] or b"").split())
        return [answer[1]], err, status

    def reset_cache(self) -> None:
        """Sisyphus calls this on each turn of its loop, which would defeat its own cache of squeue's answer."""
        if time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + _CHECKS_BETWEEN_CALLS * gs.WAIT_PERIOD_BETWEEN_CHECKS
            super().reset_cache()

    def task_state(self, task: Any, task_id: int) -> Any:
        if (state := super().task_state(task, task_id)) == gs.STATE_UNKNOWN:
            slurm.refresh_view_of(task.path())
        return state

    def init_worker(self, task: Any) -> None:
        super().init_worker(task)
        _prepare_worker(task, self.get_task_id(None))
        self.finished_marker = Path(task.path(gs.STATE_FINISHED, self.get_task_id(None))).absolute()


class _Sge(SonOfGridEngine):
    def submit_call(self, call: list[str], *others: Any) -> Any:
        return super().submit_call([shlex.join(call)], *others)

    def init_worker(self, task: Any) -> None:
        super().init_worker(task)
        _prepare_worker(task, self.get_task_id(None))
