"""The manager's loop: starts each job once its inputs are available, and decides what is tried again."""

import os
import shutil
import signal
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from recipe.base.command_line import full_disk_message
from recipe.base.errors import BoulderError
from recipe.workflow import graph
from recipe.workflow.bookkeeping.outputs import check_finished_jobs, write_inventory
from recipe.workflow.bookkeeping.progress import completed_fraction
from recipe.workflow.embedded import folders, links
from recipe.workflow.embedded import settings as gs
from recipe.workflow.embedded.display import Display
from recipe.workflow.embedded.engines import Engines
from recipe.workflow.embedded.folders import Run
from recipe.workflow.embedded.job import Job
from recipe.workflow.embedded.paths import AbstractPath
from recipe.workflow.embedded.toolkit import targets
from recipe.workflow.inputs.verification import TAINTED_MARKER

_TICK_SECONDS = 0.2
_FULL_BELOW_BYTES = 2**20


@dataclass(frozen=True)
class RetryPolicy:
    """What to do with jobs that failed or were interrupted under an earlier manager: the flags -co, -io and -cio."""

    clear_failed: bool
    leave_failed: bool
    clear_interrupted: bool


@dataclass(frozen=True)
class Failure:
    cause: str
    log: Path | None = None


@dataclass
class _Started:
    steps: list[list[Run]]  # the unfinished runs of each task that is still to come
    submitted: set[Run] = field(default_factory=set)
    start_over: bool = False  # once its submitted runs have ended


class Manager:
    def __init__(self, engine: Engines, display: Display, policy: RetryPolicy) -> None:
        self._engine = engine
        self._display = display
        self._policy = policy
        self._started: dict[Job, _Started] = {}
        self._linked: set[str] = set()
        self._checked: set[AbstractPath] = set()
        self.waiting: dict[Job, None] = {}  # an ordered set: each job comes after those it needs
        self.finished: list[Job] = []
        self.failures: dict[Job, Failure] = {}
        self.lost: dict[AbstractPath, str] = {}  # outputs of finished jobs that are gone, with the error for each
        self.notes: list[str] = []  # on finished jobs that may not be what the user takes them for
        self.stopped_by: int | None = None

    def run(self) -> None:
        with self._stopping_on_signals():
            self._add_targets()
            while self.stopped_by is None:
                if self._advance():
                    continue
                if not self._started:
                    break
                ended = self._engine.wait(_TICK_SECONDS)
                total = len(self.waiting) + len(self._started) + len(self.finished) + len(self.failures)
                self._display.update(self._engine.running(), len(self.finished), total)
                for run in ended:
                    with self._failing_on_error(run.job):
                        self._after(run)

    @contextmanager
    def _stopping_on_signals(self) -> Iterator[None]:
        """A signal only sets a flag, so it never lands between two steps that belong together."""

        def stop(number: int, frame: object) -> None:
            self.stopped_by = number

        numbers = [signal.SIGINT, signal.SIGTERM]
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # else we run under nohup
            numbers.append(signal.SIGHUP)
        handlers = {number: signal.signal(number, stop) for number in numbers}
        try:
            yield
        finally:
            self._engine.stop()
            for number, handler in handlers.items():
                signal.signal(number, handler)

    @contextmanager
    def _failing_on_error(self, job: Job) -> Iterator[None]:
        """Some of a job's own code runs in the manager. If that raises, the other jobs go on."""
        try:
            yield
        except BrokenPipeError:  # nobody reads the display any more
            raise
        except BoulderError as error:
            self._fail(job, Failure(str(error)))
        except Exception as error:
            self._fail(job, Failure(full_disk_message(error, job._sis_file()) or traceback.format_exc().rstrip()))

    # The graph

    def _add_targets(self) -> None:
        links.unlink_stale_outputs(targets.outputs)
        paths = graph.wanted().paths
        if new := [path for path in paths if path not in self._checked]:
            self._checked.update(new)
            findings = check_finished_jobs(new)
            self.lost |= findings.lost
            for note in findings.notes:
                if note not in self.notes:
                    self.notes.append(note)
                    self._display.warn(note)
        self._add_jobs_behind(paths)

    def _add_jobs_behind(self, paths: list[AbstractPath]) -> None:
        links.link_aliases(graph.jobs_behind(paths), self._display.warn)
        for job in graph.jobs_behind(paths, stop_at=Job._sis_finished):
            if job not in self._started and job not in self.failures:
                self.waiting[job] = None

    def _available(self, paths: Iterable[AbstractPath]) -> bool:
        # The first test spares the file system, which matters with thousands of waiting jobs.
        return all(
            (path._available or path.creator not in self.waiting) and path.available() and path not in self.lost
            for path in paths
        )

    def _advance(self) -> bool:
        """Starts the jobs, links the outputs and calls the callbacks that are ready. True if more may be ready now."""
        changed = False
        for job in list(self.waiting):
            if self.stopped_by is not None:
                break
            with self._failing_on_error(job):
                if self._available(job._sis_inputs) and not _is_held(job):
                    changed = True
                    if not self._gains_inputs(job):
                        self._start(job)
        for name, path in targets.outputs.items():
            if name not in self._linked and self._available([path]):
                links.link_output(name, path)
                self._linked.add(name)
        for index, (needed, callback) in enumerate(targets.callbacks):
            if self._available(needed):
                del targets.callbacks[index]
                callback()
                self._add_targets()
                return True
        return changed

    def _gains_inputs(self, job: Job) -> bool:
        known = len(job._sis_inputs)
        job.update()
        self._add_jobs_behind(job._sis_inputs[known:])
        return len(job._sis_inputs) > known

    # One job

    def _start(self, job: Job) -> None:
        steps = [[Run(job, task, task_id) for task_id in task.task_ids()] for task in job._sis_tasks()]
        runs = [run for step in steps for run in step]
        for run in runs:
            run.rqmt = self._engine.fit(run)
        # Asked before the markers are read, since a run may end in between.
        adopted = {run for run in runs if not run.has("finished") and self._engine.adopt(run)}
        del self.waiting[job]
        self._started[job] = _Started([], adopted)
        attempted = [run for run in runs if run.has_begun() and not run.has("finished")]
        failed = [run for run in attempted if run.has("error")]
        if failed and self._policy.leave_failed:
            self._fail(job, Failure(f"task {failed[0].task.name()} failed earlier", failed[0].file("log")))
            return
        if attempted and not adopted and self._needs_fresh_folder(runs, attempted[0], bool(failed)):
            self._display.warn(f"starting afresh; the last attempt is in {os.path.relpath(folders.move_aside(job))}")
        folders.set_up(job)
        to_do = {run for run in runs if run in adopted or not run.has("finished")}
        self._started[job].steps = [[run for run in step if run in to_do] for step in steps]
        self._submit_next_step(job)

    def _needs_fresh_folder(self, runs: list[Run], attempt: Run, failed: bool) -> bool:
        """A task without `resume` gets a clean folder, unless that would discard the work of a finished task."""
        if (failed and self._policy.clear_failed) or os.path.exists(attempt.job._sis_file(TAINTED_MARKER)):
            return True
        if attempt.task.resumeable():
            return False
        if not failed and self._policy.clear_interrupted:
            return True
        return not any(run.has("finished") and not run.task.mini_task for run in runs)

    def _submit_next_step(self, job: Job) -> None:
        state = self._started[job]
        while state.steps:
            if step := state.steps.pop(0):
                for run in step:
                    if run not in state.submitted:
                        self._submit(run)
                return
        Path(job._sis_file("finished")).touch()
        gs.on_job_finished(job)
        write_inventory(job)
        del self._started[job]
        self.finished.append(job)
        self._display.finished(job)

    def _submit(self, run: Run) -> None:
        run.put_error_aside()
        run.progress = completed_fraction(run.job)
        self._engine.submit(run)
        self._started[run.job].submitted.add(run)

    def _after(self, run: Run) -> None:
        job = run.job
        state = self._started[job]
        state.submitted.remove(run)
        if not run.has("finished"):
            self._after_unfinished(run, state)
        if state.submitted or job not in self._started:
            return
        if job in self.failures:
            del self._started[job]
        elif state.start_over:
            del self._started[job]
            self.waiting[job] = None
        else:
            self._submit_next_step(job)

    def _after_unfinished(self, run: Run, state: _Started) -> None:
        cause = f"task {run.task.name()} {_how_it_ended(run)}"
        if run.refusal:
            self._fail(run.job, Failure(cause))
            return
        before, run.rqmt = run.rqmt, self._engine.fit(run)
        more = f" with {_amount(run)}" if run.limit and run.rqmt[run.limit] > before[run.limit] else ""
        if _count_attempt(run):
            self._submit(run)
        elif more and not run.task.resumeable():
            state.start_over = True
        else:
            self._fail(run.job, Failure(cause, run.file("log") if run.has_begun() else run.engine_log))
            return
        self._display.warn(f"{run.job.job_id()}: {cause}; trying again{more}")

    def _fail(self, job: Job, failure: Failure) -> None:
        self.waiting.pop(job, None)
        if job in self._started and not self._started[job].submitted:  # else its other task ids go on
            del self._started[job]
        if job not in self.failures:
            self.failures[job] = failure
            self._display.failed(job, failure.log)
            gs.on_job_failure(job)


