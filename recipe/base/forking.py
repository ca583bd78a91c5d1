"""The usable cores, and worker processes for a function that can't be pickled."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor
from typing import Any, Generic, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

_inherited: list[Callable[..., Any]] = []  # filled only in a worker


def usable_cores() -> int:
    """The cores that the job has asked for, or else all that this process may use."""
    given = os.environ.get("TF_NUM_INTRAOP_THREADS", "")
    if given.isdecimal() and int(given) > 0:
        return int(given)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class ForkedPool(Generic[P, T]):
    """Calls `function` in `workers` processes, which start at the first call and end with this one.

    They are forked, because a new interpreter could import neither the setup's recipe folder under Sisyphus, nor a
    user's class that was rebuilt from its hashed code. For the same reason the function is inherited, and not pickled.
    """

    def __init__(self, function: Callable[P, T], workers: int) -> None:
        self._executor = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _start_worker, (function,))

    def submit(self, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        return self._executor.submit(_call, *args, **kwargs)

    def close(self) -> None:
        self._executor.shutdown(cancel_futures=True)


def _start_worker(function: Callable[..., Any]) -> None:
    _inherited[:] = [function]
    # A cluster signals all processes of a job. A training then needs its workers until it has saved a checkpoint.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _call(*args: Any, **kwargs: Any) -> Any:
    return _inherited[0](*args, **kwargs)
