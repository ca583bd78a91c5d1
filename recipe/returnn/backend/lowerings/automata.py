"""Lowerings of the sum over an automaton's paths, and of its best path."""

import tensorflow as tf

from recipe.returnn.backend.context import Context, lowers
from recipe.returnn.backend.kernels.automata import Arcs, best_path, full_sum
from recipe.returnn.backend.named import Named
from recipe.returnn.dims import Dim, batch_dim
from recipe.returnn.graph.ops.automata import FIELDS, BestPath, FullSum, PathsOp
from recipe.returnn.graph.scores import LOG_ZERO
from recipe.returnn.graph.types import union


@lowers(FullSum)
def _full_sum(op: FullSum, context: Context, scores: Named, automata: Named) -> tuple[Named, ...]:
    batch = _batch(op, scores, automata)
    losses, feasible, posteriors = full_sum(*_operands(op, context, scores, automata, batch))
    posteriors = context.ungrouped(posteriors, (*batch, op.frames, op.classes))
    return context.ungrouped(losses, batch), context.ungrouped(feasible, batch), posteriors


@lowers(BestPath)
def _best_path(op: BestPath, context: Context, scores: Named, automata: Named) -> tuple[Named, ...]:
    batch = _batch(op, scores, automata)
    path, total = best_path(*_operands(op, context, scores, automata, batch))
    return context.ungrouped(path, (*batch, op.frames)), context.ungrouped(total, batch)


def _batch(op: PathsOp, scores: Named, automata: Named) -> tuple[Dim, ...]:
    return union([scores.others(op.frames, op.classes), automata.others(op.arcs, op.fields), (batch_dim,)])


def _operands(
    op: PathsOp, context: Context, scores: Named, automata: Named, batch: tuple[Dim, ...]
) -> tuple[tf.Tensor, tf.Tensor, Arcs]:
    frames, counts = (context.grouped(context.lengths(dim), batch) for dim in (op.frames, op.arcs))
    table = context.grouped(context.fill_padding(automata, [op.arcs]), batch, [op.arcs], [op.fields])
    *indices, arc_scores = tf.unstack(table, len(FIELDS), axis=2)
    source, target, label = (tf.cast(each, tf.int32) for each in indices)
    arc_scores = tf.where(tf.sequence_mask(counts, tf.shape(table)[1]), arc_scores, LOG_ZERO)
    values = context.grouped(context.fill_padding(scores, [op.frames]), batch, [op.frames], [op.classes])
    return values, frames, Arcs(source, target, label, arc_scores)
