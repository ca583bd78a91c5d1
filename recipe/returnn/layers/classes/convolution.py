"""Convolution and pooling."""

from collections.abc import Sequence
from functools import reduce
from typing import Any, Literal

from recipe.base.errors import NetworkError
from recipe.base.options import Count, Natural
from recipe.returnn.dims import Dim
from recipe.returnn.graph import functions as F
from recipe.returnn.graph.core import Tensor
from recipe.returnn.graph.ops.contractions import Conv, Pool, Window
from recipe.returnn.graph.ops.shape import Reshape, Slice
from recipe.returnn.layers.classes.basic import Activation, activate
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
) -> Tensor:
    """A convolution along one to three axes. Parameters: `W`, and `bias` (by default from `behavior_version` 10).

    The `input_` options first add axes of size 1, split that many channels off the features, or add one channel.
    `auto_use_channel_first` is a hint on the layout in memory, which the backend chooses by itself.
    """
    x, out = layer.input, layer.out_dim()
    if input_expand_dims > len(filter_size):
        raise NetworkError(f"input_expand_dims cannot add more than the filter's {len(filter_size)} axes")
    if input_expand_dims:
        added = [layer.dim(f"added{axis}", 1) for axis in range(input_expand_dims)]
        x = F.broadcast(x, [*x.dims[:-1], *added, feature_of(x.type)])
    if count := input_split_feature_dim:
        features = feature_of(x.type)
        if (features.size or 0) % count:
            raise NetworkError(f"dim {features} is no multiple of input_split_feature_dim, {count}")
        x = Reshape((features,), (layer.dim("split", (features.size or 0) // count), layer.dim("channels", count)))(x)
    if input_add_feature_dim:
        x = Reshape((), (layer.dim("channel", 1),))(x)
    channels = feature_of(x.type)
    assert channels.size and out.size
    if channels.size % groups or out.size % groups:
        raise NetworkError(f"cannot split dims {channels} and {out} into {groups} groups")
    windows = _windows(layer, x, filter_size, strides, dilation_rate, padding, in_spatial_dims)
    sizes = [*filter_size, channels.size // groups]
    filter_dims = (*(layer.dim(f"filter{axis}", size) for axis, size in enumerate(sizes)), out)
    x = Conv(windows, channels, out, filter_dims)(x, layer.param("W", filter_dims, forward_weights_init))
    if layer.behavior_version >= 10 if with_bias is None else with_bias:
        x = F.add(x, layer.param("bias", (out,), bias_init))
    return activate(_name_outputs(layer, x, windows, out_spatial_dims), activation)


@layer_class("transposed_conv")
def transposed_conv(
    layer: Layer,
    *,
    filter_size: Sequence[Count],
    strides: Sizes | None = None,
    padding: Padding = "same",
    remove_padding: Natural = 0,
    in_spatial_dims: Sequence[Axis] | None = None,
    out_spatial_dims: Sequence[Dim] | None = None,
    with_bias: bool = True,
    activation: Activation | None = None,
    forward_weights_init: Any = "glorot_uniform",
    bias_init: Any = 0.0,
) -> Tensor:
    """Upsampling: the transpose of a `conv` along one or two axes. Parameters: `W_native_transposed_conv`, `bias`.

    `strides` are by default the filter's sizes. `remove_padding` cuts that many frames off both ends.
    """
    x, out = layer.input, layer.out_dim()
    if len(filter_size) > 2 or (out_spatial_dims and len(out_spatial_dims) != len(filter_size)):
        raise NetworkError("filter_size, and out_spatial_dims if given, must be for the same one or two axes")
    windows = _windows(layer, x, filter_size, strides or filter_size, 1, padding, in_spatial_dims)
    taps = [layer.dim(f"filter{axis}", size) for axis, size in enumerate([*filter_size, 1][:2])]
    rows = layer.dim("rows", feature_of(x.type))
    weights = layer.param("W_native_transposed_conv", (*taps, out, rows), forward_weights_init)
    y = project(x, squeeze(weights, *taps[len(windows) :]), rows)
    longer = {}
    for window, tap in zip(windows, taps, strict=False):
        overhang = max(window.size - window.stride, 0)
        longer[window.dim] = window.dim * window.stride + (0 if window.same else overhang) - 2 * remove_padding
        y = _overlap_add(layer, y, window, tap, longer[window.dim], remove_padding + overhang // 2 * window.same)
    y = F.broadcast(y, [*(longer.get(dim, dim) for dim in x.dims[:-1]), out])
    for dim, name in zip(longer.values(), out_spatial_dims or (), strict=False):
        y = layer.declare_same(y, dim, name)
    return activate(F.add(y, layer.param("bias", (out,), bias_init)) if with_bias else y, activation)


def _overlap_add(layer: Layer, x: Tensor, window: Window, taps: Dim, out: Dim, start: int) -> Tensor:
    """The sum of the frames' `taps`, each laid `stride` after the one before, from `start` on."""
    count = -(-window.size // window.stride)
    blocks, block = window.dim + (count - 1), layer.dim("block", window.stride)
    shifted = (Slice(window.dim, blocks, -n)(Slice(taps, block, n * window.stride)(x)) for n in range(count))
    whole = blocks * window.stride
    x = Reshape((blocks, block), (whole,))(reduce(F.add, shifted))
    return x if whole == out else Slice(whole, out, start)(x)


@layer_class("pool")
def pool(
    layer: Layer,
    *,
    mode: Literal["max", "avg", "mean"],
    pool_size: Sequence[Count],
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
    if max(strides) > 1 and max(dilations) > 1:
        raise NetworkError("strides and dilation_rate cannot both be above 1")
    if axes is None and count > 1 and layer.behavior_version >= 8:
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
    for window, name in zip(windows, names or (), strict=False):
        x = layer.declare_same(x, window.out, name)
    return x
