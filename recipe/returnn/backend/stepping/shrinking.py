"""Searching with only the sequences that have not ended."""

from collections.abc import Sequence
from copy import copy
from typing import Any

import tensorflow as tf

from recipe.returnn.backend.named import Named
from recipe.returnn.backend.stepping.while_loop import Tensors, WhileLoop, repeat
from recipe.returnn.dims import batch_dim
from recipe.returnn.graph.core import Op
from recipe.returnn.graph.ops.loops import History, Loop
from recipe.returnn.graph.ops.sources import Random


class ShrinkingLoop(WhileLoop):
    """A search that drops each sequence from its batch once all of that sequence's hypotheses have ended."""

    places: tf.Tensor  # for each sequence of the whole batch, its row in the shrunk one

    @staticmethod
    def applies_to(op: Loop, inputs: Sequence[Named]) -> bool:
        """Whether the loop is a beam search whose steps give the same results on any part of the batch."""

        def needs_whole_batch(op: Op) -> bool:
            return op.stepwise or isinstance(op, Random) or (bool(op.defines()) and not isinstance(op, History))

        dims = [dim for x in inputs for dim in x.dims]
        if op.done is None or op.axis in dims or op.batch(dims) != (batch_dim,):
            return False
        return bool(op.beams) and not any(needs_whole_batch(node.op) for node in op.body)

    def _all_steps(self, state: tuple, shapes: tuple) -> tuple:
        dims = self.op.dynamic_dims()

        def until_one_ends(
            index: tf.Tensor, lengths: tf.Tensor, carried: Tensors, caches: Tensors, *rest: Any
        ) -> tuple:
            *recorded, rows = rest
            going_on = index < tf.maximum(lengths, 1)
            kept = tf.where(tf.gather(going_on, rows))[:, 0]
            rows, carried, caches = tf.nest.map_structure(lambda x: tf.gather(x, kept), (rows, carried, caches))
            part = copy(self)
            part.context = self.context.of_rows(rows, dims)
            part.invariants = {key: x.picked(batch_dim, rows) for key, x in self.invariants.items()}
            part.places = tf.maximum(tf.cumsum(tf.cast(going_on, tf.int32)) - 1, 0)
            state = (index, tf.gather(lengths, rows), carried, caches, *recorded)
            index, own_lengths, *others = repeat(part._step, state, shapes, until=tf.reduce_min)
            return index, tf.where(going_on, part._for_whole_batch(own_lengths), lengths), *others, rows

        rows = self.context.range(batch_dim).tensor
        return repeat(until_one_ends, (*state, rows), (*shapes, tf.TensorShape([None])), until=tf.reduce_max)[:-1]

    def _for_whole_batch(self, result: tf.Tensor) -> tf.Tensor:
        """A dropped sequence gets another's values as its padding."""
        return tf.gather(result, self.places)
