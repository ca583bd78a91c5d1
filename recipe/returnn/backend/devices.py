"""Whether a GPU computes, and copying a feed to it ahead of its step."""

from typing import Any

import numpy as np
import tensorflow as tf


def on_gpu() -> bool:
    """Whether TensorFlow computes on a GPU, which it does whenever one is visible."""
    return bool(tf.config.list_logical_devices("GPU"))


def on_device(feed: Any, device: str = "/GPU:0") -> Any:
    """The feed with its floats on the device. Labels and lengths are small, and TensorFlow keeps int32 on the host."""
    if not on_gpu():
        return feed
    with tf.device(device):
        return tf.nest.map_structure(lambda x: tf.identity(x) if np.issubdtype(x.dtype, np.floating) else x, feed)
