"""Lowerings of ops that move elements."""

import tensorflow as tf

from recipe.returnn.backend.context import Context, lowers
from recipe.returnn.backend.named import Named, pointwise, scalar, select
from recipe.returnn.dims import Dim, provably_equal
from recipe.returnn.graph.ops.shape import Broadcast, Concat, Gather, Rename, Reshape, Slice, Truncate
from recipe.returnn.graph.types import union


@lowers(Broadcast)
def _broadcast(op: Broadcast, context: Context, x: Named, *like: Named) -> Named:
    return context.expand(x, op.dims)


@lowers(Rename)
def _rename(op: Rename, context: Context, x: Named, *like: Named) -> Named:
    x = context.expand(x, [op.old])
    if not provably_equal(op.old, op.new):
        capacity = context.size(op.old) if context.xla else None
        with tf.control_dependencies(context.declare(op.new, context.lengths(op.old), op.old, capacity)):
            x = x.map(tf.identity)
        # The longest sequence may be one that wasn't checked, and equal lengths may have other capacities.
        if context.guard is not None or context.xla:
            x = x.resized(op.old, context.size(op.new))
    return x.renamed(op.old, op.new)


@lowers(Reshape)
def _reshape(op: Reshape, context: Context, x: Named) -> Named:
    x = context.expand(x, op.old)
    place = min(map(x.axis, op.old), default=len(x.dims))
    before, after = x.dims[:place], x.others(*op.old)[place:]
    return context.ungrouped(x.aligned((*before, *op.old, *after)), (*before, *op.new, *after))


@lowers(Slice)
def _slice(op: Slice, context: Context, x: Named) -> Named:
    return strided(context, x, op.dim, op.start, op.step, context.size(op.out), op.fill).renamed(op.dim, op.out)


def strided(context: Context, x: Named, dim: Dim, start: int, step: int, size: tf.Tensor | int, fill: float) -> Named:
    """`size` elements from `start` on, and `fill` outside the sequence. The axis keeps its dim's name."""
    x = context.fill_padding(context.expand(x, [dim]), [dim], fill)
    left, right = max(-start, 0), start + size * step - context.size(dim)
    right = max(right, 0) if isinstance(right, int) else tf.maximum(right, 0)
    # Padding and slicing, which are each other's gradients, are much faster on a matrix.
    before, after = x.dims[: x.axis(dim)], x.dims[x.axis(dim) + 1 :]
    matrix, unit = context.grouped(x, before, (dim, *after)), context.volume(after)
    if left or not isinstance(right, int) or right:
        matrix = _with_margins(matrix, left * unit, right * unit, fill)
    matrix = tf.slice(matrix, [0, (start + left) * unit], [-1, size * step * unit])
    if step > 1:
        matrix = tf.reshape(matrix, [context.volume(before) * size, step * unit])
        matrix = tf.slice(matrix, [0, 0], [-1, unit])
    return Named(tf.reshape(matrix, [*context.shape(before), size, *context.shape(after)]), x.dims)


def _with_margins(matrix: tf.Tensor, left: tf.Tensor | int, right: tf.Tensor | int, fill: float) -> tf.Tensor:
    """Columns of `fill` on both sides. On a GPU, `tf.pad` would copy any value but its default to the host."""
    if not fill:
        return tf.pad(matrix, [[0, 0], [left, right]])
    margins = [tf.fill([tf.shape(matrix)[0], width], scalar(fill, matrix.dtype).tensor) for width in (left, right)]
    return tf.concat([margins[0], matrix, margins[1]], 1)


@lowers(Truncate)
def _truncate(op: Truncate, context: Context, x: Named, lengths: Named) -> Named:
    context.bind(op.out, lengths, context.size(op.dim) if context.xla else None)
    x = context.expand(x, [*lengths.dims, op.dim])
    window = (slice(None),) * x.axis(op.dim) + (slice(context.size(op.out)),)
    return Named(x.tensor[window], x.dims).renamed(op.dim, op.out)


@lowers(Gather)
def _gather(op: Gather, context: Context, x: Named, index: Named) -> Named:
    if op.masks_index:
        index = select(context.valid(index), index, 0)
    if op.in_range:
        size = context.size(op.dim)
        context.expect(lambda: index.map(lambda i: (i >= 0) & (i < size)), f"has an index outside dim {op.dim}")
    return gather(context, x, op.dim, Named(tf.cast(index.tensor, tf.int32), index.dims), op.in_range)


def gather(context: Context, x: Named, dim: Dim, index: Named, in_range: bool = False, fill: float = 0) -> Named:
    """One flat gather of rows, whatever dims the two share."""
    x = context.expand(x, [dim])
    inside = None
    if not in_range:
        inside = pointwise(lambda i, n: (i >= 0) & (i < n), index, context.lengths(dim))
    shared = tuple(other for other in x.others(dim) if other in (inside or index).dims)
    # Both the rows and the result keep the order that the dims have in `x`, so that nothing is transposed.
    keys, rest = tuple(other for other in x.dims if other == dim or other in shared), x.others(dim, *shared)
    rows = context.grouped(x, keys, rest)
    if shared:
        coordinates = [index if key == dim else context.range(key) for key in keys]
        index = coordinates[0]
        for key, coordinate in zip(keys[1:], coordinates[1:], strict=True):
            index = pointwise(lambda outer, size, inner: outer * size + inner, index, context.size(key), coordinate)
    if inside is not None:
        # Positions outside read an added row, which also serves where there are no rows at all.
        index = select(inside, index, Named(tf.shape(rows)[0]))
        rows = tf.pad(rows, [[0, 1], [0, 0]], constant_values=scalar(fill, rows.dtype).tensor if fill else 0)
    order = [new for key in keys for new in (index.others(*shared) if key == dim else [key])]
    return context.ungrouped(tf.gather(rows, index.aligned(order)), (*order, *rest))


@lowers(Concat)
def _concat(op: Concat, context: Context, *inputs: Named) -> Named:
    others = union([x.others(dim) for x, dim in zip(inputs, op.dims, strict=True)])
    parts = [context.laid_out(x, (*others, dim)) for x, dim in zip(inputs, op.dims, strict=True)]
    return Named(tf.concat(parts, -1), (*others, op.out))
