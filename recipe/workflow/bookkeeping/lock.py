"""One manager for a work folder at a time."""

import fcntl
import os
import re
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import psutil

from recipe.base.errors import BoulderError
from recipe.base.files import reason, writing
from recipe.workflow import gs

LOCK_NAME = ".manager.lock"


@contextmanager
def manager_lock() -> Iterator[None]:
    """The system drops the lock with its process, so a killed manager leaves nothing to clean up."""
    with writing(_file()):
        _file().parent.mkdir(parents=True, exist_ok=True)
        lock = _file().open("a+b", buffering=0)
    with lock:
        try:
            take_lock(lock, wait=False)
        except BlockingIOError:
            raise BoulderError(f"another manager is already running in {gs.BASE_DIR} ({_holder()})") from None
        os.register_at_fork(after_in_child=lock.close)  # A config's pool of processes may outlive a killed manager.
        with suppress(OSError):  # only for messages, and `boulder clean` must work on a full disk
            lock.truncate(0)
            lock.write(f"process {os.getpid()} on {socket.gethostname()}".encode())
        try:
            yield
        finally:
            with suppress(ValueError):  # closed, in a forked child
                lock.truncate(0)


def take_lock(file: IO[bytes], *, wait: bool = True) -> None:
    """An exclusive lock on a file that is open for writing. Without `wait`, a taken one raises BlockingIOError."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    except BlockingIOError:
        raise
    except OSError as error:
        raise BoulderError(
            f"{file.name}: can't be locked: {reason(error)}. The work folder needs a file system with locks: have it"
            " mounted with them (on Lustre, the option flock), or make the work folder a link to another disk."
        ) from None


def manager_is_running() -> bool:
    """Whether another process holds the lock. Trying to take it could turn away a manager that is just starting."""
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
    return Path(gs.BASE_DIR, gs.WORK_DIR, LOCK_NAME)
