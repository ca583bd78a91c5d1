"""From a user's batch to checked arrays, and from those to a trace's inputs."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from recipe.base.errors import NetworkError
from recipe.returnn.backend.context import Context
from recipe.returnn.backend.named import Named
from recipe.returnn.data.batching import Batch
from recipe.returnn.dims import Dim, batch_dim
from recipe.returnn.graph.types import TensorType

Feed = dict[str, tuple[Any, ...]]  # by key: the values, and their lengths if they have a time axis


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
    inside: Any = ...
    if type_.time is not None:
        lengths = np.asarray(lengths)
        if lengths.shape != values.shape[:1] or not 0 <= lengths.min() <= lengths.max() <= values.shape[1]:
            raise NetworkError(f"input {key!r} of shape {values.shape} cannot have the lengths {lengths}")
        values = values[:, : lengths.max()]
        inside = np.arange(values.shape[1]) < lengths[:, None]
    if (classes := type_.sparse_dim) is not None:
        labels = values[inside]
        if (wrong := labels[(labels < 0) | (labels >= classes.size)]).size:
            raise NetworkError(f"input {key!r} has the label {wrong[0]}, but only {classes.size} classes")
    return values.astype(type_.dtype, copy=False), *([] if type_.time is None else [lengths.astype(np.int32)])


def bind_inputs(context: Context, types: Mapping[str, TensorType], feed: Feed) -> None:
    """Hand a trace's inputs to the context, and give their time dims the lengths."""
    # Base dims come first, so that an input with a derived dim is checked against them.
    declared = set()
    for key in sorted(
        feed, key=lambda key: ((time := types[key].time) is not None and time.expression.atom is None, key)
    ):
        (values, *lengths), time = feed[key], types[key].time
        if time is not None and time not in declared:
            declared.add(time)
            with tf.control_dependencies(context.declare(time, Named(lengths[0], (batch_dim,)), f"of input {key!r}")):
                values = tf.identity(values)
        context.inputs[key] = Named(values, types[key].dims)
