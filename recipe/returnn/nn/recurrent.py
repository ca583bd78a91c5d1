"""The LSTM."""

from collections.abc import Sequence
from typing import NamedTuple

from recipe.returnn.dims import Dim, batch_dim
from recipe.returnn.nn.arithmetic import zeros
from recipe.returnn.nn.dims import listed, single_step_dim, sized_like
from recipe.returnn.nn.mistakes import mistake, require
from recipe.returnn.nn.module import Module
from recipe.returnn.nn.tensor import Parameter, Tensor, layer, make_layer


class LstmState(NamedTuple):
    h: Tensor
    c: Tensor


class LSTM(Module):
    """The gates lie in the order cell input, input, forget, output."""

    def __init__(self, in_dim: Dim, out_dim: Dim) -> None:
        self.in_dim, self.out_dim = in_dim, out_dim
        gates = sized_like(4 * require(out_dim, Dim, "out_dim"), "gates", "out_dim")
        self.weight = Parameter((in_dim, gates), initial="glorot_uniform")
        self.recurrent_weight = Parameter((out_dim, gates), initial="glorot_uniform")
        self.bias = Parameter((gates,))

    def default_initial_state(self, *, batch_dims: Sequence[Dim] = (batch_dim,)) -> LstmState:
        """Zeros. `batch_dims` are the input's dims other than its spatial and feature dims."""
        for dim in listed(batch_dims):
            if dim in (self.in_dim, self.out_dim):
                raise mistake(f"batch_dims has {dim}, which is a feature dim of this LSTM")
        state = zeros([*listed(batch_dims), self.out_dim])
        return LstmState(state, state)

    def __call__(
        self, x: Tensor, *, spatial_dim: Dim, state: LstmState | None = None, direction: int = 1
    ) -> tuple[Tensor, LstmState]:
        """The outputs along `spatial_dim`, or with `single_step_dim` that of one step, and the state after that."""
        is_step = require(spatial_dim, Dim, "spatial_dim") == single_step_dim
        if state is None and is_step:
            raise mistake("a single step needs the state before it, such as `state=loop.state.lstm`")
        y = make_layer(
            {
                "class": "lstm_recurrence",
                "from": layer("affine", x, in_dim=self.in_dim, weights=self.weight, bias=self.bias),
                "weights": self.recurrent_weight,
                "axis": None if is_step else spatial_dim,
                "direction": direction,
                **({} if state is None else require(state, LstmState, "the state")._asdict()),
            },
            name="recurrence",
        )
        return y, LstmState(y.part("h"), y.part("c"))
