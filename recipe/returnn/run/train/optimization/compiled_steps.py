"""The training step through XLA.

It has two parts. The gradients are compiled for each padded shape, and the update only once. One vector goes from the
first to the second, and replicas sum that in between.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from recipe.returnn.backend import Model
from recipe.returnn.backend.compilation import CompiledFunction, Launch, Packing, compiled_update
from recipe.returnn.backend.feed import Feed
from recipe.returnn.backend.model import Params
from recipe.returnn.checkpoints.scores import Sums
from recipe.returnn.run.evaluate import CompiledEvaluator, Padded, to_sums, traced_sums
from recipe.returnn.run.loader import Loader
from recipe.returnn.run.train.optimization.optimizer import Optimizer
from recipe.returnn.run.train.optimization.steps import Steps, apply, dense


class StepParts:
    """The two parts, for any of `replicas` copies of the model.

    Attributes:
        gradients: Gives the vector. Its arguments are the step, the feed's first row in the whole batch, its fraction
            of that batch's sequences, and by loss the whole batch's count, where that isn't the feed's own.
        vector: How the objective, the gradients, the statistics and the sums are packed into that.
    """

    def __init__(self, model: Model, optimizer: Optimizer, replicas: int = 1) -> None:
        self._model, self._trained, self._replicas = model, list(optimizer.variables), replicas
        self.vector, self._sums = Packing(), Packing()
        self.gradients = CompiledFunction("the training step", self._gradients, self.vector.unpack)

    def _gradients(
        self,
        params: Params,
        feed: Feed,
        step: tf.Tensor,
        first_row: tf.Tensor,
        fraction: tf.Tensor,
        counts: Mapping[str, tf.Tensor],
    ) -> tf.Tensor:
        model, trained = self._model, {name: params[name] for name in self._trained}
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(trained)
            result = model.evaluate(feed, train=True, step=step, first_row=first_row, params=params)
            objective = result.share_of_objective(model.network, counts, self._replicas, fraction)
        sums = traced_sums(result, errors=False)
        return self.vector.pack(
            {
                "objective": objective,
                "gradients": dense(tape.gradient(objective, trained)),
                "statistics": {name: value * fraction for name, value in result.updates.items()},
                "sums": tf.nest.map_structure(lambda x: tf.where(fraction > 0, x, tf.zeros_like(x)), sums),
            }
        )

    def update(self, model: Model, optimizer: Optimizer, vector: tf.Tensor) -> Callable[..., tuple]:
        """The second part, to call within a trace. `vector` is one that the first part gave.

        It takes a vector, the number of replicas whose checks failed, the step and the learning rate. It returns
        whether it used the batch, and the sums.
        """

        def update(vector: tf.Tensor, failed: tf.Tensor, step: tf.Tensor, learning_rate: tf.Tensor) -> tuple:
            parts = self.vector.unpack(vector)
            objective = tf.where(failed > 0, np.nan, parts["objective"])
            used = apply(model, optimizer, objective, parts["gradients"], parts["statistics"], step, learning_rate)
            return used, self._sums.pack(parts["sums"])

        # XLA would draw other noise from the same seed.
        if not self.gradients.is_compiled or optimizer.adds_noise:
            return update
        # The step before 0 ends a round of accumulation, whatever its length.
        trial = vector, tf.constant(0.0), tf.constant(-1, tf.int64), tf.constant(1e-2)
        return compiled_update("the update", update, [*model.variables.values(), *optimizer.state_variables], *trial)

    def result(self, used: tf.Tensor, sums: tf.Tensor, launches: Sequence[Launch]) -> Callable[[], Sums | None]:
        """A function that waits for a step, and gives its sums or None."""

        def wait() -> Sums | None:
            if used:
                return to_sums(self._sums.unpack(sums.numpy()))
            for launch in launches:
                launch.check()
            return None

        return wait


class CompiledSteps(Steps):
    """The compiled steps on one device. They take a `Padded` feed."""

    def __init__(self, model: Model, optimizer: Optimizer) -> None:
        super().__init__(model, optimizer)
        self.parts, self._evaluator = StepParts(model, optimizer), CompiledEvaluator(model)
        self._update: Callable[..., tuple] | None = None
        self._whole_batch = tf.constant(0), tf.constant(1.0), dict[str, tf.Tensor]()

    def feeds(self, loader: Loader, plan: Sequence[np.ndarray]) -> Iterator[tuple[np.ndarray, Any]]:
        return self._evaluator.feeds(loader, plan)

    def launch_evaluation(self, feed: Padded) -> Callable[[], Sums]:
        return self._evaluator.launch_evaluation(feed)

    def launch(self, feed: Padded, *, step: int, learning_rate: float) -> Callable[[], Sums | None]:
        launch = self.parts.gradients(self._model, *feed, np.int64(step), *self._whole_batch)
        if self._update is None:
            update = self.parts.update(self._model, self._optimizer, launch.results)
            self._update = tf.function(
                lambda vector, passed, *others: update(vector, tf.where(passed, 0.0, 1.0), *others), autograph=False
            )
        used, sums = self._update(launch.results, launch.passed, np.int64(step), np.float32(learning_rate))
        return self.parts.result(used, sums, [launch])
