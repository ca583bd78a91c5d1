"""Runs one task id of a saved job, and leaves a marker that says how it went."""

import gzip
import os
import pickle
import signal
import socket
import subprocess
import tempfile
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from recipe.base.command_line import full_disk_message, print_error
from recipe.base.errors import BoulderError, near_match
from recipe.base.files import reading, write_bytes
from recipe.workflow.bookkeeping.header import print_header
from recipe.workflow.bookkeeping.outputs import INVENTORY_NAME
from recipe.workflow.bookkeeping.progress import keep_recording
from recipe.workflow.embedded import settings as gs
from recipe.workflow.embedded.folders import Run
from recipe.workflow.embedded.job import Job
from recipe.workflow.embedded.paths import AbstractPath
from recipe.workflow.inputs.verification import verify_after, verify_before
from recipe.workflow.scheduling.requirements import on_cluster

# Exit statuses after SIGKILL and SIGTERM, from Python and from a shell. Such a task was interrupted and has not failed.
_KILLED = {status for number in (signal.SIGKILL, signal.SIGTERM) for status in (-number, 128 + number)}
_RESERVED_BYTES = 2**15


def work(folder: str, task_name: str, task_id: int) -> int:
    saved = Path(folder, "job.save").absolute()
    if not saved.is_file():
        raise BoulderError(f"{folder} is no job folder: it has no job.save")
    error_marker = saved.with_name(f"error.{task_name}.{task_id}")
    try:
        with _reserved_space(saved.parent):
            print_header(str(saved.parent), task_name, task_id)
            run = _load(saved, task_name, task_id)
            if not _has_peers(run):  # else it may be a peer's
                error_marker.unlink(missing_ok=True)
            saved.with_name(INVENTORY_NAME).unlink(missing_ok=True)  # A task of a finished job is rerun by hand.
            verify_before(run.job, run.task, task_id)
            _execute(run)
            verify_after(run.job, run.task, task_id)
        if _is_first(run):
            run.file("finished").touch()
    except Exception as error:
        if not (isinstance(error, subprocess.CalledProcessError) and error.returncode in _KILLED):
            with suppress(OSError):
                error_marker.touch()
        if message := str(error) if isinstance(error, BoulderError) else full_disk_message(error, str(saved.parent)):
            print_error(message)
        else:
            traceback.print_exc()
        return 1
    return 0


@contextmanager
def _reserved_space(folder: Path) -> Iterator[None]:
    """Holds some disk space back, so that the log can still say that the disk is full."""
    with tempfile.TemporaryFile(dir=folder, buffering=0) as reserve:
        reserve.write(os.urandom(_RESERVED_BYTES))
        yield


def _has_peers(run: Run) -> bool:
    """Slurm starts a worker on each of a task's nodes."""
    return (run.rqmt.get("multi_node_slots") or 1) > 1


def _is_first(run: Run) -> bool:
    return not _has_peers(run) or os.environ.get("SLURM_PROCID", "0") == "0"


def _load(saved: Path, task_name: str, task_id: int) -> Run:
    with reading(saved):
        pickled = gzip.decompress(saved.read_bytes())
    job: Job = pickle.loads(pickled)
    if not isinstance(job, Job) or not hasattr(job, "_sis_job_id"):
        raise BoulderError(f"{saved} was written by the real Sisyphus; the manager writes it afresh")
    # A network file system can show another node's files late.
    deadline = time.monotonic() + (gs.WAIT_PERIOD_FOR_INPUTS_AVAILABLE if on_cluster() else 0)
    for path in job._sis_inputs:
        while not os.path.exists(path.get_path()) and time.monotonic() < deadline:
            time.sleep(1)
        if not os.path.exists(path.get_path()):
            raise BoulderError(f"the input {path.get_path()} does not exist")
    tasks = {task.name(): task for task in job._sis_tasks()}
    if task_name not in tasks or task_id not in tasks[task_name].task_ids():
        raise BoulderError(f"{job.job_id()} has no task {task_name} with id {task_id}.{near_match(task_name, tasks)}")
    return Run(job, tasks[task_name], task_id, tasks[task_name].rqmt())


def _execute(run: Run) -> None:
    # A job's `info` may read from `_sis_path`, and must find its files after the change of folder below too.
    gs.WORK_DIR = os.path.join(gs.BASE_DIR, gs.WORK_DIR)
    if _is_first(run):
        threading.Thread(target=_record_usage, args=(run,), daemon=True).start()
        keep_recording(run.job, Path(run.job._sis_file()))
    for output in run.job._sis_outputs:
        output.cached = False
    AbstractPath.use_file_caching = True
    os.environ.update(run.job._sis_environment)
    os.chdir(run.job._sis_file(gs.JOB_WORK_DIR))
    for arguments in run.task.calls(run.task_id):
        getattr(run.job, run.task.name())(*arguments)


def _record_usage(run: Run) -> None:
    """The heartbeat by which either manager knows that this worker lives."""
    process = psutil.Process()
    peak = {"cpu": 0.0, "rss": 0.0, "vms": 0.0}
    while True:
        with suppress(OSError, BoulderError, psutil.Error):
            memory = [member.memory_info() for member in (process, *process.children(recursive=True))]
            current = {
                "cpu": process.cpu_percent(),
                "rss": sum(part.rss for part in memory) / 2**30,
                "vms": sum(part.vms for part in memory) / 2**30,
            }
            peak = {key: max(peak[key], current[key]) for key in peak}
            usage = {
                "pid": process.pid,
                "host": socket.gethostname(),
                "user": process.username(),
                "current_time": time.ctime(),
                "used_time": (time.time() - process.create_time()) / 3600,
                "out_of_memory": False,
                "requested_resources": run.rqmt,
                "current": current,
                "max": peak,
            }
            write_bytes(run.file("usage"), f"{usage!r}\n".encode())
        time.sleep(gs.PLOGGING_UPDATE_FILE_PERIOD)
