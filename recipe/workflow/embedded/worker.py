"""Runs one task id of a saved job, and leaves a marker that says how it went."""

import gzip
import os
import pickle
import shlex
import signal
import socket
import subprocess
import sys
import threading
import time
import traceback
from contextlib import suppress
from pathlib import Path

import psutil

from recipe.returnn.errors import BoulderError, near_match
from recipe.workflow.embedded import settings as gs
from recipe.workflow.embedded.folders import Run, replace_file
from recipe.workflow.embedded.job import Job
from recipe.workflow.embedded.paths import AbstractPath

# As Python and as a shell report them. A task whose program ended so was interrupted, and has not failed.
_KILLED = {status for number in (signal.SIGKILL, signal.SIGTERM) for status in (-number, 128 + number)}


def work(folder: str, task_name: str, task_id: int) -> int:
    saved = Path(folder, "job.save").absolute()
    if not saved.is_file():
        raise BoulderError(f"{folder} is no job folder: it has no job.save")
    error_marker = saved.with_name(f"error.{task_name}.{task_id}")
    try:
        run = _load(saved, task_name, task_id)
        error_marker.unlink(missing_ok=True)
        _execute(run)
    except Exception as error:
        if isinstance(error, BoulderError):
            print(f"error: {error}", file=sys.stderr)
        else:
            traceback.print_exc()
        if not (isinstance(error, subprocess.CalledProcessError) and error.returncode in _KILLED):
            error_marker.touch()
        return 1
    run.file("finished").touch()
    return 0


def _load(saved: Path, task_name: str, task_id: int) -> Run:
    job: Job = pickle.loads(gzip.decompress(saved.read_bytes()))
    if not isinstance(job, Job) or not hasattr(job, "_sis_job_id"):
        raise BoulderError(f"{saved} was written by the real Sisyphus; the manager writes it afresh")
    for path in job._sis_inputs:
        if not os.path.exists(path.get_path()):
            raise BoulderError(f"the input {path.get_path()} does not exist")
    tasks = {task.name(): task for task in job._sis_tasks()}
    if task_name not in tasks or task_id not in tasks[task_name].task_ids():
        raise BoulderError(f"{job.job_id()} has no task {task_name} with id {task_id}.{near_match(task_name, tasks)}")
    return Run(job, tasks[task_name], task_id, tasks[task_name].rqmt())


def _execute(run: Run) -> None:
    print(f"{time.strftime('%Y-%m-%d %H:%M:%S')} on {socket.gethostname()}: {shlex.join(run.command())}", flush=True)
    threading.Thread(target=_record_usage, args=(run,), daemon=True).start()
    for output in run.job._sis_outputs:
        output.cached = False
    AbstractPath.use_file_caching = True
    os.environ.update(run.job._sis_environment)
    os.chdir(run.job._sis_path(gs.JOB_WORK_DIR))
    for arguments in run.task.calls(run.task_id):
        getattr(run.job, run.task.name())(*arguments)


def _record_usage(run: Run) -> None:
    """The heartbeat by which either manager knows that this worker lives."""
    process = psutil.Process()
    peak = {"cpu": 0.0, "rss": 0.0, "vms": 0.0}
    while True:
        with suppress(OSError, psutil.Error):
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
            replace_file(run.file("usage"), f"{usage!r}\n".encode())
        time.sleep(gs.PLOGGING_UPDATE_FILE_PERIOD)