def _is_held(job: Job) -> bool:
    return job._sis_held or os.path.exists(job._sis_file("hold"))


def _count_attempt(run: Run) -> bool:
    """Counts an attempt that did not finish, and says whether another is due."""
    if run.has("error"):
        run.errors += 1
        return run.errors < run.task.tries
    progressed = (completed_fraction(run.job) or 0) > (run.progress or 0)
    run.interruptions = 1 if progressed else run.interruptions + 1
    return run.task.resumeable() and run.interruptions <= gs.MAX_SUBMIT_RETRIES


def _amount(run: Run) -> str:
    return f"{run.rqmt['mem']:.4g} GB" if run.limit == "mem" else f"{run.rqmt['time'] * 60:.0f} min"


def _how_it_ended(run: Run) -> str:
    if run.refusal:
        return f"could not be submitted: {run.refusal}"
    if _is_full(run.file("log").parent):
        return f"failed, and the disk of {os.path.relpath(run.file('log'))} is full"
    if run.limit:
        return f"hit its {'memory' if run.limit == 'mem' else 'time'} limit of {_amount(run)}"
    if run.has("error"):
        return "failed"
    if run.exit_status is not None and run.exit_status < 0:
        hint = " (out of memory?)" if run.exit_status == -signal.SIGKILL else ""
        return f"was killed by signal {-run.exit_status}{hint}"
    return "ended before it was done"


def _is_full(folder: Path) -> bool:
    with suppress(OSError):
        return shutil.disk_usage(folder).free < _FULL_BELOW_BYTES
    return False
