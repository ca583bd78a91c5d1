"""Elementwise layers, constants and variables."""

from collections.abc import Mapping, Sequence
from functools import partial, reduce
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from recipe.base.errors import NetworkError
from recipe.base.options import Count
from recipe.returnn.dims import Dim, batch_dim
from recipe.returnn.graph import functions as F
from recipe.returnn.graph.core import Tensor, ancestors
from recipe.returnn.graph.ops.pointwise import IfTraining
from recipe.returnn.graph.ops.sources import Input, Param, TrainStep
from recipe.returnn.graph.types import TensorType
from recipe.returnn.layers.classes.axes import shape_dims
from recipe.returnn.layers.classes.basic import Activation, activate
from recipe.returnn.layers.classes.evaluation import Code, evaluate
from recipe.returnn.netdict.axes import feature_of
from recipe.returnn.netdict.extern_data import Dtype
from recipe.returnn.netdict.layer import Layer
from recipe.returnn.netdict.matching import conform
from recipe.returnn.netdict.registry import layer_class
from recipe.returnn.netdict.sharing import OWN_NAME

Scalar = bool | int | float


_OPERATORS = {
    "+": "add", "-": "sub", "*": "mul", "/": "truediv", "//": "floordiv", "%": "mod", "**": "pow",
    "max": "maximum", "min": "minimum",
}  # fmt: skip


def _named_kind(given: Mapping[str, Any]) -> Mapping[str, Any]:
    kind = given.get("kind")
    return {**given, "kind": _OPERATORS[kind]} if isinstance(kind, str) and kind in _OPERATORS else given


@layer_class("combine", sources="apart", type_from="inputs", rewrite=_named_kind)
def combine(
    layer: Layer,
    *,
    kind: Literal[
        "add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "maximum", "minimum", "squared_difference",
        "logical_and", "logical_or", "average", "eval",
    ],
    activation: Activation | None = None,
    with_bias: bool = False,
    allow_broadcast_all_sources: bool | None = None,
    eval: Code | None = None,
    eval_locals: Mapping[str, Any] | None = None,
) -> Tensor:  # fmt: skip
    """The sources, combined element by element from left to right. The kind `eval` is like the class `eval`.

    A kind may also be written as its operator, such as `*`, or as `max` or `min`.
    """
    if (kind == "eval") != (eval is not None) or (eval_locals and eval is None):
        raise NetworkError("'eval' and 'eval_locals' go with kind 'eval', which needs the first")
    if eval is not None:
        x = evaluate(layer, eval, eval_locals or {}, allow_broadcast_all_sources)
    else:
        sources = layer.unify(layer.sources, allow_broadcast_all_sources)
        x = reduce(partial(F.apply, "add" if kind == "average" else kind), sources)
        if kind == "average":
            x = F.div(x, len(sources))
    if with_bias:
        x = F.add(x, layer.param("b", (feature_of(x.type),), 0.0))
    return activate(x, activation)


@layer_class("compare", sources="apart", type_from="inputs")
def compare(
    layer: Layer,
    *,
    kind: Literal["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"] = "equal",
    value: Scalar | None = None,
    allow_broadcast_all_sources: bool | None = None,
) -> Tensor:
    """Whether the relation holds between each source and the next, and between the last one and `value`."""
    operands = [*layer.unify(layer.sources, allow_broadcast_all_sources), *([] if value is None else [value])]
    if len(operands) < 2:
        raise NetworkError("needs a second source or a 'value' to compare with")
    return reduce(F.both, (F.apply(kind, a, b) for a, b in pairwise(operands)))


@layer_class("switch", sources="none", type_from="inputs")
def switch(
    layer: Layer, *, condition: bool | Tensor, true_from: Scalar | Tensor, false_from: Scalar | Tensor
) -> Tensor:
    """`true_from` where `condition` holds and `false_from` elsewhere, element by element."""
    if isinstance(condition, bool):
        return F.promote(true_from if condition else false_from)[0]
    true, false, condition = layer.unify([*F.promote(true_from, false_from), condition])
    return F.where(condition, true, false)


@layer_class("cast")
def cast(layer: Layer, *, dtype: Dtype) -> Tensor:
    """The source in another dtype. Labels stay labels if that is an integer type."""
    x = layer.input
    return F.retype(x, TensorType((), dtype, x.type.sparse_dim if "int" in dtype else None))


@layer_class("constant", sources="none")
def constant(
    layer: Layer,
    *,
    value: Any = 0.0,
    shape: Sequence[Dim | Count] | None = None,
    dtype: Dtype | None = None,
    with_batch_dim: bool = False,
    sparse_dim: Dim | None = None,
    shape_deps: Sequence[Tensor] = (),
) -> Tensor:
    """A number or an array. `shape_deps` names the layers that give dynamic dims their lengths, unless inputs do."""
    F.dtype_of(value)  # refuses what is not an array of numbers
    dims = shape_dims(layer, np.shape(value) if shape is None else shape)
    if np.ndim(value) and tuple(dim.size for dim in dims) != np.shape(value):
        raise NetworkError(f"the value has the shape {np.shape(value)}, not {TensorType(tuple(dims))}")
    x = F.constant(value, dims=dims if np.ndim(value) else ())
    x = F.retype(x, TensorType((), dtype or x.type.dtype, sparse_dim))
    return layer.broadcast(x, [batch_dim, *dims] if with_batch_dim and batch_dim not in dims else dims)


@layer_class("variable", sources="none")
def variable(
    layer: Layer,
    *,
    shape: Sequence[Dim | Count],
    dtype: Dtype = "float32",
    init: Any = 0.0,
    init_by_layer: Tensor | None = None,
    add_batch_axis: bool = False,
    add_time_axis: bool = False,
    param_name: str | None = None,
    non_critical_for_restore: bool = False,
) -> Tensor:
    """A parameter, named like the layer unless `param_name` is given.

    It starts at `init`, or as the layer `init_by_layer`, which is computed from constants and random numbers alone.
    `add_time_axis` adds a first axis of size 1. With `non_critical_for_restore`, a checkpoint may lack it.
    """
    dims = shape_dims(layer, shape)
    if init_by_layer is not None:
        if layer.spec.options.get("init") is not None:
            raise NetworkError("takes 'init' or 'init_by_layer', not both")
        init = _as_initializer(conform(init_by_layer, TensorType(tuple(dims)), "'init_by_layer'"), dims)
    x = layer.param(
        param_name or OWN_NAME, dims, 0.0 if init is None else init, dtype=dtype, optional=non_critical_for_restore
    )
    return F.broadcast(x, [*[batch_dim] * add_batch_axis, *[layer.dim("time", 1)] * add_time_axis, *x.dims])


def _as_initializer(x: Tensor, dims: list[Dim]) -> Tensor:
    if x.node.loop or x.type.batch_dims or any(isinstance(node.op, Input | Param) for node in ancestors([x])):
        raise NetworkError("'init_by_layer' cannot depend on an input, a parameter or a loop's step")
    return F.broadcast(x, dims)


@layer_class("global_train_step", sources="none")
def global_train_step(layer: Layer) -> Tensor:
    """The number of training steps so far."""
    return TrainStep(TensorType((), "int64"))()


@layer_class("train_flag", sources="none")
def train_flag(layer: Layer) -> Tensor:
    """Whether the network is being trained."""
    return IfTraining()(F.constant(True), F.constant(False))
