"""The CTC loss by the forward-backward algorithm, with both passes in one scan."""

from collections.abc import Callable

import tensorflow as tf

from recipe.returnn.backend.kernels.scan import scan
from recipe.returnn.backend.scopes import custom_gradient
from recipe.returnn.graph.scores import LOG_ZERO


def ctc_loss(
    logits: tf.Tensor, frames: tf.Tensor, labels: tf.Tensor, label_counts: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Losses for logits `[batch, time, classes]`, and which sequences have an alignment. The others count zero."""
    batch, time, classes = tf.shape(logits)[0], tf.shape(logits)[1], logits.shape[2]
    blank = classes - 1
    repeats = tf.equal(labels[:, 1:], labels[:, :-1]) & (tf.range(tf.shape(labels)[1])[1:] < label_counts[:, None])
    feasible = frames >= label_counts + tf.reduce_sum(tf.cast(repeats, tf.int32), 1)

    # The states are blank, first label, blank, ..., last label, blank.
    width = 2 * tf.shape(labels)[1]
    states = tf.reshape(tf.stack([tf.fill(tf.shape(labels), blank), labels], -1), [batch, width])
    states = tf.pad(states, [[0, 0], [0, 1]], constant_values=blank)
    state_counts = 2 * label_counts + 1
    rows = states + classes * tf.range(batch)[:, None]
    in_time = tf.sequence_mask(frames, time) & feasible[:, None]
    inside = in_time[:, None, :] & tf.sequence_mask(state_counts, width + 1)[:, :, None]

    def mirrored(x: tf.Tensor) -> tf.Tensor:
        return tf.reverse_sequence(tf.reverse_sequence(x, state_counts, 1), frames, 2)

    @custom_gradient
    def run(logits: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
        log_probs = tf.nn.log_softmax(logits)
        emissions = tf.gather(tf.reshape(tf.transpose(log_probs, [0, 2, 1]), [batch * classes, time]), rows)
        # The backward variables are the forward variables of the mirrored problem.
        both_states = tf.concat([states, tf.reverse_sequence(states, state_counts, 1)], 0)
        forward, backward = tf.split(_arrivals(tf.concat([emissions, mirrored(emissions)], 0), both_states), 2)
        paths = tf.where(inside, forward + emissions + mirrored(backward), LOG_ZERO)  # [batch, state, time]
        # Every path passes through some state at every frame, so any frame's sum is the total.
        total = tf.reduce_sum(tf.where(in_time[:, :1], tf.reduce_logsumexp(paths[:, :, :1], 1), 0.0), 1)

        def gradient(upstream: tf.Tensor) -> tf.Tensor:
            occupancy = tf.exp(paths - tf.reduce_logsumexp(paths, 1, keepdims=True))
            targets = tf.math.unsorted_segment_sum(occupancy, rows, batch * classes)
            targets = tf.transpose(tf.reshape(targets, [batch, classes, time]), [0, 2, 1])
            return (tf.exp(log_probs) - targets) * tf.where(in_time, upstream[:, None], 0.0)[:, :, None]

        return -total, gradient

    return run(logits), feasible


def _arrivals(emissions: tf.Tensor, states: tf.Tensor) -> tf.Tensor:
    """The log-probability of reaching each state at each frame, before that frame's emission."""
    two_before = tf.pad(states, [[0, 0], [2, 0]], constant_values=-1)[:, :-2]
    skip_cost = tf.transpose(tf.where(tf.not_equal(states, two_before), 0.0, LOG_ZERO))
    steps = tf.transpose(emissions, [2, 1, 0])  # states before the batch, so that shifting them is cheap

    def step(scores: tf.Tensor, inputs: list[tf.Tensor]) -> tuple[tf.Tensor, list[tf.Tensor]]:
        padded = tf.pad(scores, [[2, 0], [0, 0]], constant_values=LOG_ZERO)
        ways = tf.stack([scores, padded[1:-1], padded[:-2] + skip_cost])
        best = tf.reduce_max(ways, 0)
        arrived = best + tf.math.log(tf.reduce_sum(tf.exp(ways - best), 0))
        return arrived + inputs[0], [arrived]

    start = tf.where(tf.range(tf.shape(states)[1])[:, None] < 1, tf.zeros_like(skip_cost), LOG_ZERO)
    _, (arrivals,) = scan(step, start, [steps], [steps])
    return tf.transpose(arrivals, [2, 1, 0])
