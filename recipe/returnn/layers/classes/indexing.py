"""Layers that pick, cut, pad and join along an axis. Each sequence's end is its own."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, Literal

from recipe.base.errors import NetworkError
from recipe.base.options import Count, Natural
from recipe.returnn.dims import Dim, batch_dim
from recipe.returnn.graph import functions as F
from recipe.returnn.graph.core import Tensor
from recipe.returnn.graph.ops.contractions import Dot, Window
from recipe.returnn.graph.ops.shape import Slice, Truncate
from recipe.returnn.graph.types import TensorType
from recipe.returnn.layers.classes.axes import any_axis, is_step_axis, non_batch_axes, non_batch_axis, zeros_along
from recipe.returnn.netdict.extern_data import Dtype
from recipe.returnn.netdict.layer import Layer
from recipe.returnn.netdict.matching import conform, pairs_with
from recipe.returnn.netdict.options import Axes, Axis
from recipe.returnn.netdict.outputs import Output
from recipe.returnn.netdict.registry import layer_class


@layer_class("length", sources="one")
def length(
    layer: Layer, *, axis: Axis = "T", dtype: Dtype = "int32", sparse: bool = False, add_time_axis: bool = False
) -> Tensor:
    """Each sequence's length along an axis, or along any `Dim`. As in RETURNN, `sparse` has no effect."""
    size = F.cast(F.length(*_dim_and_like(layer, axis)), dtype)
    return F.broadcast(size, [*size.dims, layer.dim("time", 1)]) if add_time_axis else size


@layer_class("range_in_axis", sources="apart")
def range_in_axis(layer: Layer, *, axis: Axis, dtype: Dtype = "int32", sparse: bool = False) -> Tensor:
    """The positions along an axis, or along any `Dim`. With `sparse`, those of a static one are labels."""
    if len(layer.spec.sources) > 1:
        raise NetworkError(f"takes at most one source in 'from', not {len(layer.spec.sources)}")
    dim, like = _dim_and_like(layer, axis)
    if sparse and "int" not in dtype:
        raise NetworkError("with 'sparse' the dtype must be an integer one")
    return F.retype(F.positions(dim, like), TensorType((), dtype, dim if sparse and dim.size else None))


def _dim_and_like(layer: Layer, axis: Axis) -> tuple[Dim, Tensor]:
    x = F.constant(0) if isinstance(axis, Dim) and not layer.spec.sources else layer.sources[0]
    dim = any_axis(layer, x, axis)
    return dim, x if dim in x.dims else zeros_along(layer, dim)


@layer_class("gather", type_from="sources")
def gather(layer: Layer, *, axis: Axis, position: int | Tensor, clip_to_valid: bool = False) -> Tensor:
    """The elements at `position` along an axis.

    A position outside the sequence gives zeros, or with `clip_to_valid` the nearest element.
    """
    x = layer.input
    dim = non_batch_axis(layer, x, axis)
    if (
        isinstance(position, int)
        and not clip_to_valid
        and (position < 0 or (dim.size is not None and position >= dim.size))
    ):
        raise NetworkError(f"position {position} lies outside dim {dim}")
    index = F.clip(position, 0, F.sub(F.length(dim, x), 1)) if clip_to_valid else position
    return F.take(x, dim, index)


@layer_class("gather_nd", type_from="sources")
def gather_nd(layer: Layer, *, position: Tensor) -> Tensor:
    """`gather` along the first axis after the batch."""
    return gather(layer, axis="except_batch:0", position=position)


@layer_class("scatter_nd")
def scatter_nd(
    layer: Layer,
    *,
    position: Tensor,
    position_axis: Axis,
    output_dim_via_time_from: Tensor | None = None,
    out_spatial_dim: Dim | None = None,
    filter_invalid_indices: bool = False,
) -> Tensor:
    """The inverse of `gather`: adds each element along `position_axis` to the place that `position` names.

    The new axis is the time of `output_dim_via_time_from`, or `out_spatial_dim`. A position outside it is always
    dropped, as with RETURNN's `filter_invalid_indices`.
    """
    if output_dim_via_time_from is not None and out_spatial_dim is None:
        out, like = non_batch_axis(layer, output_dim_via_time_from, "T"), output_dim_via_time_from
    elif output_dim_via_time_from is None and out_spatial_dim is not None:
        out, like = out_spatial_dim, zeros_along(layer, out_spatial_dim)
    else:
        raise NetworkError("needs either 'output_dim_via_time_from' or 'out_spatial_dim'")
    if "int" not in position.type.dtype:
        raise NetworkError(f"positions must be integers, not {position.type}")
    x, dim = layer.input, non_batch_axis(layer, position, position_axis)
    if dim not in x.dims:
        x = next((F.rename(x, other, dim) for other in x.dims if pairs_with(other, dim)), x)
    if out != dim and out in (*position.dims, *x.dims):  # as for a matrix from each frame to each frame
        out = layer.dim("places", out)
        like = zeros_along(layer, out)
    dims = [out if other == dim else other for other in dict.fromkeys((*position.dims, *x.dims))]
    summed = layer.dim("scattered", dim)
    values, places = (F.rename(F.broadcast(y, [dim], position), dim, summed) for y in (x, position))
    hits = F.equal(places, F.positions(out, like))
    return F.broadcast(F.retype(Dot((summed,), exact=True)(hits, values), x.type), dims)


