"""From a user's batch to checked arrays, and from those to a trace's inputs."""

from collections.abc import Iterable, Mapping
from functools import reduce
from typing import Any

import numpy as np
import tensorflow as tf

from recipe.base.errors import NetworkError
from recipe.returnn.backend.context import Context
from recipe.returnn.backend.named import Named
from recipe.returnn.data.batching import Batch
from recipe.returnn.data.buckets import Capacity
from recipe.returnn.dims import Dim, batch_dim
from recipe.returnn.graph.types import TensorType

Feed = dict[str, tuple[Any, ...]]  # by key: the values, and their lengths along each dynamic axis


def signature(types: Mapping[str, TensorType], keys: Iterable[str], capacity: Capacity | None = None) -> Feed:
    """The specs of a feed with these keys, for `tf.function`. Without a `capacity` they leave the sizes open."""
    specs: Feed = {}
    for key in keys:
        axes = len(types[key].dynamic_dims)
        padded = (None,) * (1 + axes) if capacity is None else capacity[key]
        shape = [*padded, *(dim.size for dim in types[key].dims[1 + axes :])]
        specs[key] = tf.TensorSpec(shape, types[key].dtype), *[tf.TensorSpec(shape[:1], tf.int32)] * axes
    return specs


def own_capacity(types: Mapping[str, TensorType], batch: Batch, keys: Iterable[str]) -> Capacity:
    """The shape that the batch's arrays are padded to."""
    return {key: np.shape(batch[key][0])[: 1 + len(types[key].dynamic_dims)] for key in keys}


def padded(feed: Feed, capacity: Capacity) -> Feed:
    """A traced feed, filled up with zeros."""

    def pad(x: tf.Tensor, sizes: tuple[int, ...]) -> tf.Tensor:
        shape = [*sizes[: x.shape.rank], *x.shape[len(sizes) :]]
        lacking = shape - tf.shape(x)
        return tf.ensure_shape(tf.pad(x, tf.stack([0 * lacking, lacking], 1)), shape)

    return {key: tuple(pad(x, capacity[key]) for x in arrays) for key, arrays in feed.items()}


def with_rows_repeated(feed: Feed, rows: tf.Tensor) -> Feed:
    """A traced feed whose rows from `rows` on are copies of the first. Unlike an empty one, that passes all checks."""

    def fill(x: tf.Tensor) -> tf.Tensor:
        return tf.where(tf.reshape(tf.range(x.shape[0]) < rows, [-1] + [1] * (x.shape.rank - 1)), x, x[:1])

    return tf.nest.map_structure(fill, feed)


def checked(types: Mapping[str, TensorType], batch: Batch, keys: Iterable[str]) -> Feed:
    """The batch's arrays, checked against the inputs' types and cut to the longest sequence."""
    feed: Feed = {}
    sizes: dict[Dim, tuple[str, Any]] = {}
    for key in keys:
        if key not in batch:
            raise NetworkError(f"the batch lacks the input {key!r}")
        feed[key] = values, *lengths = _checked_input(key, types[key], *batch[key])
        for dim, size in zip((batch_dim, *types[key].dynamic_dims), (len(values), *lengths), strict=True):
            other, expected = sizes.setdefault(dim, (key, size))
            if np.any(size != expected):
                raise NetworkError(
                    f"inputs {other!r} and {key!r} share dim {dim}, but its sizes are {expected} and {size}"
                )
    return feed


def _checked_input(key: str, type_: TensorType, values: Any, lengths: Any) -> tuple[np.ndarray, ...]:
    values = np.asarray(values)
    fits = values.ndim == len(type_.dims) and all(
        dim.size in (None, n) for dim, n in zip(type_.dims, values.shape, strict=True)
    )
    if not fits or not len(values) or (values.dtype.kind == "f" and not type_.is_float and values.size):
        raise NetworkError(f"input {key!r} must be {type_}, not {values.dtype} of shape {values.shape}")
    by_axis = _lengths_by_axis(key, values.shape, len(type_.dynamic_dims), lengths)
    values = values[(slice(None), *(slice(each.max()) for each in by_axis))]
    if (classes := type_.sparse_dim) is not None:
        rows, *places = np.indices(values.shape[: 1 + len(by_axis)], sparse=True)
        inside = [place < each[rows] for place, each in zip(places, by_axis, strict=True)]
        labels = values[reduce(np.logical_and, inside)] if inside else values
        if (wrong := labels[(labels < 0) | (labels >= classes.size)]).size:
            raise NetworkError(f"input {key!r} has the label {wrong[0]}, but only {classes.size} classes")
    return values.astype(type_.dtype, copy=False), *by_axis


def _lengths_by_axis(key: str, shape: tuple[int, ...], axes: int, lengths: Any) -> list[np.ndarray]:
    """The lengths along each dynamic axis. Given are a row for each sequence, or one length for all its axes."""
    if not axes:
        return []
    lengths = np.asarray(lengths)
    table = np.stack([lengths] * axes, axis=1) if lengths.ndim == 1 else lengths
    if table.shape != (shape[0], axes) or table.min() < 0 or np.any(table > shape[1 : 1 + axes]):
        raise NetworkError(f"input {key!r} of shape {shape} cannot have the lengths {lengths}")
    return list(np.ascontiguousarray(table.T, np.int32))


def bind_inputs(context: Context, types: Mapping[str, TensorType], feed: Feed) -> None:
    """Hand a trace's inputs to the context, and give their dynamic dims the lengths."""
    # Base dims come first, so that an input with a derived dim is checked against them.
    declared = set()
    for key in sorted(feed, key=lambda key: (any(dim.expression.atom is None for dim in types[key].dynamic_dims), key)):
        values, *by_axis = feed[key]
        for axis, (dim, lengths) in enumerate(zip(types[key].dynamic_dims, by_axis, strict=True), 1):
            if dim not in declared:
                declared.add(dim)
                checks = context.declare(dim, Named(lengths, (batch_dim,)), f"of input {key!r}", values.shape[axis])
                with tf.control_dependencies(checks):
                    values = tf.identity(values)
            if context.xla:  # Inputs that share a dim may be padded differently.
                values = Named(values, types[key].dims).resized(dim, context.size(dim)).tensor
        context.inputs[key] = Named(values, types[key].dims)
