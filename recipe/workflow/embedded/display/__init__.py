"""What the manager shows while it works. This is the plain form, for a pipe or a file."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from recipe.workflow.bookkeeping.progress import progress
from recipe.workflow.embedded.folders import Run
from recipe.workflow.embedded.job import Job

_SECONDS_BETWEEN_PROGRESS_LINES = 30


class Display:
    def __init__(self) -> None:
        self._began: dict[Job, float] = {}
        self._running: dict[Run, str] = {}  # with the status that was printed last
        self._progress_shown = time.monotonic()

    def update(self, running: list[Run], finished: int, total: int) -> None:
        for run in running:
            self._began.setdefault(run.job, time.monotonic())
        self._show(running, finished, total)

    def finished(self, job: Job) -> None:
        self._line("finished", f"{title(job)} in {self._elapsed(job)}")

    def failed(self, job: Job, log: Path | None) -> None:
        self._line("failed", f"{title(job)}, see {os.path.relpath(log)}" if log else title(job))

    def queued(self, text: str) -> None:
        self._line("queued", text)

    def warn(self, text: str) -> None:
        self._line("note", text)

    def close(self) -> None:
        """Plain lines leave nothing to restore."""

    def _show(self, running: list[Run], finished: int, total: int) -> None:
        for run in running:
            if run not in self._running:
                self._line("started", f"{title(run.job)}: {step(run)}, in {os.path.relpath(run.job._sis_file())}")
        self._running = {run: self._running.get(run, "") for run in running}
        if time.monotonic() - self._progress_shown > _SECONDS_BETWEEN_PROGRESS_LINES:
            self._progress_shown = time.monotonic()
            for run in running:
                if (status := progress(run.job)) != self._running[run]:
                    self._running[run] = status
                    self._line("running", f"{title(run.job)}: {status}")

    def _line(self, event: str, text: str) -> None:
        print(f"{time.strftime('%H:%M:%S')} {event:8} {text}", flush=True)

    def _elapsed(self, job: Job) -> str:
        minutes, seconds = divmod(int(time.monotonic() - self._began.get(job, time.monotonic())), 60)
        return f"{minutes}:{seconds:02}" if minutes < 60 else f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"


@contextmanager
def open_display() -> Iterator[Display]:
    if sys.stdout.isatty() and os.environ.get("TERM") != "dumb":
        from recipe.workflow.embedded.display.live import LiveDisplay

        display: Display = LiveDisplay()
    else:
        display = Display()
    try:
        yield display
    finally:
        display.close()


def title(job: Job) -> str:
    return job.get_vis_name() or min(job._sis_aliases, default=job.job_id().rpartition("/")[2])


def step(run: Run) -> str:
    count = len(run.task.task_ids())
    return run.task.name() if count == 1 else f"{run.task.name()} {run.task_id}/{count}"
