"""A step of a job: the method to call, its arguments and what it needs."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from recipe.base.errors import BoulderError


class Task:
    """A step of a job: one of its methods, run by one worker or by an array of them. A job's tasks run in turn.

    Args:
        start: The name of the method, which also names the task.
        resume: The same name, if the method can start again in a half-written folder.
        rqmt: What each worker needs: `cpu`, `gpu`, `mem` in GB and `time` in hours.
        args: The method is called once for each entry. A list or tuple is unpacked.
        mini_task: Run beside the manager, and never wait in a cluster's queue.
        update_rqmt: Needs the real Sisyphus.
        parallel: How many workers share the calls. By default each call has its own.
        tries: How many attempts a method that raises gets in all.
        continuable: Needs the real Sisyphus.

    Example:
        >>> Task("run", resume="run", rqmt={"cpu": 4, "mem": 8, "time": 2})
    """

    def __init__(
        self,
        start: str,
        resume: str | None = None,
        rqmt: dict[str, Any] | None = None,
        args: Iterable[Any] | None = None,
        mini_task: bool = False,
        update_rqmt: Callable[..., Any] | None = None,
        parallel: int = 0,
        tries: int = 1,
        continuable: bool = False,
    ) -> None:
        if update_rqmt or continuable:
            option = "continuable" if continuable else "update_rqmt"
            raise BoulderError(f"task {start!r}: the option {option} needs the real Sisyphus")
        self._start = start
        self._resume = resume
        self._rqmt = {**(rqmt or {}), **({"engine": "short"} if mini_task else {})}
        self._args = [()] if args is None else list(args)
        self._count = parallel or len(self._args)
        self.mini_task = mini_task
        self.tries = tries

    def name(self) -> str:
        return self._start

    def resumeable(self) -> bool:
        return self._resume is not None

    def rqmt(self) -> dict[str, Any]:
        return self._rqmt

    def task_ids(self) -> list[int]:
        return list(range(1, self._count + 1))

    def calls(self, task_id: int) -> list[Sequence[Any]]:
        """The arguments of each call that one task id makes. Earlier ids take the remainder."""
        share, remainder = divmod(len(self._args), self._count)
        first, end = (index * share + min(index, remainder) for index in (task_id - 1, task_id))
        return [entry if isinstance(entry, list | tuple) else [entry] for entry in self._args[first:end]]
