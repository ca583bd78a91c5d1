import tensorflow as tf

from recipe.returnn.backend.context import Context, lowers
from recipe.returnn.backend.named import Named
from recipe.returnn.graph.ops.fourier import Rfft


@lowers(Rfft)
def _rfft(op: Rfft, context: Context, x: Named) -> Named:
    others = x.others(op.samples)
    frames = context.grouped(x, others, [op.samples])
    return context.ungrouped(tf.signal.rfft(frames, [op.size]), (*others, op.bins))
