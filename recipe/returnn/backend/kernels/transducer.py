"""The transducer loss by the forward-backward algorithm, with both passes in one scan."""

from collections.abc import Callable

import tensorflow as tf

from recipe.returnn.backend.kernels.scan import scan
from recipe.returnn.backend.scopes import custom_gradient
from recipe.returnn.graph.scores import LOG_ZERO


def transducer_loss(
    logits: tf.Tensor, frames: tf.Tensor, labels: tf.Tensor, label_counts: tf.Tensor, *, monotonic: bool
) -> tuple[tf.Tensor, tf.Tensor]:
    """Losses for logits `[batch, time, labels so far, classes]`, and which sequences have an alignment."""
    batch, time, contexts = tf.unstack(tf.shape(logits)[:3])
    classes = logits.shape[3]
    feasible = frames >= (label_counts if monotonic else tf.minimum(label_counts, 1))
    in_time = (tf.sequence_mask(frames, time) & feasible[:, None])[:, :, None]
    # Each node of the lattice has two ways out, by the blank and by the next label: [way, batch, time, context].
    exists = tf.stack([in_time & tf.sequence_mask(label_counts + extra, contexts)[:, None] for extra in (1, 0)])
    nodes = tf.reshape(tf.range(tf.cast(batch * time * contexts, tf.int64)) * classes, [batch, time, contexts])
    next_labels = tf.cast(tf.pad(labels, [[0, 0], [0, 1]]), tf.int64)[:, None]
    places = tf.stack([nodes + (classes - 1), nodes + next_labels])

    @custom_gradient
    def run(logits: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
        peaks = tf.reduce_max(logits, 3, keepdims=True)
        weights = tf.exp(logits - peaks)
        sums = tf.reduce_sum(weights, 3)
        ways = tf.gather(tf.reshape(logits, [-1]), places) - peaks[..., 0] - tf.math.log(sums)
        ways = tf.where(exists, tf.maximum(ways, LOG_ZERO), LOG_ZERO)
        if monotonic:
            total, usage = _full_sum(ways, frames, label_counts)
        else:
            # Counted in steps, which are frames plus labels, this lattice is a monotonic one.
            total, usage = _full_sum(_sheared(ways, -1, time + contexts - 1), frames + label_counts, label_counts)
            usage = _sheared(usage, 1, time)

        def gradient(upstream: tf.Tensor) -> tf.Tensor:
            used = tf.where(exists, tf.exp(usage), 0.0) * upstream[:, None, None]
            expected = tf.reshape(weights * (tf.reduce_sum(used, 0) / sums)[..., None], [-1])
            result = tf.tensor_scatter_nd_sub(expected, tf.reshape(places, [-1, 1]), tf.reshape(used, [-1]))
            return tf.reshape(result, tf.shape(logits))

        return tf.where(feasible, -total, 0.0), gradient

    return run(logits), feasible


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

    def step(scores: tf.Tensor, inputs: list[tf.Tensor]) -> tuple[tf.Tensor, list[tf.Tensor]]:
        stayed = scores + inputs[0]
        moved = tf.pad((scores + inputs[1])[:-1], [[1, 0], [0, 0]], constant_values=LOG_ZERO)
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
