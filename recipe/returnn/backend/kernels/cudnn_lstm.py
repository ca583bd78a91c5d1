"""The LSTM's recurrence on cuDNN, which is used only after it has agreed with the portable kernel."""

import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

import numpy as np
import tensorflow as tf

from recipe.returnn.backend.kernels.lstm import Tensors, lstm

log = logging.getLogger(__name__)

Kernel = Callable[..., Tensors]

_GATE_ORDER = "ifjo"
_TOLERANCE = 1e-2  # On recent GPUs, matmuls round their operands to TF32, which has ten bits of mantissa.


@cache
def best_lstm() -> Kernel:
    """cuDNN's kernel if there is a GPU and it passes a self-test, and otherwise the portable kernel."""
    if not tf.config.list_logical_devices("GPU"):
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
) -> Tensors:
    """Like `lstm`, but in float32 whatever `dtype` is."""
    hidden, width = weights.shape
    x = tf.pad(x, [[0, 1], [0, 0], [0, 0]])  # cuDNN fails on no steps.
    time, batch = tf.shape(x)[0], tf.shape(x)[1]

    def laid_out(matrix: tf.Tensor) -> list[tf.Tensor]:
        parts = dict(zip(order, tf.split(matrix, 4, 1), strict=True))
        return [tf.reshape(tf.transpose(parts[gate]), [-1]) for gate in _GATE_ORDER]

    # cuDNN insists on projecting the inputs, so it gets the identity.
    hs = tf.raw_ops.CudnnRNNV3(
        input=x,
        input_h=h0[None],
        input_c=c0[None],
        params=tf.concat([*laid_out(tf.eye(width)), *laid_out(weights), tf.zeros([2 * width])], 0),
        sequence_lengths=tf.fill([batch], time),
        rnn_mode="lstm",
    )[0]
    hs = tf.reshape(hs, [time, batch, hidden])
    if not with_cells:
        return [hs[:-1]]
    # It gives only the last cell state.
    gates = x + tf.tensordot(tf.concat([h0[None], hs[:-1]], 0), weights, 1)
    parts = dict(zip(order, tf.split(gates, 4, -1), strict=True))
    steps = tf.sigmoid(parts["f"]), tf.sigmoid(parts["i"]) * tf.tanh(parts["j"])
    cs = tf.scan(lambda c, step: step[0] * c + step[1], steps, c0)
    return [hs[:-1], cs[:-1]]


def disagreement(kernel: Kernel) -> str | None:
    """How a kernel's outputs and gradients on a tiny input differ from the portable kernel's, if they do."""
    random = np.random.RandomState(0)
    arrays = [random.uniform(-1, 1, shape).astype(np.float32) for shape in ((5, 2, 12), (3, 12), (2, 3), (2, 3))]

    def results(kernel: Kernel, *inputs: tf.Tensor) -> list[tf.Tensor]:
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            hs, cs = kernel(*inputs, order="jifo", dtype=tf.float32)
            objective = tf.reduce_sum(tf.sin(3 * hs) + cs)
        return [hs, cs, *tape.gradient(objective, inputs)]

    try:
        found, expected = (tf.function(partial(results, k), autograph=False)(*arrays) for k in (kernel, lstm))
    except tf.errors.OpError as error:
        return f"failed with {type(error).__name__}"
    difference = np.max([np.abs(a.numpy() - b.numpy()).max() for a, b in zip(found, expected, strict=True)])
    return None if difference <= _TOLERANCE else f"gave results that differ by {difference:.2g}"
