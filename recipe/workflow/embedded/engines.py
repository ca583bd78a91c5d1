"""Where tasks run. The manager knows an engine by this protocol alone."""

from typing import Any, Protocol

from recipe.returnn.errors import BoulderError
from recipe.workflow.embedded import settings as gs
from recipe.workflow.embedded.folders import Run
from recipe.workflow.embedded.local import LocalEngine
from recipe.workflow.machine import Machine


class Engine(Protocol):
    name: str

    def fit(self, rqmt: dict[str, Any]) -> dict[str, Any]:
        """The requirements that a task would get. Raises a BoulderError if it could never run here."""

    def adopt(self, run: Run) -> bool:
        """Takes over a run that an earlier manager left going, if it is still going."""

    def submit(self, run: Run) -> None:
        """Queues a run."""

    def running(self) -> list[Run]:
        """The runs that have left the queue and not ended."""

    def wait(self, seconds: float) -> list[Run]:
        """The runs that have ended, in whatever way, as soon as there are any. Each is given once."""

    def stop(self) -> None:
        """Called when the manager ends, also by a signal or an error."""


def chosen_engine() -> Engine:
    if gs.ENGINE in ("local", ""):
        return LocalEngine(Machine.detect())
    if gs.ENGINE in ("slurm", "sge"):
        raise BoulderError(
            f"the embedded manager cannot submit to {gs.ENGINE}. "
            "Use SIS_ENGINE=local, or put the real Sisyphus on PYTHONPATH."
        )
    raise BoulderError(f"SIS_ENGINE is {gs.ENGINE!r}, but must be 'local', 'slurm' or 'sge'")
