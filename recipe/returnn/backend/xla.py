"""What lowerings and kernels must know while they are traced for XLA.

XLA needs every shape before it runs, and it drops assertions. So each axis has a fixed capacity, and checks become an
output of the trace.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

import tensorflow as tf

from recipe.base.errors import NetworkError


class NotCompilable(Exception):
    """Why a network has to run op by op. `reason` continues a sentence that begins with the layer."""

    def __init__(self, layer: str | None, reason: str) -> None:
        super().__init__(f"{'the network' if layer is None else f'the layer {layer!r}'} {reason}")


@dataclass
class XlaTrace:
    """The state of one trace for XLA.

    Attributes:
        rows: How many of the batch's rows are sequences. The others are padding.
        errors: What each check raises, by its number. Numbers begin at 1.
        failures: For each check so far, its number if it fails and otherwise 0.
        nodes: How many nodes were lowered.
        lstm_steps: By layer, the steps that its LSTMs take one after the other.
    """

    rows: tf.Tensor
    errors: dict[int, NetworkError] = field(default_factory=dict)
    failures: list[tf.Tensor] = field(default_factory=list)
    nodes: int = 0
    lstm_steps: Counter[str | None] = field(default_factory=Counter)

    def require(self, condition: tf.Tensor, error: NetworkError) -> None:
        """Adds a check that fails unless all of `condition` holds."""
        number = len(self.errors) + 1
        self.errors[number] = error
        self.failures.append(tf.where(tf.reduce_all(condition), 0, number))

    def failure(self) -> tf.Tensor:
        """The number of a check that fails, or 0."""
        return tf.reduce_max(tf.stack([0, *self.failures]))


_CURRENT: ContextVar[XlaTrace | None] = ContextVar("xla_trace", default=None)


def xla_trace() -> XlaTrace | None:
    """The trace for XLA that this thread is in, or None if it traces ops that will run one by one."""
    return _CURRENT.get()


@contextmanager
def tracing_for_xla(trace: XlaTrace | None) -> Iterator[None]:
    token = _CURRENT.set(trace)
    try:
        yield
    finally:
        _CURRENT.reset(token)


@contextmanager
def step_failures() -> Iterator[list[tf.Tensor]]:
    """Gives the `failures` of the checks within the block, and keeps them out of the trace's. Op by op there are none.

    The checks in a loop's step can't be read outside it, so the loop must carry their outcome.
    """
    if (trace := xla_trace()) is None:
        yield []
        return
    outer, trace.failures = trace.failures, []
    try:
        yield trace.failures
    finally:
        trace.failures = outer