@layer_class("slice")
def slice_(
    layer: Layer,
    *,
    axis: Axis,
    slice_start: int | None = None,
    slice_end: int | None = None,
    slice_step: int | None = None,
) -> Tensor:
    """A Python slice along an axis. Along a dynamic axis, a negative step takes no start or end."""
    x = layer.input
    dim, step = non_batch_axis(layer, x, axis), 1 if slice_step is None else slice_step
    if step == 0:
        raise NetworkError("slice_step cannot be 0")
    if dim.size is not None:
        picked = range(dim.size)[slice_start:slice_end:step]
        if not picked:
            raise NetworkError(f"the slice of dim {dim} is empty")
        out = layer.dim("sliced", len(picked))
        x = Slice(dim, out, picked.start, step)(x) if step > 0 else F.take(x, dim, F.constant(list(picked), dims=[out]))
    elif step < 0:
        if slice_start is not None or slice_end is not None:
            raise NetworkError(f"along dim {dim} a negative slice_step takes no slice_start or slice_end")
        out = dim.ceildiv(-step)
        x = Slice(dim, out, 0, -step)(F.reverse(x, dim))
    elif (start := slice_start or 0) >= 0 and (slice_end is None or slice_end < 0):
        out = (dim + (slice_end or 0) - start).ceildiv(step)
        x = Slice(dim, out, start, step)(x)
    else:  # the bounds depend on the length in a way that no dim arithmetic expresses
        size = F.length(dim, x)
        first, end = (
            F.clip(F.add(size, at) if at < 0 else at, 0, size)
            for at in (start, 2**30 if slice_end is None else slice_end)
        )
        out = layer.dim("sliced", None)
        count = F.apply("floordiv", F.add(F.apply("maximum", F.sub(end, first), 0), step - 1), step)
        x = F.take(x, dim, F.add(F.mul(Truncate(dim, out)(F.positions(dim, x), count), step), first))
    return layer.declare_same(x, out, layer.common.out_dim)


@layer_class("shift_axis")
def shift_axis(
    layer: Layer,
    *,
    axis: Axis,
    amount: int,
    pad: bool = True,
    pad_value: int | float = 0,
    adjust_size_info: bool = True,
) -> Tensor:
    """Shifts the elements along an axis to the right by `amount`, or to the left if that is negative.

    With `pad`, the places that become free get `pad_value`, and otherwise they are cut off. After a shift to the left
    along a dynamic axis, `adjust_size_info` cuts them off too.
    """
    x = layer.input
    dim = non_batch_axis(layer, x, axis)
    if pad and not (adjust_size_info and dim.is_dynamic and amount < 0):
        return Slice(dim, dim, -amount, fill=pad_value)(x)
    if dim.size is not None and dim.size <= abs(amount):
        raise NetworkError(f"a shift by {amount} leaves nothing of dim {dim}")
    return Slice(dim, dim - abs(amount), max(-amount, 0))(x)


