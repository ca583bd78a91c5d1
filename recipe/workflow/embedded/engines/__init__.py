"""Where tasks run. The manager knows the engines through `Engines` alone."""

import shutil
import time
from typing import Any, Protocol

from recipe.base.errors import BoulderError
from recipe.workflow.embedded import settings as gs
from recipe.workflow.embedded.display import Display
from recipe.workflow.embedded.engines.local import LocalEngine
from recipe.workflow.embedded.engines.slurm import SlurmEngine
from recipe.workflow.embedded.folders import Run
from recipe.workflow.scheduling.machine import Machine
from recipe.workflow.scheduling.slurm import cancel_command, job_name, queue

_POLL_SECONDS = 0.01


class Engine(Protocol):
    def fit(self, run: Run) -> dict[str, Any]:
        """The requirements that the run would get now. Raises a BoulderError if it could never run here."""

    def adopt(self, run: Run) -> bool:
        """Takes over a run that an earlier manager left going, if it is still going."""

    def submit(self, run: Run) -> None:
        """Queues a run."""

    def running(self) -> list[Run]:
        """The runs that have left the queue and not ended."""

    def ended(self) -> list[Run]:
        """The runs that have ended, in whatever way. Each is given once."""

    def stop(self) -> None:
        """Called when the manager ends, also by a signal or an error."""


class Engines:
    """Mini tasks run on this machine, and the others where the setting ENGINE says."""

    def __init__(self, display: Display) -> None:
        if gs.ENGINE == "sge":
            raise BoulderError(
                "the embedded manager cannot submit to sge. Put the real Sisyphus on PYTHONPATH, "
                "or use SIS_ENGINE=slurm or SIS_ENGINE=local."
            )
        if gs.ENGINE not in ("local", "", "slurm"):
            raise BoulderError(f"SIS_ENGINE is {gs.ENGINE!r}, but must be 'local', 'slurm' or 'sge'")
        self._local = LocalEngine(Machine.detect())
        self._all: list[Engine] = [SlurmEngine(display), self._local] if gs.ENGINE == "slurm" else [self._local]

    def fit(self, run: Run) -> dict[str, Any]:
        return self._for(run).fit(run)

    def adopt(self, run: Run) -> bool:
        if gs.ENGINE != "slurm":
            _refuse_if_slurm_has(run)
        return any(engine.adopt(run) for engine in self._all)

    def submit(self, run: Run) -> None:
        self._for(run).submit(run)

    def running(self) -> list[Run]:
        return [run for engine in self._all for run in engine.running()]

    def wait(self, seconds: float) -> list[Run]:
        """The runs that have ended. Returns as soon as any has started or ended."""
        deadline = time.monotonic() + seconds
        if self._local.start_what_fits():
            return []  # at once, so that the manager sees even the shortest run start
        while not (ended := [run for engine in self._all for run in engine.ended()]) and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        return ended

    def stop(self) -> None:
        for engine in reversed(self._all):
            engine.stop()

    def _for(self, run: Run) -> Engine:
        return self._local if run.is_mini() else self._all[0]


def _refuse_if_slurm_has(run: Run) -> None:
    """Forgetting SIS_ENGINE=slurm must not put a second worker into a folder."""
    went_to_slurm = run.was_submitted_to("slurm") and shutil.which("squeue")
    if went_to_slurm and (entry := queue().get((job_name(run.job.job_id(), run.task.name()), run.task_id))):
        raise BoulderError(
            f"task {run.task.name()} is in Slurm's queue. Set SIS_ENGINE=slurm, or run: {cancel_command([entry])}"
        )
