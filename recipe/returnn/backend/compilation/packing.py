"""Many tensors as one vector, which takes one copy to the host or one sum over replicas."""

from typing import Any

import numpy as np
import tensorflow as tf


class Packing:
    """Packs a structure of tensors into a float32 vector, and remembers how."""

    def pack(self, structure: Any) -> tf.Tensor:
        self._specs = tf.nest.map_structure(lambda x: tf.TensorSpec(x.shape, x.dtype), structure)
        return tf.concat([tf.reshape(tf.cast(x, tf.float32), [-1]) for x in tf.nest.flatten(structure)], 0)

    def unpack(self, vector: tf.Tensor | np.ndarray) -> Any:
        """The structure that was packed last, with the vector's values. A NumPy vector gives NumPy arrays."""
        specs = tf.nest.flatten(self._specs)
        sizes = [spec.shape.num_elements() for spec in specs]
        if isinstance(vector, np.ndarray):
            pairs = zip(np.split(vector, np.cumsum(sizes)[:-1]), specs, strict=True)
            parts = [part.reshape(spec.shape) for part, spec in pairs]
        else:
            pairs = zip(tf.split(vector, sizes), specs, strict=True)
            parts = [tf.cast(tf.reshape(part, spec.shape), spec.dtype) for part, spec in pairs]
        return tf.nest.pack_sequence_as(self._specs, parts)
