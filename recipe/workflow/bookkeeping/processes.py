"""Whether a task's worker lives on this machine, whichever manager started it, and what a dead one has left behind."""

import ast
import fcntl
import os
import re
import socket
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from recipe.workflow import gs


def log_is_locked(log: Path) -> bool:
    """The embedded manager locks a log for as long as its worker, or a process that it started, can write there."""
    try:
        with log.open("rb") as stream:
            fcntl.flock(stream, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def lock_holders(log: Path) -> list[psutil.Process]:
    """The processes of this machine that have inherited the log's lock. A `tail -f` has the log open without it."""
    holders = []
    real = os.path.realpath(log)
    for pid in psutil.pids() if log_is_locked(log) else ():
        with suppress(OSError, psutil.Error):
            for entry in list(os.scandir(f"/proc/{pid}/fd")):
                with suppress(OSError):
                    info = Path(f"/proc/{pid}/fdinfo/{entry.name}")
                    if os.readlink(entry) == real and re.search(r"^lock:.* WRITE ", info.read_text(), re.MULTILINE):
                        holders.append(psutil.Process(pid))
                        break
    return holders


def pid_file(log: Path) -> Path:
    """Where the manager notes the process that it has started, which may be a wrapper around the worker."""
    return log.parent / "engine" / log.name.replace("log", "pid", 1)


def worker_among(holders: list[psutil.Process], log: Path) -> psutil.Process | None:
    """The worker is in its `pid_file` or its usage file. Its pool has only the same command line."""
    recorded = [read_usage(log.with_name(log.name.replace("log", "usage", 1))).get("pid")]
    with suppress(OSError, ValueError):
        recorded.append(int(pid_file(log).read_text()))
        return next((process for process in holders if process.pid in recorded), None)
    # Its manager was killed as it started the worker, or was Boulder 0.1. The worker leads a session.
    for process in holders:
        with suppress(OSError, psutil.Error):
            leads = os.getsid(process.pid) == process.pid
            if process.pid in recorded or (leads and any(log.parent.name in word for word in process.cmdline())):
                return process
    return None


def worker_holds_log(log: Path) -> bool:
    """False if only the orphans of a dead worker do. A holder that we can't see, as on another machine, counts."""
    holders = lock_holders(log)
    return worker_among(holders, log) is not None if holders else log_is_locked(log)


def read_usage(file: Path) -> dict[str, Any]:
    with suppress(OSError, SyntaxError, ValueError, TypeError):
        return dict(ast.literal_eval(file.read_text(encoding="utf-8")))
    return {}


def recorded_process(usage_file: Path) -> psutil.Process | None:
    """The worker that a usage file names. Process ids get reused."""
    usage, job = read_usage(usage_file), usage_file.parent
    with suppress(OSError, ValueError, KeyError, TypeError, psutil.Error):
        if usage["host"] == socket.gethostname():
            process = psutil.Process(usage["pid"])
            # Its current folder tells a worker of this setup from one of a copy.
            folder = os.path.realpath(process.cwd())
            ours = folder == os.path.realpath(gs.BASE_DIR) or folder.startswith(os.path.realpath(job))
            if ours and any(job.name in word for word in process.cmdline()):
                return process
    return None
