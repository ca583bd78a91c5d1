"""Whether a task's worker lives on this machine, whichever manager started it."""

import ast
import fcntl
import os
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
