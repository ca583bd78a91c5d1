"""Functions that move elements or make dims. One that makes a dim returns it too, unless the library's doesn't."""

from collections.abc import Sequence
from math import prod
from typing import Any, Literal

from recipe.compat.returnn_common.arithmetic import Axes, feature_dim_of
from recipe.compat.returnn_common.dims import settled
from recipe.compat.returnn_common.root import current_root, function
from recipe.returnn import nn
from recipe.returnn.nn import Dim, Tensor
from recipe.returnn.nn.convolution import Padding, PoolMode, Sizes
from recipe.returnn.nn.dims import listed, static
from recipe.returnn.nn.errors import nn_error
from recipe.returnn.nn.tensor import layer


@function
def length(dim: Dim, *, dtype: Any = None) -> Tensor | int:
    """Each sequence's length along `dim`, or the size of a static dim as a number."""
    return current_root().declared(dim).size or nn.length(dim, dtype=dtype)


def dim_value(dim: Dim) -> Any:
    """`length`. The library gives the batch's longest, by which a sequence's result would depend on its batch."""
    return length(dim)


@function
def range_over_dim(dim: Dim, *, dtype: Any = None, sparse: bool = False) -> Tensor:
    positions = nn.range_over_dim(dim, dtype=dtype)
    return nn.set_sparse_dim(positions, dim) if sparse else positions


@function
def range_from_length(source: Tensor, *, dtype: Any = None, out_spatial_dim: Dim | None = None) -> tuple[Tensor, Dim]:
    """0, 1, 2, ... below each sequence's value in `source`."""
    counts = source if nn.batch_dim in source.dims else source + nn.zeros([nn.batch_dim], dtype="int32")
    dim = out_spatial_dim or nn.SpatialDim("range")
    return layer("range_from_length", counts, dtype=dtype, out_spatial_dim=dim), dim


def make_dim_from_length(length: Tensor, dim: Dim | None = None) -> Any:
    return range_from_length(length, out_spatial_dim=dim)[1]


@function
def replace_dim(source: Tensor, *, in_dim: Dim, out_dim: Dim | None = None) -> tuple[Tensor, Dim]:
    in_dim = current_root().declared(in_dim)
    out_dim = out_dim and settled(out_dim, in_dim)
    if out_dim and in_dim == source.sparse_dim and in_dim not in source.dims:
        return nn.set_sparse_dim(source, out_dim), out_dim
    return nn.replace_dim(source, in_dim=in_dim, out_dim=out_dim)


reinterpret_new_dim = replace_dim  # the library's earlier name


@function
def set_sparse_dim(source: Tensor, out_dim: Dim) -> Tensor:
    return nn.set_sparse_dim(source, out_dim)


@function
def expand_dim(source: Tensor, *, dim: Dim) -> Tensor:
    return nn.expand_dim(source, current_root().declared(dim))


@function
def squeeze(source: Tensor, *, axis: Axes) -> Tensor:
    return nn.squeeze(source, axis=listed(axis))


@function
def concat(*sources: tuple[Tensor, Dim], allow_broadcast: bool = False) -> tuple[Tensor, Dim]:
    """Joins each tensor along its dim. With `allow_broadcast`, a tensor is repeated along the dims that it lacks."""
    result = nn.concat(*sources)
    others = [set(x.dims) - {current_root().declared(dim)} for x, dim in sources]
    if not allow_broadcast and any(dims != others[0] for dims in others):
        types = " and ".join(str(x.type) for x, _ in sources)
        raise nn_error(f"{types} differ in more than the dims to join them along, which needs allow_broadcast=True")
    return result


@function
def concat_features(*sources: Tensor, allow_broadcast: bool = False) -> Tensor:
    joined, dim = concat(*((x, feature_dim_of(x)) for x in sources), allow_broadcast=allow_broadcast)
    return nn.as_feature(joined, dim)


@function
def stack(source: Sequence[Tensor], *, out_spatial_dim: Dim | None = None) -> tuple[Tensor, Dim]:
    """The tensors along a new static dim. They keep their feature dim."""
    one, dim = nn.SpatialDim("one", 1), settled(out_spatial_dim, nn.SpatialDim("stacked", len(source)))
    stacked, _ = nn.concat(*((nn.expand_dim(x, one), one) for x in source), out_dim=dim)
    return nn.as_feature(stacked, source[0].type.feature or dim), dim


@function
def split(source: Tensor, *, axis: Dim, out_dims: Sequence[Dim]) -> tuple[Tensor, ...]:
    return nn.split(source, axis=axis, out_dims=out_dims)


