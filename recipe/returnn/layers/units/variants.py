"""Variants of the LSTM: with zoneout, and with layer normalisation."""

from collections.abc import Sequence

import numpy as np

from recipe.base.errors import NetworkError
from recipe.base.options import Fraction, NonNegative
from recipe.returnn.dims import Dim, batch_dim
from recipe.returnn.graph import functions as F
from recipe.returnn.graph.core import Tensor
from recipe.returnn.graph.ops.contractions import Dot, Normalize
from recipe.returnn.graph.ops.pointwise import IfTraining
from recipe.returnn.graph.ops.shape import Slice
from recipe.returnn.graph.ops.sources import Random
from recipe.returnn.layers.projection import input_dim, project
from recipe.returnn.layers.units.cells import Cell, Inits, StandardLstm, State, given_or
from recipe.returnn.netdict.dropout import dropout
from recipe.returnn.netdict.layer import Layer


class ZoneoutLstm(Cell):
    """An LSTM with zoneout. In training, each element of the state keeps its old value with the given probability.

    Outside training, the old and the new state are mixed in that ratio.
    """

    state_names = ("c", "h")

    def __init__(
        self,
        layer: Layer,
        inits: Inits,
        *,
        zoneout_factor_cell: Fraction = 0.0,
        zoneout_factor_output: Fraction = 0.0,
        use_zoneout_output: bool | None = None,
    ) -> None:
        super().__init__(layer, inits)
        self.lstm, self.factors = StandardLstm(layer, inits), (zoneout_factor_cell, zoneout_factor_output)
        self.outputs_state = layer.behavior_version >= 17 if use_zoneout_output is None else use_zoneout_output

    def project(self, x: Tensor) -> Sequence[Tensor]:
        steps = self.layer.step_indices()
        dims = (*dict.fromkeys((batch_dim, *(dim for dim in x.dims if dim != x.type.feature))), self.hidden)
        renewed = []
        for name, factor in zip(self.state_names, self.factors, strict=True):
            drawn = Random(dims, f"{self.layer.path}:zoneout-{name}", len(steps), below=1 - factor)(*steps, x)
            renewed.append(IfTraining()(F.cast(drawn, "float32"), F.constant(1 - factor)))
        return [*self.lstm.project(x), *renewed]

    def step(self, inputs: Sequence[Tensor], state: State) -> State:
        new = self.lstm.step(inputs[:1], state)
        c, h = (F.add(a, F.mul(F.sub(b, a), share)) for a, b, share in zip(state, new, inputs[1:], strict=True))
        return [c, h] if self.outputs_state else [c, h, new[-1]]


class LayerNormLstm(Cell):
    """An LSTM with layer normalisation: of input and state apart (`global_norm`), of their sum, of each gate, of `c`
    and of `h`. `with_concat` gives input and state one matrix, and needs `global_norm` off."""

    state_names = ("c", "h")

    def __init__(
        self,
        layer: Layer,
        inits: Inits,
        *,
        global_norm: bool = True,
        global_norm_joined: bool = False,
        per_gate_norm: bool = False,
        cell_norm: bool = True,
        cell_norm_in_output: bool = True,
        hidden_norm: bool = False,
        with_concat: bool = False,
        norm_gain: float = 1.0,
        norm_shift: float = 0.0,
        forget_bias: NonNegative = 0.0,
        dropout: Fraction = 0.0,
        dropout_h: Fraction = 0.0,
        variance_epsilon: NonNegative = 1e-12,
    ) -> None:
        super().__init__(layer, inits)
        if with_concat and global_norm:
            raise NetworkError("'with_concat' needs 'global_norm' off")
        self.apart, self.summed, self.per_gate = global_norm, global_norm_joined, per_gate_norm
        self.of_cell, self.cell_in_output, self.of_hidden = cell_norm, cell_norm_in_output, hidden_norm
        self.with_concat, self.rates = with_concat, {"j": dropout, "h": dropout_h}
        self.gain, self.shift, self.forget_bias, self.epsilon = norm_gain, norm_shift, forget_bias, variance_epsilon
        self.gates = layer.joined("gates", *[self.hidden] * 4)

    def project(self, x: Tensor) -> Sequence[Tensor]:
        layer, rows = self.layer, self.layer.dim("rows", input_dim(x))
        init = given_or(self.inits.forward, "glorot_uniform")
        if self.with_concat:
            both = layer.joined("input-and-state", rows, self.hidden)
            joint = layer.param("W_ff_re", (both, self.gates), init)
            weights, self.weights = Slice(both, rows)(joint), Slice(both, self.hidden, rows.fixed_size)(joint)
        else:
            weights = layer.param("W_ff", (rows, self.gates), init)
            self.weights = layer.param("W_re", (self.hidden, self.gates), given_or(self.inits.recurrent, init))
        projected = project(x, weights, rows)
        if self.apart:
            return [self._normalized(projected, self.gates, "input_below", self.forget_bias)]
        if self.summed or self.per_gate:
            return [projected]
        bias = given_or(self.inits.bias, np.repeat([0, 0, self.forget_bias, 0], self.hidden.fixed_size))
        return [F.add(projected, layer.param("bias_ff_re" if self.with_concat else "bias_ff", (self.gates,), bias))]

    def step(self, inputs: Sequence[Tensor], state: State) -> State:
        (c, h), hidden = state, self.hidden
        recurrent = Dot((hidden,))(self._dropped(h, "h"), self.weights)
        gates = F.add(
            inputs[0], self._normalized(recurrent, self.gates, "state_below", None) if self.apart else recurrent
        )
        if self.summed:
            gates = self._normalized(gates, self.gates, "lstm_in", self.forget_bias)

        def gate(name: str) -> Tensor:
            x = Slice(self.gates, hidden, "ijfo".index(name) * hidden.fixed_size)(gates)
            if self.per_gate:
                x = self._normalized(x, hidden, f"{name}_gate", self.forget_bias * (name == "f"))
            return F.apply("tanh" if name == "j" else "sigmoid", x)

        raw = F.add(F.mul(gate("f"), c), F.mul(gate("i"), self._dropped(gate("j"), "j")))
        c = self._normalized(raw, hidden, "new_c") if self.of_cell else raw
        h = F.mul(gate("o"), F.apply("tanh", c if self.cell_in_output else raw))
        return [c, self._normalized(h, hidden, "new_h") if self.of_hidden else h]

    def _normalized(self, x: Tensor, dim: Dim, name: str, bias: float | None = 0.0) -> Tensor:
        x = F.mul(Normalize(dim, self.epsilon)(x), self.layer.param(f"gamma_{name}", (dim,), self.gain))
        return x if bias is None else F.add(x, self.layer.param(f"beta_{name}", (dim,), self.shift + bias))

    def _dropped(self, x: Tensor, name: str) -> Tensor:
        return dropout(self.layer, x, self.rates[name], [batch_dim, self.hidden], per_step=False, key=name)
