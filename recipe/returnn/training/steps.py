"""The traced steps of training and evaluation. Each is traced once, for all batch shapes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from recipe.returnn.backend import Model
from recipe.returnn.backend.checks import network_errors
from recipe.returnn.data.batching import Batch
from recipe.returnn.errors import BoulderError
from recipe.returnn.training.optimizer import Optimizer, only_if
from recipe.returnn.training.scores import Sums


class Steps:
    """`keys` are the inputs that the losses need. Without an optimiser it can only evaluate."""

    def __init__(self, model: Model, keys: Sequence[str], optimizer: Optimizer | None = None) -> None:
        self._model, self._keys, self._optimizer = model, keys, optimizer
        inputs = model.signature(keys)
        scalars = [tf.TensorSpec((), tf.int64), tf.TensorSpec((), tf.float32)]
        self._traced_train = tf.function(self._train, input_signature=[inputs, *scalars], autograph=False)
        self._traced_evaluate = tf.function(self._evaluate, input_signature=[inputs], autograph=False)

    def feed(self, batch: Batch) -> Any:
        return self._model.feed(batch, self._keys)

    def train(self, feed: Any, *, step: int, learning_rate: float) -> Sums | None:
        """None if the batch's loss or gradient wasn't finite, in which case nothing of it was used."""
        with network_errors():
            used, sums = self._traced_train(feed, np.int64(step), np.float32(learning_rate))
        return _to_python(sums) if used else None

    def evaluate(self, feed: Any) -> Sums:
        with network_errors():
            return _to_python(self._traced_evaluate(feed))

    def _train(self, feed: Any, step: tf.Tensor, learning_rate: tf.Tensor) -> tuple[tf.Tensor, Any]:
        assert self._optimizer is not None
        variables = dict(self._optimizer.variables)
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(variables)
            result = self._model.evaluate(feed, train=True, step=step, errors=False)
        gradients = {
            name: tf.convert_to_tensor(gradient)  # An embedding's gradient comes as slices.
            for name, gradient in tape.gradient(result.objective, variables).items()
            if gradient is not None
        }
        if not gradients:
            raise BoulderError("no loss has a gradient for any trainable parameter")
        finite = [tf.reduce_all(tf.math.is_finite(value)) for value in (result.objective, *_floats(result.updates))]
        used = self._optimizer.step(gradients, usable=tf.reduce_all(finite), learning_rate=learning_rate, step=step)

        def assign_statistics() -> None:
            for name, value in result.updates.items():
                self._model.variables[name].assign(value, read_value=False)

        if result.updates:
            only_if(used, assign_statistics)
        return used, _sums(result)

    def _evaluate(self, feed: Any) -> Any:
        return _sums(self._model.evaluate(feed, train=False, step=tf.constant(0, tf.int64), errors=True))


def _floats(tensors: Mapping[str, tf.Tensor]) -> list[tf.Tensor]:
    return [tensor for tensor in tensors.values() if tensor.dtype.is_floating]


def _sums(result: Any) -> dict[str, dict[str, tf.Tensor]]:
    return {kind: dict(getattr(result, kind)) for kind in ("losses", "errors", "counts", "skipped")}


def _to_python(sums: Mapping[str, Mapping[str, tf.Tensor]]) -> Sums:
    return Sums(**{kind: {layer: float(value) for layer, value in values.items()} for kind, values in sums.items()})
