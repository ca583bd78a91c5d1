"""Running a user's own TensorFlow code."""

from types import SimpleNamespace

import tensorflow as tf

from recipe.returnn.backend.context import Context, lowers
from recipe.returnn.backend.lowerings.pointwise import elementwise_function
from recipe.returnn.backend.named import Named, select
from recipe.returnn.dims import BeamDim, batch_dim
from recipe.returnn.errors import NetworkError
from recipe.returnn.graph.ops.pointwise import Opaque
from recipe.returnn.graph.types import TensorType, union


@lowers(Opaque)
def _opaque(op: Opaque, context: Context, *inputs: Named) -> Named:
    sources = [select(context.valid(x), x, 0) for x in inputs[: op.sources]]
    dims = TensorType(union([op.type.dims, *(x.dims for x in sources)])).dims
    batch = [dim for dim in dims if dim == batch_dim or isinstance(dim, BeamDim)]
    folded = [batch] if batch else []
    out_dims = [dim for dim in op.type.dims if dim not in batch]

    def source(index: int, auto_convert: bool = True, enforce_batch_major: bool = True) -> tf.Tensor:
        x = sources[index]
        own = TensorType(x.others(*batch)).dims
        if auto_convert and set(own) <= set(out_dims):
            tensor = context.grouped(x, *folded, *([dim] for dim in out_dims if dim in own))
            return Named(tensor, (*batch[:1], *(dim for dim in out_dims if dim in own))).aligned(
                [*batch[:1], *out_dims]
            )
        return context.grouped(x, *folded, *([dim] for dim in own))

    layer = SimpleNamespace(name=context.layer, network=SimpleNamespace(train_flag=context.train))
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
        cause = "\n".join(f"{type(error).__name__}: {error}".splitlines()[:6])
        raise NetworkError(f"its eval code failed with {cause}", context.layer) from error

    shape = [None] * len(folded) + [dim.size for dim in out_dims]
    if result.dtype != op.type.dtype or not result.shape.is_compatible_with(shape):
        found = f"{result.dtype.name} of shape {result.shape}"
        raise NetworkError(f"its eval code gives {found}, not {op.type}. Declare an out_type.", context.layer)
    out = context.ungrouped(result, [*batch, *out_dims])
    return select(context.valid(out), out, 0)
