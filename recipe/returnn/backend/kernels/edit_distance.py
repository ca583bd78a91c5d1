"""The Levenshtein distance between padded label sequences."""

import tensorflow as tf


def edit_distance(a: tf.Tensor, a_lengths: tf.Tensor, b: tf.Tensor, b_lengths: tf.Tensor) -> tf.Tensor:
    return tf.edit_distance(_sparse(a, a_lengths), _sparse(b, b_lengths), normalize=False)


def _sparse(labels: tf.Tensor, lengths: tf.Tensor) -> tf.SparseTensor:
    places = tf.where(tf.sequence_mask(lengths, tf.shape(labels)[1]))
    return tf.SparseTensor(places, tf.gather_nd(labels, places), tf.maximum(tf.shape(labels, tf.int64), 1))
