"""The transducer loss by the forward-backward algorithm, with both passes in one scan."""

from collections.abc import Callable

import tensorflow as tf

from recipe.returnn.backend.kernels.scan import scan
from recipe.returnn.backend.scopes import custom_gradient
from recipe.returnn.graph.scores import LOG_ZERO


def transducer_loss(
    scores: tf.Tensor, frames: tf.Tensor, label_counts: tf.Tensor, *, monotonic: bool
) -> tuple[tf.Tensor, tf.Tensor]:
    """Each sequence's loss, and whether it has an alignment.

    Each node of the lattice has two ways out, by the blank and by the next label. `scores` are their log-probabilities:
    `[way, batch, time, labels so far]`.
    """
    time, contexts = tf.unstack(tf.shape(scores)[2:])
    feasible = frames >= (label_counts if monotonic else tf.minimum(label_counts, 1))
    in_time = (tf.sequence_mask(frames, time) & feasible[:, None])[:, :, None]
    exists = tf.stack([in_time & tf.sequence_mask(label_counts + extra, contexts)[:, None] for extra in (1, 0)])

    @custom_gradient
    def run(scores: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
        ways = tf.where(exists, tf.maximum(scores, LOG_ZERO), LOG_ZERO)
        if monotonic:
            total, usage = _full_sum(ways, frames, label_counts)
        else:
            # Counted in steps, which are frames plus labels, this lattice is a monotonic one.
            total, usage = _full_sum(_sheared(ways, -1, time + contexts - 1), frames + label_counts, label_counts)
            usage = _sheared(usage, 1, time)

        def gradient(upstream: tf.Tensor) -> tf.Tensor:
            return tf.where(exists, tf.exp(usage), 0.0) * -upstream[:, None, None]

        return tf.where(feasible, -total, 0.0), gradient

    return run(scores), feasible


def _full_sum(ways: tf.Tensor, steps: tf.Tensor, label_counts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The log-probability of all paths through a monotonic lattice, and the log of the share that takes each way."""

    def mirrored(x: tf.Tensor, contexts: tf.Tensor) -> tf.Tensor:
        return tf.reverse_sequence(tf.reverse_sequence(x, steps, 1), contexts, 2)

    stay, move = tf.unstack(ways, 2)
    # The backward variables are the forward variables of the mirrored problem.
    both = tf.concat([stay, mirrored(stay, label_counts + 1)], 0), tf.concat([move, mirrored(move, label_counts)], 0)
    before, after = tf.split(_arrivals(*both), 2)
    after = mirrored(after, label_counts + 1)
    paths = before + ways + tf.stack([after, tf.roll(after, -1, 2)])
    # Every path takes one way at every step, so any step's sum is the total.
    totals = tf.reduce_logsumexp(paths, [0, 3], keepdims=True)
    total = tf.where(steps > 0, tf.reduce_sum(totals[0, :, :1, 0], 1), 0.0)
    return total, paths - totals


def _arrivals(stay: tf.Tensor, move: tf.Tensor) -> tf.Tensor:
    """The log-probability of each number of labels before each step."""
    inputs = [tf.transpose(x, [1, 2, 0]) for x in (stay, move)]  # contexts before the batch, so that shifts are cheap
    # Made before the loop, as a GPU would copy the constant of a `tf.pad` to the host in each step.
    impossible = tf.fill([1, tf.shape(stay)[0]], LOG_ZERO)

    def step(scores: tf.Tensor, inputs: list[tf.Tensor]) -> tuple[tf.Tensor, list[tf.Tensor]]:
        stayed = scores + inputs[0]
        moved = tf.concat([impossible, (scores + inputs[1])[:-1]], 0)
        return tf.maximum(stayed, moved) + tf.math.softplus(-tf.abs(stayed - moved)), [scores]

    start = tf.where(tf.range(tf.shape(stay)[2])[:, None] < 1, tf.zeros(tf.shape(inputs[0])[1:]), LOG_ZERO)
    _, (arrivals,) = scan(step, start, inputs, inputs[:1])
    return tf.transpose(arrivals, [2, 0, 1])


def _sheared(x: tf.Tensor, sign: int, size: tf.Tensor) -> tf.Tensor:
    """`x[..., t + sign * u, u]` for `size` values of `t`, and impossible where that lies outside."""
    ways, batch, time, contexts = tf.unstack(tf.shape(x))
    rows = tf.range(size)[:, None] + sign * tf.range(contexts)
    rows = tf.where((rows >= 0) & (rows < time), rows, time)
    padded = tf.pad(x, [[0, 0], [0, 0], [0, 1], [0, 0]], constant_values=LOG_ZERO)
    flat = tf.reshape(padded, [ways, batch, (time + 1) * contexts])
    return tf.gather(flat, rows * contexts + tf.range(contexts), axis=2)
