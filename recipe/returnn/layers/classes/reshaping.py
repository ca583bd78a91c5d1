"""Layers that regroup or rename axes."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any, Literal

from recipe.base.errors import NetworkError
from recipe.base.options import Count
from recipe.returnn.dims import Dim, provably_unequal
from recipe.returnn.graph import functions as F
from recipe.returnn.graph.core import Tensor
from recipe.returnn.graph.ops.shape import Reshape, Slice
from recipe.returnn.graph.types import TensorType
from recipe.returnn.layers.classes.axes import non_batch_axes, non_batch_axis
from recipe.returnn.netdict import matching
from recipe.returnn.netdict.axes import time_of
from recipe.returnn.netdict.layer import Layer
from recipe.returnn.netdict.options import Axes, Axis
from recipe.returnn.netdict.registry import layer_class


@layer_class("split_dims")
def split_dims(
    layer: Layer,
    *,
    axis: Axis,
    dims: Sequence[Count | Literal[-1] | Dim],
    pad_to_multiples: bool | None = None,
    pad_value: float = 0,
) -> Tensor:
    """Splits an axis into several, outermost first. One size may be -1. A dynamic axis is padded to fit."""
    x = layer.input
    old = non_batch_axis(layer, x, axis)
    rest = [place for place, dim in enumerate(dims) if dim == -1 or (isinstance(dim, Dim) and dim.is_dynamic)]
    if len(rest) > 1 or (old.is_dynamic and not rest):
        raise NetworkError(f"to split {old}, at most one size may be -1 or dynamic, and for a dynamic axis one must be")
    new = [dim if isinstance(dim, Dim) else layer.dim(f"split{place}", abs(dim)) for place, dim in enumerate(dims)]
    if not rest:
        return Reshape((old,), tuple(new))(x)
    place, given = rest[0], dims[rest[0]]
    fixed = prod(dim.fixed_size for index, dim in enumerate(new) if index != place)
    new[place] = old if fixed == 1 else layer.derived(f"split{place}", old.ceildiv(fixed))
    whole = new[place] * fixed
    pads = old.is_dynamic if pad_to_multiples is None else pad_to_multiples
    if not pads and provably_unequal(old, whole):
        raise NetworkError(f"dim {old} is no multiple of {fixed}")
    if fixed > 1 and whole != old:
        x = Slice(old, whole, fill=pad_value)(x) if pads else F.rename(x, old, whole)
    padding_stays_last = place == 0 or not old.is_dynamic
    x = Reshape((whole,), tuple(new))(x) if padding_stays_last else F.take(x, whole, flat_index(new, x))
    return layer.declare_same(x, new[place], given if isinstance(given, Dim) else None)


def flat_index(dims: Sequence[Dim], like: Tensor) -> Tensor:
    """For each element along `dims`, its position in their merged axis."""
    index = F.positions(dims[0], like)
    for dim in dims[1:]:
        index = F.add(F.mul(index, F.length(dim, like)), F.positions(dim, like))
    return F.broadcast(index, dims)


@layer_class("merge_dims")
def merge_dims(layer: Layer, *, axes: Axes, keep_order: bool | None = None) -> Tensor:
    """Merges axes into one: in the given order from `behavior_version` 6, and before that in the tensor's."""
    x = layer.input
    dims = non_batch_axes(layer, x, axes)
    if not (layer.behavior_version >= 6 if keep_order is None else keep_order):
        dims.sort(key=x.dims.index)
    if len(dims) < 2:
        return x
    return layer.declare_same(*merged_axes(layer, x, dims), layer.common.out_dim)


def merged_axes(layer: Layer, x: Tensor, dims: Sequence[Dim]) -> tuple[Tensor, Dim]:
    """`x` with `dims` merged, outermost first, and the merged dim."""
    sizes = [dim.size if dim.size and dim.is_automatic else dim for dim in dims]
    merged = prod(dims[1:], start=dims[0]) if all(dim.size for dim in dims) else prod(sizes)
    assert isinstance(merged, Dim)
    merged = layer.derived("merged", merged)
    if all(dim.size for dim in dims[1:]):
        x = Reshape(tuple(dims), (merged,))(x)
    else:
        # A dynamic inner axis has padding within the merged one, so each element is looked up.
        index, like = F.positions(merged, x), x
        for place, dim in enumerate(reversed(dims)):
            size = F.apply("maximum", F.length(dim, like), 1)
            own = layer.dim(f"merging{place}", dim)
            x = F.take(F.rename(x, dim, own), own, F.apply("mod", index, size))
            index = F.apply("floordiv", index, size)
    return x, merged


@layer_class("expand_dims")
def expand_dims(
    layer: Layer, *, axis: Literal["f", "feature", "t", "time", "spatial"] | Count, dim: Count | Dim = 1
) -> Tensor:
    """Repeats the input along a new axis: after the feature dim (`f`), before it (`spatial`, `t`), or at an index."""
    x = layer.input
    new = dim if isinstance(dim, Dim) else layer.dim("expanded", dim)
    place = len(x.dims) - (axis not in ("f", "feature") and x.type.feature is not None)
    if isinstance(axis, int):
        place = axis + (x.type.beam is not None)
        if place > len(x.dims):
            raise NetworkError(f"there is no place {axis} in {x.type}")
    return layer.broadcast(x, [*x.dims[:place], new, *x.dims[place:]])


