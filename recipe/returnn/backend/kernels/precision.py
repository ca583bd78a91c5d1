"""The number format of matmuls and convolutions. Weights, states and all other arithmetic stay in float32."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

PRECISIONS = {"float32": tf.float32, "tf32": tf.float32, "bfloat16": tf.bfloat16}


def switch_tf32(precision: str) -> None:
    """Lets a GPU round the operands of float32 products to TF32's ten bits of mantissa, unless that is "float32".

    TensorFlow has one switch for the process, which is on at first. It is read when an op runs or is compiled.
    """
    tf.config.experimental.enable_tensor_float_32_execution(precision != "float32")


def in_precision(
    function: Callable[..., tf.Tensor], a: tf.Tensor, b: tf.Tensor, dtype: tf.DType, **options: Any
) -> tf.Tensor:
    """`function(a, b)` and its gradients computed in `dtype`, with a float32 result. Float64 is never rounded."""
    if a.dtype == tf.float64:
        return function(a, b, **options)
    return tf.cast(function(tf.cast(a, dtype), tf.cast(b, dtype), **options), tf.float32)
