"""Primitives that hold a part of the graph, and compute it again in the backward pass instead of storing its values."""

from dataclasses import dataclass

from recipe.returnn.dims import Dim
from recipe.returnn.graph.core import Node, Op, Tensor
from recipe.returnn.graph.types import TensorType


@dataclass(eq=False)
class Recomputed(Op):
    """The `results` of the nodes `body`. The inputs are the values of `captured`, and only those are stored."""

    body: list[Node]
    captured: list[Tensor]
    results: list[Tensor]

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        return tuple(x.type for x in self.results)


@dataclass(eq=False)
class InPieces(Recomputed):
    """One result, computed for a few elements of `dim` at a time. No node of the body may work along that dim."""

    dim: Dim
