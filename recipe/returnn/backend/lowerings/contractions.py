"""Lowerings of reductions, softmax and matmul."""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod

import tensorflow as tf

from recipe.returnn.backend.context import Context, lowers
from recipe.returnn.backend.kernels.log_probs import log_probs
from recipe.returnn.backend.kernels.precision import in_precision
from recipe.returnn.backend.named import Named, conjunction, pointwise, select
from recipe.returnn.backend.scopes import custom_gradient
from recipe.returnn.dims import Dim, batch_dim
from recipe.returnn.graph.ops.contractions import (
    Cumsum,
    Dot,
    InverseRfft,
    Largest,
    LogProbs,
    Normalize,
    Reduce,
    Rfft,
    Softmax,
)
from recipe.returnn.graph.scores import LOG_ZERO

_TYPICAL_LENGTH = 100


@lowers(Reduce)
def _reduce(op: Reduce, context: Context, x: Named) -> Named:
    x = context.expand(x, op.dims)
    mask = context.valid(x) if batch_dim in op.dims else context.mask(*op.dims)
    dtype = x.tensor.dtype
    if op.mode in ("max", "argmax", "logsumexp", "min", "argmin"):
        x = select(mask, x, dtype.max if op.mode.endswith("min") else dtype.min)
    else:
        x = select(mask, x, op.mode == "all")
    axes, kept = [x.axis(dim) for dim in op.dims], x.others(*op.dims)
    if op.mode.startswith("arg"):
        tensor = x.tensor
        if op.dims[0].size is None:  # TensorFlow refuses an empty axis
            tensor = tf.pad(
                tensor, [[0, tf.cast(context.size(dim) < 1, tf.int32) * (dim in op.dims)] for dim in x.dims]
            )
        return Named(getattr(tf, op.mode)(tensor, axes[0], output_type=tf.int32), kept)
    result = Named(getattr(tf, "reduce_sum" if op.mode == "mean" else f"reduce_{op.mode}")(x.tensor, axes), kept)
    if op.mode == "sum":
        return Named(context.total_over_shares()(result.tensor)[0], kept)
    if op.mode in ("any", "all") or (mask is None and op.mode != "mean"):
        return result
    count = Named(tf.cast(context.volume([dim for dim in op.dims if mask is None or dim not in mask.dims]), dtype))
    if mask is not None:
        inside = tf.reduce_sum(tf.cast(mask.tensor, dtype), [mask.axis(dim) for dim in op.dims if dim in mask.dims])
        count = Named(inside * count.tensor, mask.others(*op.dims))
    if op.mode == "mean":
        sums = map(Named, context.total_over_shares()(result.tensor, count.tensor), (kept, count.dims))
        return pointwise(lambda total, n: tf.cast(total / tf.maximum(n, 1), dtype), *sums)
    return select(count.map(lambda n: n > 0), result, 0)


@lowers(Softmax)
def _softmax(op: Softmax, context: Context, x: Named, keep: Named | None = None) -> Named:
    inside = context.mask(op.dim)
    x = select(conjunction([inside, keep]), context.expand(x, [op.dim]), LOG_ZERO)
    dims = (*x.others(op.dim), op.dim)
    softmax = tf.nn.log_softmax if op.log else tf.nn.softmax
    if len(dims) <= 5:
        result = Named(softmax(x.aligned(dims)), dims)
    else:  # The CPU's kernel takes at most five axes.
        result = context.ungrouped(softmax(context.grouped(x, dims[:-1], [op.dim])), dims)
    if op.log:
        return select(inside, select(keep, result, LOG_ZERO), 0)
    return select(keep, result, 0)


@lowers(LogProbs)
def _log_probs(op: LogProbs, context: Context, logits: Named, labels: Named) -> tuple[Named, ...]:
    logits = context.expand(logits, [op.classes])
    rows = logits.others(op.classes)
    picks = labels.others(*rows)
    context.expect_labels(labels, op.classes)
    results = log_probs(
        context.grouped(logits, rows, [op.classes]),
        context.grouped(labels.map(lambda x: tf.cast(x, tf.int32)), rows, picks),
        with_sum=context.node.outputs[1] in context.usage.read,
    )
    return tuple(map(context.ungrouped, results, [(*rows, *picks), rows]))


@lowers(Cumsum)
def _cumsum(op: Cumsum, context: Context, x: Named) -> Named:
    x = context.expand(x, [op.dim])
    return Named(tf.cumsum(x.tensor, x.axis(op.dim)), x.dims)


