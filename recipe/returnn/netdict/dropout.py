"""Dropout and weight noise. By default one mask over the features serves the whole batch and all time steps."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from recipe.base.errors import NetworkError
from recipe.returnn.dims import Dim
from recipe.returnn.graph import functions as F
from recipe.returnn.graph.core import Tensor
from recipe.returnn.graph.ops.pointwise import IfTraining
from recipe.returnn.graph.ops.sources import Random
from recipe.returnn.netdict.spec import blame_option

if TYPE_CHECKING:
    from recipe.returnn.netdict.layer import Layer

_TIME = ("t", "time", "t?")


def dropout(
    layer: Layer, x: Tensor, rate: float, dims: Sequence[Dim], per_step: bool, key: str, always: bool = False
) -> Tensor:
    """`x` with dropout in training, or with `always` also outside it.

    The mask varies along `dims`, and with `per_step` between the steps of the loops around the layer. `key` seeds it.
    """
    if not rate:
        return x
    if not x.type.is_float:
        raise NetworkError(f"dropout needs float values, but gets {x.type}")
    counters = layer.step_indices() if per_step else []
    like = [x] if any(dim.is_dynamic for dim in dims) else []
    keep = Random(tuple(dims), f"{layer.path}:{key}", len(counters), below=1 - rate)(*counters, *like)
    dropped = F.mul(x, F.mul(keep, 1 / (1 - rate)))
    return dropped if always else IfTraining()(dropped, x)


def with_noise(layer: Layer, weights: Tensor, stddev: float | None, key: str) -> Tensor:
    """The weights plus, in training, Gaussian noise that is drawn once for each batch. `key` seeds it."""
    if not stddev:
        return weights
    # The normal distribution's quantile function is infinite at zero.
    uniform = F.apply("maximum", Random(weights.dims, f"{layer.path}:noise:{key}")(), 2.0**-25)
    return IfTraining()(F.add(weights, F.mul(F.apply("ndtri", uniform), stddev)), weights)


def input_dropout(layer: Layer, x: Tensor) -> Tensor:
    """`x` after the layer's option `dropout` and its companions."""
    common = layer.common
    if not common.dropout:
        return x
    given = common.dropout_noise_shape or {}
    shape: dict[Any, Any] = dict(given if isinstance(given, Mapping) else enumerate(given))
    if common.dropout_axis is not None:
        if shape:
            raise NetworkError("takes 'dropout_axis' or 'dropout_noise_shape', not both")
        axes = common.dropout_axis if isinstance(common.dropout_axis, list) else [common.dropout_axis]
        shape = {"*": 1, **dict.fromkeys(axes)}
    if any(size not in (None, -1, 1, "x") for size in shape.values()):
        raise NetworkError("dropout_noise_shape gives an axis None for a mask of its own, or 1 for a shared one")
    varies = {name: size in (None, -1) for name, size in shape.items()}
    default = varies.pop("*", None)
    dims = {dim: dim == x.type.feature if default is None else default for dim in layer.axes(x, "*")}
    per_step = bool(default)
    for name, own_mask in varies.items():
        if layer.loop is not None and x.type.time is None and (str(name).lower() in _TIME or name == layer.loop.time):
            per_step = own_mask
        else:
            with blame_option("dropout_noise_shape" if given else "dropout_axis"):
                dims.update(dict.fromkeys(layer.axes(x, name), own_mask))
    return dropout(
        layer, x, common.dropout, [dim for dim in dims if dims[dim]], per_step, "input", common.dropout_on_forward
    )
