"""The LSTM's recurrence on cuDNN, which is used only after it has agreed with the portable kernel."""

import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

import numpy as np
import tensorflow as tf

from recipe.returnn.backend import devices
from recipe.returnn.backend.kernels.lstm import Tensors, lstm

log = logging.getLogger(__name__)

Kernel = Callable[..., Tensors]

_GATE_ORDER = "ifjo"
_TOLERANCE = 1e-2  # Unless the precision is "float32", matmuls round to TF32, which has ten bits of mantissa.


@cache
def best_lstm() -> Kernel:
    """cuDNN's kernel if there is a GPU and it passes a self-test, and otherwise the portable kernel."""
    if not devices.on_gpu():
        return lstm
    # The first LSTM asks while its step is traced. Another thread is outside that trace and its tape.
    with ThreadPoolExecutor(1) as thread:
        reason = thread.submit(disagreement, cudnn_lstm).result()
    if reason:
        log.warning("The LSTM uses the slower, portable kernel, since the self-test of cuDNN's kernel %s.", reason)
        return lstm
    return cudnn_lstm


def cudnn_lstm(
    x: tf.Tensor,
    weights: tf.Tensor,
    h0: tf.Tensor,
    c0: tf.Tensor,
    *,
    order: str,
    dtype: tf.DType = tf.float32,
    with_cells: bool = True,
    projection: tuple[tf.Tensor, tf.Tensor] | None = None,
    training: bool = True,
) -> Tensors:
    """Like `lstm`, but in float32 whatever `dtype` is.

    With a `projection`, which is weights and a bias, `x` is the input from before it. Without `training` there is no
    gradient, and cuDNN reserves no memory for one.
    """
    hidden, width = weights.shape
    # cuDNN insists on projecting its inputs, so those that are projected already get the identity.
    input_weights, bias = projection or (tf.eye(width), tf.zeros([width]))
    x = tf.pad(x, [[0, 1], [0, 0], [0, 0]])  # cuDNN fails on no steps.
    time, batch = tf.shape(x)[0], tf.shape(x)[1]

    def laid_out(matrix: tf.Tensor) -> list[tf.Tensor]:
        parts = dict(zip(order, tf.split(matrix, 4, 1), strict=True))
        return [tf.reshape(tf.transpose(parts[gate]), [-1]) for gate in _GATE_ORDER]

    hs = tf.raw_ops.CudnnRNNV3(
        input=x,
        input_h=h0[None],
        input_c=c0[None],
        params=tf.concat([*laid_out(input_weights), *laid_out(weights), *laid_out(bias[None]), tf.zeros([width])], 0),
        sequence_lengths=tf.fill([batch], time),
        rnn_mode="lstm",
        is_training=training,
    )[0]
    hs = tf.reshape(hs, [time, batch, hidden])
    if not with_cells:
        return [hs[:-1]]
    # It gives only the last cell state.
    projected = tf.tensordot(x, input_weights, 1) + bias if projection else x
    gates = projected + tf.tensordot(tf.concat([h0[None], hs[:-1]], 0), weights, 1)
    parts = dict(zip(order, tf.split(gates, 4, -1), strict=True))
    steps = tf.sigmoid(parts["f"]), tf.sigmoid(parts["i"]) * tf.tanh(parts["j"])
    cs = tf.scan(lambda c, step: step[0] * c + step[1], steps, c0)
    return [hs[:-1], cs[:-1]]


def disagreement(kernel: Kernel) -> str | None:
    """How a kernel's outputs and gradients on a tiny input differ from the portable kernel's, if they do."""
    random = np.random.RandomState(0)
    shapes = ((5, 2, 4), (4, 12), (12,), (3, 12), (2, 3), (2, 3))
    arrays = [random.uniform(-1, 1, shape).astype(np.float32) for shape in shapes]

    def tested(x: tf.Tensor, input_weights: tf.Tensor, bias: tf.Tensor, *rest: tf.Tensor, training: bool) -> Tensors:
        return kernel(x, *rest, order="jifo", projection=(input_weights, bias), training=training)

    def portable(x: tf.Tensor, input_weights: tf.Tensor, bias: tf.Tensor, *rest: tf.Tensor, training: bool) -> Tensors:
        return lstm(tf.tensordot(x, input_weights, 1) + bias, *rest, order="jifo")

    def results(run: Kernel, *inputs: tf.Tensor) -> Tensors:
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            hs, cs = run(*inputs, training=True)
            objective = tf.reduce_sum(tf.sin(3 * hs) + cs)
        return [hs, cs, *tape.gradient(objective, inputs), run(*inputs, training=False)[0]]

    try:
        found, expected = (tf.function(partial(results, run), autograph=False)(*arrays) for run in (tested, portable))
    except tf.errors.OpError as error:
        return f"failed with {type(error).__name__}"
    difference = np.max([np.abs(a.numpy() - b.numpy()).max() for a, b in zip(found, expected, strict=True)])
    return None if difference <= _TOLERANCE else f"gave results that differ by {difference:.2g}"
