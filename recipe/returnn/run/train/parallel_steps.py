"""The steps of a team of replicas. Each replica takes a share of the batch, and all apply the summed gradient."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from recipe.returnn.backend import Model
from recipe.returnn.data.batching import prefetched
from recipe.returnn.run.config.options import Config
from recipe.returnn.run.loader import Loader
from recipe.returnn.run.train.optimizer import Optimizer
from recipe.returnn.run.train.replicas import Team
from recipe.returnn.run.train.steps import Steps, apply, dense, sums_of


class _Part(NamedTuple):
    """What a replica gets of a batch. `fraction` is its share of the sequences."""

    feed: Any
    first_row: Any
    fraction: Any


class ParallelSteps(Steps):
    """`model` and `optimizer` are the first replica's. The others start as copies, and get the same updates."""

    def __init__(self, team: Team, config: Config, model: Model, optimizer: Optimizer) -> None:
        self._team, self._replicas = team, [(model, optimizer)]
        for device in team.devices[1:]:
            with tf.device(device):
                copy = Model(config.network, model.seed, model.precision)
                copy.set_params(model.get_params())
                variables = {name: copy.variables[name] for name in optimizer.variables}
                own = Optimizer(variables, config.update_rule, config.options)
                own.set_state(optimizer.get_state())
            self._replicas.append((copy, own))
        super().__init__(model, config.network.required_inputs(), optimizer)

    def feeds(self, loader: Loader, plan: Sequence[np.ndarray]) -> Iterator[tuple[np.ndarray, Any]]:
        def parts(indices: np.ndarray) -> list[_Part]:
            # A replica without sequences must still take part in the sums. It gets one that counts for nothing.
            return [
                _Part(
                    self.feed(loader.collate(share.indices if len(share.indices) else indices[:1])),
                    np.int32(share.first_row if len(share.indices) else 0),
                    np.float32(len(share.indices) / len(indices)),
                )
                for share in self._team.own_shares(indices)
            ]

        return prefetched(parts, plan)

    def _signature(self) -> Any:
        part = _Part(super()._signature(), tf.TensorSpec((), tf.int32), tf.TensorSpec((), tf.float32))
        return [part] * len(self._replicas)

    def _train(self, feed: Any, step: tf.Tensor, learning_rate: tf.Tensor) -> tuple[tf.Tensor, Any]:
        return self._team.run(lambda number: self._train_replica(number, feed[number], step, learning_rate))

    def _train_replica(
        self, number: int, part: _Part, step: tf.Tensor, learning_rate: tf.Tensor
    ) -> tuple[tf.Tensor, Any]:
        model, optimizer = self._replicas[number]
        variables = dict(optimizer.variables)
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(variables)
            result = model.evaluate(part.feed, train=True, step=step, errors=False, first_row=part.first_row)
            with tape.stop_recording():
                sums = self._total(sums_of(result, errors=False), part)
            # The replicas' objectives add up to that of the whole batch, with its counts and with L2 once.
            objective = result.penalty / self._team.size
            for name, value in result.losses.items():
                loss = model.network.losses[name]
                divisor = tf.maximum(sums["counts"][name], 1) if loss.normalized else 1
                objective += value * (tf.sign(part.fraction) * loss.scale / divisor)
        gradients = dense(tape.gradient(objective, variables))
        statistics = {name: value * part.fraction for name, value in result.updates.items()}
        objective, gradients, statistics = self._team.sum((objective, gradients, statistics))
        return apply(model, optimizer, objective, gradients, statistics, step, learning_rate), sums

    def _evaluate(self, feed: Any) -> Any:
        def evaluate(number: int) -> Any:
            model, part = self._replicas[number][0], feed[number]
            step = tf.constant(0, tf.int64)
            result = model.evaluate(part.feed, train=False, step=step, errors=True, first_row=part.first_row)
            return self._total(sums_of(result, errors=True), part)

        return self._team.run(evaluate)

    def _total(self, sums: Any, part: _Part) -> Any:
        own = tf.stack([tf.cast(value, tf.float32) for value in tf.nest.flatten(sums)])
        return tf.nest.pack_sequence_as(sums, tf.unstack(self._team.sum(tf.where(part.fraction > 0, own, 0.0))))
