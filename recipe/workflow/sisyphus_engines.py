"""What settings.py gives the real Sisyphus, so that a job meets the same situation there as under the embedded one."""

import shlex
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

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
from recipe.workflow.scheduling.machine import Machine, task_environment
from recipe.workflow.scheduling.requirements import DEFAULT_RQMT, for_sge, for_slurm
from recipe.workflow.scheduling.slurm import is_unanswered, pattern, srun_options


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


# Sisyphus joins the words of a call with spaces and hands that to a shell, so these two quote them.


class _Slurm(SimpleLinuxUtilityForResourceManagementEngine):
    _refusal = ""

    def submit_call(
        self, call: list[str], logpath: str, rqmt: dict[str, Any], name: str, task_name: str, task_ids: list[int]
    ) -> Any:
        # Sisyphus's own names for the logs, but safe in any folder.
        log = f"{pattern(logpath)}/%x.%A.%a" + (".%t" if rqmt.get("multi_node_slots", 1) > 1 else "")
        self._batch_log, self._refusal = f"{log}.batch", ""
        words = [*srun_options(rqmt), f"--output={log}", *call]
        submitted = super().submit_call([shlex.join(words)], logpath, rqmt, name, task_name, task_ids)
        for task_id in task_ids if self._refusal else ():  # or Sisyphus would repeat it for ever
            Path(logpath).with_name(f"log.{task_name}.{task_id}").write_text(f"{self._refusal}\n")
            Path(logpath).with_name(f"error.{task_name}.{task_id}").touch()
        return submitted

    def system_call(self, command: list[str], send_to_stdin: str | None = None) -> Any:
        if command[0] != "sbatch":
            return super().system_call(command, send_to_stdin)
        out, err, status = super().system_call([*command, f"--output={self._batch_log}"], send_to_stdin)
        reason = b"\n".join(err).decode(errors="replace")
        if status and not is_unanswered(reason):
            self._refusal = reason
        return out, err, status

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
