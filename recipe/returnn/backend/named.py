"""A TensorFlow tensor that knows which dim each of its axes is."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import tensorflow as tf

from recipe.returnn.dims import Dim
from recipe.returnn.graph.types import union


@dataclass(frozen=True, eq=False)
class Named:
    """A tensor and the dim of each axis. Axes stay in the order that the last op left, which saves transposes."""

    tensor: tf.Tensor
    dims: tuple[Dim, ...] = ()

    def axis(self, dim: Dim) -> int:
        return self.dims.index(dim)

    def others(self, *dims: Dim) -> tuple[Dim, ...]:
        return tuple(dim for dim in self.dims if dim not in dims)

    def renamed(self, old: Dim, new: Dim) -> Named:
        return Named(self.tensor, tuple(new if dim == old else dim for dim in self.dims))

    def map(self, function: Callable[[tf.Tensor], tf.Tensor]) -> Named:
        return Named(function(self.tensor), self.dims)

    def picked(self, dim: Dim, places: tf.Tensor) -> Named:
        """The elements at `places` along `dim`, if it has that dim."""
        return Named(tf.gather(self.tensor, places, axis=self.axis(dim)), self.dims) if dim in self.dims else self

    def resized(self, dim: Dim, size: tf.Tensor | int) -> Named:
        """Cut to `size` along `dim`, or padded with zeros."""
        axis = self.axis(dim)
        if isinstance(size, int) and self.tensor.shape[axis] == size:
            return self
        lacking = tf.maximum(size - tf.shape(self.tensor)[axis], 0)
        padded = tf.pad(self.tensor, [[0, lacking if other == dim else 0] for other in self.dims])
        tensor = padded[(slice(None),) * axis + (slice(size),)]
        shape = self.tensor.shape.as_list()
        tensor.set_shape([*shape[:axis], size if isinstance(size, int) else None, *shape[axis + 1 :]])
        return Named(tensor, self.dims)

    def aligned(self, order: Sequence[Dim]) -> tf.Tensor:
        """The tensor with its axes in the given order, and an axis of size 1 for each dim that it lacks."""
        permutation = sorted(range(len(self.dims)), key=lambda axis: order.index(self.dims[axis]))
        tensor = self.tensor if permutation == sorted(permutation) else tf.transpose(self.tensor, permutation)
        for axis, dim in enumerate(order):
            if dim not in self.dims:
                tensor = tf.expand_dims(tensor, axis)
        return tensor


def pointwise(function: Callable[..., tf.Tensor], *operands: Named | float) -> Named:
    """Apply a broadcasting function, in the layout of the operand with the most dims."""
    dims = union([x.dims for x in operands if isinstance(x, Named)])
    return Named(function(*(_broadcastable(x, dims) if isinstance(x, Named) else x for x in operands)), dims)


def select(condition: Named | None, true: Named, false: Named | float) -> Named:
    """Like `tf.where`, where no condition means true everywhere."""
    if condition is None:
        return true
    dtype = true.tensor.dtype
    # On the CPU, `tf.where` is several times slower than either of these when it has to broadcast.
    if isinstance(false, Named):
        if len(condition.dims) == 1 and condition.dims == true.dims[:1] and set(true.dims) == set(false.dims):
            chosen = tf.raw_ops.Select(condition=condition.tensor, x=true.tensor, y=false.aligned(true.dims))
            return Named(chosen, true.dims)
    elif dtype.is_floating and set(condition.dims) < set(true.dims):
        kept = pointwise(tf.math.multiply_no_nan, true, condition.map(lambda mask: tf.cast(mask, dtype)))
        return pointwise(tf.add, kept, select(condition, scalar(0, dtype), false)) if false else kept
    return pointwise(tf.where, condition, true, false if isinstance(false, Named) else scalar(false, dtype))


def conjunction(masks: Iterable[Named | None]) -> Named | None:
    """The logical and of the masks. None stands for true everywhere."""
    result = None
    for mask in masks:
        if mask is not None:
            result = mask if result is None else pointwise(tf.logical_and, result, mask)
    return result


def scalar(value: float, dtype: tf.DType) -> Named:
    return Named(tf.constant(dtype.as_numpy_dtype(value)))


def _broadcastable(x: Named, dims: tuple[Dim, ...]) -> tf.Tensor:
    # TensorFlow adds leading axes by itself.
    first = min((dims.index(dim) for dim in x.dims), default=len(dims))
    return x.aligned(dims[first:])
