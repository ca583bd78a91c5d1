"""Forward-backward and Viterbi over the automata of `graph.ops.automata`, in the log domain."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from recipe.returnn.backend.kernels.scan import scan
from recipe.returnn.backend.scopes import custom_gradient
from recipe.returnn.graph.ops.automata import END, START
from recipe.returnn.graph.scores import LOG_ZERO


class Arcs(NamedTuple):
    """The arcs of a batch, each field as `[batch, arcs]`. Padding has the score `LOG_ZERO`."""

    source: tf.Tensor
    target: tf.Tensor
    label: tf.Tensor
    score: tf.Tensor


def full_sum(scores: tf.Tensor, frames: tf.Tensor, arcs: Arcs) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """The outputs of `FullSum` for scores `[batch, time, classes]`."""
    batch, time, classes = tf.shape(scores)[0], tf.shape(scores)[1], scores.shape[2]
    taking = _taking(scores, arcs)
    # The backward variables are the forward variables of the mirrored problem, so one scan gives both.
    arrivals = _arrivals(
        tf.concat([taking, tf.reverse_sequence(taking, frames, 2)], 0),
        tf.concat([arcs.source, arcs.target], 0),
        tf.concat([arcs.target, arcs.source], 0),
        tf.concat([tf.fill([batch], START), tf.fill([batch], END)], 0),
        _log_sums,
    )
    forward, backward = tf.split(arrivals, 2)
    paths = forward + taking + tf.reverse_sequence(backward, frames, 2)  # [batch, arcs, time]
    # Every path takes some arc in every frame, so any frame's sum is the total.
    total = tf.reduce_logsumexp(paths[:, :, :1], [1, 2])
    feasible = (frames > 0) & (total > LOG_ZERO / 10)
    inside = tf.sequence_mask(frames, time) & feasible[:, None]
    occupancy = tf.exp(paths - tf.reduce_max(paths, 1, keepdims=True))
    occupancy *= (tf.cast(inside, tf.float32) / tf.maximum(tf.reduce_sum(occupancy, 1), 1))[:, None, :]
    posteriors = tf.math.unsorted_segment_sum(occupancy, _numbered(arcs.label, classes), batch * classes)
    posteriors = tf.transpose(tf.reshape(posteriors, [batch, classes, time]), [0, 2, 1])

    @custom_gradient
    def attach(scores: tf.Tensor, arc_scores: tf.Tensor) -> tuple[tf.Tensor, Callable[..., list[tf.Tensor]]]:
        def gradient(upstream: tf.Tensor) -> list[tf.Tensor]:
            return [posteriors * -upstream[:, None, None], tf.reduce_sum(occupancy, 2) * -upstream[:, None]]

        return tf.where(feasible, -total, 0.0), gradient

    return attach(scores, arcs.score), feasible, posteriors


def best_path(scores: tf.Tensor, frames: tf.Tensor, arcs: Arcs) -> tuple[tf.Tensor, tf.Tensor]:
    """The outputs of `BestPath` for scores `[batch, time, classes]`."""
    # A further arc that is never taken gives every sequence something to choose from.
    fills = zip(arcs, (START, START, 0, LOG_ZERO), strict=True)
    arcs = Arcs(*(tf.pad(field, [[0, 0], [0, 1]], constant_values=fill) for field, fill in fills))
    taking, ends = _taking(scores, arcs), tf.fill(tf.shape(frames), END)
    arrivals = _arrivals(taking, arcs.source, arcs.target, tf.fill(tf.shape(frames), START), _maxima)
    inside = tf.transpose(tf.sequence_mask(frames, tf.shape(scores)[1]))

    def step_back(state: tf.Tensor, inputs: list[tf.Tensor]) -> tuple[tf.Tensor, list[tf.Tensor]]:
        so_far, is_inside = inputs
        ways = tf.where(tf.equal(arcs.target, state[:, None]), so_far, LOG_ZERO)
        arc = tf.argmax(ways, 1, tf.int32)
        before = tf.where(is_inside, tf.gather(arcs.source, arc, batch_dims=1), state)
        return before, [arc, tf.reduce_max(ways, 1)]

    like = [tf.zeros_like(inside, tf.int32), tf.zeros_like(inside, tf.float32)]
    _, (path, so_far) = scan(step_back, ends, [tf.transpose(arrivals + taking, [2, 0, 1]), inside], like, reverse=True)
    is_last = tf.equal(tf.range(tf.shape(scores)[1])[:, None], frames - 1)
    total = tf.reduce_sum(tf.where(is_last, so_far, 0.0), 0)
    feasible = (frames > 0) & (total > LOG_ZERO / 10)
    return tf.transpose(tf.where(feasible, path, -1)), tf.where(feasible, total, LOG_ZERO)


def _taking(scores: tf.Tensor, arcs: Arcs) -> tf.Tensor:
    """The score of taking each arc in each frame, as `[batch, arcs, time]`, without a gradient."""
    emissions = tf.gather(tf.transpose(tf.stop_gradient(scores), [0, 2, 1]), arcs.label, batch_dims=1)
    return tf.maximum(emissions + tf.stop_gradient(arcs.score)[:, :, None], LOG_ZERO)


def _arrivals(
    taking: tf.Tensor,
    source: tf.Tensor,
    target: tf.Tensor,
    start: tf.Tensor,
    join: Callable[[tf.Tensor, tf.Tensor, tf.Tensor], tf.Tensor],
) -> tf.Tensor:
    """The score of being in each arc's source before each frame. `join` combines the arcs that enter a state."""
    batch, width, time = tf.unstack(tf.shape(taking))
    first = tf.reshape(tf.where(tf.equal(source, start[:, None]), 0.0, LOG_ZERO), [batch * width])
    # The batch is one large automaton, which keeps a step to a few ops on vectors.
    source, target = (tf.reshape(_numbered(states, width + 2), [batch * width]) for states in (source, target))
    steps = tf.transpose(tf.reshape(taking, [batch * width, time]))
    num_states = batch * (width + 2)

    def step(arrived: tf.Tensor, inputs: list[tf.Tensor]) -> tuple[tf.Tensor, list[tf.Tensor]]:
        states = join(arrived + inputs[0], target, num_states)
        return tf.maximum(tf.gather(states, source), LOG_ZERO), [arrived]

    _, (arrivals,) = scan(step, first, [steps], [steps])
    return tf.reshape(tf.transpose(arrivals), [batch, width, time])


def _maxima(scores: tf.Tensor, states: tf.Tensor, num_states: tf.Tensor) -> tf.Tensor:
    return tf.math.unsorted_segment_max(scores, states, num_states)


def _log_sums(scores: tf.Tensor, states: tf.Tensor, num_states: tf.Tensor) -> tf.Tensor:
    best = _maxima(scores, states, num_states)
    return best + tf.math.log(
        tf.math.unsorted_segment_sum(tf.exp(scores - tf.gather(best, states)), states, num_states)
    )


def _numbered(indices: tf.Tensor, size: tf.Tensor | int) -> tf.Tensor:
    """Each sequence's indices below `size` as indices into the whole batch. The gather refuses one out of range."""
    return tf.gather(tf.range(size), indices) + size * tf.range(tf.shape(indices)[0])[:, None]
