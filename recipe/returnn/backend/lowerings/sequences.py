"""Lowerings of the LSTM, the sequence losses and the edit distance."""

from collections.abc import Sequence
from functools import partial

import tensorflow as tf

from recipe.returnn.backend.context import Context, lowers
from recipe.returnn.backend.kernels.ctc import ctc_loss
from recipe.returnn.backend.kernels.cudnn_lstm import best_lstm, cudnn_lstm
from recipe.returnn.backend.kernels.edit_distance import edit_distance
from recipe.returnn.backend.kernels.lstm import lstm, lstm_cell
from recipe.returnn.backend.kernels.transducer import transducer_loss
from recipe.returnn.backend.lowerings.affine import affine_of
from recipe.returnn.backend.lowerings.contractions import dot
from recipe.returnn.backend.named import Named, pointwise
from recipe.returnn.dims import Dim, batch_dim
from recipe.returnn.graph.ops.contractions import Dot
from recipe.returnn.graph.ops.sequences import Ctc, CtcPosteriors, EditDistance, LogDot, LogScan, Lstm, Transducer
from recipe.returnn.graph.scores import LOG_ZERO
from recipe.returnn.graph.types import union

_TINY = 1e-300


@lowers(Lstm)
def _lstm(op: Lstm, context: Context, x: Named, weights: Named, h: Named, c: Named) -> tuple[Named, ...]:
    time = () if op.axis is None else (op.axis,)
    batch = union([x.others(op.gates, *time), h.others(op.hidden), c.others(op.hidden)])
    cells = context.grouped(c, batch, [op.hidden])
    if op.axis is None:
        gates = pointwise(tf.add, dot(Dot((op.hidden,)), context, h, weights), x)
        *results, _ = lstm_cell(context.grouped(gates, batch, [op.gates]), cells, op.order)
    else:
        if context.xla:
            context.xla.lstm_steps[context.layer] += context.size(op.axis)
        kernel, features = lstm if context.xla else best_lstm(), op.gates
        if kernel is cudnn_lstm:
            kernel = partial(kernel, training=context.train)
            if affine := affine_of(context, context.node.inputs[0], op.gates):  # TensorFlow then prunes `x`.
                x, features = affine.input, affine.rows
                kernel = partial(kernel, projection=(affine.weights, affine.bias))
        results = kernel(
            context.grouped(x, time, batch, [features]),
            weights.aligned((op.hidden, op.gates)),
            context.grouped(h, batch, [op.hidden]),
            cells,
            order=op.order,
            dtype=context.precision,
            with_cells=context.node.outputs[1] in context.usage.read,
        )
    return tuple(context.ungrouped(result, (*time, *batch, op.hidden)) for result in results)


@lowers(Ctc)
def _ctc(op: Ctc, context: Context, logits: Named, labels: Named) -> tuple[Named, ...]:
    batch = union([logits.others(op.frames, op.classes), labels.others(op.positions), (batch_dim,)])
    context.expect_labels(labels, op.classes)
    results = ctc_loss(
        context.grouped(logits, batch, [op.frames], [op.classes]),
        context.grouped(context.lengths(op.frames), batch),
        *_label_sequences(context, labels, op.positions, batch),
    )
    return tuple(context.ungrouped(result, batch) for result in results)


@lowers(CtcPosteriors)
def _ctc_posteriors(op: CtcPosteriors, context: Context, logits: Named, labels: Named) -> Named:
    batch = union([logits.others(op.frames, op.classes), labels.others(op.positions), (batch_dim,)])
    scores = tf.stop_gradient(context.grouped(logits, batch, [op.frames], [op.classes]))
    frames = context.grouped(context.lengths(op.frames), batch)
    with tf.GradientTape() as tape:
        tape.watch(scores)
        losses, _ = ctc_loss(scores, frames, *_label_sequences(context, labels, op.positions, batch))
    # The loss's gradient is the softmax minus the posteriors.
    posteriors = tf.maximum(tf.nn.softmax(scores) - tape.gradient(losses, scores), 0)
    return context.ungrouped(tf.stop_gradient(posteriors), (*batch, op.frames, op.classes))


