"""The parts of attention whose tensors have an entry for each pair of a query and a key."""

from collections.abc import Callable
from functools import partial

import tensorflow as tf

from recipe.returnn.backend.kernels.precision import in_precision
from recipe.returnn.backend.scopes import custom_gradient


def attended(energies: tf.Tensor, values: tf.Tensor, kept: tf.Tensor | None, dtype: tf.DType) -> tf.Tensor:
    """`(softmax(energies) * kept) @ values`, for stacks of matrices and a boolean dropout mask.

    The backward pass stores only the softmax and the mask, and sums over the results' features and not over the keys.
    """
    matmul = partial(in_precision, tf.matmul, dtype=dtype)

    @custom_gradient
    def run(energies: tf.Tensor, values: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tuple]]:
        weights = tf.nn.softmax(energies)
        result = matmul(weights if kept is None else weights * tf.cast(kept, tf.float32), values)

        def gradient(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            used, of_weights = weights, matmul(upstream, values, transpose_b=True)
            if kept is not None:
                with tf.control_dependencies([upstream]):  # Otherwise the forward pass's floats would be stored.
                    factors = tf.cast(kept, tf.float32)
                used, of_weights = weights * factors, of_weights * factors
            expected = tf.reduce_sum(upstream * result, -1, keepdims=True)
            return (of_weights - expected) * weights, matmul(used, upstream, transpose_a=True)

        return result, gradient

    return run(energies, values)


def relative_shift(scores: tf.Tensor) -> tf.Tensor:
    """From `[stack, n, 2 * n + 1]` to `[stack, n, n]`, where entry `i, j` is the input's `i, n + j - i`.

    Read with rows that are one shorter, each row of the input moves one further to the right than the row before.
    """
    stack, size = tf.shape(scores)[0], tf.shape(scores)[1]

    @custom_gradient
    def run(scores: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
        flat = tf.slice(tf.reshape(scores, [stack, size * (2 * size + 1)]), [0, size], [-1, -1])
        shifted = tf.slice(tf.reshape(flat, [stack * size, 2 * size]), [0, 0], [-1, size])

        def gradient(upstream: tf.Tensor) -> tf.Tensor:
            # A concatenation copies whole rows, which the slices' own gradient, a padding, does not.
            rows = tf.reshape(upstream, [stack * size, size])
            flat = tf.reshape(tf.concat([rows, tf.zeros_like(rows)], 1), [stack, 2 * size * size])
            return tf.reshape(tf.concat([tf.zeros_like(flat[:, :size]), flat], 1), [stack, size, 2 * size + 1])

        return tf.reshape(shifted, [stack, size, size]), gradient

    return run(scores)
