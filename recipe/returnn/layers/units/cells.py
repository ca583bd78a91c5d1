"""Recurrent units, with RETURNN's parameter names and gate orders."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from recipe.base.errors import NetworkError
from recipe.base.options import Fraction, NonNegative
from recipe.returnn.dims import Dim
from recipe.returnn.graph import functions as F
from recipe.returnn.graph.core import Tensor
from recipe.returnn.graph.hoisting import Hoisting
from recipe.returnn.graph.ops.contractions import Dot
from recipe.returnn.graph.ops.sequences import Lstm
from recipe.returnn.graph.ops.shape import Slice
from recipe.returnn.graph.recurrence import Recurrence
from recipe.returnn.graph.types import TensorType
from recipe.returnn.layers.projection import input_dim, project, weight_rows
from recipe.returnn.netdict.axes import feature_of
from recipe.returnn.netdict.dropout import dropout
from recipe.returnn.netdict.layer import Layer
from recipe.returnn.netdict.outputs import Output
from recipe.returnn.netdict.registry import Initial
from recipe.returnn.netdict.sharing import BESIDE

InitialState = Initial | dict[str, Initial] | Sequence[Initial] | None
State = Sequence[Tensor]


@dataclass(frozen=True)
class Inits:
    """The initialisers of a unit's input weights, recurrent weights and bias. None means the unit's default."""

    forward: Any
    recurrent: Any
    bias: Any


class Cell(ABC):
    """A recurrent unit. `project` computes what depends only on the input, and `step` the recurrence."""

    state_names: tuple[str, ...]

    def __init__(self, layer: Layer, inits: Inits) -> None:
        self.layer, self.inits, self.hidden = layer, inits, layer.out_dim()

    @abstractmethod
    def project(self, x: Tensor) -> Sequence[Tensor]: ...

    @abstractmethod
    def step(self, inputs: Sequence[Tensor], state: State) -> State:
        """The new state from the projected inputs. An output that isn't the state's last part follows it."""

    def run(self, inputs: Sequence[Tensor], time: Dim, initial: State) -> State:
        """The states at all steps."""
        loop = Recurrence(self.layer.path, self.layer.loop, inputs[0], time)
        before = [loop.carry(x) for x in initial]
        after = self.step([loop.step_of(x, time) for x in inputs], before)
        for old, new in zip(before, after, strict=False):
            loop.hand_on(old, new)
        return Hoisting(loop, after).sequences

    def one_step(self, x: Tensor, initial_state: InitialState) -> Output:
        """Runs one step within the loop around the layer."""
        inputs, loop = self.project(x), self.layer.require_loop()
        before = [loop.carry(part) for part in self._initial(x, (), initial_state)]
        after = self.step(inputs, before)
        for old, new in zip(before, after, strict=False):
            self.layer.hand_on(loop, old, new)
        return Output(after[-1], state=dict(zip(self.state_names, after, strict=False)))

    def from_state(self, x: Tensor, state: InitialState) -> Output:
        """Runs one step from a given state. It needs no loop, and keeps no state."""
        after = self.step(self.project(x), self._initial(x, (), state))
        return Output(after[-1], state=dict(zip(self.state_names, after, strict=False)))

    def along(self, x: Tensor, time: Dim, backwards: bool, initial_state: InitialState) -> Output:
        """Runs along a whole sequence."""
        initial = self._initial(x, (time,), initial_state)
        states = self.run(self.project(F.reverse(x, time) if backwards else x), time, initial)
        last = [F.last(state, time, otherwise=first) for state, first in zip(states, initial, strict=False)]
        result = F.reverse(states[-1], time) if backwards else states[-1]
        dims = [*(dim for dim in x.dims if dim != x.type.feature), self.hidden]
        return Output(F.broadcast(result, dims), state=dict(zip(self.state_names, last, strict=True)))

    def _initial(self, x: Tensor, time: Sequence[Dim], given: InitialState) -> State:
        like = TensorType((*(dim for dim in x.dims if dim != x.type.feature and dim not in time), self.hidden))
        return first_state(self.layer, self.state_names, like, given, in_step=not time)

    def joint_weights(self, x: Tensor, scope: str, out: Dim, bias: float) -> tuple[Tensor, Tensor]:
        """Splits one `kernel` over input and state. Gives the projected input, and the state's weights."""
        layer, rows = self.layer, self.layer.dim("rows", input_dim(x))
        if self.inits.recurrent is not None and repr(self.inits.recurrent) != repr(self.inits.forward):
            raise NetworkError("this unit has one matrix, so it takes no recurrent_weights_init of its own")
        both = layer.joined("input-and-state", rows, self.hidden)
        kernel = layer.param(f"{scope}/kernel", (both, out), given_or(self.inits.forward, "glorot_uniform"))
        projected = project(x, Slice(both, rows)(kernel), rows)
        projected = F.add(projected, layer.param(f"{scope}/bias", (out,), given_or(self.inits.bias, bias)))
        return projected, Slice(both, self.hidden, rows.fixed_size)(kernel)


