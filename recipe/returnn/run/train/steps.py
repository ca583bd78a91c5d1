"""The traced steps of training and evaluation. Each is traced once, for all batch shapes."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from recipe.base.errors import BoulderError
from recipe.base.garbage_collection import without_full_collections
from recipe.returnn.backend import Model
from recipe.returnn.backend.checks import network_errors
from recipe.returnn.backend.model import Evaluation
from recipe.returnn.checkpoints.scores import Sums
from recipe.returnn.data.batching import Batch
from recipe.returnn.run.loader import Loader
from recipe.returnn.run.train.optimizer import Optimizer, Tensors, only_if


class Steps:
    """`keys` are the inputs that the losses need. Without an optimiser it can only evaluate."""

    def __init__(self, model: Model, keys: Sequence[str], optimizer: Optimizer | None = None) -> None:
        self._model, self._keys, self._optimizer = model, keys, optimizer
        inputs = self._signature()
        scalars = [tf.TensorSpec((), tf.int64), tf.TensorSpec((), tf.float32)]
        self._traced_train = tf.function(self._train, input_signature=[inputs, *scalars], autograph=False)
        self._traced_evaluate = tf.function(self._evaluate, input_signature=[inputs], autograph=False)

    def feed(self, batch: Batch) -> Any:
        return self._model.feed(batch, self._keys)

    def feeds(self, loader: Loader, plan: Sequence[np.ndarray]) -> Iterator[tuple[np.ndarray, Any]]:
        """The indices of each batch, and what `train` and `evaluate` take for it."""
        return loader.batches(plan, self.feed)

    def train(self, feed: Any, *, step: int, learning_rate: float) -> Sums | None:
        """None if the batch's loss or gradient wasn't finite, in which case nothing of it was used."""
        with network_errors():
            used, sums = self._traced_train(feed, np.int64(step), np.float32(learning_rate))
        return _to_python(sums) if used else None

    def evaluate(self, feed: Any) -> Sums:
        with network_errors():
            return _to_python(self._traced_evaluate(feed))

    def _signature(self) -> Any:
        return self._model.signature(self._keys)

    @without_full_collections()
    def _train(self, feed: Any, step: tf.Tensor, learning_rate: tf.Tensor) -> tuple[tf.Tensor, Any]:
        assert self._optimizer is not None
        variables = dict(self._optimizer.variables)
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(variables)
            result = self._model.evaluate(feed, train=True, step=step, errors=False)
        gradients = dense(tape.gradient(result.objective, variables))
        used = apply(self._model, self._optimizer, result.objective, gradients, result.updates, step, learning_rate)
        return used, sums_of(result, errors=False)

    def _evaluate(self, feed: Any) -> Any:
        result = self._model.evaluate(feed, train=False, step=tf.constant(0, tf.int64), errors=True)
        return sums_of(result, errors=True)


def dense(gradients: Mapping[str, Any]) -> Tensors:
    """Without those that are None. An embedding's gradient comes as slices."""
    tensors = {name: tf.convert_to_tensor(gradient) for name, gradient in gradients.items() if gradient is not None}
    if not tensors:
        raise BoulderError("no loss has a gradient for any trainable parameter")
    return tensors


def apply(
    model: Model,
    optimizer: Optimizer,
    objective: tf.Tensor,
    gradients: Tensors,
    statistics: Tensors,
    step: tf.Tensor,
    learning_rate: tf.Tensor,
) -> tf.Tensor:
    """Updates the weights and the running statistics, unless anything isn't finite. Returns whether it did."""
    values = [value for value in (objective, *statistics.values()) if value.dtype.is_floating]
    usable = tf.reduce_all([tf.reduce_all(tf.math.is_finite(value)) for value in values])
    used = optimizer.step(gradients, usable=usable, learning_rate=learning_rate, step=step)

    def assign_statistics() -> None:
        for name, value in statistics.items():
            model.variables[name].assign(value, read_value=False)

    if statistics:
        only_if(used, assign_statistics)
    return used


def sums_of(result: Evaluation, *, errors: bool) -> dict[str, dict[str, tf.Tensor]]:
    """Even without `errors` a result has those of a loss that is nothing else, which mean nothing in training."""
    kinds = ["losses", "counts", "skipped", *(["errors"] if errors else [])]
    return {kind: dict(getattr(result, kind)) for kind in kinds}


def _to_python(sums: Mapping[str, Tensors]) -> Sums:
    return Sums(**{kind: {layer: float(value) for layer, value in values.items()} for kind, values in sums.items()})
