"""Slurm's commands, and what their answers mean."""

import os
import re
import subprocess
import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from recipe.base.errors import BoulderError
from recipe.base.files import read_text, write_text
from recipe.workflow import gs
from recipe.workflow.scheduling.requirements import setting_words
from recipe.workflow.scheduling.sbatch_options import clusters_in

_TIMEOUT_SECONDS = 120
_CLUSTERS_LOCK = threading.Lock()  # The real Sisyphus submits from several threads.
_NO_ANSWER = re.compile(
    "Unable to contact|timed out|Zero Bytes|temporarily|standby mode|Connection re|Rate limit exceeded", re.IGNORECASE
)
_FILTERS = re.compile("SQUEUE_")  # variables that would hide tasks from squeue's answer
_ALLOCATION = re.compile("SLURM_(?!CONF|CLUSTERS|JWT)|SRUN_")  # variables of a manager that is a Slurm job itself


class Unreachable(BoulderError):
    """The controller did not answer. What was asked of it may have happened or not."""


class Refused(BoulderError):
    """Slurm has rejected the request. The message is its reason."""


@dataclass(frozen=True)
class Entry:
    """One task id in the queue."""

    slurm_id: str  # of its array
    state: str
    reason: str  # why it waits
    cluster: str = ""  # empty for the default one

    @property
    def pending(self) -> bool:
        return self.state in ("PENDING", "CONFIGURING")


def job_name(job_id: str, task_name: str) -> str:
    """As Sisyphus names it, so that each manager finds the other's tasks."""
    return f"{job_id.replace('/', '.')}.{task_name}"


def queue() -> dict[tuple[str, int], Entry]:
    """This setup's tasks, by name and task id. A copy of the setup has the same names, so the folder counts too."""
    entries = {}
    setup = os.path.realpath(gs.BASE_DIR)
    for cluster in ["", *other_clusters()]:
        command = ["squeue", "--me", "--all", "--array", "--noheader", "--format=%F|%K|%T|%r|%j|%Z"]
        try:
            listing = _call([*command, f"--clusters={cluster}"] if cluster else command)
        except Refused as error:
            if cluster in _remembered_clusters():
                raise Refused(
                    f"{error} (If the cluster {cluster} is gone, take it out of {_clusters_file()}.)"
                ) from None
            raise
        for fields in (line.split("|", 5) for line in listing.split("\n")):
            if len(fields) == 6 and fields[1].isdigit() and os.path.realpath(fields[5]) == setup:
                slurm_id, task_id, state, reason, name, _ = fields
                entries[name, int(task_id)] = Entry(slurm_id, state, reason, cluster)
    return entries


def submit(command: Sequence[str], keep_open: Sequence[int], *, uses_gpus: bool) -> Entry:
    """Runs `sbatch --parsable`. A site's plugins may print lines of their own beside its answer."""
    known = _remembered_clusters()
    remember_clusters(clusters_in(command))  # before the call, whose answer may be lost
    try:
        answer = _call(command, keep_open, uses_gpus=uses_gpus)
    except Refused:
        _write_clusters(known)  # The name may be a typo.
        raise
    if not (found := re.findall(r"^(\d+)(?:;(.*))?$", answer, re.MULTILINE)):
        raise Refused(f"sbatch gave no job id, but {answer.strip()!r}")
    slurm_id, cluster = found[-1]
    remember_clusters(cluster.split())
    return Entry(slurm_id, "PENDING", "", cluster)


# A task that went to another cluster with --clusters isn't in the default one's queue, and would pass for ended.


def other_clusters() -> list[str]:
    """The clusters that the settings name, and those that any task of this work folder was sent to."""
    options = [setting_words("SLURM_ARGS"), setting_words("SLURM_GPU_ARGS")]
    names = {*_remembered_clusters(), *(name for words in options for name in clusters_in(words))}
    return sorted(names.union(os.environ.get("SBATCH_CLUSTERS", "").split(",")) - {""})


def remember_clusters(names: Iterable[str]) -> None:
    with _CLUSTERS_LOCK:
        _write_clusters({*_remembered_clusters(), *names})


def _remembered_clusters() -> set[str]:
    return set(read_text(_clusters_file()).split()) if _clusters_file().exists() else set()


def _write_clusters(names: set[str]) -> None:
    if names != _remembered_clusters():
        write_text(_clusters_file(), "".join(f"{name}\n" for name in sorted(names)))


def _clusters_file() -> Path:
    return Path(gs.BASE_DIR, gs.WORK_DIR, ".slurm_clusters")


def cancel_command(entries: Iterable[Entry]) -> str:
    ids: dict[str, set[str]] = {}
    for entry in entries:
        ids.setdefault(entry.cluster, set()).add(entry.slurm_id)
    return "; ".join(
        " ".join(["scancel", *([f"--clusters={cluster}"] if cluster else []), *sorted(numbers, key=int)])
        for cluster, numbers in ids.items()
    )


def refresh_view_of(folder: str) -> None:
    """NFS remembers for up to a minute that a file was absent. Listing the folder makes it ask the server again."""
    with suppress(OSError):
        os.listdir(folder)


def pattern(path: str) -> str:
    """A path as a part of a file name pattern. Slurm expands the current folder's name too, so this one is absolute."""
    path = os.path.join(gs.BASE_DIR, path)
    if "\\" in path:
        raise BoulderError(f"Slurm cannot write a log to {path}, since that has a backslash")
    return path.replace("%", "%%")


def is_unanswered(message: str) -> bool:
    return _NO_ANSWER.search(message) is not None


def is_over_quota(message: str) -> bool:
    """Whether sbatch refused for a limit on queued jobs, the user's or the group's. Each task id counts as one."""
    return "SubmitJob" in message


def _call(command: Sequence[str], keep_open: Sequence[int] = (), *, uses_gpus: bool = False) -> str:
    inherited = {name: value for name, value in os.environ.items() if not _FILTERS.match(name)}
    if "SLURM_JOB_ID" in inherited:
        inherited = {name: value for name, value in inherited.items() if not _ALLOCATION.match(name)}
    # Slurm may leave this variable as it finds it. Empty, it would hide a task's GPUs; unset, it shows them all.
    inherited.pop("CUDA_VISIBLE_DEVICES", None)
    try:
        done = subprocess.run(
            command,
            cwd=gs.BASE_DIR,
            env=inherited if uses_gpus else {**inherited, "CUDA_VISIBLE_DEVICES": ""},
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
