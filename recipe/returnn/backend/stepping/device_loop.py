"""Searching on a GPU, with the loop's integers on the device."""

from typing import Any

import tensorflow as tf

from recipe.returnn.backend.context import Context
from recipe.returnn.backend.named import Named, conjunction, pointwise, select
from recipe.returnn.backend.scopes import layer_scope
from recipe.returnn.backend.stepping.while_loop import WhileLoop
from recipe.returnn.graph.core import Node, Tensor
from recipe.returnn.graph.ops.contractions import Cumsum, Reduce
from recipe.returnn.graph.ops.loops import Loop
from recipe.returnn.graph.ops.pointwise import Cast, Elementwise, Where
from recipe.returnn.graph.ops.shape import Broadcast, Concat, Gather, Rename, Reshape, Slice

# The lowerings of these take int64 wherever they take int32.
_ANY_INTEGERS = (Broadcast, Cast, Concat, Cumsum, Elementwise, Reduce, Rename, Reshape, Slice, Where)


class DeviceLoop(WhileLoop):
    """A search in whose steps the host sends the step's number, and reads whether to go on.

    TensorFlow computes with int32 on the host, so labels and back pointers would travel to and fro at every op. Here
    they are int64. Sequences that have ended stay in the batch, since a GPU's time goes by launches and not by rows.
    """

    def __init__(self, op: Loop, context: Context, limit: Named, captured: dict[Tensor, Named]) -> None:
        super().__init__(op, context, limit, {key: x.map(_widened) for key, x in captured.items()})
        # Made here, lengths and masks reach the device once.
        dims = list(filter(context.knows, op.dynamic_dims()))
        context.mask(*dims)
        context.shape(dims)
        self._lengths = {dim: context.lengths(dim).map(_widened) for dim in dims}

    def _dtype(self, x: Tensor) -> str:
        return "int64" if x.type.dtype == "int32" else x.type.dtype

    def _all_steps(self, state: tuple, shapes: tuple) -> tuple:
        index, limits, *rest = state
        most = tf.maximum(tf.reduce_max(limits), 1)

        def step(index: tf.Tensor, *state: Any) -> tuple:
            following, lengths, *rest = self._step(index, *state[:-1])
            if self.op.done is None:
                return following, lengths, *rest, most
            goes_on = tf.reduce_max(lengths) > _widened(index) + 1
            return following, lengths, *rest, tf.cond(goes_on, lambda: most, lambda: following)

        index, lengths, *rest, _ = tf.while_loop(
            lambda index, *state: index < state[-1],
            step,
            (index, _widened(limits), *rest, most),
            (*shapes, tf.TensorShape([])),
            parallel_iterations=1,
        )
        return index, tf.cast(lengths, tf.int32), *rest

    def _stacked(self, x: Tensor, stack: tf.TensorArray) -> Named:
        return _as_declared(super()._stacked(x, stack), x)

    def _lower(self, context: Context, node: Node) -> None:
        op, inputs = node.op, [context.values[x] for x in node.inputs]
        if isinstance(op, Gather):
            context.guard = conjunction([context.active, *inputs[2:]]) if op.guards else None
            with layer_scope(node.layer):
                context.values[node.outputs[0]] = self._gather(op, context, *inputs[:2])
            return
        context.lower(node, inputs if isinstance(op, _ANY_INTEGERS) else list(map(_as_declared, inputs, node.inputs)))
        for x in filter(context.values.__contains__, node.outputs):
            context.values[x] = context.values[x].map(_widened)

    def _gather(self, op: Gather, context: Context, x: Named, index: Named) -> Named:
        """A batched gather, which unlike the usual flat one needs no offsets from the host."""
        x, index, inside = context.expand(x, [op.dim]), index.map(lambda i: tf.cast(i, tf.int64)), None
        if not op.in_range:
            lengths = self._lengths.get(op.dim) or context.lengths(op.dim).map(_widened)
            inside = pointwise(lambda i, n: (i >= 0) & (i < n), index, lengths)
            x = x if op.dim.size else x.resized(op.dim, tf.maximum(context.size(op.dim), 1))
        index = select(inside or (context.valid(index) if op.masks_index else None), index, 0)
        shared = tuple(dim for dim in x.others(op.dim) if dim in index.dims)
        dims, own = (*shared, *x.others(*shared)), index.others(*shared)
        axis = dims.index(op.dim)
        tensor = tf.gather(x.aligned(dims), index.aligned((*shared, *own)), axis=axis, batch_dims=len(shared))
        return select(inside, Named(tensor, (*dims[:axis], *own, *dims[axis + 1 :])), 0)


def _widened(x: tf.Tensor) -> tf.Tensor:
    return tf.cast(x, tf.int64) if x.dtype == tf.int32 else x


def _as_declared(value: Named, x: Tensor) -> Named:
    return value.map(lambda tensor: tf.cast(tensor, tf.int32)) if x.type.dtype == "int32" else value
