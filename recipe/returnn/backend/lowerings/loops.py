"""Lowerings of loops and beam search."""

import tensorflow as tf

from recipe.returnn.backend.context import Context, lowers
from recipe.returnn.backend.kernels.scan import scan
from recipe.returnn.backend.named import Named, select
from recipe.returnn.backend.stepping.shrinking import ShrinkingLoop
from recipe.returnn.backend.stepping.while_loop import Tensors, WhileLoop
from recipe.returnn.dims import batch_dim
from recipe.returnn.graph.ops.loops import Backtrack, Loop, StepOf, TopK
from recipe.returnn.graph.types import union


@lowers(Loop)
def _loop(op: Loop, context: Context, limit: Named, *inputs: Named) -> tuple[Named, ...]:
    kind = ShrinkingLoop if ShrinkingLoop.applies_to(op, (limit, *inputs)) else WhileLoop
    return kind(op, context, limit, dict(zip(op.captured, inputs, strict=True))).run()


@lowers(StepOf)
def _step_of(op: StepOf, context: Context, element: Named) -> Named:
    return element


@lowers(TopK)
def _top_k(op: TopK, context: Context, scores: Named) -> tuple[Named, ...]:
    classes, count = op.classes.fixed_size, op.out.fixed_size
    others = union([scores.others(op.beam, op.classes), (batch_dim,)])
    candidates = context.grouped(scores, others, (op.beam, op.classes))
    pairs = op.beam.fixed_size * classes
    if pairs < count:
        candidates = tf.pad(candidates, [[0, 0], [0, count - pairs]], constant_values=tf.float32.min)
    best, places = tf.math.top_k(candidates, count)
    places = tf.minimum(places, pairs - 1)
    results = (best, places // classes, places % classes)
    return tuple(context.ungrouped(result, (*others, op.out)) for result in results)


@lowers(Backtrack)
def _backtrack(op: Backtrack, context: Context, parents: Named) -> Named:
    dims = (op.axis, batch_dim, op.beam)
    steps = context.laid_out(select(context.mask(op.axis), parents, context.range(op.beam)), dims)

    def step(places: tf.Tensor, inputs: Tensors) -> tuple[tf.Tensor, Tensors]:
        return tf.gather(inputs[0], places, batch_dims=1), [places]

    _, (places,) = scan(step, context.laid_out(context.range(op.beam), dims[1:]), [steps], [steps], reverse=True)
    return Named(places, dims)
