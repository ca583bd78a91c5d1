"""Running a user's own TensorFlow code, and a scorer's Python."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any
from zlib import crc32

import numpy as np
import tensorflow as tf

from recipe.base.errors import NetworkError
from recipe.returnn.backend.checks import require_same_lengths
from recipe.returnn.backend.context import Context, lowers
from recipe.returnn.backend.lowerings.pointwise import elementwise_function
from recipe.returnn.backend.named import Named, select
from recipe.returnn.dims import BeamDim, Dim, batch_dim
from recipe.returnn.graph.ops.pointwise import Opaque
from recipe.returnn.graph.ops.scorers import AskScorer
from recipe.returnn.graph.types import TensorType, union
from recipe.returnn.layers.eval_code.source_data import SourceData


@lowers(Opaque)
def _opaque(op: Opaque, context: Context, *inputs: Named) -> Named:
    context.require_op_by_op(True, "has TensorFlow code of your own, whose result could change with the padding")
    sources = [select(context.valid(x), x, 0) for x in inputs[: op.sources]]
    dims = TensorType(union([op.type.dims, *(x.dims for x in sources)])).dims
    batch = [dim for dim in dims if dim == batch_dim or isinstance(dim, BeamDim)]
    out_dims = [dim for dim in op.type.dims if dim not in batch]
    layer = _layer(context, inputs[op.sources :])
    guard = context.guard_along(batch)
    if op.one_by_one:
        count, shape = context.volume(batch), context.shape(out_dims)
        taken = tf.ones([count], tf.bool) if guard is None else context.grouped(guard, batch)

        def run_row(row: tf.Tensor) -> tf.Tensor:
            rows = _Rows(context.inner(), batch, tf.range(count) == row)
            with_own_seed = _layer(context, [*inputs[op.sources :], Named(row)])
            return rows.spread(_run_code(op, rows, sources, out_dims, with_own_seed), out_dims)[0]

        result = tf.map_fn(
            lambda row: tf.cond(taken[row], lambda: run_row(row), lambda: tf.zeros(shape, op.type.dtype)),
            tf.range(count),
            fn_output_signature=tf.TensorSpec([dim.size for dim in out_dims], op.type.dtype),
        )
    elif guard is None:
        result = _run_code(op, _Rows(context, batch), sources, out_dims, layer)
    else:
        # The code might fail on a sequence that takes another branch, so it never sees one.
        taken = context.grouped(guard, batch)
        shape = [*([context.volume(batch)] if batch else []), *context.shape(out_dims)]

        def run() -> tf.Tensor:
            rows = _Rows(context.inner(), batch, taken if batch else None)
            return rows.spread(_run_code(op, rows, sources, out_dims, layer), out_dims)

        result = tf.cond(tf.reduce_any(taken), run, lambda: tf.zeros(shape, op.type.dtype))
    out = context.ungrouped(result, [*batch, *out_dims])
    return select(context.valid(out), out, 0)


@dataclass(frozen=True)
class _Rows:
    """The batch as the user's code sees it: one axis for batch and beam, with all rows or only those `taken`."""

    context: Context
    batch: Sequence[Dim]
    taken: tf.Tensor | None = None

    def of(self, x: Named, dims: Sequence[Dim] = ()) -> Named:
        """`x` as `[rows, *dims]`, and as long as the longest of these rows."""
        groups = [*([self.batch] if self.batch else []), *([dim] for dim in dims)]
        x = Named(self.context.grouped(x, *groups), (*self.batch[:1], *dims))
        if self.taken is not None:
            x = x.picked(self.batch[0], tf.where(self.taken)[:, 0])
            for dim in TensorType(tuple(dims)).dynamic_dims:
                x = x.resized(dim, tf.reduce_max(self.lengths(dim)))
        return x

    def lengths(self, dim: Dim) -> tf.Tensor:
        return self.of(self.context.lengths(dim)).tensor

    def spread(self, tensor: tf.Tensor, dims: Sequence[Dim]) -> tf.Tensor:
        """The inverse of `of`. A row that isn't taken gets another's values."""
        if self.taken is None:
            return tensor
        x = Named(tensor, (self.batch[0], *dims))
        for dim in TensorType(tuple(dims)).dynamic_dims:
            size = tf.reduce_max(self.lengths(dim))
            # Resizing would hide that the code gave another length than its type says.
            found = Named(tf.shape(tensor)[x.axis(dim)])
            check = require_same_lengths(self.context.layer, "of its eval code", found, dim, Named(size))
            with tf.control_dependencies([check]):
                x = x.resized(dim, self.context.size(dim))
        return tf.gather(x.tensor, tf.maximum(tf.cumsum(tf.cast(self.taken, tf.int32)) - 1, 0))


