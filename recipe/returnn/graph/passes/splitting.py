"""Splitting a loop's matmul of joined inputs, so that the part without recurrence runs once for all steps."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from recipe.returnn.dims import Dim
from recipe.returnn.graph import functions as F
from recipe.returnn.graph.core import Node, Tensor, attribute
from recipe.returnn.graph.ops.contractions import Dot
from recipe.returnn.graph.ops.loops import Loop
from recipe.returnn.graph.ops.shape import Concat, Rename, Slice
from recipe.returnn.graph.ops.sources import Source
from recipe.returnn.graph.passes.editing import Readers, redefine, step_body, step_results

# With fewer features, adding their product in each step costs as much as computing it there.
FEWEST_FEATURES = 16


class _Part(NamedTuple):
    """One of the joined inputs, its feature dim, and the row of the weights at which it begins."""

    tensor: Tensor
    dim: Dim
    start: int


def split_joined_matmuls(node: Node, readers: Readers) -> None:
    """In a decoder, this takes the embedding's share of the LSTM's input out of the loop."""
    if not isinstance(loop := node.op, Loop):
        return
    outside = dict(zip(loop.captured, node.inputs[1:], strict=True))
    if not [matmul for matmul in loop.body if _split(matmul, outside, loop.axis)]:
        return
    loop.captured = list(outside)
    loop.body = step_body(loop)
    read = {*step_results(loop), *(x for inner in loop.body for x in inner.inputs)}
    loop.captured = [x for x in outside if x in read]
    node.inputs = node.inputs[0], *(outside[x] for x in loop.captured)


def _split(matmul: Node, outside: dict[Tensor, Tensor], axis: Dim) -> bool:
    """Splits the node if that pays. `outside` has the values of the step's placeholders, and gets those of new ones."""
    if not isinstance(op := matmul.op, Dot) or op.exact or len(op.dims) != 1:
        return False
    (x, placeholder), (rows,) = matmul.inputs, op.dims
    if placeholder not in outside or any(dim.size is None for dim in outside[placeholder].dims):
        return False
    parts, weights = _parts(x, rows), outside[placeholder]
    recurrent = [part for part in parts if part.tensor not in outside]
    known = [part._replace(tensor=outside[part.tensor]) for part in parts if part.tensor in outside]
    if not recurrent or sum(part.dim.fixed_size for part in known) < FEWEST_FEATURES:
        return False

    def captured(value: Tensor) -> Tensor:
        attribute([value], matmul.layer or "")
        inner = Source(value.type.replacing(axis) if axis in value.dims else value.type)()
        outside[inner] = value
        return inner

    known_input, known_weights, known_rows = _joined(known, weights, rows)
    step_input, step_weights, step_rows = _joined(recurrent, weights, rows)
    hoisted = captured(Dot((known_rows,))(known_input, known_weights))
    redefine(matmul.outputs[0], F.add(Dot((step_rows,))(step_input, captured(step_weights)), hoisted))
    return True


def _parts(x: Tensor, dim: Dim) -> list[_Part]:
    """What `x` is joined from along the dim, or nothing if it is no concatenation."""
    while isinstance(op := x.node.op, Rename) and op.new == dim and op.old.size is not None:
        x, dim = x.node.inputs[0], op.old
    if not isinstance(op, Concat) or op.out != dim:
        return []
    starts = accumulate((each.fixed_size for each in op.dims), initial=0)
    return list(map(_Part, x.node.inputs, op.dims, starts))


def _joined(parts: Sequence[_Part], weights: Tensor, rows: Dim) -> tuple[Tensor, Tensor, Dim]:
    """The parts side by side, their rows of the weights, and the dim in which the two meet."""
    joined = Dim(sum(part.dim.fixed_size for part in parts), "joined")
    # New dims, since a part's own may be that of the weights' columns.
    dims = tuple(Dim(part.dim.size, "rows") for part in parts)
    slices = [Slice(rows, dim, part.start)(weights) for part, dim in zip(parts, dims, strict=True)]
    inputs = Concat(tuple(part.dim for part in parts), joined)(*(part.tensor for part in parts))
    return inputs, Concat(dims, joined)(*slices), joined
