"""A loop as its layers build it: in the view of a single step and a single hypothesis."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from recipe.base.errors import NetworkError
from recipe.returnn.dims import Dim
from recipe.returnn.graph import functions as F
from recipe.returnn.graph.core import LoopId, Node, Tensor
from recipe.returnn.graph.ops.loops import Carried, History, StepIndex, StepOf
from recipe.returnn.graph.ordering import post_order


class Recurrence:
    """A loop under construction. It gives the tensors that differ between steps, and its body is all that reads them.

    Args:
        name: The loop's path.
        outer: The loop around it, if any.
        over: The sequence that it runs along. Without one it runs until it is told to end.
        time: The dim of `over` that it runs along.
        backwards: Whether `over` was reversed. Other sequences that the loop reads must then be reversed too.
    """

    def __init__(
        self,
        name: str,
        outer: Recurrence | None,
        over: Tensor | None = None,
        time: Dim | None = None,
        backwards: bool = False,
    ) -> None:
        self.name, self.over, self.time = name, over, time
        self.backwards = backwards
        self.id: LoopId = LoopId(0 if outer is None else outer.id.depth + 1)
        # An axis of its own, since a step may well attend to the sequence that the loop runs along.
        self.axis = Dim.automatic(f"{name}:step", time)
        self.so_far = Dim.automatic(f"{name}:steps-so-far", None)
        self.index = Node(StepIndex(self.id), (), name).outputs[0]
        self.carries: dict[Tensor, Tensor] = {}

    def step_of(self, sequence: Tensor, time: Dim) -> Tensor:
        """This step's element of a sequence."""
        assert self.over is not None
        return StepOf(self.id, self.axis)(F.rename(sequence, time, self.axis, self.over))

    def carry(self, initial: Tensor) -> Tensor:
        """A state variable: `initial` in the first step, and later what `hand_on` gave it in the step before."""
        if initial.node.loop is self.id:
            raise NetworkError("its initial state must be the same in all steps, so it must come from outside the loop")
        return Carried(self.id)(initial)

    def hand_on(self, carried: Tensor, value: Tensor) -> None:
        self.carries[carried] = value

    def history(self, x: Tensor, dim: Dim) -> Tensor:
        """The values of `x` in all steps so far, along `dim`."""
        return History(self.id, dim)(x)


def step_nodes(
    results: Iterable[Tensor], carries: dict[Tensor, Tensor], inside: Callable[[Node], bool]
) -> dict[Node, list[Node]]:
    """The nodes that the results need in this or an earlier step, in the order of one step, with what each needs."""
    needs: dict[Node, list[Node]] = {}

    def inputs(node: Node) -> list[Node]:
        return [x.node for x in node.inputs if inside(x.node)]

    def inputs_and_past(node: Node) -> list[Node]:
        needs[node] = inputs(node)
        if (past := carries.get(node.outputs[0])) is not None and inside(past.node):
            needs[node].append(past.node)
        return needs[node]

    reached = post_order([x.node for x in results if inside(x.node)], inputs_and_past)
    return {node: needs[node] for node in post_order(reached, inputs)}
