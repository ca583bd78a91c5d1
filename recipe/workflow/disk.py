"""Saying which file a full disk was met at."""

import errno
import io
import shutil
import traceback
from contextlib import suppress
from pathlib import Path

_FULL_BELOW_BYTES = 2**20


def full_disk_message(error: BaseException, folder: str) -> str | None:
    """None for any other error. `folder` is named where the file is unknown."""
    if not (isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)):
        return None
    # A failed write doesn't say where it went, but the file is among the variables of the code that wrote.
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    files = [value for frame in reversed(frames) for value in frame.f_locals.values() if isinstance(value, io.IOBase)]
    written = [getattr(file, "name", None) for file in files if set("wax+") & set(str(getattr(file, "mode", "")))]
    name = error.filename or next((name for name in written if isinstance(name, str)), None)
    return f"{Path(name).absolute() if name else f'a file of {folder}'}: can't be written: {error.strerror}"


def is_full(folder: Path) -> bool:
    with suppress(OSError):
        return shutil.disk_usage(folder).free < _FULL_BELOW_BYTES
    return False
