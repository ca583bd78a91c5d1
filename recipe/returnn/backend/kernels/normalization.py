"""Layer normalisation with a gradient of three passes, where the automatic one takes a dozen."""

from collections.abc import Callable

import tensorflow as tf

from recipe.returnn.backend.scopes import custom_gradient


def normalize(rows: tf.Tensor, epsilon: float) -> tf.Tensor:
    @custom_gradient
    def run(rows: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
        centred = rows - _mean(rows)
        scale = tf.math.rsqrt(_mean(tf.square(centred)) + epsilon)
        result = centred * scale
        return result, lambda upstream: (upstream - _mean(upstream) - result * _mean(upstream * result)) * scale

    return run(rows)


def _mean(rows: tf.Tensor) -> tf.Tensor:
    return tf.reduce_mean(rows, -1, keepdims=True)
