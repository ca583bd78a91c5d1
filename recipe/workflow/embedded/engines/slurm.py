"""Hands tasks to Slurm, one array for each, and watches its queue."""

import itertools
import re
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from recipe.base.errors import BoulderError
from recipe.workflow.bookkeeping.lock import take_lock
from recipe.workflow.embedded import settings as gs
from recipe.workflow.embedded.display import Display, step, title
from recipe.workflow.embedded.engines import batch
from recipe.workflow.embedded.folders import Run
from recipe.workflow.scheduling import slurm
from recipe.workflow.scheduling.requirements import for_slurm

# Reasons for which a pending task won't start unless someone acts.
_WAITS_IN_VAIN = re.compile(
    "Partition|BadConstraints|Invalid|Held|held|PerJob|PerNode|QOSMin|NotAllowed|MaxMemPerLimit"
)
# The pause between calls of squeue is a tenth of the time since the last change, up to this many times the setting.
_MOST_BACK_OFF = 12
_MOST_IN_ARRAY = 2**20
_MOST_SECONDS_SUBMITTING = 1  # before the manager gets its turn


@dataclass
class _Submitted:
    entry: slurm.Entry
    gone_since: float | None = None


class SlurmEngine:
    """Tasks outlive the manager. The next one finds them in the queue by their names."""

    def __init__(self, display: Display) -> None:
        self._display = display
        self._unsent: list[Run] = []
        self._submitted: dict[Run, _Submitted] = {}
        self._queue: dict[tuple[str, int], slurm.Entry] = {}
        self._last_look = self._last_change = self._next_check = 0.0
        self._largest_array = _MOST_IN_ARRAY  # that the quota of queued jobs is thought to admit
        self._may_send = True
        self._trouble = ""
        # sbatch inherits this lock, so an sbatch that a killed manager left behind ends before we read the queue.
        self._lock = Path(gs.BASE_DIR, gs.WORK_DIR, ".sbatch.lock").open("ab")  # noqa: SIM115
        take_lock(self._lock)
        try:
            self._queue = slurm.queue()
        except slurm.Unreachable as error:
            self._note_trouble(error)
            while not self._look():
                time.sleep(gs.WAIT_PERIOD_BETWEEN_CHECKS)

    def fit(self, run: Run) -> dict[str, Any]:
        return for_slurm(gs.check_engine_limits(batch.raised_rqmt(run), run.task), resumable=run.task.resumeable())

    def adopt(self, run: Run) -> bool:
        slurm.refresh_view_of(run.job._sis_file())
        if entry := self._queue.get((batch.name(run), run.task_id)):
            self._submitted[run] = _Submitted(entry)
            if not run.was_submitted_to("slurm"):  # sbatch's answer was lost, to a kill or a timeout
                with suppress(BoulderError):
                    run.record_submission("slurm", [run.task_id], entry.slurm_id)
            self._display.queued(f"{title(run.job)}: {step(run)} is Slurm job {entry.slurm_id} already")
        return entry is not None

    def submit(self, run: Run) -> None:
        self._unsent.append(run)
        self._last_change = time.monotonic()

    def running(self) -> list[Run]:
        return [run for run, submitted in self._submitted.items() if not submitted.entry.pending]

    def ended(self) -> list[Run]:
        ended = []
        if (self._submitted or not self._may_send) and self._look_is_due() and self._look():
            ended = [run for run in self._submitted if self._has_ended(run)]
            for run in ended:
                self._explain(run, self._submitted.pop(run).entry.slurm_id)
            if not self._may_send:  # a submission that got no answer may have arrived all the same
                unsent = [run for run in self._unsent if not self.adopt(run)]
                self._unsent = [run for run in unsent if not (run.has("finished") or run.has("error"))]
                ended += [run for run in unsent if run not in self._unsent]
                self._may_send = True
        deadline = time.monotonic() + _MOST_SECONDS_SUBMITTING
        while self._unsent and self._may_send and time.monotonic() < deadline:
            ended += self._send_next_array()
        return ended

    def stop(self) -> None:
        if entries := [each.entry for each in self._submitted.values()]:
            self._display.warn(f"Slurm goes on with its tasks. To end them, run: {slurm.cancel_command(entries)}")

    def _look_is_due(self) -> bool:
        """Calls of squeue load the controller, so they get rarer while nothing happens. A new marker brings one on."""
        now, pause = time.monotonic(), gs.WAIT_PERIOD_BETWEEN_CHECKS
        if now < self._next_check:
            return False
        self._next_check = now + pause
        if now - self._last_look >= min((now - self._last_change) / 10, _MOST_BACK_OFF * pause):
            return True
        return any(run.has("finished") or run.has("error") for run in self._submitted)

    def _look(self) -> bool:
        """Reads the queue, and says whether Slurm has answered. If not, we know nothing new about the tasks."""
        try:
            before, self._queue = self._queue, slurm.queue()
        except BoulderError as error:
            self._note_trouble(error)
            return False
        finally:
            self._last_look = time.monotonic()
            self._next_check = self._last_look + gs.WAIT_PERIOD_BETWEEN_CHECKS
        if {key: entry.state for key, entry in before.items()} != {
            key: each.state for key, each in self._queue.items()
        }:
            self._last_change = self._last_look
        if self._may_send and self._trouble:
            if not slurm.is_over_quota(self._trouble):
                self._display.warn("Slurm answers again")
            self._trouble = ""
        return True

    def _note_trouble(self, error: BoulderError) -> None:
        if str(error) != self._trouble:
            self._trouble = str(error)
            self._display.warn(f"waiting for Slurm: {error}")

    def _send_next_array(self) -> list[Run]:
        """Submits the next runs that can share an array. Returns those that Slurm refused for good."""
        first = self._unsent[0]
        runs = list(itertools.takewhile(lambda run: run.task is first.task and run.rqmt == first.rqmt, self._unsent))
        runs = runs[: self._largest_array]
        try:
            entry = slurm.submit(batch.sbatch_command(runs), [self._lock.fileno()], uses_gpus=bool(first.rqmt["gpu"]))
        except BoulderError as error:
            if slurm.is_over_quota(str(error)) and len(runs) > 1:
                self._largest_array = len(runs) // 2
                return []
            if isinstance(error, slurm.Unreachable) or slurm.is_over_quota(str(error)):
                self._note_trouble(error)
                self._may_send = False
                return []
            del self._unsent[: len(runs)]
            for run in runs:
                run.refusal = str(error)
            return runs
        del self._unsent[: len(runs)]
        self._largest_array = min(2 * self._largest_array, _MOST_IN_ARRAY)
        self._submitted |= {run: _Submitted(entry) for run in runs}
        first.record_submission("slurm", [run.task_id for run in runs], entry.slurm_id)
        count = f" ({len(runs)} tasks)" if len(runs) > 1 else ""
        self._display.queued(f"{title(first.job)}: {first.task.name()}{count} as Slurm job {entry.slurm_id}")
        return []

    def _has_ended(self, run: Run) -> bool:
        submitted = self._submitted[run]
        if entry := self._queue.get((batch.name(run), run.task_id)):
            if entry.reason != submitted.entry.reason and entry.pending and _WAITS_IN_VAIN.search(entry.reason):
                self._display.warn(f"{title(run.job)}: Slurm job {entry.slurm_id} cannot start: {entry.reason}")
            self._submitted[run] = _Submitted(entry)
            return False
        submitted.gone_since = submitted.gone_since or time.monotonic()
        slurm.refresh_view_of(run.job._sis_file())
        waited = time.monotonic() - submitted.gone_since >= gs.WAIT_PERIOD_JOB_FS_SYNC
        return waited or run.has("finished") or run.has("error")

    def _explain(self, run: Run, slurm_id: str) -> None:
        run.engine_log = batch.log_of(run, slurm_id)
        attempt = batch.read_attempt(run.engine_log)
        run.limit = attempt.limit if attempt and not run.has("error") else None
        run.exit_status = 128 - attempt.status if attempt and attempt.status and attempt.status > 128 else None
