"""A job's folder, in Sisyphus's layout."""

import gzip
import itertools
import os
import pickle
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from recipe.base.errors import BoulderError
from recipe.base.files import write_bytes, writing
from recipe.workflow.bookkeeping.header import worker_command
from recipe.workflow.embedded import settings as gs
from recipe.workflow.embedded.job import Job
from recipe.workflow.embedded.task import Task


@dataclass(eq=False)
class Run:
    """One id of one task, for which an engine starts one worker."""

    job: Job
    task: Task
    task_id: int
    rqmt: dict[str, Any] = field(default_factory=dict)
    errors: int = 0
    interruptions: int = 0  # since the job last made progress
    progress: float | None = None  # when it was submitted
    # What the engine knows of the last attempt
    exit_status: int | None = None
    limit: str | None = None  # "time" or "mem", if it ran out of that
    refusal: str | None = None  # why it could not be submitted
    engine_log: Path | None = None

    def file(self, kind: str) -> Path:
        """`kind` is log, usage, finished or error."""
        return Path(self.job._sis_file(f"{kind}.{self.task.name()}.{self.task_id}"))

    def has(self, kind: str) -> bool:
        return self.file(kind).exists()

    def has_begun(self) -> bool:
        """A worker writes to its log before it does anything else."""
        return self.has("error") or (self.has("log") and self.file("log").stat().st_size > 0)

    def is_mini(self) -> bool:
        return self.task.rqmt().get("engine") == "short"

    def command(self) -> list[str]:
        """The worker's command, but for the task id, which the caller appends."""
        return gs.worker_wrapper(self.job, self.task.name(), worker_command(self.job._sis_file(), self.task.name()))

    def put_error_aside(self) -> None:
        if self.has("error"):
            if self.has("log"):
                self.file("log").rename(_unused(f"{self.file('log')}.error", digits=2))
            self.file("error").unlink()

    def record_submission(self, engine: str, task_ids: list[int], engine_id: str | None = None) -> None:
        engine_info = [(task_ids, engine_id)]
        entry = {**self.rqmt, "engine_name": engine, "engine_info": engine_info, "completed_fraction": self.progress}
        with writing(self._submit_log()), self._submit_log().open("a", encoding="utf-8") as stream:
            stream.write(f"{(task_ids, entry)}\n")

    def was_submitted_to(self, engine: str) -> bool:
        with suppress(OSError):
            return f"'engine_name': {engine!r}" in self._submit_log().read_text(encoding="utf-8", errors="replace")
        return False

    def _submit_log(self) -> Path:
        return Path(self.job._sis_file(f"submit_log.{self.task.name()}"))


def set_up(job: Job) -> None:
    """Makes the folder, or refreshes it: the job's unhashed arguments may have changed since the last attempt."""
    folder = Path(job._sis_file())
    for name in (gs.JOB_WORK_DIR, gs.JOB_OUTPUT, "input", "engine", *(d.get_path() for d in job._sis_output_dirs)):
        (folder / name).mkdir(parents=True, exist_ok=True)
    for creator in {path.creator for path in job._sis_inputs if path.creator}:
        # Relative, so that they hold when the setup moves.
        target = os.path.relpath(os.path.realpath(creator._sis_file()), (folder / "input").resolve())
        link(folder / "input" / creator.job_id().replace("/", "_")[-255:], target)
    lines = [
        *(f"TAG: {tag}" for tag in sorted(job._sis_tags)),
        *(f"INPUT: {path.get_path()}" for path in sorted(job._sis_inputs)),
        *(f"PARAMETER: {name}: {value!r}" for name, value in sorted(job._sis_kwargs.items())),
        *(f"ALIAS: {alias}" for alias in sorted(job._sis_aliases)),
    ]
    write_bytes(folder / "info", "".join(f"{line}\n" for line in lines).encode(errors="backslashreplace"))
    try:
        saved = pickle.dumps(job)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise BoulderError(f"the job's attributes must be picklable to reach the worker: {error}") from None
    write_bytes(folder / "job.save", gzip.compress(saved, compresslevel=1))


def move_aside(job: Job) -> str:
    aside = _unused(f"{job._sis_file()}.cleared", digits=4)
    os.rename(job._sis_file(), aside)
    return aside


def link(path: Path, target: str) -> bool:
    """Points `path` at `target`, and says whether that was a change. Only a link is ever replaced."""
    if path.is_symlink():
        if os.readlink(path) == target:
            return False
        path.unlink()
    elif path.exists():
        raise BoulderError(f"{os.path.relpath(path)} is in the way of a link of that name: move it elsewhere")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)
    return True


def _unused(prefix: str, digits: int) -> str:
    names = (f"{prefix}.{number:0{digits}}" for number in itertools.count(1))
    return next(name for name in names if not os.path.lexists(name))