@function
def split_dims(
    source: Tensor, *, axis: Dim, dims: Sequence[Dim], pad_to_multiples: bool | None = None, pad_value: Any = None
) -> Tensor:
    """Splits an axis, outermost first. One of `dims` may have been made without a size."""
    root = current_root()
    sizes = [dim.size for dim in root.declared(listed(dims))]
    if (total := root.declared(axis).size) and sizes.count(None) == 1:
        unknown = dims[sizes.index(None)]
        settled(unknown, nn.SpatialDim(unknown.name, -(-total // prod(filter(None, sizes)))))
    return layer("split_dims", source, axis=axis, dims=dims, pad_to_multiples=pad_to_multiples, pad_value=pad_value)


@function
def merge_dims(source: Tensor, *, axes: Sequence[Dim], out_dim: Dim | None = None) -> tuple[Tensor, Dim]:
    axes = listed(axes)
    return nn.merge_dims(source, axes=axes, out_dim=out_dim and settled(out_dim, prod(axes[1:], start=axes[0])))


@function
def reshape(source: Tensor, in_dims: Sequence[Dim], out_dims: Sequence[Dim]) -> Tensor:
    return nn.reshape(source, in_dims, out_dims)


@function
def pad(
    source: Tensor, *, axes: Axes, padding: Any, out_dims: Any = None, value: float = 0, mode: str = "constant"
) -> Tensor:
    """`padding` is one number, one pair for all axes, or a pair for each. The new dims are sums, as in `1 + time`."""
    pairs = padding if isinstance(padding, list | tuple) else ()
    sizes = [size for pair in pairs for size in (pair if isinstance(pair, list | tuple) else [pair])]
    options = {"out_dims": out_dims, "value": value, "mode": mode, **current_root().shape_deps(sizes)}
    return layer("pad", source, axes=listed(axes), padding=padding, **options)


@function
def slice(
    source: Tensor,
    *,
    axis: Dim,
    slice_start: int | None = None,
    slice_end: int | None = None,
    slice_step: int | None = None,
    out_dim: Dim | None = None,
) -> tuple[Tensor, Dim]:
    """A Python slice along `axis`."""
    y = layer("slice", source, axis=axis, slice_start=slice_start, slice_end=slice_end, slice_step=slice_step)
    return _with_dim(y, source, axis, out_dim)


@function
def slice_nd(
    source: Tensor,
    *,
    size: Dim | Tensor | int | None,
    axis: Dim,
    start: Dim | Tensor | int = 0,
    min_size: int | None = None,
    out_spatial_dim: Dim | None = None,
) -> tuple[Tensor, Dim]:
    """`size` elements from `start` on, or with None all the rest. What lies outside the sequence is zero."""
    options = {"class": "slice_nd", "from": source, "axis": axis, "size": size, "start": start, "min_size": min_size}
    y = nn.make_layer(options | current_root().shape_deps([start, size]))
    if isinstance(size, Dim):
        return nn.replace_dim(y, in_dim=size, out_dim=settled(out_spatial_dim, size))
    return _with_dim(y, source, axis, out_spatial_dim)


def _with_dim(y: Tensor, source: Tensor, axis: Dim, given: Dim | None) -> tuple[Tensor, Dim]:
    """`y`, in which `given` or a dim of its own stands where `source` has `axis`, and that dim."""
    made = next((dim for dim in y.dims if dim not in (*source.dims, nn.batch_dim)), axis)
    if given is None and made.is_automatic and made != axis:
        given = nn.SpatialDim(f"{axis.name}'", made.size)
    return nn.replace_dim(y, in_dim=made, out_dim=settled(given, made))


@function
def gather(source: Tensor, *, position: Tensor | int, axis: Dim, clip_to_valid: bool = False) -> Tensor:
    return nn.gather(source, position=position, axis=axis, clip_to_valid=clip_to_valid)


@function
def scatter_nd(
    source: Tensor, *, position: Tensor, position_axis: Dim, out_spatial_dim: Dim, filter_invalid_indices: bool = False
) -> Tensor:
    options = {"position_axis": position_axis, "filter_invalid_indices": filter_invalid_indices}
    return layer("scatter_nd", source, position=position, out_spatial_dim=out_spatial_dim, **options)


@function
def boolean_mask(
    source: Tensor, *, mask: Tensor, in_spatial_dim: Dim, out_spatial_dim: Dim | None = None
) -> tuple[Tensor, Dim]:
    """The frames where `mask` holds."""
    dim = out_spatial_dim or nn.SpatialDim("selected")
    return layer("boolean_mask", source, mask=mask, axis=in_spatial_dim, out_dim=dim), dim


@function
def repeat(source: Tensor, *, repetitions: Tensor | int, axis: Dim, out_dim: Dim | None = None) -> tuple[Tensor, Dim]:
    return nn.repeat(source, repetitions=repetitions, axis=axis, out_dim=out_dim)


@function
def resize(
    source: Tensor, *, factor: Tensor | float, axis: Dim, out_dim: Dim | None = None, kind: str | None = None
) -> tuple[Tensor, Dim]:
    return _with_dim(layer("resize", source, factor=factor, axis=axis, kind=kind), source, axis, out_dim)


@function
def prefix_in_time(
    source: Tensor, *, axis: Dim, out_dim: Dim | None = None, prefix: float = 0, repeat: int = 1
) -> tuple[Tensor, Dim]:
    return nn.pad(source, axis=axis, padding=(repeat, 0), value=prefix, out_dim=out_dim)


@function
def postfix_in_time(
    source: Tensor, *, axis: Dim, out_dim: Dim | None = None, postfix: Tensor | float = 0, repeat: int = 1
) -> tuple[Tensor, Dim]:
    return _with_dim(layer("postfix_in_time", source, axis=axis, postfix=postfix, repeat=repeat), source, axis, out_dim)


def prev_target_seq(targets: Tensor, *, spatial_dim: Dim, bos_idx: int, out_one_longer: bool) -> tuple[Tensor, Dim]:
    """For each position the label before it, starting with `bos_idx`. With `out_one_longer`, the last label too."""
    shifted, longer = nn.pad(targets, axis=spatial_dim, padding=(1, 0), value=bos_idx)
    return (shifted, longer) if out_one_longer else nn.slice(shifted, axis=longer, size=spatial_dim)


@function
def window(
    source: Tensor, *, spatial_dim: Dim, window_dim: Dim, padding: Padding = "same", stride: int = 1
) -> tuple[Tensor, Dim]:
    """For every `stride`-th frame, the frames around it along `window_dim`."""
    return nn.window(source, spatial_dim=spatial_dim, window_dim=window_dim, padding=padding, stride=stride)


@function
def inverse_window(
    source: Tensor,
    *,
    in_spatial_dim: Dim,
    out_spatial_dim: Dim,
    window_dim: Dim,
    stride: int = 1,
    padding: Padding = "same",
    combine: Literal["mean"] = "mean",
) -> Tensor:
    """Undoes `window`: each frame is the mean of its values in all windows that have it."""
    if combine != "mean" or padding not in ("same", "valid"):
        raise nn_error(f"combine is 'mean' and padding 'same' or 'valid', not {combine!r} and {padding!r}")
    size = static(window_dim, "window_dim")
    overlaps = nn.SpatialDim("overlaps", -(-size // stride))
    frame = nn.range_over_dim(out_spatial_dim) + ((size - 1) // 2 if padding == "same" else 0)
    number = frame // stride - nn.range_over_dim(overlaps)
    offset = frame - number * stride
    is_inside = (offset < size) & (number >= 0) & (number < nn.length(in_spatial_dim))
    flat, flat_dim = nn.merge_dims(source, axes=[in_spatial_dim, window_dim])
    values = nn.gather(flat, position=nn.where(is_inside, number * size + offset, -1), axis=flat_dim)
    count = nn.reduce(nn.cast(is_inside, "float32"), mode="sum", axis=overlaps)
    return nn.reduce(values, mode="sum", axis=overlaps) / nn.maximum(count, 1.0)


def with_dims(y: Tensor, made: Sequence[Dim], given: Sequence[Dim] | None) -> tuple[Tensor, list[Dim]]:
    """`y` with the user's `given` dims, if any, in place of those that a layer has `made`."""
    dims = [settled(own, dim) for own, dim in zip(given or made, made, strict=True)]
    for old, new in zip(current_root().declared(list(made)), dims, strict=True):
        y, _ = nn.replace_dim(y, in_dim=old, out_dim=new)
    return y, dims


@function
def pool2d(
    source: Tensor,
    *,
    mode: PoolMode,
    pool_size: Sizes,
    in_spatial_dims: Sequence[Dim],
    padding: Padding = "valid",
    strides: Sizes | None = None,
    out_spatial_dims: Sequence[Dim] | None = None,
) -> tuple[Tensor, list[Dim]]:
    y, dims = nn.pool(
        source, mode=mode, pool_size=pool_size, in_spatial_dims=in_spatial_dims, padding=padding, strides=strides
    )
    return with_dims(y, dims, out_spatial_dims)


pool3d = pool2d


@function
def pool1d(
    source: Tensor,
    *,
    mode: PoolMode,
    pool_size: int,
    in_spatial_dim: Dim,
    padding: Padding = "valid",
    strides: int | None = None,
    out_spatial_dim: Dim | None = None,
) -> tuple[Tensor, Dim]:
    y, dims = nn.pool(
        source, mode=mode, pool_size=pool_size, in_spatial_dims=[in_spatial_dim], padding=padding, strides=strides
    )
    y, (dim,) = with_dims(y, dims, [out_spatial_dim] if out_spatial_dim else None)
    return y, dim


@function
def stft(
    source: Tensor,
    *,
    frame_shift: int,
    frame_size: int,
    in_spatial_dims: Sequence[Dim],
    fft_size: int | None = None,
    out_spatial_dims: Sequence[Dim] | None = None,
    out_dim: Dim | None = None,
) -> tuple[Tensor, list[Dim]]:
    """The complex spectrum of each whole frame, under a Hann window."""
    if listed(in_spatial_dims) != [source.type.time]:
        raise nn_error(f"in_spatial_dims must be just the time dim of {source.type}")
    y = layer("stft", source, frame_shift=frame_shift, frame_size=frame_size, fft_size=fft_size, out_dim=out_dim)
    return with_dims(y, y.type.dynamic_dims, out_spatial_dims)
