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
from recipe.returnn.dims import Dim, batch_dim
from recipe.returnn.graph.types import TensorType

Feed = dict[str, tuple[Any, ...]]  # by key: the values, and their lengths along each dynamic axis


def signature(types: Mapping[str, TensorType], keys: Iterable[str]) -> Feed:
    """The specs of a feed with these keys, for `tf.function`."""
    lengths = tf.TensorSpec([None], tf.int32)
    return {
        key: (
            tf.TensorSpec([dim.size for dim in types[key].dims], types[key].dtype),
            *[lengths] * len(types[key].dynamic_dims),
        )
        for key in keys
    }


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
        for dim, lengths in zip(types[key].dynamic_dims, by_axis, strict=True):
            if dim not in declared:
                declared.add(dim)
                with tf.control_dependencies(context.declare(dim, Named(lengths, (batch_dim,)), f"of input {key!r}")):
                    values = tf.identity(values)
        context.inputs[key] = Named(values, types[key].dims)
