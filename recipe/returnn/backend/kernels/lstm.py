"""The LSTM's recurrence. Its loops hold one matrix product each, and the weights' gradient is one product after."""

from collections.abc import Callable

import tensorflow as tf

from recipe.returnn.backend.kernels.precision import product
from recipe.returnn.backend.kernels.scan import Record, recorded_scan
from recipe.returnn.backend.scopes import custom_gradient

Tensors = list[tf.Tensor]


def lstm_cell(gates: tf.Tensor, c: tf.Tensor, order: str) -> tuple[tf.Tensor, tf.Tensor, Tensors]:
    """The new `h` and `c`, and what their gradient needs."""
    # Splitting by sizes is several times faster than splitting by a count.
    parts = dict(zip(order, tf.split(gates, [gates.shape[-1] // 4] * 4, -1), strict=True))
    j, i, f, o = tf.tanh(parts["j"]), tf.sigmoid(parts["i"]), tf.sigmoid(parts["f"]), tf.sigmoid(parts["o"])
    new_c = f * c + i * j
    squashed = tf.tanh(new_c)
    return o * squashed, new_c, [j, i, f, o, c, squashed]


def lstm(
    x: tf.Tensor,
    weights: tf.Tensor,
    h0: tf.Tensor,
    c0: tf.Tensor,
    *,
    order: str,
    dtype: tf.DType = tf.float32,
    with_cells: bool = True,
) -> Tensors:
    """All `h`, and `with_cells` all `c`, for projected inputs `[time, batch, 4 * hidden]`.

    No mask is needed: padding comes last, stays bounded, and receives no gradient.
    """
    count = 1 + with_cells

    @custom_gradient
    def run(x: tf.Tensor, weights: tf.Tensor, h0: tf.Tensor, c0: tf.Tensor) -> tuple[Tensors, Callable[..., tuple]]:
        weights = tf.stop_gradient(tf.cast(weights, dtype))

        def step(state: Tensors, inputs: Tensors) -> tuple[Tensors, Tensors]:
            *state, saved = lstm_cell(product(tf.matmul, state[0], weights, dtype) + inputs[0], state[1], order)
            return state, [*state[:count], *saved]

        _, records = recorded_scan(step, [h0, c0], [x], [h0] * (count + 6))
        states = [record.stacked() for record in records[:count]]
        return states, lambda *upstream: _backward(weights, h0, states[0], records[count:], upstream, order)

    return run(x, weights, h0, c0)


def _backward(
    weights: tf.Tensor, h0: tf.Tensor, hs: tf.Tensor, saved: list[Record], upstream: tuple[tf.Tensor, ...], order: str
) -> tuple[tf.Tensor, ...]:
    transposed = tf.transpose(weights)
    tanh_grad, sigmoid_grad = tf.raw_ops.TanhGrad, tf.raw_ops.SigmoidGrad

    def step(carried: Tensors, inputs: Tensors) -> tuple[Tensors, Tensors]:
        dh, *dc, j, i, f, o, c, squashed = inputs
        dh += carried[0]
        dc = tf.add_n([tanh_grad(y=squashed, dy=dh * o), carried[1], *dc])
        parts = {
            "j": tanh_grad(y=j, dy=dc * i),
            "i": sigmoid_grad(y=i, dy=dc * j),
            "f": sigmoid_grad(y=f, dy=dc * c),
            "o": sigmoid_grad(y=o, dy=dh * squashed),
        }
        dgates = tf.concat([parts[gate] for gate in order], -1)
        return [product(tf.matmul, dgates, transposed, weights.dtype), dc * f], [dgates]

    hidden, width = weights.shape
    inputs, like = list(upstream), tf.zeros([tf.shape(h0)[0], width])
    (dh0, dc0), (record,) = recorded_scan(step, [tf.zeros_like(h0)] * 2, inputs, [like], saved, reverse=True)
    dgates = record.stacked()
    rows = tf.reshape(tf.concat([h0[None], hs], 0)[:-1], [-1, hidden]), tf.reshape(dgates, [-1, width])
    return dgates, product(tf.matmul, *rows, weights.dtype, transpose_a=True), dh0, dc0
