"""Whether a compiled step gave what the op-by-op step gave, but for rounding."""

from typing import Any

import tensorflow as tf

# The two use other kernels and sum in another order. A miscompiled step is off by far more.
_TOLERANCES = {"float32": 1e-2, "tf32": 5e-2, "bfloat16": 2e-1}
# A gradient that is zero in theory, as that of a bias before a norm, consists of rounding errors alone.
_FLOOR = 1e-2


def difference(found: Any, expected: Any, precision: str) -> str | None:
    """The path of a tensor in which two structures of dicts differ, or None if they agree.

    Floats are compared by norm. Of labels and other integers a few may differ, since rounding can break ties.
    """
    if not isinstance(expected, dict):
        found, expected = {"": found}, {"": expected}
    tensors = {key: tf.convert_to_tensor(x) for key, x in expected.items() if not isinstance(x, dict)}
    norms = {key: _norm(x) for key, x in tensors.items()}
    floor = _FLOOR * tf.reduce_mean(tf.stack(list(norms.values()))) if norms else 0
    for key, value in expected.items():
        if key not in tensors:
            if (path := difference(found[key], value, precision)) is not None:
                return f"{key}/{path}"
        elif not _agree(tf.convert_to_tensor(found[key]), tensors[key], _TOLERANCES[precision], floor):
            return str(key)
    return None


def _agree(found: tf.Tensor, expected: tf.Tensor, tolerance: float, floor: tf.Tensor) -> bool:
    if found.shape != expected.shape:
        return False
    if not (expected.dtype.is_floating or expected.dtype.is_complex):
        return bool(tf.reduce_sum(tf.cast(found != expected, tf.float32)) <= tolerance * expected.shape.num_elements())
    # What isn't finite counts as 0 in a norm, so it has to be in the same places.
    alike = tf.reduce_all(tf.math.is_finite(tf.abs(found)) == tf.math.is_finite(tf.abs(expected)))
    return bool(alike & (_norm(found - expected) <= tolerance * (_norm(expected) + floor)))


def _norm(x: tf.Tensor) -> tf.Tensor:
    sizes = tf.cast(tf.abs(x) if x.dtype.is_complex else x, tf.float64)
    return tf.norm(tf.where(tf.math.is_finite(sizes), sizes, tf.zeros_like(sizes)))
