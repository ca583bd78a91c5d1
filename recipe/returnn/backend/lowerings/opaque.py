"""Running a user's own TensorFlow code."""

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any
from zlib import crc32

import tensorflow as tf

from recipe.base.errors import NetworkError
from recipe.returnn.backend.context import Context, lowers
from recipe.returnn.backend.lowerings.pointwise import elementwise_function
from recipe.returnn.backend.named import Named, select
from recipe.returnn.dims import BeamDim, Dim, batch_dim
from recipe.returnn.graph.ops.pointwise import Opaque
from recipe.returnn.graph.types import TensorType, union
from recipe.returnn.layers.source_data import SourceData


@lowers(Opaque)
def _opaque(op: Opaque, context: Context, *inputs: Named) -> Named:
    sources = [select(context.valid(x), x, 0) for x in inputs[: op.sources]]
    dims = TensorType(union([op.type.dims, *(x.dims for x in sources)])).dims
    batch = [dim for dim in dims if dim == batch_dim or isinstance(dim, BeamDim)]
    folded = [batch] if batch else []
    out_dims = [dim for dim in op.type.dims if dim not in batch]

    def lengths(dim: Dim) -> tf.Tensor:
        return context.grouped(context.lengths(dim), *folded)

    def source(index: int, auto_convert: bool = True, enforce_batch_major: bool = True, as_data: bool = False) -> Any:
        x = sources[index]
        axes = own = [dim for dim in TensorType(x.dims).dims if dim not in batch]
        if auto_convert and set(own) <= set(out_dims):
            axes, own = out_dims, [dim for dim in out_dims if dim in own]
        tensor = context.grouped(x, *folded, *([dim] for dim in own))
        tensor = Named(tensor, (*batch[:1], *own)).aligned([*batch[:1], *axes])
        layout = [batch_dim] * len(folded) + [dim if dim in own else None for dim in axes]
        tensor.set_shape([1 if dim is None else dim.size for dim in layout])
        return (
            SourceData(tensor, TensorType(x.dims, tensor.dtype.name, op.sparse_dims[index]), layout, lengths)
            if as_data
            else tensor
        )

    names = {"source": source, "self": _layer(context, inputs[op.sources :]), **op.names}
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
        raise NetworkError(f"its eval code failed with {cause}", context.layer) from error

    shape = [None] * len(folded) + [dim.size for dim in out_dims]
    if result.dtype != op.type.dtype or not result.shape.is_compatible_with(shape):
        found = f"{result.dtype.name} of shape {result.shape}"
        raise NetworkError(f"its eval code gives {found}, not {op.type}. Declare an out_type.", context.layer)
    out = context.ungrouped(result, [*batch, *out_dims])
    return select(context.valid(out), out, 0)


def _layer(context: Context, ties: Sequence[Named]) -> SimpleNamespace:
    """The code's `self`."""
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