class _LstmCell(Cell):
    state_names = ("c", "h")
    op: Lstm
    weights: Tensor

    def step(self, inputs: Sequence[Tensor], state: State) -> State:
        return self.op.outputs(inputs[0], self.weights, *state[::-1])[::-1]

    def run(self, inputs: Sequence[Tensor], time: Dim, initial: State) -> State:
        return replace(self.op, axis=time).outputs(inputs[0], self.weights, *initial[::-1])[::-1]


class NativeLstm(_LstmCell):
    """An LSTM with the parameters `W`, `W_re` and `b`. `rec` takes `lstmblock` as this unit too."""

    def __init__(
        self, layer: Layer, inits: Inits, *, rec_weight_dropout: Fraction = 0.0, forget_bias: float = 0.0
    ) -> None:
        super().__init__(layer, inits)
        if forget_bias:
            raise NetworkError("this unit has no forget_bias")
        self.op, self.dropout = Lstm(layer.joined("gates", *[self.hidden] * 4), self.hidden, "jifo"), rec_weight_dropout

    def project(self, x: Tensor) -> Sequence[Tensor]:
        layer, gates = self.layer, self.op.gates
        rows = weight_rows(layer, x, gates)
        weights = layer.param("W_re", (self.hidden, gates), given_or(self.inits.recurrent, "glorot_uniform"))
        self.weights = dropout(layer, weights, self.dropout, weights.dims, per_step=False, key="W_re")
        projected = project(x, layer.param("W", (rows, gates), given_or(self.inits.forward, "glorot_uniform")), rows)
        return [F.add(projected, layer.param("b", (gates,), given_or(self.inits.bias, 0.0)))]


class StandardLstm(_LstmCell):
    """An LSTM with the parameters `lstm_cell/kernel` and `lstm_cell/bias`.

    `use_peepholes` lets the gates see the cell, through `w_i_diag`, `w_f_diag` and `w_o_diag` in `lstm_cell`.
    `cell_clip` bounds the cell's magnitude. With either, the LSTM runs more slowly, without its fused kernel.
    """

    scope = "lstm_cell"

    def __init__(
        self,
        layer: Layer,
        inits: Inits,
        *,
        forget_bias: float = 1.0,
        use_peepholes: bool = False,
        cell_clip: NonNegative | None = None,
    ) -> None:
        super().__init__(layer, inits)
        self.use_peepholes, self.cell_clip = use_peepholes, cell_clip
        self.op, self.forget_bias = Lstm(layer.joined("gates", *[self.hidden] * 4), self.hidden, "ijfo"), forget_bias

    def project(self, x: Tensor) -> Sequence[Tensor]:
        projected, self.weights = self.joint_weights(x, self.scope, self.op.gates, bias=0.0)
        init = given_or(self.inits.forward, "glorot_uniform")
        self.peepholes = {
            gate: self.layer.param(f"{self.scope}/w_{gate}_diag", (self.hidden,), init)
            for gate in "ifo" * self.use_peepholes
        }
        extra = np.repeat([0.0, 0.0, self.forget_bias, 0.0], self.hidden.fixed_size)
        return [F.add(projected, F.constant(extra, dims=[self.op.gates])) if self.forget_bias else projected]

    def step(self, inputs: Sequence[Tensor], state: State) -> State:
        if not self.use_peepholes and self.cell_clip is None:
            return super().step(inputs, state)
        (c, h), hidden = state, self.hidden
        gates = F.add(inputs[0], Dot((hidden,))(h, self.weights))

        def gate(name: str, cell: Tensor) -> Tensor:
            x = Slice(self.op.gates, hidden, self.op.order.index(name) * hidden.fixed_size)(gates)
            x = F.add(x, F.mul(cell, self.peepholes[name])) if name in self.peepholes else x
            return F.apply("tanh" if name == "j" else "sigmoid", x)

        c = F.add(F.mul(gate("f", c), c), F.mul(gate("i", c), gate("j", c)))
        c = c if self.cell_clip is None else F.clip(c, -self.cell_clip, self.cell_clip)
        return [c, F.mul(gate("o", c), F.apply("tanh", c))]

    def run(self, inputs: Sequence[Tensor], time: Dim, initial: State) -> State:
        if self.use_peepholes or self.cell_clip is not None:
            return Cell.run(self, inputs, time, initial)
        return super().run(inputs, time, initial)


