"""One manager for a work folder at a time."""

import fcntl
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager

from recipe.returnn.errors import BoulderError
from recipe.workflow import gs


@contextmanager
def manager_lock() -> Iterator[None]:
    """The system drops the lock with its process, so a killed manager leaves nothing to clean up."""
    folder = os.path.join(gs.BASE_DIR, gs.WORK_DIR)
    os.makedirs(folder, exist_ok=True)
    with open(os.path.join(folder, ".manager.lock"), "a+", encoding="utf-8") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            lock.seek(0)
            raise BoulderError(f"another manager is already running in {gs.BASE_DIR} ({lock.read()})") from None
        lock.truncate(0)
        lock.write(f"process {os.getpid()} on {socket.gethostname()}")
        lock.flush()
        yield
