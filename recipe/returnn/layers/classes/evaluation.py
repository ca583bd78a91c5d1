"""The `eval` layer: the user's own expression or function."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from recipe.returnn.dims import batch_dim
from recipe.returnn.graph import functions as F
from recipe.returnn.graph.core import Tensor
from recipe.returnn.graph.ops.pointwise import Opaque
from recipe.returnn.graph.types import TensorType, union
from recipe.returnn.layers.classes.basic import Activation, activate
from recipe.returnn.layers.eval_code.tracing import parse_expression, trace
from recipe.returnn.netdict.declarations import declared_type
from recipe.returnn.netdict.layer import Layer
from recipe.returnn.netdict.registry import layer_class

Code = str | Callable[..., Any]


class TypedCode(ABC):
    """A function for an `eval` layer that can tell its result's type when the network is checked."""

    @abstractmethod
    def result_type(self, layer: str, sources: Sequence[TensorType]) -> TensorType | None:
        """The type of the result, or None to take it from the sources and `out_type`."""


@layer_class("eval", sources="apart", type_from="inputs")
def eval_(
    layer: Layer,
    *,
    eval: Code,
    eval_locals: Mapping[str, Any] | None = None,
    activation: Activation | None = None,
    allow_broadcast_all_sources: bool | None = None,
) -> Tensor:
    """An expression over `source(0)`, `source(1)` and so on.

    Arithmetic and known elementwise functions become primitives. Any other code, and any function, runs as
    TensorFlow code on batch-major tensors, and has the type of the sources unless `out_type` says otherwise.
    Such code also has `source(i, as_data=True)`, `self.network.train_flag`, `self.network.global_train_step`, and
    `self.random_seed()` for TensorFlow's stateless generators. If its `out_type` lacks the batch dim, as for a loss
    that it sums, it runs for each sequence alone.
    """
    return activate(evaluate(layer, eval, eval_locals or {}, allow_broadcast_all_sources), activation)


def evaluate(layer: Layer, code: Code, names: Mapping[str, Any], outer: bool | None) -> Tensor:
    sources = layer.sources if layer.spec.sources else []
    if isinstance(code, str) and (expression := parse_expression(code, names, len(sources))) is not None:
        x = trace(expression, layer.unify(sources, outer) if sources else [], names)
        wanted = declared_type(layer, x.type) if layer.common.out_type and x.type.sparse_dim is None else x.type
        return F.retype(x, wanted) if wanted.dtype == x.type.dtype else x
    result = code.result_type(layer.path, [x.type for x in sources]) if isinstance(code, TypedCode) else None
    if result is None and layer.common.out_type is None and sources:
        sources = layer.unify(sources, outer)
    dims = union([(batch_dim,), *(x.dims for x in sources)])
    default = sources[0].type.with_dims(dims) if sources else TensorType(dims)
    result = result or declared_type(layer, default, is_layout=True)
    ties = [*layer.step_indices(), *layer.carriers(dim for dim in result.dims if dim not in dims)]
    one_by_one = not result.batch_dims and any(x.type.batch_dims for x in sources)
    sparse_dims = tuple(x.type.sparse_dim for x in sources)
    return Opaque(code, dict(names), result, len(sources), sparse_dims, one_by_one)(*sources, *ties)
