"""Layers whose sizes are given by dims, static or dynamic."""

from collections.abc import Mapping, Sequence
from functools import reduce
from math import prod
from typing import Any

from recipe.base.errors import NetworkError
from recipe.base.options import Count, Natural
from recipe.returnn.dims import Dim, provably_equal
from recipe.returnn.graph import functions as F
from recipe.returnn.graph.core import Tensor
from recipe.returnn.graph.ops.shape import Concat, Reshape, Slice, Truncate
from recipe.returnn.graph.ops.sources import RangeUpTo
from recipe.returnn.layers.classes.axes import counted_dim, non_batch_axes, non_batch_axis, zeros_along
from recipe.returnn.layers.classes.reshaping import flat_index, merged_axes
from recipe.returnn.netdict.extern_data import Dtype
from recipe.returnn.netdict.layer import Layer
from recipe.returnn.netdict.options import Axes, Axis
from recipe.returnn.netdict.registry import layer_class


@layer_class("range_over_dim", sources="none")
def range_over_dim(layer: Layer, *, dim: Dim, dtype: Dtype = "int32", shape_deps: Sequence[Tensor] = ()) -> Tensor:
    """The positions along a dim. `shape_deps` names the layers that give it its lengths, unless inputs do."""
    if dim.size is None and not dim.is_dynamic:
        raise NetworkError("cannot count along the batch dim, since a sequence's result must not depend on its batch")
    return F.cast(F.positions(dim, zeros_along(layer, dim)), dtype)


def _unzipped(given: Mapping[str, Any]) -> Mapping[str, Any]:
    pairs = given.get("from")
    if "axes" in given or not isinstance(pairs, list | tuple):
        return given
    if not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs):
        return given
    return {**given, "from": [name for name, _ in pairs], "axes": [axis for _, axis in pairs]}


@layer_class("concat", sources="apart", rewrite=_unzipped)
def concat(layer: Layer, *, axes: Sequence[Axis], allow_broadcast: bool = False) -> Tensor:
    """Joins the sources, each along its entry of `axes`. Along dynamic axes, each sequence's parts follow directly.

    In place of `axes`, `from` may list pairs of a name and an axis. A source is repeated along the dims that it lacks.
    With `allow_broadcast`, none of them needs to have all.
    """
    if len(axes) != len(layer.sources):
        raise NetworkError(f"needs one axis for each of its {len(layer.sources)} sources, not {len(axes)}")
    dims = [non_batch_axis(layer, x, axis) for x, axis in zip(layer.sources, axes, strict=True)]
    parts, out = (
        F.promote(*layer.unify(layer.sources, allow_broadcast or None, dims)),
        layer.derived("out", sum(dims[1:], dims[0])),
    )
    if out.size is not None:
        return layer.declare_same(Concat(tuple(dims), out)(*parts), out, layer.common.out_dim)
    like = zeros_along(layer, out)
    index, sizes = F.positions(out, like), [F.length(dim, x) for x, dim in zip(parts, dims, strict=True)]
    x = F.take(parts[0], dims[0], index)
    for part, dim, size_before in zip(parts[1:], dims[1:], sizes, strict=False):
        index = F.sub(index, size_before)
        x = F.where(F.less(index, 0), x, F.take(part, dim, index))
    if any(factor < 0 for dim in dims for _, factor in dim.expression.terms):
        # A part of `T-3` frames is empty for shorter sequences, and then the sum of the dims is not its length.
        joined = layer.dim("joined", None)
        x = F.rename(Truncate(out, joined)(x, reduce(F.add, sizes)), joined, out)
    return layer.declare_same(x, out, layer.common.out_dim)


@layer_class("slice_nd", type_from="sources")
def slice_nd(
    layer: Layer,
    *,
    size: Count | Dim | Tensor | None,
    axis: Axis = "T",
    start: Natural | Dim | Tensor = 0,
    min_size: Natural | None = None,
    out_spatial_dim: Dim | None = None,
    shape_deps: Sequence[Tensor] = (),
) -> Tensor:
    """`size` elements from `start` on, or with None all the rest. What lies outside the sequence is zero."""
    x = layer.input
    dim = non_batch_axis(layer, x, axis)
    if isinstance(size, int):
        size = layer.dim("sliced", max(size, min_size or 0))
    elif isinstance(size, Dim) and min_size:
        raise NetworkError("a Dim as its size leaves no room for 'min_size'")
    if isinstance(size, Dim) and not isinstance(start, Tensor):
        spare = (dim.expression - (size + start).expression).resolved()
        if spare.is_constant and spare.constant < 0:
            raise NetworkError(f"a slice of {size} from {start} on does not fit into dim {dim}")
    if isinstance(start, Dim):
        start = start.size if start.size is not None else F.length(start, zeros_along(layer, start))
    if not isinstance(size, Dim):
        counts = F.apply("maximum", F.sub(F.length(dim, x), start) if size is None else size, min_size or 0)
        if counts.dims != counts.type.batch_dims or "int" not in counts.type.dtype:
            raise NetworkError(f"its size must be one integer for each sequence, not {counts.type}")
        size = layer.dim("sliced", None)
        x = F.take(x, dim, F.add(RangeUpTo(size)(F.cast(counts, "int32")), start))
    elif isinstance(start, int) and size.size is not None:
        x = Slice(dim, size, start)(x)
    else:
        x = F.take(x, dim, F.add(F.positions(size, zeros_along(layer, size)), start))
    return layer.declare_same(x, size, out_spatial_dim)


