"""The lines that open a task's log, under both managers."""

import glob
import os
import platform
import re
import shlex
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from recipe.workflow import gs
from recipe.workflow.bookkeeping.runs import OWN_PREFIXES
from recipe.workflow.choice import chosen_manager

_CHECKOUT = Path(__file__).resolve().parents[3]
_PACKAGES = ("boulder", "tensorflow", "numpy", "h5py")
_HEADER_CHARACTERS = 2**14


def worker_command(folder: str, task_name: str) -> list[str]:
    """The command that runs a task's worker, but for the task id, which the caller appends."""
    sis = gs.SIS_COMMAND.split() if isinstance(gs.SIS_COMMAND, str) else gs.SIS_COMMAND
    return [*sis, "worker", os.path.relpath(folder, gs.BASE_DIR), task_name]


def print_header(folder: str, task_name: str, task_id: int) -> None:
    names = [name for name in sorted(os.environ) if name.startswith(OWN_PREFIXES) or name == "PYTHONPATH"]
    variables = [f"{name}={shlex.quote(os.environ[name])}" for name in names]
    command = shlex.join([*worker_command(folder, task_name), str(task_id)])
    lines = {
        "Started": time.strftime("%Y-%m-%d %H:%M:%S"),
        "Host": _host(),
        "Devices": _devices(),
        "Versions": ", ".join(_versions()),
        "Rerun": " ".join(["cd", shlex.quote(gs.BASE_DIR), "&&", *variables, command]),
    }
    print("".join(f"{name + ':':10}{text}\n" for name, text in lines.items()), flush=True)


def setup_in_header(folder: Path) -> Path | None:
    """The setup whose manager ran a job, as one of its logs tells."""
    for log in sorted(folder.glob("log.*")):
        with suppress(OSError, ValueError, IndexError), log.open(errors="surrogateescape") as stream:
            if line := re.search(r"Rerun: +cd (.*)", stream.read(_HEADER_CHARACTERS)):
                return Path(os.path.realpath(shlex.split(line[1])[0]))
    return None


def _host() -> str:
    slurm_id = os.environ.get("SLURM_JOB_ID")
    return f"{socket.gethostname()}, process {os.getpid()}" + (f", Slurm job {slurm_id}" if slurm_id else "")


def _devices() -> str:
    gpus = os.environ.get("CUDA_VISIBLE_DEVICES")
    models = set()
    for file in glob.glob("/proc/driver/nvidia/gpus/*/information"):
        with suppress(OSError):
            models.update(re.findall(r"^Model:\s*(.*)", Path(file).read_text(), re.MULTILINE))
    cores = f"{os.environ.get('OMP_NUM_THREADS') or os.cpu_count()} CPU thread(s)"
    if not (models if gpus is None else gpus):
        return f"{cores}, no GPU"
    return f"{cores}, GPU {gpus or 'any'}" + (f" ({', '.join(sorted(models))})" if models else "")


def _versions() -> Iterator[str]:
    yield f"Python {platform.python_version()}"
    # From the names of their metadata folders: importlib.metadata would take as long as the rest of a small task.
    installed: dict[str, str] = {}
    for place in reversed(sys.path):
        with suppress(OSError):
            found = (re.fullmatch(r"(\w+)-(.+)\.dist-info", name) for name in os.listdir(place))
            installed.update((match[1], match[2]) for match in found if match)
    if commit := _commit():
        installed["boulder"] = f"commit {commit}"
    yield from (f"{name} {installed[name]}" for name in _PACKAGES if name in installed)
    yield f"manager {chosen_manager()}"


def _commit() -> str:
    with suppress(OSError):
        if (_CHECKOUT / ".git").exists():
            command = ["git", "-C", str(_CHECKOUT), "rev-parse", "--short", "HEAD"]
            return subprocess.run(command, capture_output=True, text=True).stdout.strip()
    return ""
