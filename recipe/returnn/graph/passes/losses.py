"""Keeping the tensors before a loss small: the softmax with its cross entropy, and the transducer's joint network."""

from recipe.returnn.dims import Dim, batch_dim
from recipe.returnn.graph.core import Node, ancestors
from recipe.returnn.graph.ops.contractions import Dot, LogProbs, Normalize, Reduce, Softmax
from recipe.returnn.graph.ops.pointwise import Cast, Elementwise, IfTraining, Where
from recipe.returnn.graph.ops.sequences import Transducer
from recipe.returnn.graph.ops.shape import Broadcast, Concat, Gather, Rename, Reshape, Slice
from recipe.returnn.graph.ops.sources import Random
from recipe.returnn.graph.ops.subgraphs import InPieces
from recipe.returnn.graph.passes.editing import Readers, redefine


def fuse_log_probs(node: Node, readers: Readers) -> None:
    """Make a `LogProbs` of a log-softmax of which only the target's entry and the sum over the classes are read."""
    op = node.op
    if not isinstance(op, Softmax) or not op.log or len(node.inputs) > 1 or op.dim.size is None:
        return
    reading = readers[node.outputs[0]]
    picks = [other for other in reading if other and _picks_labels(other, op.dim)]
    sums = [other for other in reading if other and _sums_over(other, op.dim)]
    if len(picks) == 1 and len(reading) == 1 + len(sums):
        picked, total = LogProbs(op.dim).outputs(node.inputs[0], picks[0].inputs[1])
        redefine(picks[0].outputs[0], picked)
        for other in sums:
            redefine(other.outputs[0], total)


def _picks_labels(node: Node, classes: Dim) -> bool:
    op = node.op
    is_plain = isinstance(op, Gather) and op.in_range and not op.masks_index
    return is_plain and op.dim == classes and classes not in node.inputs[1].dims  # type: ignore[attr-defined]


def _sums_over(node: Node, classes: Dim) -> bool:
    return isinstance(node.op, Reduce) and node.op.mode == "sum" and node.op.dims == (classes,)


def joint_in_pieces(node: Node, readers: Readers) -> None:
    """Compute what has an entry for each pair of a frame and a label context for a few frames at a time."""
    op = node.op
    if not isinstance(op, Transducer):
        return
    lattice = {op.frames, op.contexts}
    scores, labels = node.inputs
    body = ancestors([scores], where=lambda other: lattice <= set(other.outputs[0].dims) and _works_by_frame(other))
    if len(body) > 1:
        captured = list(dict.fromkeys(x for other in body for x in other.inputs if x.node not in body))
        pieces = Node(InPieces(body, captured, [scores], op.frames), tuple(captured), scores.node.layer)
        node.inputs = pieces.outputs[0], labels


def _works_by_frame(node: Node) -> bool:
    """Whether it names no dynamic dim to work along, and so gives the same for any part of the frames."""
    match node.op:
        case Elementwise() | Where() | Cast() | IfTraining() | Broadcast() | Random():
            return True
        case Normalize() | LogProbs() | Concat():
            return True
        case Dot(dims=dims) | Reduce(dims=dims) | Reshape(old=dims):
            return not any(dim.is_dynamic or dim == batch_dim for dim in dims)
        case Softmax(dim=dim) | Slice(dim=dim) | Rename(old=dim):
            return dim.size is not None
    return False
