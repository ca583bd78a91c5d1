"""Slurm's commands, and what their answers mean."""

import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from recipe.base.errors import BoulderError
from recipe.workflow import gs

_TIMEOUT_SECONDS = 120
_NO_ANSWER = re.compile("Unable to contact|timed out|Zero Bytes|temporarily|standby mode|Connection re", re.IGNORECASE)
# A user's own would filter squeue's answer. The others are set where the manager itself runs as a Slurm job.
_FILTERS = re.compile("SQUEUE_")
_ALLOCATION = re.compile("SLURM_(?!CONF|CLUSTERS|JWT)|SRUN_")


class Unreachable(BoulderError):
    """The controller did not answer. What was asked of it may have happened or not."""


class Refused(BoulderError):
    """The message is Slurm's reason."""


@dataclass(frozen=True)
class Entry:
    """One task id in the queue."""

    slurm_id: str  # of its array
    state: str
    reason: str  # why it waits

    @property
    def pending(self) -> bool:
        return self.state in ("PENDING", "CONFIGURING")


def job_name(job_id: str, task_name: str) -> str:
    """As Sisyphus names it, so that each manager finds the other's tasks."""
    return f"{job_id.replace('/', '.')}.{task_name}"


def queue() -> dict[tuple[str, int], Entry]:
    """This setup's tasks, by name and task id. A copy of the setup has the same names, so the folder counts too."""
    listing = _call(["squeue", "--me", "--all", "--array", "--noheader", "--format=%F|%K|%T|%r|%j|%Z"])
    entries = {}
    setup = os.path.realpath(gs.BASE_DIR)
    for fields in (line.split("|", 5) for line in listing.split("\n")):
        if len(fields) == 6 and fields[1].isdigit() and os.path.realpath(fields[5]) == setup:
            slurm_id, task_id, state, reason, name, _ = fields
            entries[name, int(task_id)] = Entry(slurm_id, state, reason)
    return entries


def submit(command: Sequence[str], keep_open: Sequence[int]) -> str:
    """Runs `sbatch --parsable`, and gives the id. A site's plugins may print lines of their own."""
    answer = _call(command, keep_open)
    if not (ids := re.findall(r"^(\d+)(?:;.*)?$", answer, re.MULTILINE)):
        raise Refused(f"sbatch gave no job id, but {answer.strip()!r}")
    return str(ids[-1])


def srun_options(rqmt: Mapping[str, Any]) -> list[str]:
    # Some versions of srun don't inherit the cores from sbatch.
    return ["--kill-on-bad-exit=1", f"--cpus-per-task={rqmt['cpu']}"]


def pattern(path: str) -> str:
    """A path as a part of a file name pattern. Slurm expands the current folder's name too, so this one is absolute."""
    path = os.path.join(gs.BASE_DIR, path)
    if "\\" in path:
        raise BoulderError(f"Slurm cannot write a log to {path}, since that has a backslash")
    return path.replace("%", "%%")


def is_unanswered(message: str) -> bool:
    return _NO_ANSWER.search(message) is not None


def _call(command: Sequence[str], keep_open: Sequence[int] = ()) -> str:
    inherited = {name: value for name, value in os.environ.items() if not _FILTERS.match(name)}
    if "SLURM_JOB_ID" in inherited:
        inherited = {name: value for name, value in inherited.items() if not _ALLOCATION.match(name)}
    try:
        done = subprocess.run(
            command,
            cwd=gs.BASE_DIR,
            env={**inherited, "CUDA_VISIBLE_DEVICES": ""},  # Slurm names the GPUs of a task that has any
            stdin=subprocess.DEVNULL,
            capture_output=True,
            pass_fds=keep_open,
            timeout=_TIMEOUT_SECONDS,
        )
    except FileNotFoundError:
        raise Refused(f"{command[0]} is not on PATH, so this machine cannot reach Slurm") from None
    except subprocess.TimeoutExpired:
        raise Unreachable(f"{command[0]} gave no answer in {_TIMEOUT_SECONDS} s") from None
    if done.returncode == 0:
        return os.fsdecode(done.stdout)
    reason = "; ".join(done.stderr.decode(errors="replace").strip().splitlines()[:5])
    if done.returncode < 0 or is_unanswered(reason):
        raise Unreachable(reason or f"{command[0]} was interrupted")
    raise Refused(reason)