@lowers(Transducer)
def _transducer(op: Transducer, context: Context, scores: Named, labels: Named) -> tuple[Named, ...]:
    batch = union([scores.others(op.frames, op.contexts, op.ways), labels.others(op.positions), (batch_dim,)])
    results = transducer_loss(
        context.grouped(scores, [op.ways], batch, [op.frames], [op.contexts]),
        *(context.grouped(context.lengths(dim), batch) for dim in (op.frames, op.positions)),
        monotonic=op.monotonic,
    )
    return tuple(context.ungrouped(result, batch) for result in results)


@lowers(LogScan)
def _log_scan(op: LogScan, context: Context, entering: Named, staying: Named) -> Named:
    entering, staying = (_precise(context, x, op.dim, 0) for x in (entering, staying))
    # With the stays so far divided out, the recurrence is a running sum.
    stays = staying.map(lambda x: tf.cumsum(x, staying.axis(op.dim)))
    terms = pointwise(lambda enter, stay, total: enter + stay - total, entering, staying, stays)
    sums = terms.map(lambda x: tf.math.cumulative_logsumexp(x, terms.axis(op.dim)))
    return pointwise(tf.add, sums, stays).map(_as_score)


@lowers(LogDot)
def _log_dot(op: LogDot, context: Context, a: Named, b: Named) -> Named:
    def scaled(x: Named) -> tuple[Named, Named]:
        x = _precise(context, x, op.dim, LOG_ZERO)
        peak = Named(tf.stop_gradient(tf.reduce_max(x.tensor, x.axis(op.dim))), x.others(op.dim))
        return pointwise(tf.subtract, x, peak).map(tf.exp), peak

    def logarithm(total: tf.Tensor, peak_a: tf.Tensor, peak_b: tf.Tensor) -> tf.Tensor:
        logs = tf.math.log(tf.maximum(total, _TINY)) + peak_a + peak_b
        return _as_score(tf.where(total < _TINY, tf.constant(LOG_ZERO, tf.float64), logs))

    (a, peak_a), (b, peak_b) = scaled(a), scaled(b)
    return pointwise(logarithm, dot(Dot((op.dim,)), context, a, b), peak_a, peak_b)


def _precise(context: Context, x: Named, dim: Dim, padding: float) -> Named:
    """Sums of probabilities over a whole sequence need the range and the digits of float64."""
    return context.fill_padding(context.expand(x, [dim]), [dim], padding).map(lambda x: tf.cast(x, tf.float64))


def _as_score(x: tf.Tensor) -> tf.Tensor:
    return tf.maximum(tf.cast(x, tf.float32), LOG_ZERO)


@lowers(EditDistance)
def _edit_distance(op: EditDistance, context: Context, first: Named, second: Named) -> Named:
    batch = union([first.others(op.first), second.others(op.second), (batch_dim,)])
    a, b = _label_sequences(context, first, op.first, batch), _label_sequences(context, second, op.second, batch)
    distances = edit_distance(*a, *b) if context.xla else tf.edit_distance(_sparse(*a), _sparse(*b), normalize=False)
    return context.ungrouped(tf.cast(distances, tf.float32), batch)


def _sparse(labels: tf.Tensor, lengths: tf.Tensor) -> tf.SparseTensor:
    places = tf.where(tf.sequence_mask(lengths, tf.shape(labels)[1]))
    return tf.SparseTensor(places, tf.gather_nd(labels, places), tf.maximum(tf.shape(labels, tf.int64), 1))


def _label_sequences(context: Context, labels: Named, dim: Dim, batch: Sequence[Dim]) -> tuple[tf.Tensor, tf.Tensor]:
    values = context.grouped(context.fill_padding(labels, [dim]), batch, [dim])
    return tf.cast(values, tf.int32), context.grouped(context.lengths(dim), batch)
