"""The training step on one device."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from recipe.base.errors import BoulderError
from recipe.base.garbage_collection import without_full_collections
from recipe.returnn.backend import Model
from recipe.returnn.backend.checks import network_errors
from recipe.returnn.checkpoints.scores import Sums
from recipe.returnn.run.evaluate import Evaluator, to_sums, traced_sums
from recipe.returnn.run.train.optimization.optimizer import Optimizer, Tensors, only_if


class Steps(Evaluator):
    """The steps that train and evaluate a model. Each is traced once, for all batch shapes."""

    def __init__(self, model: Model, optimizer: Optimizer) -> None:
        super().__init__(model)
        self._optimizer = optimizer
        signature = [self._signature(), tf.TensorSpec((), tf.int64), tf.TensorSpec((), tf.float32)]
        self._traced_train = tf.function(self._train, input_signature=signature, autograph=False)

    def train(self, feed: Any, *, step: int, learning_rate: float) -> Sums | None:
        """Updates the model with a batch. Returns None, and changes nothing, if the loss or gradient isn't finite."""
        return self.launch(feed, step=step, learning_rate=learning_rate)()

    def launch(self, feed: Any, *, step: int, learning_rate: float) -> Callable[[], Sums | None]:
        """Starts `train`, and returns a function that waits for its result. A GPU computes meanwhile."""
        with network_errors():
            used, sums = self._traced_train(feed, np.int64(step), np.float32(learning_rate))
        return lambda: to_sums(sums) if used else None

    @without_full_collections()
    def _train(self, feed: Any, step: tf.Tensor, learning_rate: tf.Tensor) -> tuple[tf.Tensor, Any]:
        variables = dict(self._optimizer.variables)
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(variables)
            result = self._model.evaluate(feed, train=True, step=step, errors=False)
        gradients = dense(tape.gradient(result.objective, variables))
        used = apply(self._model, self._optimizer, result.objective, gradients, result.updates, step, learning_rate)
        return used, traced_sums(result, errors=False)


def dense(gradients: Mapping[str, Any]) -> Tensors:
    """The gradients that are not None, as dense tensors. An embedding's comes as `IndexedSlices`."""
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
