"""How the commands `sis` and `boulder` end: with a short message and a status, and not with a traceback."""

import errno
import io
import os
import signal
import sys
import traceback
from collections.abc import Callable
from pathlib import Path

from recipe.base.errors import BoulderError

_LEFT_OUT_TO_TRANSCRIBE = ("h5py", "onnx", "psutil", "tensorflow")


def run_command(command: Callable[[], int | None]) -> int:
    """Calls `command`, prints the error that ends it if there is one, and returns the exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A word must not end a training whose locale is ASCII.
    try:
        status = command()
        sys.stdout.flush()
        return status or 0
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python's own last flush complains
        return 128 + signal.SIGPIPE
    except (BoulderError, OSError) as error:
        print_error(full_disk_message(error, os.curdir) or error)
        return 1
    except ModuleNotFoundError as error:
        if error.name not in _LEFT_OUT_TO_TRANSCRIBE:
            raise
        print_error(f"this needs {error.name}. Install Boulder with all its dependencies, and not only to transcribe.")
        return 1
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 128 + signal.SIGINT


def print_error(message: object) -> None:
    print(f"Error: {message}", file=sys.stderr)


def full_disk_message(error: BaseException, folder: str) -> str | None:
    """If `error` is a full disk, a message that names the file being written, or else `folder`. Otherwise None."""
    if not (isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)):
        return None
    # A failed write doesn't say where it went, but the file is among the variables of the code that wrote.
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    files = [value for frame in reversed(frames) for value in frame.f_locals.values() if isinstance(value, io.IOBase)]
    written = [getattr(file, "name", None) for file in files if set("wax+") & set(str(getattr(file, "mode", "")))]
    name = error.filename or next((name for name in written if isinstance(name, str)), None)
    place = Path(name).absolute() if name else f"a file of {Path(folder).absolute()}"
    return f"{place}: can't be written: {error.strerror}"
