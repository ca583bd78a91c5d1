"""The training step on a CPU whose cores share the batch."""

from functools import cached_property
from typing import Any

import tensorflow as tf

from recipe.base.garbage_collection import without_full_collections
from recipe.returnn.backend import Model
from recipe.returnn.backend.context import Share
from recipe.returnn.backend.feed import Feed
from recipe.returnn.run.evaluate import traced_sums
from recipe.returnn.run.train.optimization.optimizer import Optimizer
from recipe.returnn.run.train.optimization.steps import Steps, apply, dense


class SharedSteps(Steps):
    """Each core computes the gradients of its share. A second function adds them up and updates the weights.

    Tensors pass between the two in an `Optional`, which holds any number of them without a copy. Passing hundreds one
    by one would take Python milliseconds.
    """

    def __init__(self, model: Model, optimizer: Optimizer) -> None:
        super().__init__(model, optimizer)
        signature = [self._signature(), tf.TensorSpec((), tf.int64)]
        if shared := model.shared(self._differentiate, signature, model.network.training_tensors(), train=True):
            self._shared, self._traced_train = shared, self._train_shared

    def _train_shared(self, feed: Feed, step: Any, learning_rate: Any) -> tuple[tf.Tensor, Any]:
        gradients, totals = zip(*(result for _, result in self._shared(feed, step)), strict=True)
        if idle := self._model.cores - len(gradients):
            gradients += (tf.raw_ops.ZerosLike(x=gradients[0]),) * idle
        return self._traced_update(gradients, totals[0], step, learning_rate)

    @without_full_collections()
    def _differentiate(self, feed: Feed, step: tf.Tensor, *, share: Share) -> tuple[tf.Tensor, tf.Tensor]:
        variables = dict(self._optimizer.variables)
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(variables)
            result = self._model.evaluate(feed, train=True, step=step, errors=False, share=share)
        # All shares have the whole batch's objective, which must count once. The others get their part at the sums.
        weight = tf.cast(share.index == 0, tf.float32)
        gradients = dense(tape.gradient(result.objective, variables, output_gradients=weight))
        totals = result.objective, result.updates, traced_sums(result, errors=False)
        self._specs = tf.nest.map_structure(tf.TensorSpec.from_tensor, (gradients, totals))
        return _packed(gradients), _packed(totals)

    @cached_property
    def _traced_update(self) -> Any:
        packed = tf.TensorSpec((), tf.variant)
        specs = (packed,) * self._model.cores, packed, tf.TensorSpec((), tf.int64), tf.TensorSpec((), tf.float32)
        return tf.function(self._update, input_signature=specs, autograph=False)

    @without_full_collections()
    def _update(self, shares: Any, totals: tf.Tensor, step: tf.Tensor, rate: tf.Tensor) -> tuple[tf.Tensor, Any]:
        parts = [_unpacked(share, self._specs[0]) for share in shares]
        gradients = {name: tf.add_n([part[name] for part in parts]) for name in parts[0]}
        objective, statistics, sums = _unpacked(totals, self._specs[1])
        return apply(self._model, self._optimizer, objective, gradients, statistics, step, rate), sums


def _packed(tensors: Any) -> tf.Tensor:
    return tf.raw_ops.OptionalFromValue(components=tf.nest.flatten(tensors))


def _unpacked(packed: tf.Tensor, specs: Any) -> Any:
    types, shapes = zip(*((spec.dtype, spec.shape) for spec in tf.nest.flatten(specs)), strict=True)
    tensors = tf.raw_ops.OptionalGetValue(optional=packed, output_types=types, output_shapes=shapes)
    return tf.nest.pack_sequence_as(specs, tensors)
