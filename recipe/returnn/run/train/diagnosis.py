"""Where in the network, and in which sequences, a batch's loss or gradient stopped being finite."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from recipe.returnn.backend import Model
from recipe.returnn.backend.named import Named
from recipe.returnn.dims import batch_dim
from recipe.returnn.graph.core import Node, Tensor, ancestors
from recipe.returnn.graph.ops.sources import Constant, Input, Param
from recipe.returnn.run.loader import Loader
from recipe.returnn.run.train.distribution.replicas import Share

_FINITE, _INFINITE, _NAN = range(3)
_States = dict[Tensor, np.ndarray]  # one of those states for each sequence, or one for a tensor without a batch dim


class _Origin(NamedTuple):
    place: str
    states: np.ndarray


class Diagnosis:
    """Runs a batch again and inspects every value and gradient. It is traced only when a batch first needs it."""

    def __init__(self, model: Model) -> None:
        self._model, self._keys = model, model.network.required_inputs()
        self._tensors: list[Tensor] = []
        self._losses: list[Tensor] = []
        signature = [model.signature(self._keys), tf.TensorSpec((), tf.int64), tf.TensorSpec((), tf.int32)]
        self._traced = tf.function(self._inspect, input_signature=signature, autograph=False)

    def explain(self, loader: Loader, shares: Sequence[Share], step: int) -> str:
        """Sentences for the log that name the first layer that isn't finite, and the sequences affected."""
        places: dict[str, list[int]] = {}
        with suppress(tf.errors.ResourceExhaustedError):  # It takes more memory than the step did.
            for share in shares:
                if len(share.indices) and (origin := self._origin(loader, share, step)):
                    affected = np.broadcast_to(origin.states != _FINITE, share.indices.shape)
                    places.setdefault(origin.place, []).extend(share.indices[affected])
        if not places:
            places["No single layer was found at fault"] = [index for share in shares for index in share.indices]
        return " ".join(f"{place}. The sequences are {loader.describe(np.array(at))}." for place, at in places.items())

    def _origin(self, loader: Loader, share: Share, step: int) -> _Origin | None:
        feed = self._model.feed(loader.collate(share.indices), self._keys)
        values, gradients = (
            dict(zip(self._tensors, map(np.asarray, states), strict=True))
            for states in self._traced(feed, np.int64(step), np.int32(share.first_row))
        )
        return self._in_values(values) or _in_gradients(gradients)

    def _inspect(self, feed: Any, step: tf.Tensor, first_row: tf.Tensor) -> tuple[list[tf.Tensor], list[tf.Tensor]]:
        with tf.GradientTape() as tape:
            result = self._model.evaluate(feed, train=True, step=step, first_row=first_row)
        values = {x: value for x, value in result.values.items() if value.tensor.dtype.is_floating}
        self._tensors = list(values)
        self._losses = [result.optimized[loss.value] for loss in self._model.network.losses.values() if loss.value]
        gradients = tape.gradient(result.objective, [value.tensor for value in values.values()])
        # The optimiser takes the norm, so a gradient whose square overflows is as bad as an infinite one.
        squares = [
            Named(tf.constant(0.0)) if gradient is None else Named(tf.square(gradient), value.dims)
            for gradient, value in zip(gradients, values.values(), strict=True)
        ]
        return list(map(_states, values.values())), list(map(_states, squares))

    def _in_values(self, values: _States) -> _Origin | None:
        """The origin in the forward pass. An infinity, as in a mask, counts only if it leads to a NaN or the loss."""
        ends = [x for x, states in values.items() if (states == _NAN).any()]
        ends += [x for x in self._losses if x in values and values[x].any()]

        def not_finite(node: Node) -> list[Tensor]:
            return [x for x in node.outputs if x in values and values[x].any() and not isinstance(node.op, Constant)]

        if not (chain := ancestors(ends[:1], where=lambda node: bool(not_finite(node)))):
            return None
        op, place = chain[0].op, f"the layer {chain[0].layer!r}"
        if isinstance(op, Input | Param):
            place = f"the input {op.key!r}" if isinstance(op, Input) else f"the parameter {op.name!r}"
            if readers := _readers(chain[0].outputs[0], values):
                place += f", which the layer {readers[0]!r} reads first"
        return _Origin(f"It begins in {place}", values[not_finite(chain[0])[0]])


def _in_gradients(gradients: _States) -> _Origin | None:
    """The origin in the backward pass: an op that reads the last tensor whose gradient is not finite."""
    for x, states in reversed(gradients.items()):
        if states.any():
            layers = " or ".join(map(repr, _readers(x, gradients) or [str(x.node.layer)]))
            return _Origin(f"It begins in the gradient of the layer {layers}", states)
    return None


def _readers(x: Tensor, tensors: Iterable[Tensor]) -> list[str]:
    return list(dict.fromkeys(y.node.layer for y in tensors if y.node.layer and x in y.node.inputs))


def _states(value: Named) -> tf.Tensor:
    states = tf.where(tf.math.is_nan(value.tensor), _NAN, tf.where(tf.math.is_inf(value.tensor), _INFINITE, _FINITE))
    worst = tf.reduce_max(states, [axis for axis, dim in enumerate(value.dims) if dim != batch_dim])
    return tf.maximum(worst, _FINITE)  # The maximum of nothing is the lowest integer.
