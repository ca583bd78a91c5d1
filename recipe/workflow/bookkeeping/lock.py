"""One manager for a work folder at a time."""

import fcntl
import os
import re
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from recipe.base.errors import BoulderError
from recipe.workflow import gs


@contextmanager
def manager_lock() -> Iterator[None]:
    """The system drops the lock with its process, so a killed manager leaves nothing to clean up."""
    _file().parent.mkdir(parents=True, exist_ok=True)
    with _file().open("a+b", buffering=0) as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BoulderError(f"another manager is already running in {gs.BASE_DIR} ({_holder()})") from None
        with suppress(OSError):  # only for messages, and `boulder clean` must work on a full disk
            lock.truncate(0)
            lock.write(f"process {os.getpid()} on {socket.gethostname()}".encode())
        try:
            yield
        finally:
            lock.truncate(0)


def manager_is_running() -> bool:
    """In another process. This doesn't try the lock, which could turn away a manager that is just starting."""
    if not (holder := re.fullmatch(r"process (\d+) on (.*)", _holder())):
        return False
    return holder[2] != socket.gethostname() or _lives(int(holder[1]))


def _lives(pid: int) -> bool:
    with suppress(psutil.Error):
        return pid != os.getpid() and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def _holder() -> str:
    with suppress(OSError):
        return _file().read_text(errors="replace")
    return ""


def _file() -> Path:
    return Path(gs.BASE_DIR, gs.WORK_DIR, ".manager.lock")
