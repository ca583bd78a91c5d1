"""The LSTM's recurrence. Each step has one matmul, and the weights' gradient is one matmul after the loop."""

from collections.abc import Callable
from math import ceil

import tensorflow as tf

from recipe.returnn.backend.kernels.precision import in_precision
from recipe.returnn.backend.kernels.scan import StepList, call_traced, recorded_scan
from recipe.returnn.backend.scopes import custom_gradient

Tensors = list[tf.Tensor]

_SAVED = 5  # how many tensors each step keeps for its gradient
_BLOCK_BYTES, _MOST_BLOCKS = 2**19, 4


def lstm_cell(gates: tf.Tensor, c: tf.Tensor, order: str) -> tuple[tf.Tensor, tf.Tensor, Tensors]:
    """The new `h` and `c`, and the tensors that their gradient needs."""
    # Splitting by sizes is several times faster than splitting by a count.
    parts = dict(zip(order, tf.split(gates, [gates.shape[-1] // 4] * 4, -1), strict=True))
    j, i, f, o = tf.tanh(parts["j"]), tf.sigmoid(parts["i"]), tf.sigmoid(parts["f"]), tf.sigmoid(parts["o"])
    new_c = f * c + i * j
    return o * tf.tanh(new_c), new_c, [j, i, f, o, c]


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
    """The `h` of all steps, and if `with_cells` also their `c`, for projected inputs `[time, batch, 4 * hidden]`.

    No mask is needed: padding comes last, stays bounded, and receives no gradient.
    """
    count = 1 + with_cells

    @custom_gradient
    def run(x: tf.Tensor, weights: tf.Tensor, h0: tf.Tensor, c0: tf.Tensor) -> tuple[Tensors, Callable[..., tuple]]:
        weights = tf.cast(weights, dtype)
        states, saved = call_traced(_forward, x, weights, h0, c0, order=order, count=count)

        def gradient(*upstream: tf.Tensor) -> tuple[tf.Tensor, ...]:
            dgates, dh0, dc0 = call_traced(_backward, tf.transpose(weights), *saved, *upstream, order=order)
            hs_before = tf.concat([h0[None], states[0]], 0)[:-1]
            left, right = (tf.reshape(steps, [-1, steps.shape[-1]]) for steps in (hs_before, dgates))
            return dgates, in_precision(tf.matmul, left, right, dtype, transpose_a=True), dh0, dc0

        return states, gradient

    return run(x, weights, h0, c0)


def _step_matmul(weights: tf.Tensor) -> Callable[[tf.Tensor], tf.Tensor]:
    """A function that multiplies a step's state by the weights.

    oneDNN splits a matmul among threads once it outgrows the L2 cache. For a small LSTM, handing the work over costs
    more than doing it, so its weights are cut into blocks that each stay on the calling thread.
    """
    rows, columns = weights.shape
    count = ceil(rows * columns * weights.dtype.size / _BLOCK_BYTES)
    if not 1 < count <= _MOST_BLOCKS or tf.config.list_logical_devices("GPU"):
        return lambda x: in_precision(tf.matmul, x, weights, weights.dtype)
    blocks = tf.split(weights, [len(range(block, columns, count)) for block in range(count)], 1)
    return lambda x: tf.concat([in_precision(tf.matmul, x, block, weights.dtype) for block in blocks], 1)


def _forward(
    x: tf.Tensor, weights: tf.Tensor, h0: tf.Tensor, c0: tf.Tensor, *, order: str, count: int
) -> tuple[Tensors, Tensors]:
    times_weights = _step_matmul(weights)

    def step(state: Tensors, inputs: Tensors) -> tuple[Tensors, Tensors]:
        *state, saved = lstm_cell(times_weights(state[0]) + inputs[0], state[1], order)
        return state, [*state[:count], *saved]

    (_, last_c), records = recorded_scan(step, [h0, c0], [x], [h0] * (count + _SAVED))
    return [record.stacked() for record in records[:count]], [last_c, *(record.handle for record in records[count:])]


def _backward(transposed: tf.Tensor, last_c: tf.Tensor, *saved_and_upstream: tf.Tensor, order: str) -> Tensors:
    saved, upstream = (
        [StepList(handle, last_c) for handle in saved_and_upstream[:_SAVED]],
        list(saved_and_upstream[_SAVED:]),
    )
    times_transposed = _step_matmul(transposed)
    tanh_grad, sigmoid_grad = tf.raw_ops.TanhGrad, tf.raw_ops.SigmoidGrad

    def step(carried: Tensors, inputs: Tensors) -> tuple[Tensors, Tensors]:
        dh, *dc, j, i, f, o, c = inputs
        squashed = tf.tanh(carried[2])
        dh += carried[0]
        dc = tf.add_n([tanh_grad(y=squashed, dy=dh * o), carried[1], *dc])
        parts = {
            "j": tanh_grad(y=j, dy=dc * i),
            "i": sigmoid_grad(y=i, dy=dc * j),
            "f": sigmoid_grad(y=f, dy=dc * c),
            "o": sigmoid_grad(y=o, dy=dh * squashed),
        }
        dgates = tf.concat([parts[gate] for gate in order], -1)
        return [times_transposed(dgates), dc * f, c], [dgates]

    like = tf.zeros([tf.shape(last_c)[0], transposed.shape[0]])
    zeros = tf.zeros_like(last_c)
    (dh0, dc0, _), (dgates,) = recorded_scan(step, [zeros, zeros, last_c], upstream, [like], saved, reverse=True)
    return [dgates.stacked(), dh0, dc0]
