"""The data-parallel steps. Each replica takes a share of the batch, and all apply the summed gradient."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from recipe.returnn.backend import Model
from recipe.returnn.backend.devices import on_device
from recipe.returnn.run.config.options import Config, TrainOptions
from recipe.returnn.run.evaluate import traced_sums
from recipe.returnn.run.loader import Loader
from recipe.returnn.run.train.distribution.replicas import Replicas
from recipe.returnn.run.train.optimization.optimizer import Optimizer
from recipe.returnn.run.train.optimization.steps import Steps, apply, dense


class _Part(NamedTuple):
    """What a replica gets of a batch. `fraction` is its share of the sequences."""

    feed: Any
    first_row: Any
    fraction: Any


class ReplicatedSteps(Steps):
    """The steps on several devices. `model` and `optimizer` are the first replica's. The others get copies."""

    def __init__(self, replicas: Replicas, config: Config[TrainOptions], model: Model, optimizer: Optimizer) -> None:
        self._replicas, self._copies = replicas, [(model, optimizer)]
        for device in replicas.devices[1:]:
            with tf.device(device):
                copy = Model(config.network, model.seed, model.precision, recompute=model.recompute)
                copy.set_params(model.get_params())
                variables = {name: copy.variables[name] for name in optimizer.variables}
                own = Optimizer(variables, config.options.update_rule, config.options, config.options.random_seed)
                own.set_state(optimizer.get_state())
            self._copies.append((copy, own))
        super().__init__(model, optimizer)

    def feeds(self, loader: Loader, plan: Sequence[np.ndarray]) -> Iterator[tuple[np.ndarray, Any]]:
        def parts(indices: np.ndarray) -> list[_Part]:
            # A replica without sequences must still take part in the sums. It gets one that counts for nothing.
            return [
                _Part(
                    on_device(self.feed(loader.collate(share.indices if len(share.indices) else indices[:1])), device),
                    np.int32(share.first_row if len(share.indices) else 0),
                    np.float32(len(share.indices) / len(indices)),
                )
                for share, device in zip(self._replicas.own_shares(indices), self._replicas.devices, strict=True)
            ]

        return loader.prepared(plan, parts)

    def _signature(self) -> Any:
        part = _Part(super()._signature(), tf.TensorSpec((), tf.int32), tf.TensorSpec((), tf.float32))
        return [part] * len(self._copies)

    def _train(self, feed: Any, step: tf.Tensor, learning_rate: tf.Tensor) -> tuple[tf.Tensor, Any]:
        return self._replicas.run(lambda number: self._train_replica(number, feed[number], step, learning_rate))

    def _train_replica(
        self, number: int, part: _Part, step: tf.Tensor, learning_rate: tf.Tensor
    ) -> tuple[tf.Tensor, Any]:
        model, optimizer = self._copies[number]
        variables = dict(optimizer.variables)
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(variables)
            result = model.evaluate(part.feed, train=True, step=step, errors=False, first_row=part.first_row)
            with tape.stop_recording():
                sums = self._total(traced_sums(result, errors=False), part)
            objective = result.share_of_objective(model.network, sums["counts"], self._replicas.count, part.fraction)
        gradients = dense(tape.gradient(objective, variables))
        statistics = {name: value * part.fraction for name, value in result.updates.items()}
        objective, gradients, statistics = self._replicas.sum((objective, gradients, statistics))
        return apply(model, optimizer, objective, gradients, statistics, step, learning_rate), sums

    def _evaluate(self, feed: Any, share: object = None) -> Any:
        def evaluate(number: int) -> Any:
            model, part = self._copies[number][0], feed[number]
            step = tf.constant(0, tf.int64)
            result = model.evaluate(part.feed, train=False, step=step, errors=True, first_row=part.first_row)
            return self._total(traced_sums(result, errors=True), part)

        return self._replicas.run(evaluate)

    def _total(self, sums: Any, part: _Part) -> Any:
        own = tf.stack([tf.cast(value, tf.float32) for value in tf.nest.flatten(sums)])
        return tf.nest.pack_sequence_as(sums, tf.unstack(self._replicas.sum(tf.where(part.fraction > 0, own, 0.0))))
