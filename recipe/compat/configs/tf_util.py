"""The helpers of RETURNN's `TFUtil` that configs call."""

import math
from collections.abc import Callable
from typing import Any

from recipe.compat.configs.tf1 import OldTensorFlow

tf = OldTensorFlow()


def where_bc(condition: Any, x: Any, y: Any, **_: Any) -> Any:
    """Unlike in `tf.where`, an operand with fewer axes gains them at the end."""
    dtype = next((value.dtype for value in (x, y) if tf.is_tensor(value)), None)
    operands = [tf.convert_to_tensor(condition), *(tf.convert_to_tensor(value, dtype) for value in (x, y))]
    rank = max(operand.shape.rank for operand in operands)
    return tf.where(*(z[(..., *[None] * (rank - z.shape.rank))] if 0 < z.shape.rank < rank else z for z in operands))


def safe_log(x: Any, eps: float = 1e-20, use_fake_grad: bool = True) -> Any:
    limited = tf.maximum(x, eps)
    return tf.math.log(_with_gradient_of(x, limited) if use_fake_grad else limited)


def safe_exp(x: Any, eps: float = 1e-20) -> Any:
    return tf.exp(_with_gradient_of(x, tf.clip_by_value(x, math.log(eps), -math.log(eps))))


def get_shape(x: Any) -> list[Any]:
    return [get_shape_dim(x, axis) for axis in range(x.shape.rank)]


def get_shape_dim(x: Any, axis: int, **_: Any) -> Any:
    return tf.shape(x)[axis] if x.shape[axis] is None else x.shape[axis]


def expand_dims_unbroadcast(x: Any, axis: int, dim: Any, **_: Any) -> Any:
    return tf.repeat(tf.expand_dims(x, axis), dim, axis)


def tile_transposed(x: Any, axis: int, multiples: Any) -> Any:
    return tf.repeat(x, multiples, axis)


def nd_indices(indices: Any, batch_axis: int = 0, indices_batch_major: bool | None = None) -> Any:
    """Each index paired with the number of its sequence, for `tf.gather_nd`."""
    numbers = tf.range(tf.shape(indices)[batch_axis], dtype=indices.dtype)
    shape = [-1 if axis == batch_axis else 1 for axis in range(indices.shape.rank)]
    pair = [tf.reshape(numbers, shape) + tf.zeros_like(indices), indices]
    is_batch_major = batch_axis == 0 if indices_batch_major is None else indices_batch_major
    return tf.stack(pair if is_batch_major else pair[::-1], axis=-1)


def dropout(
    x: Any, keep_prob: Any, noise_shape: Any = None, seed: Any = None, apply_correction_factor: bool = True
) -> Any:
    if isinstance(noise_shape, list | tuple):
        noise_shape = [get_shape_dim(x, axis) if size is None else size for axis, size in enumerate(noise_shape)]
    dropped = tf.nn.dropout(x, keep_prob=keep_prob, noise_shape=noise_shape)
    return dropped if apply_correction_factor else dropped * keep_prob


def softmax_cross_entropy_over_size(logits: Any, labels: Any, stable_gradient: bool = True) -> Any:
    """The cross entropy between soft alignments, along the last dynamic axis. Both are sources with `as_data`."""
    axis, scores = logits.get_dynamic_axes()[-1], logits.placeholder
    mask = tf.sequence_mask(logits.get_dynamic_size(axis), tf.shape(scores)[axis])
    mask = mask[(slice(None), *[None] * (axis - 1), slice(None), *[None] * (logits.batch_ndim - axis - 1))]
    log_probs = tf.nn.log_softmax(tf.where(mask, scores, -1e30), axis)
    return -tf.reduce_sum(tf.where(mask, labels.placeholder * log_probs, 0.0), axis)


def py_print(pass_through_value: Any, print_args: Any, message: str | None = None, **_: Any) -> Any:
    with tf.control_dependencies([tf.print(*filter(None, [message]), *print_args)]):
        return tf.identity(pass_through_value)


def _with_gradient_of(x: Any, value: Any) -> Any:
    return tf.stop_gradient(value) + tf.where(tf.math.is_finite(x), x - tf.stop_gradient(x), 0.0)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    function.__name__: function
    for function in (
        *(where_bc, safe_log, safe_exp, get_shape, get_shape_dim),
        *(expand_dims_unbroadcast, tile_transposed, nd_indices, dropout, py_print, softmax_cross_entropy_over_size),
    )
}
