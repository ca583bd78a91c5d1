from collections.abc import Sequence

import tensorflow as tf

from recipe.returnn.backend.context import Context, lowers
from recipe.returnn.backend.kernels.ctc import ctc_loss
from recipe.returnn.backend.kernels.edit_distance import edit_distance
from recipe.returnn.backend.kernels.lstm import lstm, lstm_step
from recipe.returnn.backend.named import Named
from recipe.returnn.dims import Dim, batch_dim
from recipe.returnn.graph.ops.sequences import Ctc, EditDistance, Lstm
from recipe.returnn.graph.types import union


@lowers(Lstm)
def _lstm(op: Lstm, context: Context, x: Named, weights: Named, h: Named, c: Named) -> tuple[Named, ...]:
    time = () if op.axis is None else (op.axis,)
    batch = union([x.others(op.gates, *time), h.others(op.hidden), c.others(op.hidden)])
    inputs = context.grouped(x, *([dim] for dim in time), batch, [op.gates])
    matrix = weights.aligned((op.hidden, op.gates))
    state = (context.grouped(part, batch, [op.hidden]) for part in (h, c))
    results = (lstm if time else lstm_step)(inputs, matrix, *state, order=op.order)
    return tuple(context.ungrouped(result, (*time, *batch, op.hidden)) for result in results)


@lowers(Ctc)
def _ctc(op: Ctc, context: Context, logits: Named, labels: Named) -> tuple[Named, ...]:
    batch = union([logits.others(op.frames, op.classes), labels.others(op.positions), (batch_dim,)])
    results = ctc_loss(
        context.grouped(logits, batch, [op.frames], [op.classes]),
        context.grouped(context.lengths(op.frames), batch),
        *_label_sequences(context, labels, op.positions, batch),
    )
    return tuple(context.ungrouped(result, batch) for result in results)


@lowers(EditDistance)
def _edit_distance(op: EditDistance, context: Context, first: Named, second: Named) -> Named:
    batch = union([first.others(op.first), second.others(op.second), (batch_dim,)])
    sequences = (
        *_label_sequences(context, first, op.first, batch),
        *_label_sequences(context, second, op.second, batch),
    )
    return context.ungrouped(tf.cast(edit_distance(*sequences), tf.float32), batch)


def _label_sequences(context: Context, labels: Named, dim: Dim, batch: Sequence[Dim]) -> tuple[tf.Tensor, tf.Tensor]:
    values = context.grouped(context.fill_padding(labels, [dim]), batch, [dim])
    return tf.cast(values, tf.int32), context.grouped(context.lengths(dim), batch)
