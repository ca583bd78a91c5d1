"""Lowerings of attention over whole sequences, and of relative positions."""

import tensorflow as tf

from recipe.returnn.backend.context import Context, lowers
from recipe.returnn.backend.kernels.attention import attended, relative_shift
from recipe.returnn.backend.kernels.precision import in_precision
from recipe.returnn.backend.lowerings.contractions import dot
from recipe.returnn.backend.lowerings.shape import gather
from recipe.returnn.backend.named import Named, conjunction, pointwise, scalar, select
from recipe.returnn.dims import Dim
from recipe.returnn.graph.ops.attention import Attention, DotByDistance, GatherByDistance
from recipe.returnn.graph.ops.contractions import Dot
from recipe.returnn.graph.scores import LOG_ZERO


@lowers(Attention)
def _attention(op: Attention, context: Context, queries: Named, keys: Named, values: Named, *others: Named) -> Named:
    stack, rows, columns = op.layout(*(x.type for x in context.node.inputs))
    biases, pairs = list(others), (stack, rows, [op.axis])
    kept = context.grouped(biases.pop(), *pairs) if op.dropout else None
    allowed = biases.pop() if op.masked else None
    visible = conjunction([context.mask(op.axis), allowed])
    if visible is not None:
        biases = [select(allowed, bias, 0) for bias in biases]  # A masked bias may be infinite.
        biases.append(select(visible, scalar(0, tf.float32), LOG_ZERO))

    queries = context.grouped(queries, stack, rows, op.key_dims)
    keys = context.grouped(keys, stack, [op.axis], op.key_dims)
    products = in_precision(tf.matmul, queries, keys, context.precision, transpose_b=True)
    energies = context.ungrouped(products, (*stack, *rows, op.axis))
    for bias in biases:
        energies = pointwise(tf.add, energies, bias)
    # An empty sequence has its weights on the padding.
    values = context.fill_padding(context.expand(values, [op.axis]), [op.axis])
    result = attended(
        context.grouped(energies, *pairs), context.grouped(values, stack, [op.axis], columns), kept, context.precision
    )
    named = context.ungrouped(result, (*stack, *rows, *columns))
    if allowed is None or visible is None:
        return named
    visible = context.expand(visible, [op.axis])
    return select(Named(tf.reduce_any(visible.tensor, visible.axis(op.axis)), visible.others(op.axis)), named, 0)


@lowers(DotByDistance)
def _dot_by_distance(op: DotByDistance, context: Context, queries: Named, table: Named) -> Named:
    """Each query gets a score for every distance that can occur, and a shift then brings those to the keys' places."""
    size, offsets = context.size(op.queries), Dim(None, name="offsets")
    context.bind(offsets, Named(2 * size + 1))
    last = context.lengths(op.distances).map(lambda length: tf.maximum(length - 1, 0))
    index = pointwise(lambda i, n: tf.minimum(tf.maximum(i - size + n // 2, 0), n), context.range(offsets), last)
    queries = context.expand(queries, [op.queries])
    if op.distances.size is not None and op.distances.size < context.volume(op.dims):
        # A short table gives fewer scores than the queries have features, so spreading the scores is cheaper.
        spreading = Named(tf.one_hot(index.tensor, op.distances.size, axis=0), (op.distances, offsets))
        scores = dot(Dot(op.dims), context, queries, table)
        scores = dot(Dot((op.distances,)), context, _queries_last(scores, op.queries, (op.distances,)), spreading)
    else:
        table = gather(context, table, op.distances, index, in_range=op.distances.size is not None)
        scores = dot(Dot(op.dims), context, _queries_last(queries, op.queries, op.dims), table)
    stack = scores.others(op.queries, offsets)
    shifted = relative_shift(context.grouped(scores, stack, [op.queries], [offsets]))
    return context.ungrouped(shifted, (*stack, op.queries, op.keys))


def _queries_last(x: Named, queries: Dim, features: tuple[Dim, ...]) -> Named:
    """A product keeps the order of its rows, so this saves transposing the much larger scores."""
    dims = (*x.others(queries, *features), queries, *features)
    return Named(x.aligned(dims), dims)


@lowers(GatherByDistance)
def _gather_by_distance(op: GatherByDistance, context: Context, table: Named, index: Named) -> Named:
    return gather(context, table, op.dim, index, in_range=True)
