"""Finding the linear layer behind a value, for a kernel that applies that layer itself."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from recipe.returnn.backend.context import Context
from recipe.returnn.backend.lowerings.shape import gather
from recipe.returnn.backend.named import Named
from recipe.returnn.dims import Dim
from recipe.returnn.graph.core import Tensor
from recipe.returnn.graph.ops.contractions import Dot
from recipe.returnn.graph.ops.pointwise import Elementwise
from recipe.returnn.graph.ops.shape import Broadcast, Gather, Rename
from recipe.returnn.graph.ops.sources import Constant, Length, Range


class Affine(NamedTuple):
    """`input @ weights + bias`, where `rows` is the input's dim that meets the weights."""

    input: Named
    rows: Dim
    weights: tf.Tensor
    bias: tf.Tensor


def affine_of(context: Context, x: Tensor, out: Dim) -> Affine | None:
    """`x` as an affine map to the dim `out`, if it is one. The two may differ in their padding."""
    op, inputs = x.node.op, x.node.inputs
    if not all(source in context.values for source in inputs):  # It was computed outside this loop.
        return None
    if isinstance(op, Dot) and len(op.dims) == 1 and not op.exact:
        (rows,), (a, b) = op.dims, (context.values[source] for source in inputs)
        if rows.size and set(b.dims) == {rows, out} and out not in a.dims and a.tensor.dtype == tf.float32:
            return Affine(a, rows, b.aligned((rows, out)), tf.zeros([out.fixed_size]))
    elif isinstance(op, Elementwise) and op.function == "add" and inputs[1].dims == (out,):
        if inner := affine_of(context, inputs[0], out):
            return inner._replace(bias=inner.bias + context.laid_out(context.values[inputs[1]], [out]))
    elif isinstance(op, Rename) and op.new == out:
        return affine_of(context, inputs[0], op.old)
    elif isinstance(op, Broadcast):
        return affine_of(context, inputs[0], out)
    elif isinstance(op, Gather) and _reverses(inputs[1], op.dim) and (inner := affine_of(context, inputs[0], out)):
        return inner._replace(input=gather(context, inner.input, op.dim, context.values[inputs[1]]))
    return None


def _reverses(index: Tensor, dim: Dim) -> bool:
    """Whether the index is `length - 1 - position` along a dynamic `dim`, as `F.reverse` makes it."""

    def difference(x: Tensor) -> tuple[Tensor, ...]:
        return x.node.inputs if isinstance(x.node.op, Elementwise) and x.node.op.function == "sub" else ()

    if not (outer := difference(index)) or not (inner := difference(outer[0])):
        return False
    match inner[0].node.op, inner[1].node.op, outer[1].node.op:
        case Length(dim=of_length), Constant(value=one), Range(dim=of_positions):
            return of_length == of_positions == dim and np.array_equal(one, 1)
    return False