@lowers(Largest)
def _largest(op: Largest, context: Context, x: Named, like: Named) -> Named:
    dtype, count = x.tensor.dtype, context.size(op.out)
    lowest = float("-inf") if dtype.is_floating else dtype.min
    x = context.fill_padding(context.expand(x, [op.dim]), [op.dim], lowest)
    others = x.others(op.dim)
    rows = tf.stop_gradient(context.grouped(x, others, [op.dim]))
    rows = tf.pad(rows, [[0, 0], [0, tf.maximum(count - context.size(op.dim), 0)]], constant_values=lowest)
    return context.ungrouped(tf.math.top_k(rows, count).indices, (*others, op.out))


@lowers(Normalize)
def _normalize(op: Normalize, context: Context, x: Named) -> Named:
    """The gradient is written by hand: it takes three passes over the data, and TensorFlow's own a dozen."""
    mean = partial(tf.reduce_mean, axis=-1, keepdims=True)

    @custom_gradient
    def normalize(rows: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
        centred = rows - mean(rows)
        scale = tf.math.rsqrt(mean(tf.square(centred)) + op.epsilon)
        result = centred * scale
        return result, lambda upstream: (upstream - mean(upstream) - result * mean(upstream * result)) * scale

    others = x.others(op.dim)
    return context.ungrouped(normalize(context.grouped(x, others, [op.dim])), (*others, op.dim))


@lowers(Rfft)
def _rfft(op: Rfft, context: Context, x: Named) -> Named:
    others = x.others(op.samples)
    frames = context.grouped(x, others, [op.samples])
    return context.ungrouped(tf.signal.rfft(frames, [op.size]), (*others, op.bins))


@lowers(InverseRfft)
def _inverse_rfft(op: InverseRfft, context: Context, x: Named) -> Named:
    others = x.others(op.bins)
    spectra = context.grouped(x, others, [op.bins])
    return context.ungrouped(tf.signal.irfft(spectra, [op.samples.fixed_size]), (*others, op.samples))


@lowers(Dot)
def dot(op: Dot, context: Context, a: Named, b: Named) -> Named:
    if op.exact:
        precise = (x.map(lambda tensor: tf.cast(tensor, tf.float64)) for x in (a, b))
        return dot(Dot(op.dims), context, *precise).map(lambda total: tf.cast(total, b.tensor.dtype))
    a, b = context.expand(a, op.dims), context.expand(b, op.dims)
    # Padding is finite, so zeroing it in one operand suffices. That is cheapest in the smaller one.
    if _typical_volume(a) <= _typical_volume(b):
        a = context.fill_padding(a, op.dims)
    else:
        b = context.fill_padding(b, op.dims)
    shared = tuple(dim for dim in a.others(*op.dims) if dim in b.dims)
    rows, columns = a.others(*op.dims, *shared), b.others(*op.dims, *shared)
    # The result is usually wider than the operand, so the layout that its reader wants is cheaper to make here.
    rows = tuple(sorted(rows, key=lambda dim: dim != context.usage.leading.get(context.node.outputs[0])))
    (left, flip_a), (right, flip_b) = (
        _matrices(context, a, shared, rows, op.dims),
        _matrices(context, b, shared, op.dims, columns),
    )
    if all(dim.size == 1 for dim in op.dims):  # an outer product, at which matrix kernels are slow
        result = in_precision(tf.multiply, left, right, context.precision)
    else:
        result = in_precision(tf.matmul, left, right, context.precision, transpose_a=flip_a, transpose_b=flip_b)
    return context.ungrouped(result, (*shared, *rows, *columns))


def _typical_volume(x: Named) -> int:
    return prod(_TYPICAL_LENGTH if dim.size is None else dim.size for dim in x.dims)


def _matrices(
    context: Context, x: Named, stack: Sequence[Dim], rows: Sequence[Dim], columns: Sequence[Dim]
) -> tuple[tf.Tensor, bool]:
    """A matrix or a stack of them, and whether rows and columns are swapped, which matmul undoes for free."""
    innermost = next((dim for dim in reversed(x.dims) if dim.size != 1), None)
    flipped = innermost in rows and any(dim.size != 1 for dim in columns)
    return context.grouped(x, *([stack] if stack else []), *((columns, rows) if flipped else (rows, columns))), flipped
