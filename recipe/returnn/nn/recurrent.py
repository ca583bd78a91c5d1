"""The LSTM."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from recipe.returnn.dims import Dim, batch_dim
from recipe.returnn.nn.arithmetic import zeros
from recipe.returnn.nn.dims import listed, single_step_dim, sized_like
from recipe.returnn.nn.errors import nn_error, require
from recipe.returnn.nn.module import Module
from recipe.returnn.nn.tensor import Parameter, Tensor, layer, make_layer


class LstmState(NamedTuple):
    """The state of an `LSTM`.

    Args:
        h: The hidden state, which is also the output.
        c: The cell state.
    """

    h: Tensor
    c: Tensor


class LSTM(Module):
    """An LSTM without peepholes. In its parameters, the gates lie in the order cell input, input, forget, output.

    Args:
        in_dim: The feature dim of the input.
        out_dim: The feature dim of the output and of the state.

    Example:
        >>> lstm = nn.LSTM(features, hidden)
        >>> y, last_state = lstm(x, spatial_dim=time)
    """

    def __init__(self, in_dim: Dim, out_dim: Dim) -> None:
        self.in_dim, self.out_dim = in_dim, out_dim
        gates = sized_like(4 * require(out_dim, Dim, "out_dim"), "gates", "out_dim")
        self.weight = Parameter((in_dim, gates), initial="glorot_uniform")
        self.recurrent_weight = Parameter((out_dim, gates), initial="glorot_uniform")
        self.bias = Parameter((gates,))

    def default_initial_state(self, *, batch_dims: Sequence[Dim] = (batch_dim,)) -> LstmState:
        """A state of zeros. `batch_dims` are the input's dims other than its spatial and feature dims."""
        return zero_state(batch_dims, self.in_dim, self.out_dim)

    def __call__(
        self, x: Tensor, *, spatial_dim: Dim, state: LstmState | None = None, direction: Literal[1, -1] = 1
    ) -> tuple[Tensor, LstmState]:
        """The outputs, and the state after the last of them.

        Args:
            x: The input.
            spatial_dim: The axis to run along, or `single_step_dim` for one step.
            state: The state to start from, by default zeros. A single step needs it.
            direction: With -1 it runs from each sequence's end to its start.
        """
        return lstm(x, self.in_dim, (self.weight, self.recurrent_weight, self.bias), spatial_dim, state, direction)


def zero_state(batch_dims: Sequence[Dim], in_dim: Dim, out_dim: Dim) -> LstmState:
    for dim in listed(batch_dims):
        if dim in (in_dim, out_dim):
            raise nn_error(f"batch_dims has {dim}, which is a feature dim of this LSTM")
    state = zeros([*listed(batch_dims), out_dim])
    return LstmState(state, state)


def lstm(
    x: Tensor, in_dim: Dim, weights: Sequence[Tensor], spatial_dim: Dim, state: LstmState | None, direction: int
) -> tuple[Tensor, LstmState]:
    """The call of an `LSTM`, whose `weights` are those of the input, those of the state, and the bias."""
    is_step = require(spatial_dim, Dim, "spatial_dim") == single_step_dim
    if state is None and is_step:
        raise nn_error("a single step needs the state before it, such as `state=loop.state.lstm`")
    input_weight, recurrent_weight, bias = weights
    y = make_layer(
        {
            "class": "lstm_recurrence",
            "from": layer("affine", x, in_dim=in_dim, weights=input_weight, bias=bias),
            "weights": recurrent_weight,
            "axis": None if is_step else spatial_dim,
            "direction": direction,
            **({} if state is None else require(state, LstmState, "the state")._asdict()),
        },
        name="recurrence",
    )
    return y, LstmState(y.part("h"), y.part("c"))