@layer_class("squeeze")
def squeeze(layer: Layer, *, axis: Axes, allow_no_op: bool = False) -> Tensor:
    """Removes axes of size 1; with `auto`, all static ones. A dynamic axis is checked at run time.

    A name such as `auto` may stand for no axis, whatever `allow_no_op` says.
    """
    x = layer.input
    dims = [dim for dim in x.type.static_dims if dim.size == 1] if axis == "auto" else non_batch_axes(layer, x, axis)
    for number, dim in enumerate(dims):
        one = layer.dim(f"one{number}", 1) if dim.is_dynamic else dim
        x = matching.squeeze(F.rename(x, dim, one), one)
    return x


@layer_class("swap_axes")
def swap_axes(layer: Layer, *, axis1: Axis, axis2: Axis) -> Tensor:
    """Swaps two static or two dynamic axes, which changes which of them counts as the feature or the time."""
    x = layer.input
    a, b = non_batch_axis(layer, x, axis1), non_batch_axis(layer, x, axis2)
    if a.is_dynamic != b.is_dynamic:
        raise NetworkError(f"cannot swap {a} with {b}, since dynamic axes always come first. Name axes by their dims.")
    return F.broadcast(x, [{a: b, b: a}.get(dim, dim) for dim in x.dims])


@layer_class("transpose")
def transpose(layer: Layer, *, perm: Mapping[Any, Any] | Sequence[Axis]) -> Tensor:
    """Reorders axes. `perm` lists them in their new order, or maps each place to the axis that goes there.

    As in RETURNN, the time and the feature dim keep their roles, so here they also keep their places.
    """
    x = layer.input
    dims = layer.axes(x, "*")
    pairs = perm.items() if isinstance(perm, Mapping) else enumerate(perm)
    moved = {layer.axis(x, place): layer.axis(x, axis) for place, axis in pairs}
    if len(set(moved.values())) != len(perm) or (not isinstance(perm, Mapping) and len(perm) != len(dims)):
        raise NetworkError(f"'perm' is no permutation of the axes of {x.type}")
    rest = (dim for dim in dims if dim not in moved.values())
    order = [moved.get(dim) or next(rest) for dim in dims]
    return F.broadcast(x, sorted(order, key=lambda dim: (dim != x.type.time, dim == x.type.feature)))


@layer_class("reinterpret_data")
def reinterpret_data(
    layer: Layer,
    *,
    size_base: Tensor | None = None,
    set_dim_tags: Mapping[Any, Any] | Sequence[Sequence[Axis]] | None = None,
    set_sparse: bool | None = None,
    set_sparse_dim: Count | Dim | None = None,
    increase_sparse_dim: int = 0,
    set_axes: dict[str, Axis] | None = None,
    enforce_batch_major: bool = False,
    enforce_time_major: bool = False,
) -> Tensor:
    """Declares dims the same as others (the time of `size_base`, or `set_dim_tags`), or changes what the labels are.

    `set_axes` says which axis counts as `T` or `F` from here on. The two `enforce_` options are hints on the layout in
    memory, which the backend chooses by itself.
    """
    x = layer.input
    for role, dim in [(role.upper(), non_batch_axis(layer, x, axis)) for role, axis in (set_axes or {}).items()]:
        others = [other for other in x.dims if other != dim]
        x = F.broadcast(x, [dim, *others] if role == "T" else [*others, dim])
        # A choice takes the only axis for that of the labels, even a dynamic one.
        feature = x.dims[-1] if len(x.dims) == len(x.type.batch_dims) + 1 and dim.is_dynamic else x.type.feature
        if dim != {"T": time_of(x.type) or dim, "F": feature}.get(role):
            raise NetworkError(f"cannot make {dim} the {role!r} of {x.type}: 'T' comes first, and 'F' is static")
    if size_base is not None:
        x = F.rename(x, layer.axis(x, "T"), layer.axis(size_base, "T"), size_base)
    pairs = list(set_dim_tags.items() if isinstance(set_dim_tags, Mapping) else set_dim_tags or ())
    if any(len(pair) != 2 or not isinstance(pair[1], Dim) for pair in pairs):
        raise NetworkError("set_dim_tags maps axes to Dims")
    for old, new in [(non_batch_axis(layer, x, axis), new) for axis, new in pairs]:
        assert isinstance(new, Dim)
        x = layer.declare_same(x, old, new)
    classes = (
        layer.dim("classes", set_sparse_dim) if isinstance(set_sparse_dim, int) else set_sparse_dim or x.type.sparse_dim
    )
    if set_sparse is False:
        classes = None
    elif (set_sparse or set_sparse_dim or increase_sparse_dim) and (classes is None or "int" not in x.type.dtype):
        raise NetworkError(f"labels need integers and a 'set_sparse_dim', but the input is {x.type}")
    return F.retype(x, TensorType((), x.type.dtype, classes and classes + increase_sparse_dim))
