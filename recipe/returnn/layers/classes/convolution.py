"""Convolution and pooling."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from math import ceil
from typing import Any, Literal

from recipe.base.errors import NetworkError
from recipe.base.options import Count, Natural
from recipe.returnn.dims import Dim, provably_equal
from recipe.returnn.graph import functions as F
from recipe.returnn.graph.core import Tensor
from recipe.returnn.graph.ops.contractions import Conv, Pool, Window
from recipe.returnn.graph.ops.shape import Reshape, Slice
from recipe.returnn.layers.classes.axes import input_with_features, non_batch_axis, zeros_along
from recipe.returnn.layers.classes.basic import Activation, activate, add_bias, weight_dims
from recipe.returnn.layers.projection import project
from recipe.returnn.netdict.axes import MissingAxis, feature_of
from recipe.returnn.netdict.layer import Layer
from recipe.returnn.netdict.matching import squeeze
from recipe.returnn.netdict.options import Axis
from recipe.returnn.netdict.registry import layer_class

Sizes = Count | Sequence[Count]
Padding = Literal["same", "valid"]


@layer_class("conv")
def conv(
    layer: Layer,
    *,
    filter_size: Sequence[Count],
    padding: Padding,
    strides: Sizes = 1,
    dilation_rate: Sizes = 1,
    groups: Count = 1,
    in_spatial_dims: Sequence[Axis] | None = None,
    out_spatial_dims: Sequence[Dim] | None = None,
    input_expand_dims: Natural = 0,
    input_split_feature_dim: Count | None = None,
    input_add_feature_dim: bool = False,
    auto_use_channel_first: bool | None = None,
    with_bias: bool | None = None,
    activation: Activation | None = None,
    forward_weights_init: Any = "glorot_uniform",
    bias_init: Any = 0.0,
    in_dim: Dim | None = None,
    filter: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    """A convolution along one to three axes. Parameters: `W`, and `bias` (by default from `behavior_version` 10).

    Three options reshape the input first. `input_expand_dims` adds that many spatial axes of size 1.
    `input_split_feature_dim` splits the features into a spatial axis and that many channels. `input_add_feature_dim`
    makes the features a spatial axis with one channel. `auto_use_channel_first` is a hint on the layout in memory,
    which the backend chooses by itself.

    The layers in `filter` and `bias` take the place of the parameters. The filter's axes are as for `convolve`.
    """
    x, out = input_with_features(layer, in_dim), layer.out_dim()
    if input_expand_dims > len(filter_size):
        raise NetworkError(f"input_expand_dims cannot add more than the filter's {len(filter_size)} axes")
    if input_expand_dims:
        added = [layer.dim(f"added{axis}", 1) for axis in range(input_expand_dims)]
        x = F.broadcast(x, [*x.dims[:-1], *added, feature_of(x.type)])
    if count := input_split_feature_dim:
        features = feature_of(x.type)
        if features.fixed_size % count:
            raise NetworkError(f"dim {features} is no multiple of input_split_feature_dim, {count}")
        x = Reshape((features,), (layer.dim("split", features.fixed_size // count), layer.dim("channels", count)))(x)
    if input_add_feature_dim:
        x = Reshape((), (layer.dim("channel", 1),))(x)
    channels = feature_of(x.type)
    if channels.fixed_size % groups or out.fixed_size % groups:
        raise NetworkError(f"cannot split dims {channels} and {out} into {groups} groups")
    if in_spatial_dims is None and (input_expand_dims or input_split_feature_dim or input_add_feature_dim):
        in_spatial_dims = layer.axes(x, "spatial")  # which no option could name
    windows = _windows(layer, x, filter_size, strides, dilation_rate, padding, in_spatial_dims)
    sizes = [*filter_size, channels.fixed_size // groups]
    filter_dims = (*(layer.dim(f"filter{axis}", size) for axis, size in enumerate(sizes)), out)
    if filter is None:
        filters = layer.param("W", filter_dims, forward_weights_init)
    else:
        filters = _as_filters(filter, filter_dims)
    if bias is not None and with_bias is False:
        raise NetworkError("has a 'bias', but 'with_bias' is False")
    if bias is None and (layer.behavior_version >= 10 if with_bias is None else with_bias):
        bias = layer.param("bias", (out,), bias_init)
    return activate(_convolved(layer, x, windows, filters, bias, out_spatial_dims), activation)


def _as_filters(x: Tensor, wanted: Sequence[Dim]) -> Tensor:
    """The weights of another layer with the dims `wanted`, which they must match in order."""
    dims = weight_dims(x, len(wanted), "filter")
    if [dim.size for dim in dims] != [dim.size for dim in wanted]:
        raise NetworkError(f"the filter must have the sizes {[dim.size for dim in wanted]}, unlike {x.type}")
    for old, new in zip(dims, wanted, strict=True):
        x = F.rename(x, old, new)
    return x


@layer_class("convolve")
def convolve(
    layer: Layer,
    *,
    filter: Tensor,
    padding: Padding,
    in_spatial_dims: Sequence[Axis],
    out_spatial_dims: Sequence[Dim] | None = None,
    bias: Tensor | None = None,
    strides: Sizes = 1,
    dilation_rate: Sizes = 1,
    groups: Count = 1,
    in_dim: Dim | None = None,
) -> Tensor:
    """`conv` with `filter` and `bias` from other layers. `nn` writes this class.

    The filter has an axis for each spatial axis, then the input channels of one group, and then the output channels.
    """
    x = layer.input
    *taps, per_group, out = weight_dims(filter, len(in_spatial_dims) + 2, "filter")
    channels = non_batch_axis(layer, x, in_dim or "F")
    if (per_group * groups).size != channels.size or out.fixed_size % groups:
        raise NetworkError(f"the filter {filter.type} does not fit dim {channels} in {groups} groups")
    x = F.broadcast(x, [channels]) if x.type.feature != channels else x
    windows = _windows(layer, x, [dim.fixed_size for dim in taps], strides, dilation_rate, padding, in_spatial_dims)
    return _convolved(layer, x, windows, filter, bias, out_spatial_dims)


def _convolved(
    layer: Layer,
    x: Tensor,
    windows: tuple[Window, ...],
    filters: Tensor,
    bias: Tensor | None,
    out_spatial_dims: Sequence[Dim] | None,
) -> Tensor:
    y = Conv(windows, feature_of(x.type), filters.dims[-1], filters.dims)(x, filters)
    return _name_outputs(layer, add_bias(y, bias), windows, out_spatial_dims)


@layer_class("transposed_conv")
def transposed_conv(
    layer: Layer,
    *,
    filter_size: Sequence[Count],
    strides: Sizes | None = None,
    padding: Padding = "same",
    remove_padding: Natural | Sequence[Natural] = 0,
    output_padding: Natural | Sequence[Natural | None] | None = None,
    in_dim: Dim | None = None,
    filter: Tensor | None = None,
    bias: Tensor | None = None,
    in_spatial_dims: Sequence[Axis] | None = None,
    out_spatial_dims: Sequence[Dim] | None = None,
    with_bias: bool = True,
    activation: Activation | None = None,
    forward_weights_init: Any = "glorot_uniform",
    bias_init: Any = 0.0,
) -> Tensor:
    """Upsampling: the transpose of a `conv` along one or two axes. Parameters: `W_native_transposed_conv`, `bias`.

    `strides` are by default the filter's sizes. `remove_padding` cuts that many frames off both ends. Without it, an
    entry of `out_spatial_dims` whose lengths are known already sets the output's length. That may be any length that
    the `conv` would reduce to the input's, or that a `pool` by the stride did. So it can undo the pooling of an odd
    number of frames.

    With `output_padding`, the length is that of the frames' overlapping filters, less half a filter at each end for
    `same`, plus that padding. The layers in `filter` and `bias` take the place of the parameters. The filter has an
    axis for each spatial axis, then the output channels, and then the input channels.
    """
    x, out = input_with_features(layer, in_dim), layer.out_dim()
    cuts = remove_padding if isinstance(remove_padding, Sequence) else [remove_padding] * len(filter_size)
    extras = output_padding if isinstance(output_padding, Sequence) else [output_padding] * len(filter_size)
    if not len(cuts) == len(extras) == len(filter_size):
        raise NetworkError("remove_padding and output_padding must have one entry for each axis")
    if len(filter_size) > 2 or (out_spatial_dims and len(out_spatial_dims) != len(filter_size)):
        raise NetworkError("filter_size, and out_spatial_dims if given, must be for the same one or two axes")
    windows = _windows(layer, x, filter_size, strides or filter_size, 1, padding, in_spatial_dims)
    taps = [layer.dim(f"filter{axis}", size) for axis, size in enumerate([*filter_size, 1][:2])]
    rows = layer.dim("rows", feature_of(x.type))
    if filter is None:
        weights = layer.param("W_native_transposed_conv", (*taps, out, rows), forward_weights_init)
    else:
        weights = _as_filters(filter, (*taps[: max(len(filter.dims) - 2, len(windows))], out, rows))
    y = project(x, squeeze(weights, *(tap for tap in taps[len(windows) :] if tap in weights.dims)), rows)
    longer = {}
    names = [out_spatial_dims[axis] if out_spatial_dims else None for axis in range(len(windows))]
    for window, tap, declared, cut, extra in zip(windows, taps, names, cuts, extras, strict=False):
        if declared is not None and not cut and layer.has_lengths(declared):
            y, longer[window.dim] = _upsampled_to(layer, y, window, tap, declared), declared
        else:
            overhang = window.size - window.stride
            if extra is None:
                added = 0 if window.same else max(overhang, 0)
            else:
                added = overhang - window.size // 2 * 2 * window.same + extra
            whole = window.dim * window.stride + (added - 2 * cut)
            y, spread = overlap_add(layer, y, window, tap)
            start = cut + (max(overhang - added, 0) // 2 if window.same else 0)
            y = layer.declare_same(Slice(spread, whole, start)(y) if start or whole != spread else y, whole, declared)
            longer[window.dim] = declared or whole
    y = F.broadcast(y, [*(longer.get(dim, dim) for dim in x.dims[:-1]), out])
    if bias is not None and not with_bias:
        raise NetworkError("has a 'bias', but 'with_bias' is False")
    return activate(add_bias(y, bias or (layer.param("bias", (out,), bias_init) if with_bias else None)), activation)


def _upsampled_to(layer: Layer, x: Tensor, window: Window, taps: Dim, out: Dim) -> Tensor:
    """The transpose of the convolution that goes from `out` to the window's dim."""
    # After pooling without padding, the frames that were left over get only what overhangs from the last window.
    rounded_down = window.same and provably_equal(window.dim, out // window.stride)
    shorter = window.dim if rounded_down else replace(window, dim=out).out
    x = layer.declare_same(x, window.dim, shorter)
    x, spread = overlap_add(layer, x, replace(window, dim=shorter), taps)
    # How much `same` pads on the left depends on how many frames each sequence has in its last stride.
    like = zeros_along(layer, out)
    in_last_stride = F.add(F.apply("mod", F.sub(F.length(out, like), 1), window.stride), 1)
    padding = F.apply("maximum", F.sub(window.size, window.stride if rounded_down else in_last_stride), 0)
    start = F.apply("floordiv", padding, 2) if window.same else 0
    return F.take(x, spread, F.add(F.positions(out, like), start))


def overlap_add(layer: Layer, x: Tensor, window: Window, taps: Dim) -> tuple[Tensor, Dim]:
    """The sum of the frames' `taps`, each frame laid `stride` after the one before, and the dim of that sum."""
    count = ceil(window.size / window.stride)
    blocks, block = window.dim + (count - 1), layer.dim("block", window.stride)
    shifted = (Slice(window.dim, blocks, -n)(Slice(taps, block, n * window.stride)(x)) for n in range(count))
    spread = blocks * window.stride
    return Reshape((blocks, block), (spread,))(reduce(F.add, shifted)), spread


@layer_class("pool")
def pool(
    layer: Layer,
    *,
    mode: Literal["max", "avg", "mean"],
    pool_size: Sizes,
    padding: Padding = "valid",
    strides: Sizes | None = None,
    dilation_rate: Sizes = 1,
    in_spatial_dims: Sequence[Axis] | None = None,
    out_spatial_dims: Sequence[Dim] | None = None,
    use_channel_first: bool | None = None,
) -> Tensor:
    """Pooling along one to three axes. Padding counts for neither the maximum nor the mean.

    `use_channel_first` is a hint on the layout in memory, which the backend chooses by itself.
    """
    x = layer.input
    if isinstance(pool_size, int):
        pool_size = [pool_size] * len(in_spatial_dims or layer.axes(x, "spatial"))
    windows = _windows(layer, x, pool_size, strides or pool_size, dilation_rate, padding, in_spatial_dims)
    if moving := tuple(window for window in windows if window.size > 1 or window.stride > 1):
        x = Pool(moving, "max" if mode == "max" else "avg")(x)
    return _name_outputs(layer, x, windows, out_spatial_dims)


def _windows(
    layer: Layer,
    x: Tensor,
    sizes: Sequence[int],
    strides: Sizes,
    dilations: Sizes,
    padding: Padding,
    axes: Sequence[Axis] | None,
) -> tuple[Window, ...]:
    count = len(sizes)
    strides, dilations = ([given] * count if isinstance(given, int) else given for given in (strides, dilations))
    if not 1 <= count <= 3 or len(strides) != count or len(dilations) != count:
        raise NetworkError("sizes, strides and dilations must be given for the same one to three axes")
    if axes is None and count > 1 and layer.behavior_version >= 8 and layer.axes(layer.input, "spatial")[1:]:
        raise NetworkError("needs the option 'in_spatial_dims' for more than one axis")
    dims = layer.axes(x, "spatial")[-count:] if axes is None else [layer.axis(x, axis) for axis in axes]
    if len(set(dims)) != count or x.type.feature in dims:
        raise MissingAxis(f"needs {count} different axes besides batch and feature, but gets {x.type}")
    if axes is None and len(layer.axes(x, "spatial")) > count:
        raise NetworkError(f"needs the option 'in_spatial_dims' to say which axes of {x.type} are meant")
    return tuple(
        Window(*options, same=padding == "same") for options in zip(dims, sizes, strides, dilations, strict=True)
    )


def _name_outputs(layer: Layer, x: Tensor, windows: Sequence[Window], names: Sequence[Dim] | None) -> Tensor:
    if names is not None and len(names) != len(windows):
        raise NetworkError(f"out_spatial_dims must have {len(windows)} dims")
    for number, window in enumerate(windows):
        layer.name_dim(f"conv:s{number}", names[number] if names else window.out)
    for window, name in zip(windows, names or (), strict=False):
        x = layer.declare_same(x, window.out, name)
    return x
