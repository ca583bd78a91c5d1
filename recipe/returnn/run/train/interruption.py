"""Ending a training so that a manager resubmits it."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn


class Interrupted(Exception):
    """The training has stopped through no fault of its own, and can resume."""


@contextmanager
def deferred_sigterm() -> Iterator[list[int]]:
    """Within the block SIGTERM does nothing but add itself to the list."""
    received: list[int] = []
    if threading.current_thread() is not threading.main_thread():  # Python gives signals to no other.
        yield received
        return
    previous = signal.signal(signal.SIGTERM, lambda number, frame: received.append(number))
    try:
        yield received
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL if previous is None else previous)


def terminate() -> NoReturn:
    """Dying of the signal also skips TensorFlow's shutdown, which would wait for workers that are gone."""
    signal.raise_signal(signal.SIGTERM)
    raise SystemExit(128 + signal.SIGTERM)