def _run_code(op: Opaque, rows: _Rows, sources: Sequence[Named], out_dims: list[Dim], layer: object) -> tf.Tensor:
    batch, path = rows.batch[:1], rows.context.layer

    def source(index: int, auto_convert: bool = True, enforce_batch_major: bool = True, as_data: bool = False) -> Any:
        x = sources[index]
        axes = own = [dim for dim in TensorType(x.dims).dims if dim not in rows.batch]
        if auto_convert and set(own) <= set(out_dims):
            axes, own = out_dims, [dim for dim in out_dims if dim in own]
        tensor = rows.of(x, own).aligned([*batch, *axes])
        layout = [batch_dim] * len(batch) + [dim if dim in own else None for dim in axes]
        tensor.set_shape([1 if dim is None else dim.size for dim in layout])
        if not as_data:
            return tensor
        return SourceData(tensor, TensorType(x.dims, tensor.dtype.name, op.sparse_dims[index]), layout, rows.lengths)

    names = {"source": source, "self": layer, **op.names}
    try:
        if isinstance(op.code, str):
            result = eval(
                op.code, {"tf": tf, "safe_log": elementwise_function("safe_log"), "where_bc": tf.where, **names}
            )
        else:
            assert callable(op.code)
            result = op.code(**names)
        result = tf.convert_to_tensor(result)
    except Exception as error:
        cause = "\n".join(f"{type(error).__name__}: {error}".splitlines()[:6] + getattr(error, "__notes__", []))
        raise NetworkError(f"its eval code failed with {cause}", path) from error

    if op.one_by_one and result.shape.rank == len(out_dims):
        result = result[None]
    shape = [None] * len(batch) + [dim.size for dim in out_dims]
    if result.dtype != op.type.dtype or not result.shape.is_compatible_with(shape):
        found = f"{result.dtype.name} of shape {result.shape}"
        raise NetworkError(f"its eval code gives {found}, not {op.type}. Declare an out_type.", path)
    result.set_shape(shape)
    return result


def _layer(context: Context, ties: Sequence[Named]) -> SimpleNamespace:
    """What the user's code gets as `self`. `ties` includes the step indices of the loops around the layer."""
    name = context.layer

    def cond_on_train(in_training: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
        return in_training() if context.train else otherwise()

    def random_seed() -> tf.Tensor:
        """For TensorFlow's stateless generators. It differs by layer, training step, replica and step of a loop."""
        seed = tf.stack([tf.constant(crc32(f"{context.seed}/{name}".encode()), tf.int64), context.step])
        for index in (context.first_row, *(tie.tensor for tie in ties if not tie.dims)):
            seed = tf.random.fold_in(seed, tf.cast(index, tf.int64))
        return seed

    network = SimpleNamespace(train_flag=context.train, global_train_step=context.step, cond_on_train=cond_on_train)
    return SimpleNamespace(name=name, network=network, random_seed=random_seed)


@lowers(AskScorer)
def _ask_scorer(op: AskScorer, context: Context, *inputs: Named) -> Named:
    method, dtype = getattr(op.scorer(), op.method), context.node.outputs[0].type.dtype
    rows, own = TensorType(union([x.dims for x in inputs])).dims, [] if op.labels is None else [op.labels]
    sizes = [dim.fixed_size for dim in own]
    if own and (found := method(np.zeros(1, np.int64), *[1.0] * len(inputs[1:])).shape[1:]) != tuple(sizes):
        raise NetworkError(f"it chooses among {sizes[0]} labels, but its scorer scores {found[0]}", context.layer)

    def ask(*arrays: np.ndarray) -> np.ndarray:
        return np.asarray(method(*(x if np.ndim(x) else float(x) for x in arrays)), dtype)

    result = tf.numpy_function(ask, [context.grouped(x, rows) if x.dims else x.tensor for x in inputs], dtype)
    return context.ungrouped(tf.ensure_shape(result, [None, *sizes]), [*rows, *own])
