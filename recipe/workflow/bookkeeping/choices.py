"""The files and environment variables that a user's code reads while the configs load, and so may choose jobs by."""

import hashlib
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from recipe.workflow.imports import is_ours, is_users

_EVENTS = frozenset({"open", "os.listdir", "os.scandir"})
_MOST_BYTES_TO_READ = 2**20
_ABSENT = "absent"

# The absolute names of the files and folders that were read in `watching`, and "$NAME" for each variable.
noted: set[str] = set()


@contextmanager
def watching() -> Iterator[None]:
    """Adds to `noted` what the user's code reads in the block, itself or through a library other than Boulder."""
    events = set(_EVENTS)
    get_variable = type(os.environ).__getitem__

    def on_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event in events and isinstance(arguments[0], str | bytes | os.PathLike):
            is_writing = event == "open" and arguments[2] & (os.O_WRONLY | os.O_CREAT)
            if not is_writing and _is_for_the_user(sys._getframe(1)):
                noted.add(os.path.abspath(os.fsdecode(arguments[0])))

    def on_variable(environment: Any, name: Any) -> Any:
        if _is_for_the_user(sys._getframe(1)):
            noted.add(f"${os.fsdecode(name)}")
        return get_variable(environment, name)

    sys.addaudithook(on_event)
    type(os.environ).__getitem__ = on_variable  # type: ignore[method-assign]
    try:
        yield
    finally:
        type(os.environ).__getitem__ = get_variable  # type: ignore[method-assign]
        events.clear()  # An audit hook can't be removed.


def fingerprint(name: str) -> str:
    """A short text that differs once the file, the folder's listing or the variable does."""
    if name.startswith("$"):
        value = os.environ.get(name[1:])
        # It may be a password, so the digest is too short to tell a right guess from countless wrong ones.
        return _ABSENT if value is None else _digest(os.fsencode(value))[:4]
    try:
        status = os.stat(name)
        if stat.S_ISDIR(status.st_mode):
            return _digest(os.fsencode("/".join(sorted(set(os.listdir(name)) - {"__pycache__"}))))
        if stat.S_ISREG(status.st_mode) and status.st_size <= _MOST_BYTES_TO_READ:
            with open(name, "rb") as file:
                return _digest(file.read())
    except (OSError, ValueError):
        return _ABSENT
    return f"{status.st_size} {status.st_mtime_ns}"


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _is_for_the_user(frame: FrameType | None) -> bool:
    """Whether the user's code is the nearest caller, with neither Boulder nor an import in between."""
    while frame:
        module = str(frame.f_globals.get("__name__"))
        if is_ours(module) or module.startswith("importlib"):
            return False
        if is_users(module, frame.f_code.co_filename):
            return True
        frame = frame.f_back
    return False