@layer_class("reshape")
def reshape(
    layer: Layer,
    *,
    in_dims: Axes,
    out_dims: Sequence[Dim],
    shape_deps: Sequence[Tensor] = (),
    extra_deps: Sequence[Tensor] = (),
) -> Tensor:
    """Regroups `in_dims` as `out_dims`, outermost first. Each sequence must have the same number of elements.

    `extra_deps` is RETURNN's name for `shape_deps`.
    """
    dims = non_batch_axes(layer, layer.input, in_dims)
    if not dims or not out_dims:
        raise NetworkError("needs at least one dim in each of 'in_dims' and 'out_dims'")
    before, after = prod(dims[1:], start=dims[0]), prod(out_dims[1:], start=out_dims[0])
    layer.require_possible(before, after)
    x, merged = merged_axes(layer, layer.input, dims)
    if not provably_equal(merged, after):
        x, merged = F.rename(x, merged, after, *layer.carriers([after])), after
    if all(dim.size is not None for dim in out_dims[1:]):
        return Reshape((merged,), tuple(out_dims))(x)
    return F.take(x, merged, flat_index(out_dims, zeros_along(layer, *out_dims)))


@layer_class("unflatten_nd")
def unflatten_nd(
    layer: Layer,
    *,
    sizes: Tensor,
    num_axes: Count,
    in_dim: Axis = "T",
    out_dims: Sequence[Dim] | None = None,
    declare_same_sizes_as: dict[int, Tensor] | None = None,
) -> Tensor:
    """Splits an axis into `num_axes` dynamic ones, outermost first, whose lengths each sequence has in `sizes`.

    `declare_same_sizes_as` maps the number of a new axis to a layer whose time it is.
    """
    x, same = layer.input, declare_same_sizes_as or {}
    flat, listed = non_batch_axis(layer, x, in_dim), non_batch_axis(layer, sizes, "except_batch")
    if listed.size not in (None, num_axes) or len(out_dims or range(num_axes)) != num_axes:
        raise NetworkError(f"'sizes' and 'out_dims' must have one entry for each of the {num_axes} axes")
    if not same.keys() <= set(range(num_axes)):
        raise NetworkError(f"'declare_same_sizes_as' has an axis that is not from 0 to {num_axes - 1}")
    dims, index = [], F.constant(0)
    for number in range(num_axes):
        counts = F.take(sizes, listed, number)
        dim, like = counted_dim(layer, f"axis{number}", counts, out_dims[number] if out_dims else None)
        if number in same:
            time = non_batch_axis(layer, same[number], "T")
            dim, like = time, F.rename(like, dim, time, same[number])
        dims.append(dim)
        index = F.add(F.mul(index, F.length(dim, like)), F.positions(dim, like))
    return F.take(x, flat, F.broadcast(index, dims))


def _one_axis(given: Mapping[str, Any]) -> Mapping[str, Any]:
    if "axis" in given or not isinstance(dims := given.get("dims"), list | tuple) or len(dims) != 1:
        return given
    return {key: value for key, value in given.items() if key != "dims"} | {"axis": dims[0]}


@layer_class("boolean_mask", rewrite=_one_axis)
def boolean_mask(layer: Layer, *, mask: Tensor, axis: Axis = "T") -> Tensor:
    """The elements along an axis where `mask` holds. `out_dim` names their axis. `dims` may list the one axis."""
    dim, kept = non_batch_axis(layer, layer.input, axis), layer.dim("kept", None)
    if mask.type.dtype != "bool" or set(mask.dims) - set(mask.type.batch_dims) != {dim}:
        raise NetworkError(f"the mask must be one boolean for each element along {dim}, not {mask.type}")
    return layer.declare_same(F.compress(layer.input, mask, dim, kept), kept, layer.common.out_dim)
