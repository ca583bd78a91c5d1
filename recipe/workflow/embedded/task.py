"""A step of a job: the method to call, its arguments and what it needs."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from recipe.base.errors import BoulderError


class Task:
    """`start` names a method of the job. A task with `resume` may be started again in a half-written folder."""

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
