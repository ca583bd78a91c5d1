"""The data-parallel steps through XLA.

Each replica computes its gradients by itself, and only the sums are traced for all together. So replicas may differ in
their shapes, or in whether they compile, and still take part in the same collective ops.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import tensorflow as tf

from recipe.returnn.backend import Model
from recipe.returnn.backend.checks import network_errors
from recipe.returnn.backend.compilation import CompiledFunction, Launch
from recipe.returnn.checkpoints.scores import Sums
from recipe.returnn.run.config.options import Config, TrainOptions
from recipe.returnn.run.evaluate import CompiledEvaluator
from recipe.returnn.run.loader import Loader
from recipe.returnn.run.train.distribution.replicas import Replicas
from recipe.returnn.run.train.distribution.steps import ReplicatedSteps
from recipe.returnn.run.train.optimization.compiled_steps import StepParts
from recipe.returnn.run.train.optimization.optimizer import Optimizer


class CompiledReplicatedSteps(ReplicatedSteps):
    """The compiled steps on several devices. A feed has each replica's part of the batch, and their capacities."""

    def __init__(self, replicas: Replicas, config: Config[TrainOptions], model: Model, optimizer: Optimizer) -> None:
        super().__init__(replicas, config, model, optimizer)
        self._parts, self._evaluator = StepParts(model, optimizer, replicas.count), CompiledEvaluator(model)
        self._normalized = [name for name, loss in model.network.losses.items() if loss.normalized]
        self._counts = tf.function(self._whole_counts, input_signature=[self._signature()], autograph=False)
        self._sum_and_update: Callable[..., tuple] | None = None
        self._sum = tf.function(self._summed, autograph=False)
        self._threads = ThreadPoolExecutor(len(self._copies), "replica")

    def feeds(self, loader: Loader, plan: Sequence[np.ndarray]) -> Iterator[tuple[np.ndarray, Any]]:
        for indices, parts in super().feeds(loader, plan):
            yield indices, (parts, [loader.capacity(part.feed, self._replicas.count) for part in parts])

    def launch(self, feed: Any, *, step: int, learning_rate: float) -> Callable[[], Sums | None]:
        with network_errors():
            counts = self._counts(feed[0]) if self._normalized else {}
        arguments = [(np.int64(step), part.first_row, part.fraction, counts) for part in feed[0]]
        launches = self._on_each(self._parts.gradients, feed, arguments)
        vectors, passed = [launch.results for launch in launches], [launch.passed for launch in launches]
        self._sum_and_update = self._sum_and_update or self._traced_update(vectors)
        used, sums = self._sum_and_update(vectors, passed, np.int64(step), np.float32(learning_rate))
        return self._parts.result(used, sums, launches)

    def launch_evaluation(self, feed: Any) -> Callable[[], Sums]:
        launches = self._on_each(self._evaluator.sums, feed, [(part.first_row,) for part in feed[0]])
        total = self._sum([launch.results for launch in launches], [part.fraction for part in feed[0]])
        return self._evaluator.result(total, launches)

    def _on_each(self, function: CompiledFunction, feed: Any, arguments: Sequence[tuple]) -> list[Launch]:
        def run(number: int) -> Launch:
            with tf.device(self._replicas.devices[number]):
                return function(self._copies[number][0], feed[0][number].feed, feed[1][number], *arguments[number])

        return list(self._threads.map(run, range(len(self._copies))))

    def _whole_counts(self, parts: Any) -> dict[str, tf.Tensor]:
        """What normalised losses are divided by. That needs only lengths as a rule, and TensorFlow prunes the rest."""

        def counts(number: int) -> dict[str, tf.Tensor]:
            model, part = self._copies[number][0], parts[number]
            return self._total(model.counts(part.feed, self._normalized), part)

        return self._replicas.run(counts)

    def _summed(self, vectors: Sequence[tf.Tensor], fractions: Sequence[tf.Tensor]) -> tf.Tensor:
        return self._replicas.run(
            lambda number: self._replicas.sum(tf.where(fractions[number] > 0, vectors[number], 0))
        )

    def _traced_update(self, vectors: Sequence[tf.Tensor]) -> Callable[..., tuple]:
        updates = []
        for device, (model, optimizer), vector in zip(self._replicas.devices, self._copies, vectors, strict=True):
            with tf.device(device):
                updates.append(self._parts.update(model, optimizer, vector))

        def update(vectors: Sequence[tf.Tensor], passed: Sequence[tf.Tensor], *others: tf.Tensor) -> tuple:
            def on_replica(number: int) -> tuple:
                totals = self._replicas.sum((vectors[number], tf.where(passed[number], 0.0, 1.0)))
                return updates[number](*totals, *others)

            return self._replicas.run(on_replica)

        return tf.function(update, autograph=False)
