"""Primitives that read no values of other nodes: inputs, parameters, constants, lengths and random numbers."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from recipe.returnn.dims import Dim, batch_dim
from recipe.returnn.graph.core import Op
from recipe.returnn.graph.types import TensorType, union


@dataclass(eq=False)
class Source(Op):
    """A value of a given type. This base class has no lowering, and serves as a placeholder in type inference."""

    type: TensorType

    def infer(self) -> TensorType:
        return self.type


@dataclass(eq=False)
class Input(Source):
    """An entry of the batch, with zeros as padding."""

    key: str


@dataclass(eq=False)
class Param(Source):
    """An entry of the parameter table, seen with the dims of the layer that reads it.

    `axes` has, for each of those dims, the axis of the entry. None stands for the same order.
    """

    name: str
    axes: tuple[int, ...] | None = None


@dataclass(eq=False)
class Constant(Source):
    value: np.ndarray | float


@dataclass(eq=False)
class Drawn(Source):
    """A constant that an initialiser draws, from the seed and `key`."""

    initializer: Mapping[str, object]
    key: str


@dataclass(eq=False)
class TrainStep(Source):
    """The number of training steps so far."""


@dataclass(eq=False)
class Range(Op):
    """0, 1, 2, ... along a dim."""

    dim: Dim

    def infer(self, like: TensorType | None = None) -> TensorType:
        beam = () if like is None or like.beam is None else (like.beam,)
        return TensorType((*beam, self.dim), "int32")


@dataclass(eq=False)
class RangeUpTo(Op):
    """0, 1, 2, ... below each sequence's count, which makes the dim `out`."""

    out: Dim
    stepwise = True

    def infer(self, counts: TensorType) -> TensorType:
        return TensorType((*counts.dims, self.out), "int32")

    def defines(self) -> tuple[Dim, ...]:
        return (self.out,)


@dataclass(eq=False)
class Length(Op):
    """Each sequence's length along a dynamic dim."""

    dim: Dim

    def infer(self, like: TensorType) -> TensorType:
        return TensorType(union([(batch_dim,), like.batch_dims]), "int32")


@dataclass(eq=False)
class Random(Op):
    """Uniform numbers in [0, 1), or with `below` whether they are less than that.

    Each is a function of the seed, the training step, `key`, its position along `dims`, and the first
    `counters` inputs (the step indices of loops). So it is the same in a loop and out of it.
    """

    dims: tuple[Dim, ...]
    key: str
    counters: int = 0
    below: float | None = None
    static: bool = False  # whether all training steps get the same numbers
    layout: tuple[Dim, ...] = ()  # the order of axes that its reader wants, which changes no number

    def infer(self, *counters_and_like: TensorType) -> TensorType:
        dims = union([self.dims, *(counter.dims for counter in counters_and_like[: self.counters])])
        return TensorType(dims, "float32" if self.below is None else "bool")
