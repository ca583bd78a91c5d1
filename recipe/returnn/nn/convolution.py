"""Convolution and pooling. Each returns its result and the new spatial dims."""

from collections.abc import Sequence
from typing import Literal

from recipe.returnn.dims import Dim
from recipe.returnn.graph.ops.contractions import Window
from recipe.returnn.nn.dims import FeatureDim, divided, listed, static
from recipe.returnn.nn.errors import nn_error
from recipe.returnn.nn.module import Module
from recipe.returnn.nn.tensor import Parameter, Tensor, layer

Sizes = int | Sequence[int]
Padding = Literal["same", "valid"]
PoolMode = Literal["max", "avg", "mean"]


class _Conv(Module):
    _rank: int

    def __init__(
        self,
        in_dim: Dim,
        out_dim: Dim,
        filter_size: Sizes,
        *,
        padding: Padding,
        strides: Sizes = 1,
        dilation_rate: Sizes = 1,
        groups: int = 1,
        with_bias: bool = True,
    ) -> None:
        static(in_dim, "in_dim")
        static(out_dim, "out_dim")
        self.in_dim, self.out_dim, self.padding, self.groups = in_dim, out_dim, padding, groups
        self.filter_size, self.strides, self.dilation_rate = (
            for_each_axis(sizes, self._rank) for sizes in (filter_size, strides, dilation_rate)
        )
        taps = [FeatureDim("filter", size) for size in self.filter_size]
        self.filter = Parameter((*taps, divided(in_dim, groups, "channels"), out_dim), initial="glorot_uniform")
        self.bias = Parameter((out_dim,)) if with_bias else None

    def _convolve(self, x: Tensor, dims: list[Dim]) -> tuple[Tensor, list[Dim]]:
        y = layer(
            "convolve",
            x,
            filter=self.filter,
            bias=self.bias,
            in_dim=self.in_dim,
            in_spatial_dims=dims,
            padding=self.padding,
            strides=self.strides,
            dilation_rate=self.dilation_rate,
            groups=self.groups,
        )
        return y, window_dims(dims, self.filter_size, self.strides, self.dilation_rate, self.padding)


class Conv1d(_Conv):
    """A convolution along one axis.

    Args:
        in_dim: The input channels.
        out_dim: The output channels.
        filter_size: The number of taps.
        padding: "same" pads each sequence with zeros to `ceil(length / stride)` outputs. "valid" pads nothing.
        strides: The distance between two outputs.
        dilation_rate: The distance between two taps of the filter. It can't be above 1 if a stride is.
        groups: Into how many independent groups the channels are split. As many as there are channels is depthwise.
        with_bias: Whether to add a learned bias.

    Example:
        >>> conv = nn.Conv1d(features, hidden, 3, padding="same", strides=2)
        >>> y, half_time = conv(x, in_spatial_dim=time)
    """

    _rank = 1

    def __call__(self, x: Tensor, *, in_spatial_dim: Dim) -> tuple[Tensor, Dim]:
        """The convolution of `x` along `in_spatial_dim`, and the dim that replaces that one."""
        y, (dim,) = self._convolve(x, [in_spatial_dim])
        return y, dim


class Conv2d(_Conv):
    """A convolution along two axes.

    Args:
        in_dim: The input channels.
        out_dim: The output channels.
        filter_size: The number of taps. Like strides and dilation, it is one number or one for each axis.
        padding: "same" pads each sequence with zeros to `ceil(length / stride)` outputs. "valid" pads nothing.
        strides: The distance between two outputs.
        dilation_rate: The distance between two taps of the filter. It can't be above 1 if a stride is.
        groups: Into how many independent groups the channels are split. As many as there are channels is depthwise.
        with_bias: Whether to add a learned bias.
    """

    _rank = 2

    def __call__(self, x: Tensor, *, in_spatial_dims: Sequence[Dim]) -> tuple[Tensor, list[Dim]]:
        """The convolution of `x` along the two `in_spatial_dims`, and the dims that replace those."""
        return self._convolve(x, listed(in_spatial_dims))


def pool(
    x: Tensor,
    *,
    mode: PoolMode,
    pool_size: Sizes,
    in_spatial_dims: Sequence[Dim],
    padding: Padding = "valid",
    strides: Sizes | None = None,
) -> tuple[Tensor, list[Dim]]:
    """Pooling along one to three axes. Returns the result and its new spatial dims.

    Args:
        x: The input.
        mode: "max", or "avg" for the mean. Padding counts for neither.
        pool_size: The window's size: one number, or one for each axis.
        in_spatial_dims: The axes to pool along.
        padding: "same" gives `ceil(length / stride)` outputs, and "valid" only those of whole windows.
        strides: The distance between two windows. By default `pool_size`.
    """
    dims = listed(in_spatial_dims)
    sizes, steps = (for_each_axis(given, len(dims)) for given in (pool_size, pool_size if strides is None else strides))
    y = layer("pool", x, mode=mode, pool_size=sizes, strides=steps, padding=padding, in_spatial_dims=dims)
    return y, window_dims(dims, sizes, steps, [1] * len(dims), padding)


def pool1d(
    x: Tensor,
    *,
    mode: PoolMode,
    pool_size: int,
    in_spatial_dim: Dim,
    padding: Padding = "valid",
    strides: int | None = None,
) -> tuple[Tensor, Dim]:
    """Pooling along one axis. Returns the result and its new spatial dim.

    Args:
        x: The input.
        mode: "max", or "avg" for the mean. Padding counts for neither.
        pool_size: The window's size.
        in_spatial_dim: The axis to pool along.
        padding: "same" gives `ceil(length / stride)` outputs, and "valid" only those of whole windows.
        strides: The distance between two windows. By default `pool_size`.
    """
    y, (dim,) = pool(
        x, mode=mode, pool_size=pool_size, in_spatial_dims=[in_spatial_dim], padding=padding, strides=strides
    )
    return y, dim


def for_each_axis(sizes: Sizes, rank: int) -> list[int]:
    each = list(sizes) if isinstance(sizes, Sequence) else [sizes] * rank
    if len(each) != rank:
        raise nn_error(f"needs one size, or one for each of {rank} axes, not {sizes!r}")
    return each


def window_dims(
    dims: list[Dim], sizes: list[int], strides: list[int], dilations: list[int], padding: Padding
) -> list[Dim]:
    windows = zip(dims, sizes, strides, dilations, strict=True)
    return [Window(*window, same=padding.lower() == "same").out for window in windows]