@layer_class("split")
def split(
    layer: Layer,
    *,
    axis: Axis = "F",
    num_splits: Count | None = None,
    size_splits: Sequence[Count] | None = None,
    out_dims: Sequence[Dim] | None = None,
) -> Output:
    """Splits a static axis into the parts `LAYER/0`, `LAYER/1` and so on."""
    x = layer.input
    dim = non_batch_axis(layer, x, axis)
    equal_parts = [dim.fixed_size // num_splits] * num_splits if num_splits else None
    given = [list(sizes) for sizes in (equal_parts, size_splits, [out.fixed_size for out in out_dims or ()]) if sizes]
    if not given or any(sizes != given[0] for sizes in given) or sum(given[0]) != dim.size:
        raise NetworkError(
            f"num_splits, size_splits or out_dims must divide up a static dim, but give {given} for {dim}"
        )
    dims = out_dims or [layer.dim(str(number), size) for number, size in enumerate(given[0])]
    starts = accumulate(given[0], initial=0)
    return Output(
        x, {str(n): Slice(dim, out, start)(x) for n, (out, start) in enumerate(zip(dims, starts, strict=False))}
    )


@layer_class("pad")
def pad(
    layer: Layer,
    *,
    axes: Axes,
    padding: Natural | Sequence[Natural | Dim] | Sequence[Sequence[Natural | Dim]],
    value: int | float = 0,
    mode: Literal["constant", "replication", "reflect"] = "constant",
    out_dims: Dim | Sequence[Dim] | None = None,
    handle_dynamic_dims: bool | None = None,
    shape_deps: Sequence[Tensor] = (),
) -> Tensor:
    """Pads axes on the left and on the right of each sequence, whatever `handle_dynamic_dims` says.

    `padding` is one number for both sides, one pair for all axes, or a pair for each axis. A pair may hold dims.
    """
    x = layer.input
    dims = non_batch_axes(layer, x, axes)
    pair = [padding] * 2 if isinstance(padding, int) else padding
    pairs: Sequence[Any] = [pair] * len(dims) if pair and isinstance(pair[0], int | Dim) else pair
    names = [out_dims] if isinstance(out_dims, Dim) else out_dims
    if len(pairs) != len(dims) or any(len(pair) != 2 for pair in pairs) or (names and len(names) != len(dims)):
        raise NetworkError(f"padding and out_dims must have one pair and one dim for each of the {len(dims)} axes")
    for number, (dim, (left, right)) in enumerate(zip(dims, pairs, strict=True)):
        out = dim + left + right
        left, right = (size.size if isinstance(size, Dim) and size.size is not None else size for size in (left, right))
        fixed = isinstance(left, int) and isinstance(right, int)
        if mode == "constant" and fixed:
            x = Slice(dim, out, -left, fill=value)(x)
        else:
            like = x if fixed else zeros_along(layer, out)
            index = F.sub(F.positions(out, like), F.length(left, like) if isinstance(left, Dim) else left)
            end = F.sub(F.length(dim, x), 1)
            if mode == "reflect":
                index = F.sub(end, F.apply("abs", F.sub(end, F.apply("abs", index))))
            nearest = F.clip(index, 0, end)
            x = F.take(x, dim, nearest)
            if mode == "constant":
                inside = F.both(F.apply("less_equal", 0, index), F.apply("less_equal", index, end))
                x = F.where(inside, x, F.cast(value, x.type.dtype))
        x = layer.declare_same(x, out, names[number] if names else None)
    return x


@layer_class("prefix_in_time")
def prefix_in_time(layer: Layer, *, prefix: int | float = 0, repeat: Natural = 1, axis: Axis = "T") -> Tensor:
    """Puts `repeat` frames of a number before each sequence."""
    return pad(layer, axes=axis, padding=[repeat, 0], value=prefix, out_dims=layer.common.out_dim)


@layer_class("postfix_in_time")
def postfix_in_time(
    layer: Layer, *, postfix: int | float | Tensor = 0, repeat: Natural = 1, axis: Axis = "T"
) -> Tensor:
    """Puts `repeat` frames of a number, or of a layer without that axis, after each sequence's end."""
    x = layer.input
    dim = non_batch_axis(layer, x, axis)
    out = dim + repeat
    padded = Slice(dim, out, fill=0 if isinstance(postfix, Tensor) else postfix)(x)
    if isinstance(postfix, Tensor):
        inside = F.less(F.positions(out, x), F.length(dim, x))
        padded = F.where(inside, padded, F.retype(conform(postfix, x.type.replacing(dim), "the postfix"), x.type))
    return layer.declare_same(padded, out, layer.common.out_dim)


@layer_class("window")
def window(
    layer: Layer,
    *,
    window_size: Count | None = None,
    window_dim: Dim | None = None,
    window_left: Natural | None = None,
    window_right: Natural | None = None,
    axis: Axis = "T",
    padding: Literal["same", "valid"] = "same",
    stride: Count = 1,
    out_spatial_dim: Dim | None = None,
) -> Tensor:
    """For each frame the frames around it, along a new axis. In a step of a loop: this step and those before."""
    x, size = layer.input, window_size or (window_dim and window_dim.size)
    if not size or (window_dim and window_dim.size != size):
        raise NetworkError("needs a 'window_size' or a static 'window_dim', and they must agree")
    new = window_dim or layer.dim("window", size)
    in_step = is_step_axis(layer, x, axis)
    left = size - 1 if in_step else 0 if padding == "valid" else (size - 1) // 2
    wanted = {window_left, None if window_right is None else size - 1 - window_right} - {None}
    if len(wanted) > 1 or any(not 0 <= (count or 0) < size for count in wanted):
        raise NetworkError("window_left and window_right must add up to window_size - 1")
    if in_step:
        if wanted - {left} or stride != 1 or padding != "same" or out_spatial_dim:
            raise NetworkError("in a loop a window can only look back, with stride 1 and padding 'same'")
        return _window_in_loop(layer, x, new)
    if padding == "valid" and wanted - {0}:
        raise NetworkError("padding 'valid' takes no window_left or window_right")
    dim = non_batch_axis(layer, x, axis)
    out = Window(dim, size, stride, 1, padding == "same").out
    offsets = F.sub(F.positions(new, x), next(iter(wanted), left) or 0)
    x = F.take(x, dim, F.broadcast(F.add(F.mul(F.positions(out, x), stride), offsets), [out, new]))
    return layer.declare_same(x, out, out_spatial_dim)


def _window_in_loop(layer: Layer, x: Tensor, dim: Dim) -> Tensor:
    dims = list(dict.fromkeys((batch_dim, dim, *x.dims)))
    newest = F.equal(F.positions(dim, x), F.sub(F.length(dim, x), 1))

    def shift(before: Tensor) -> list[Tensor]:
        return [F.broadcast(F.where(newest, x, Slice(dim, dim, start=1)(before)), dims)]

    return layer.recur([layer.initial(0, x.type.with_dims(dims), "", "")], shift)[0]
