"""Nodes and tensors. A graph is whatever its output tensors can reach."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import ClassVar

from recipe.returnn.dims import Dim
from recipe.returnn.graph.ordering import post_order
from recipe.returnn.graph.types import TensorType


@dataclass(frozen=True, eq=False)
class LoopId:
    """Marks the values that differ between the steps of one loop."""

    depth: int


class Op:
    """A primitive: a type rule here, and a lowering in the backend.

    Every primitive treats the dims that it doesn't name as batch dims. So the same op serves for one step of a loop
    and for all steps, and for one hypothesis and for a beam.
    """

    # The rule, from the types of the inputs to that of the output, or to a tuple of them.
    infer: Callable[..., TensorType | tuple[TensorType, ...]]
    # Whether it may never be hoisted out of a loop.
    stepwise: ClassVar[bool] = False
    # How many of its last inputs are guards (see `graph.guards`). Neither the type rule nor the lowering gets those.
    guards: int = 0

    def defines(self) -> tuple[Dim, ...]:
        """The dynamic dims whose lengths are known only once this op has run."""
        return ()

    def varies_with(self) -> LoopId | None:
        """The loop between whose steps its outputs differ even if its inputs do not."""
        return None

    def outputs(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return Node(self, inputs).outputs

    def __call__(self, *inputs: Tensor) -> Tensor:
        return Node(self, inputs).outputs[0]


class Node:
    """An op applied to inputs. `layer` is the path of the layer that made it."""

    __slots__ = ("inputs", "layer", "loop", "op", "outputs")

    def __init__(self, op: Op, inputs: tuple[Tensor, ...], layer: str | None = None) -> None:
        types = op.infer(*[x.type for x in inputs[: len(inputs) - op.guards]])
        self.op = op
        self.inputs = inputs
        self.layer = layer
        self.outputs = tuple(Tensor(self, t) for t in types) if isinstance(types, tuple) else (Tensor(self, types),)
        self.loop = self.innermost_loop()

    def innermost_loop(self) -> LoopId | None:
        """The innermost loop between whose steps the outputs differ."""
        loop = self.op.varies_with()
        for x in self.inputs:
            if x.node.loop is not None and (loop is None or x.node.loop.depth > loop.depth):
                loop = x.node.loop
        return loop


@dataclass(eq=False, slots=True, repr=False)
class Tensor:
    """A symbolic tensor: an output of a node. It has a type, and gets values only when a `Model` runs.

    Attributes:
        node: The node that computes it.
        type: Its dims, dtype and sparse dim. `x.type.time` and `x.type.feature` are the usual way to its axes.
    """

    node: Node
    type: TensorType

    @property
    def dims(self) -> tuple[Dim, ...]:
        return self.type.dims

    def __repr__(self) -> str:
        return f"<{type(self.node.op).__name__} {self.type}>"


def ancestors(tensors: Iterable[Tensor], where: Callable[[Node], bool] = lambda node: True) -> list[Node]:
    """The nodes that the tensors need, each after its inputs. The walk stops at nodes that fail `where`."""
    return post_order(
        [x.node for x in tensors if where(x.node)], lambda node: [x.node for x in node.inputs if where(x.node)]
    )


def attribute(tensors: Iterable[Tensor], layer: str) -> None:
    """Set `Node.layer` of the nodes behind the tensors that have no layer yet, for errors and the profile."""
    pending = [x.node for x in tensors]
    while pending:
        node = pending.pop()
        if node.layer is None:
            node.layer = layer
            pending.extend(x.node for x in node.inputs)
