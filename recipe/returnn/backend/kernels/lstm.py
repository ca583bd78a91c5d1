"""The LSTM's recurrence. Its loops hold one matrix product each, and all else is done for all steps at once."""

from collections.abc import Callable

import tensorflow as tf

from recipe.returnn.backend.kernels.precision import product
from recipe.returnn.backend.kernels.scan import scan

Pair = tuple[tf.Tensor, tf.Tensor]


def lstm_step(
    x: tf.Tensor, weights: tf.Tensor, h: tf.Tensor, c: tf.Tensor, *, order: str, dtype: tf.DType = tf.float32
) -> Pair:
    return _advance(x + product(tf.matmul, h, weights, dtype), c, order)


def lstm(
    x: tf.Tensor, weights: tf.Tensor, h0: tf.Tensor, c0: tf.Tensor, *, order: str, dtype: tf.DType = tf.float32
) -> Pair:
    """All `h` and `c` for projected inputs `[time, batch, 4 * hidden]`.

    No mask is needed: padding comes last, stays bounded, and receives no gradient.
    """

    @tf.custom_gradient
    def run(x: tf.Tensor, weights: tf.Tensor, h0: tf.Tensor, c0: tf.Tensor) -> tuple[Pair, Callable[..., tuple]]:
        fixed_weights = tf.stop_gradient(tf.cast(weights, dtype))

        def step(state: Pair, inputs: list[tf.Tensor]) -> tuple[Pair, list[tf.Tensor]]:
            gates = inputs[0] + product(tf.matmul, state[0], fixed_weights, dtype)
            state = _advance(gates, state[1], order)
            return state, [gates, *state]

        like = tf.broadcast_to(h0, tf.concat([tf.shape(x)[:1], tf.shape(h0)], 0))
        _, (gates, hs, cs) = scan(step, (h0, c0), [x], [x, like, like])
        return (hs, cs), lambda dhs, dcs: _backward(gates, fixed_weights, (h0, c0), (hs, cs), (dhs, dcs), order)

    return run(x, weights, h0, c0)


def _activations(gates: tf.Tensor, order: str) -> tuple[tf.Tensor, ...]:
    parts = dict(zip(order, tf.split(gates, 4, -1), strict=True))
    return tf.tanh(parts["j"]), tf.sigmoid(parts["i"]), tf.sigmoid(parts["f"]), tf.sigmoid(parts["o"])


def _advance(gates: tf.Tensor, c: tf.Tensor, order: str) -> Pair:
    j, i, f, o = _activations(gates, order)
    c = f * c + i * j
    return o * tf.tanh(c), c


def _backward(gates: tf.Tensor, weights: tf.Tensor, initial: Pair, states: Pair, gradients: Pair, order: str) -> tuple:
    hs_before, cs_before = (tf.concat([first[None], all_], 0)[:-1] for first, all_ in zip(initial, states, strict=True))
    j, i, f, o = _activations(gates, order)
    squashed = tf.tanh(states[1])
    tanh_grad, sigmoid_grad = tf.raw_ops.TanhGrad, tf.raw_ops.SigmoidGrad
    slopes = {
        "j": tanh_grad(y=j, dy=i),
        "i": sigmoid_grad(y=i, dy=j),
        "f": sigmoid_grad(y=f, dy=cs_before),
        "o": sigmoid_grad(y=o, dy=squashed),
    }
    transposed = tf.transpose(weights)

    def step(carried: Pair, inputs: list[tf.Tensor]) -> tuple[Pair, list[tf.Tensor]]:
        dh_out, dc_out, h_by_c, forget, slope = inputs
        dh = carried[0] + dh_out
        dc = tf.add_n([carried[1], dc_out, dh * h_by_c])
        dgates = tf.concat([dc, dc, dc, dh], -1) * slope
        return (product(tf.matmul, dgates, transposed, weights.dtype), dc * forget), [dgates]

    inputs = [*map(tf.convert_to_tensor, gradients), tanh_grad(y=squashed, dy=o), f]
    inputs.append(tf.concat([slopes[gate] for gate in order], -1))
    (dh0, dc0), (dgates,) = scan(step, tuple(map(tf.zeros_like, initial)), inputs, [gates], reverse=True)
    hidden, width = weights.shape
    dweights = product(
        tf.matmul, tf.reshape(hs_before, [-1, hidden]), tf.reshape(dgates, [-1, width]), weights.dtype, transpose_a=True
    )
    return dgates, dweights, dh0, dc0
