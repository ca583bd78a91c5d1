"""Where a graph ties the sequences of a batch together, which decides whether cores can share the batch."""

from collections.abc import Sequence
from dataclasses import dataclass

from recipe.returnn.dims import Dim, batch_dim
from recipe.returnn.graph.core import Node, Op, Tensor, ancestors
from recipe.returnn.graph.ops.contractions import Reduce, Window
from recipe.returnn.graph.ops.loops import CombineScores, Loop
from recipe.returnn.graph.ops.pointwise import IfTraining, Opaque, Print
from recipe.returnn.graph.ops.shape import Broadcast
from recipe.returnn.graph.ops.sources import Random


@dataclass(frozen=True)
class Coupling:
    """How the nodes behind some tensors depend on the batch as a whole.

    Attributes:
        sums: The ops that add over the batch, such as losses and batch statistics. Shares add up their results.
        obstacle: Why the batch can't be shared, or None if it can.
    """

    sums: frozenset[Op]
    obstacle: str | None = None


def coupling(tensors: Sequence[Tensor], *, train: bool) -> Coupling:
    nodes = ancestors(tensors)
    needed = _needed(tensors, nodes, train)
    sums = frozenset(x.node.op for x in needed if _is_sum(x.node))
    return Coupling(sums, _obstacle([node for node in nodes if node.op not in sums], needed, train))


def _needed(tensors: Sequence[Tensor], nodes: Sequence[Node], train: bool) -> set[Tensor]:
    """The tensors, and the inputs of `nodes` that they depend on with this train flag."""
    needed = set(tensors)
    for node in reversed(nodes):
        if not needed.isdisjoint(node.outputs):
            needed.update([node.inputs[0 if train else 1]] if isinstance(node.op, IfTraining) else node.inputs)
    return needed


def _is_sum(node: Node) -> bool:
    """Whether it is a sum or mean over the batch whose result has the same shape in each share."""
    op = node.op
    adds = isinstance(op, Reduce) and op.mode in ("sum", "mean") and batch_dim in op.dims
    return adds and all(dim.size is not None for dim in node.outputs[0].dims)


def _obstacle(nodes: Sequence[Node], needed: set[Tensor], train: bool) -> str | None:
    for node in nodes:
        op = node.op
        if isinstance(op, Opaque | CombineScores):
            return f"layer {node.layer!r} has TensorFlow code of its own"
        if isinstance(op, Print):
            return f"layer {node.layer!r} prints"
        if isinstance(op, Loop):
            # Shares run different numbers of steps, so they can't meet within a loop, not even for a sum.
            roots = [result for result, output in zip(op.results, node.outputs, strict=True) if output in needed]
            roots += [*op.carries.values(), *filter(None, [op.done])] if roots else []
            if obstacle := _obstacle(op.body, _needed(roots, op.body, train), train):
                return obstacle
        elif not needed.isdisjoint(node.outputs) and _names_batch(op):
            return f"layer {node.layer!r} combines the sequences of a batch"
    return None


def _names_batch(op: Op) -> bool:
    """A primitive treats the sequences separately, unless it names the batch dim as one to work along."""
    if isinstance(op, Broadcast | Random):
        return False
    fields = [item for value in vars(op).values() for item in (value if isinstance(value, tuple | list) else [value])]
    dims = [field.dim if isinstance(field, Window) else field for field in fields]
    return any(isinstance(dim, Dim) and dim == batch_dim for dim in dims)
