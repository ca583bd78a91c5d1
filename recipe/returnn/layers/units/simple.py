"""Recurrent units without a memory cell: the plain RNN and the recurrent highway network."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from recipe.base.errors import NetworkError
from recipe.base.options import Count, Fraction
from recipe.returnn.dims import batch_dim
from recipe.returnn.graph import functions as F
from recipe.returnn.graph.core import Tensor
from recipe.returnn.graph.ops.contractions import Dot
from recipe.returnn.graph.ops.pointwise import UNARY
from recipe.returnn.graph.ops.shape import Slice
from recipe.returnn.layers.projection import project, weight_rows
from recipe.returnn.layers.units.cells import Cell, Inits, State, given_or
from recipe.returnn.netdict.dropout import dropout
from recipe.returnn.netdict.layer import Layer


class BasicRnn(Cell):
    """An Elman RNN, with its parameters under `basic_rnn_cell`. `activation` is a name, or TensorFlow's function."""

    state_names = ("h",)

    def __init__(self, layer: Layer, inits: Inits, *, activation: str | Callable[..., Any] = "tanh") -> None:
        super().__init__(layer, inits)
        self.activation = activation if isinstance(activation, str) else getattr(activation, "__name__", "")
        is_own = callable(activation) and not getattr(activation, "__module__", "").startswith("tensorflow.")
        if is_own or self.activation not in UNARY:
            raise NetworkError(f"the activation {activation!r} is not supported. Name one such as 'tanh' or 'relu'.")
        self.new = layer.dim("new", self.hidden)

    def project(self, x: Tensor) -> Sequence[Tensor]:
        projected, self.weights = self.joint_weights(x, "basic_rnn_cell", self.new, bias=0.0)
        return [projected]

    def step(self, inputs: Sequence[Tensor], state: State) -> State:
        total = F.add(inputs[0], Dot((self.hidden,))(state[0], self.weights))
        return [F.rename(F.apply(self.activation, total), self.new, self.hidden)]


class Highway(Cell):
    """A recurrent highway network with `depth` layers in each step. Parameters: `W`, `b`, `rhn_cell/depth_N/W`.

    `dropout` applies to the state, with one mask for each sequence, which `dropout_seed` varies.
    """

    state_names = ("h",)

    def __init__(
        self,
        layer: Layer,
        inits: Inits,
        *,
        depth: Count = 5,
        dropout: Fraction = 0.0,
        dropout_seed: int | None = None,
        transform_bias: float = 0.0,
    ) -> None:
        super().__init__(layer, inits)
        if transform_bias and inits.bias is not None:
            raise NetworkError("takes 'transform_bias' or 'bias_init', not both")
        self.depth, self.rate, self.transform_bias = depth, dropout, transform_bias
        self.key = f"h{dropout_seed or ''}"
        self.gates = layer.joined("gates", self.hidden, self.hidden)

    def project(self, x: Tensor) -> Sequence[Tensor]:
        layer, gates = self.layer, self.gates
        rows, init = weight_rows(layer, x, gates), given_or(self.inits.forward, "glorot_uniform")
        self.weights = [
            layer.param(f"rhn_cell/depth_{number}/W", (self.hidden, gates), given_or(self.inits.recurrent, init))
            for number in range(self.depth)
        ]
        bias = given_or(self.inits.bias, np.repeat([0, self.transform_bias], self.hidden.fixed_size))
        return [F.add(project(x, layer.param("W", (rows, gates), init), rows), layer.param("b", (gates,), bias))]

    def step(self, inputs: Sequence[Tensor], state: State) -> State:
        (h,), hidden = state, self.hidden
        for number, weights in enumerate(self.weights):
            dropped = dropout(self.layer, h, self.rate, [batch_dim, hidden], per_step=False, key=self.key)
            gates = Dot((hidden,))(dropped, weights)
            gates = gates if number else F.add(gates, inputs[0])
            new, share = (Slice(self.gates, hidden, start)(gates) for start in (0, hidden.fixed_size))
            h = F.add(h, F.mul(F.apply("sigmoid", share), F.sub(F.apply("tanh", new), h)))
        return [h]
