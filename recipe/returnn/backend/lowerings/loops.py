"""Lowerings of a loop's inputs and of beam search. That of the `Loop` itself is in `stepping`."""

from functools import partial
from types import SimpleNamespace

import tensorflow as tf

from recipe.base.errors import NetworkError
from recipe.returnn.backend.context import Context, lowers
from recipe.returnn.backend.kernels.scan import scan
from recipe.returnn.backend.named import Named, select
from recipe.returnn.dims import batch_dim
from recipe.returnn.graph.ops.loops import Backtrack, CombineScores, StepOf, TopK
from recipe.returnn.graph.scores import LOG_ZERO
from recipe.returnn.graph.types import TensorType, union
from recipe.returnn.layers.eval_code.source_data import SourceData


@lowers(StepOf)
def _step_of(op: StepOf, context: Context, element: Named) -> Named:
    return element


@lowers(TopK)
def _top_k(op: TopK, context: Context, scores: Named) -> tuple[Named, ...]:
    classes, count = context.size(op.classes), op.out.fixed_size
    others = union([scores.others(op.beam, op.classes), (batch_dim,)])
    scores = context.fill_padding(scores, [op.classes], tf.float32.min)
    candidates = context.grouped(scores, others, (op.beam, op.classes))
    pairs = op.beam.fixed_size * classes
    if op.classes.is_dynamic or pairs < count:
        candidates = tf.pad(candidates, [[0, 0], [0, tf.maximum(count - pairs, 0)]], constant_values=tf.float32.min)
    best, places = tf.math.top_k(candidates, count)
    places = tf.cast(places, tf.int64)  # With int32, a GPU would hand the arithmetic to the host.
    if op.classes.is_dynamic:
        # An empty place of the beam must not show how long the batch's longest sequence is.
        places, classes = tf.where(best > LOG_ZERO / 10, places, 0), tf.cast(tf.maximum(classes, 1), tf.int64)
    else:
        places = tf.minimum(places, pairs - 1)
    scores, *indices = (context.ungrouped(x, (*others, op.out)) for x in (best, places // classes, places % classes))
    return scores, *(x.map(partial(tf.cast, dtype=tf.int32)) for x in indices)


@lowers(CombineScores)
def _combine_scores(
    op: CombineScores, context: Context, log_probs: Named, scores: Named, ended: Named, step: Named, *others: Named
) -> Named:
    rows, inputs = TensorType(scores.dims).dims, context.node.inputs[4:]

    def as_layer(x: Named, kind: TensorType) -> SimpleNamespace:
        own = [dim for dim in kind.dims if dim not in rows]
        tensor = context.grouped(context.fill_padding(x, own), rows, *([dim] for dim in own))
        data = SourceData(tensor, kind, [batch_dim, *own], lambda dim: context.grouped(context.lengths(dim), rows))
        return SimpleNamespace(output=data)

    sources = [as_layer(x, like.type) for x, like in zip(others, inputs, strict=True)]
    named = sources if op.keys is None else dict(zip(op.keys, sources, strict=True))
    dims = (*rows, op.classes)
    scores_in = context.laid_out(log_probs, dims)
    try:
        result = op.function(
            layer=SimpleNamespace(name=context.layer, explicit_search_sources=named),
            scores_in=scores_in,
            scores_base=context.laid_out(scores, rows)[..., None],
            t=step.tensor,
            end_flags=context.laid_out(ended, rows),
            batch_dim=context.size(batch_dim),
            scores_beam_in=rows[1].size,
            base_beam_in=rows[1].size,
        )
        result = tf.ensure_shape(tf.convert_to_tensor(result, tf.float32), [dim.size for dim in dims])
    except Exception as error:
        cause = "\n".join(f"{type(error).__name__}: {error}".splitlines()[:6])
        raise NetworkError(f"its custom_score_combine failed with {cause}", context.layer) from error
    return Named(result, dims)


@lowers(Backtrack)
def _backtrack(op: Backtrack, context: Context, parents: Named) -> Named:
    dims = (op.axis, batch_dim, op.beam)
    steps = context.laid_out(select(context.mask(op.axis), parents, context.range(op.beam)), dims)

    def step(places: tf.Tensor, inputs: list[tf.Tensor]) -> tuple[tf.Tensor, list[tf.Tensor]]:
        return tf.gather(inputs[0], places, batch_dims=1), [places]

    # As int64, the places stay on a GPU.
    last, steps = (tf.cast(x, tf.int64) for x in (context.laid_out(context.range(op.beam), dims[1:]), steps))
    _, (places,) = scan(step, last, [steps], [steps], reverse=True)
    return Named(tf.cast(places, tf.int32), dims)
