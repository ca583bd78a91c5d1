"""The Levenshtein distance in dense ops, since XLA has no sparse tensors."""

import tensorflow as tf

from recipe.returnn.backend.kernels.scan import scan

_FAR = 2**24


def edit_distance(a: tf.Tensor, a_lengths: tf.Tensor, b: tf.Tensor, b_lengths: tf.Tensor) -> tf.Tensor:
    """The distance of each row of `a` from that of `b`. Each step fills one antidiagonal of the table."""
    # Both get a leading element, so that a position is the length of the prefix that it ends.
    a, b = (tf.pad(labels, [[0, 0], [1, 0]]) for labels in (a, b))
    rows, columns = tf.shape(a)[1], tf.range(tf.shape(b)[1])
    in_a = tf.clip_by_value(tf.range(rows + tf.size(columns) - 1)[:, None] - columns, 0, rows - 1)
    mismatches = tf.cast(tf.not_equal(tf.gather(tf.transpose(a), in_a), tf.transpose(b)), tf.int32)

    def shifted(diagonal: tf.Tensor) -> tf.Tensor:
        return tf.concat([tf.fill(tf.shape(diagonal[:1]), _FAR), diagonal[:-1]], 0)

    def step(state: list[tf.Tensor], inputs: list[tf.Tensor]) -> tuple[list[tf.Tensor], list[tf.Tensor]]:
        last, before = state
        return [tf.minimum(tf.minimum(last, shifted(last)) + 1, shifted(before) + inputs[0]), last], [last]

    far = tf.fill(tf.shape(mismatches)[1:], _FAR)
    # A step gives the diagonal that it starts from, and so needs the mismatches of the next.
    start = [tf.where(columns[:, None] < 1, 0, far), far]
    _, (table,) = scan(step, start, [tf.roll(mismatches, -1, 0)], [mismatches])
    return tf.gather_nd(table, tf.stack([a_lengths + b_lengths, b_lengths, tf.range(tf.size(a_lengths))], 1))
