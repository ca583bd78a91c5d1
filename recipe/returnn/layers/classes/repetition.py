"""Layers that count, and that repeat or stretch elements along an axis."""

from collections.abc import Mapping
from math import ceil
from typing import Any, Literal

from recipe.base.errors import NetworkError
from recipe.base.options import Count, NonNegative
from recipe.returnn.dims import Dim
from recipe.returnn.graph import functions as F
from recipe.returnn.graph.core import Tensor
from recipe.returnn.graph.types import TensorType
from recipe.returnn.layers.classes.axes import counted_dim, non_batch_axis
from recipe.returnn.netdict.extern_data import Dtype
from recipe.returnn.netdict.layer import Layer
from recipe.returnn.netdict.matching import conform
from recipe.returnn.netdict.options import MAX_SIZE, Axis
from recipe.returnn.netdict.registry import layer_class


@layer_class("range", sources="none")
def range_(
    layer: Layer,
    *,
    limit: int | float,
    start: int | float = 0,
    delta: int | float = 1,
    dtype: Dtype | None = None,
    sparse: bool = False,
    out_spatial_dim: Dim | None = None,
) -> Tensor:
    """The numbers from `start` to before `limit`, `delta` apart. With `sparse` they are labels."""
    if not delta or not 0 < (limit - start) / delta <= MAX_SIZE:
        raise NetworkError(f"from {start} to {limit} in steps of {delta} must give 1 to {MAX_SIZE:,} numbers")
    dim = layer.dim("range", ceil((limit - start) / delta))
    x = F.add(F.mul(F.positions(dim, F.constant(0)), delta), start)
    x = F.cast(x, dtype or ("int32" if all(n == int(n) for n in (start, limit, delta)) else "float32"))
    if sparse:
        if "int" not in x.type.dtype or min(start, limit + 1) < 0:
            raise NetworkError("with 'sparse' the numbers must be integers from 0 on")
        x = F.retype(x, TensorType((), x.type.dtype, layer.dim("classes", ceil(max(start + 1, limit)))))
    return layer.declare_same(x, dim, out_spatial_dim)


@layer_class("range_from_length", sources="one")
def range_from_length(
    layer: Layer, *, dtype: Dtype = "int32", sparse: bool = False, out_spatial_dim: Dim | None = None
) -> Tensor:
    """0, 1, 2, ... along a new dim, whose length for each sequence is the source.

    `sparse` has no effect, since the number of classes is unknown.
    """
    dim, like = counted_dim(layer, "range", layer.sources[0], out_spatial_dim)
    return F.cast(F.positions(dim, like), dtype)


@layer_class("repeat")
def repeat(layer: Layer, *, repetitions: Count | Tensor, axis: Axis = "T") -> Tensor:
    """Repeats each element along an axis, as durations stretch phonemes to frames. `out_dim` names the new axis.

    `repetitions` is one number for all, or a layer with an integer for each element. If `out_dim` is also the time of
    an input, that input need not be in the batch.
    """
    x = layer.input
    dim = non_batch_axis(layer, x, axis)
    if isinstance(repetitions, int):
        out = dim * repetitions
        x = F.take(x, dim, F.apply("floordiv", F.positions(out, x), repetitions))
        return layer.declare_same(x, out, layer.common.out_dim)
    if "int" not in repetitions.type.dtype:
        raise NetworkError(f"the repetitions must be integers, not {repetitions.type}")
    counts = conform(F.cast(repetitions, "int32"), x.type.with_dims([*x.type.batch_dims, dim]), "'repetitions'")
    counts = F.broadcast(F.apply("maximum", F.retype(counts, TensorType((), "int32")), 0), [dim], x)
    out, like = counted_dim(layer, "repeated", F.reduce("sum", counts, dim), layer.common.out_dim)
    # A new frame belongs to the element after all those that have ended by then.
    ended = F.apply("less_equal", F.count_so_far(counts, dim), F.positions(out, like))
    return F.take(x, dim, F.reduce("sum", F.cast(ended, "int32"), dim))


@layer_class("tile")
def tile(layer: Layer, *, multiples: Mapping[Any, Any], out_dims: Mapping[Any, Any] | None = None) -> Tensor:
    """Repeats whole axes. `multiples` maps each axis to how often, and `out_dims` to its new dim."""
    x, out_dims = layer.input, out_dims or {}
    if not all(type(count) is int and 0 < count <= MAX_SIZE for count in multiples.values()):
        raise NetworkError("'multiples' maps axes to positive integers")
    if not all(axis in multiples and isinstance(dim, Dim) for axis, dim in out_dims.items()):
        raise NetworkError("'out_dims' maps the axes in 'multiples' to Dims")
    for axis, dim in [(axis, non_batch_axis(layer, x, axis)) for axis in multiples]:
        out = dim * multiples[axis]
        index = F.apply("mod", F.positions(out, x), F.apply("maximum", F.length(dim, x), 1))
        x = layer.declare_same(F.take(x, dim, index), out, out_dims.get(axis))
    return x


@layer_class("resize")
def resize(
    layer: Layer,
    *,
    factor: Count | NonNegative | Tensor,
    axis: Axis,
    kind: Literal["nn", "nearest_neighbor", "linear", "fill"] = "nn",
    fill_value: int | float | None = None,
) -> Tensor:
    """Stretches an axis by `factor`, rounding its length up. `out_dim` names the new axis.

    A new element is the nearest old one before it, or with `linear` a mix of its two neighbours. With `fill` it is
    `fill_value`, which for labels counts from the last class if it is negative.
    """
    x = layer.input
    dim, wanted = non_batch_axis(layer, x, axis), layer.common.out_dim
    if (kind == "fill") != (fill_value is not None) or (kind == "fill" and not isinstance(factor, int)):
        raise NetworkError("the kind 'fill' goes with a 'fill_value' and a whole 'factor'")
    size = F.length(dim, x)
    if isinstance(factor, int):
        out, like = dim * factor, x
        before, rest = (F.apply(name, F.positions(out, x), factor) for name in ("floordiv", "mod"))
        share = F.div(rest, factor)
    else:
        counts = F.cast(F.apply("ceil", F.mul(F.cast(size, "float32"), factor)), "int32")
        out, like = counted_dim(layer, "resized", counts, wanted)
        place = F.mul(F.positions(out, like), F.div(size, F.apply("maximum", counts, 1)))
        before = F.cast(F.apply("floor", place), "int32")
        share = F.sub(place, before)
    y = F.take(x, dim, before)
    if kind == "linear":
        after = F.take(x, dim, F.apply("minimum", F.add(before, 1), F.sub(size, 1)))
        y = F.add(y, F.mul(F.sub(after, y), share))
    elif fill_value is not None:
        if (classes := x.type.sparse_dim) is not None and fill_value < 0:
            fill_value += classes.fixed_size
        y = F.where(F.equal(share, 0), y, F.cast(fill_value, x.type.dtype))
    return layer.declare_same(y, out, wanted)
