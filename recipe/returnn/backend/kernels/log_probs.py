"""A log-softmax of which only a few entries are needed, as in the cross entropy and the transducer loss."""

from collections.abc import Callable

import tensorflow as tf

from recipe.returnn.backend.scopes import custom_gradient


def log_probs(logits: tf.Tensor, labels: tf.Tensor, *, with_sum: bool) -> list[tf.Tensor]:
    """For logits `[rows, classes]`, the log-probabilities of labels `[rows, picks]`, and maybe their sum over all.

    Only the softmax is as large as the logits, and the backward pass turns it into their gradient.
    """
    classes = logits.shape[1]
    rows = tf.broadcast_to(tf.range(tf.shape(labels)[0])[:, None], tf.shape(labels))
    places = tf.stack([rows, labels], -1)

    @custom_gradient
    def run(logits: tf.Tensor) -> tuple[list[tf.Tensor], Callable[..., tf.Tensor]]:
        # The CPU's softmax is three times as fast as its log-softmax. Its largest entry is one over the normaliser.
        probabilities = tf.nn.softmax(logits)
        peaks, largest = (tf.reduce_max(x, 1, keepdims=True) for x in (logits, probabilities))
        results = [tf.gather_nd(logits, places) - peaks + tf.math.log(largest)]
        if with_sum:
            results.append(tf.reduce_sum(logits, 1, keepdims=True) + classes * (tf.math.log(largest) - peaks))

        def gradient(of_picks: tf.Tensor, of_sum: tf.Tensor | None = None) -> tf.Tensor:
            total = tf.reduce_sum(of_picks, 1, keepdims=True)
            dense = probabilities * -total if of_sum is None else of_sum - probabilities * (total + classes * of_sum)
            return tf.tensor_scatter_nd_add(dense, places, of_picks)

        return results, gradient

    return run(logits)
