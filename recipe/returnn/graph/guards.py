"""Keeping a branch from failing on the sequences that don't take it.

Both branches of a condition are computed for the whole batch, and so is a masked unit in a step of a loop. An op
that can fail there gets the condition as a further input, its guard. The backend then lets it fail only where the
guard holds. Elsewhere its result is finite and meaningless.
"""

from collections.abc import Sequence
from copy import copy

from recipe.returnn.dims import provably_equal
from recipe.returnn.graph.core import Node, Tensor, ancestors
from recipe.returnn.graph.ops.loops import Carried, StepOf
from recipe.returnn.graph.ops.pointwise import PARTIAL_FUNCTIONS, Elementwise, Opaque
from recipe.returnn.graph.ops.shape import Gather, Rename


def restrict(tensors: Sequence[Tensor], guard: Tensor) -> None:
    """Give `guard` to those nodes of the layer being built that can fail. The nodes are changed in place.

    Args:
        tensors: The layer's results. Its nodes are those behind them that are not yet attributed to a layer.
        guard: One boolean, or one for each sequence: whether the layer counts as running.
    """
    nodes = _new_nodes(tensors)
    # What a loop runs along or starts from is computed before its first step, where its guards don't exist yet.
    entries = [node for node in nodes if isinstance(node.op, StepOf | Carried) and node.op.loop is guard.node.loop]
    exempt = set(_new_nodes([guard, *(x for node in entries for x in node.inputs)]))
    for node in nodes:
        if node not in exempt and _needs_guard(node, guard):
            node.op = copy(node.op)
            node.op.guards += 1
            node.inputs += (guard,)
        node.loop = node.innermost_loop()


def _new_nodes(tensors: Sequence[Tensor]) -> list[Node]:
    return ancestors(tensors, where=lambda node: node.layer is None)


def _needs_guard(node: Node, guard: Tensor) -> bool:
    op = node.op
    if isinstance(op, Rename):
        return not op.introduces and not provably_equal(op.old, op.new)
    if isinstance(op, Elementwise) and op.function in PARTIAL_FUNCTIONS:
        # Integers raise an error. Floats only spoil the gradient, which isn't worth pulling a node into a loop for.
        return not node.outputs[0].type.is_float or guard.node.loop in (None, node.innermost_loop())
    return isinstance(op, Opaque) or (isinstance(op, Gather) and op.masks_index)