class BasicLstm(StandardLstm):
    """`standardlstm`, with its parameters under `basic_lstm_cell`."""

    scope = "basic_lstm_cell"


class Gru(Cell):
    """A gated recurrent unit, with its parameters under `gru_cell`."""

    state_names = ("h",)

    def project(self, x: Tensor) -> Sequence[Tensor]:
        self.gates, self.new = (
            self.layer.joined("gates", self.hidden, self.hidden),
            self.layer.dim("candidate", self.hidden),
        )
        gates, self.gate_weights = self.joint_weights(x, "gru_cell/gates", self.gates, bias=1.0)
        candidate, self.candidate_weights = self.joint_weights(x, "gru_cell/candidate", self.new, bias=0.0)
        return gates, candidate

    def step(self, inputs: Sequence[Tensor], state: State) -> State:
        (h,), times = state, Dot((self.hidden,))
        gates = F.apply("sigmoid", F.add(inputs[0], times(h, self.gate_weights)))
        reset, update = (Slice(self.gates, self.hidden, start)(gates) for start in (0, self.hidden.fixed_size))
        candidate = F.apply("tanh", F.add(inputs[1], times(F.mul(reset, h), self.candidate_weights)))
        return [F.add(F.mul(update, h), F.mul(F.sub(1, update), F.rename(candidate, self.new, self.hidden)))]


def first_state(layer: Layer, names: Sequence[str], like: TensorType, given: InitialState, in_step: bool) -> State:
    """The state before the first step, from the option `initial_state`."""
    parts: Sequence[Any] = [given] * len(names)
    if isinstance(given, Tensor):
        state = next(output.state for output in layer.reads.values() if output.tensor is given)
        parts = list(state.values()) if [*state] == [*names] else _split_state(given, len(names), feature_of(like))
    elif isinstance(given, dict):
        parts = [given[name] for name in names] if given.keys() == set(names) else []
    elif isinstance(given, list):
        parts = given
    if len(parts) != len(names):
        raise NetworkError(f"initial_state must have the parts {', '.join(names)}")
    variables = [f"{BESIDE * in_step}initial_{name if len(names) > 1 else 'var'}" for name in names]
    return [layer.initial(part, like, name, "its initial state") for part, name in zip(parts, variables, strict=True)]


def _split_state(x: Tensor, count: int, hidden: Dim) -> Sequence[Any]:
    """The parts of a state that is given as one tensor: all of them concatenated, or else just the first."""
    size = hidden.fixed_size
    if x.type.feature is None or x.type.feature.size != count * size:
        return [x, *[0] * (count - 1)]
    return [Slice(x.type.feature, hidden, part * size)(x) for part in range(count)]


def given_or(given: Any, default: Any) -> Any:
    return default if given is None else given
