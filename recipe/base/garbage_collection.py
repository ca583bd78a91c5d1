"""Keeping Python's garbage collector out of the way."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_full_collections() -> Iterator[None]:
    """For making many small objects that all stay alive, such as a graph, which would be scanned again and again."""
    thresholds = gc.get_threshold()
    gc.set_threshold(*thresholds[:2], 2**30)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def make_full_collections_rare() -> None:
    """For a process that loads experiments. Their networks and jobs stay alive, so scanning them frees little."""
    gc.set_threshold(*gc.get_threshold()[:2], 200)  # Python's default is 10.
