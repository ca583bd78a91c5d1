"""The basic modules, with the library's attributes, and so its names for their parameters."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from recipe.compat.returnn_common.arithmetic import Axes, normalize
from recipe.compat.returnn_common.control import Loop
from recipe.compat.returnn_common.init import Glorot
from recipe.compat.returnn_common.module import Module
from recipe.compat.returnn_common.root import NotSpecified, current_root
from recipe.compat.returnn_common.shapes import with_dims
from recipe.compat.returnn_common.tensor import LayerState, parameter
from recipe.returnn import nn
from recipe.returnn.graph import core
from recipe.returnn.graph import functions as F
from recipe.returnn.layers.classes.normalization import batch_statistics
from recipe.returnn.netdict.layer import Layer
from recipe.returnn.nn import Dim, Tensor
from recipe.returnn.nn.convolution import Padding, Sizes, for_each_axis, window_dims
from recipe.returnn.nn.dims import apart_from, divided, listed, static
from recipe.returnn.nn.errors import nn_error, require
from recipe.returnn.nn.recurrent import lstm, zero_state
from recipe.returnn.nn.tensor import layer


class Linear(Module):
    """An affine map from `in_dim` to `out_dim`. Labels of `in_dim` count as one-hot vectors."""

    def __init__(self, in_dim: Dim, out_dim: Dim, *, with_bias: bool = True) -> None:
        static(in_dim, "in_dim"), static(out_dim, "out_dim")
        self.in_dim, self.out_dim, self.with_bias = in_dim, out_dim, with_bias
        self.weight = parameter(Glorot(), apart_from(in_dim, out_dim), out_dim)
        self.bias = parameter(0.0, out_dim) if with_bias else None

    def __call__(self, source: Tensor) -> Tensor:
        return layer("affine", source, in_dim=self.in_dim, weights=self.weight, bias=self.bias)


class Embedding(Module):
    """A vector for each label of `in_dim`."""

    def __init__(self, in_dim: Dim, out_dim: Dim) -> None:
        self.in_dim, self.out_dim = in_dim, out_dim
        self.weight = parameter(Glorot(), apart_from(in_dim, out_dim), out_dim)

    def __call__(self, source: Tensor) -> Tensor:
        if require(source, Tensor, "the input").sparse_dim is None:
            raise nn_error(f"an embedding needs labels of {self.in_dim}, but gets {source.type}")
        return layer("affine", source, in_dim=self.in_dim, weights=self.weight)


class LayerNorm(Module):
    """Zero mean and unit variance along `in_dim`, and then a learned scale and bias."""

    def __init__(self, in_dim: Axes, *, eps: float = 1e-6) -> None:
        self.in_dim, self.eps = in_dim, eps
        self.scale, self.bias = parameter(1.0, *listed(in_dim)), parameter(0.0, *listed(in_dim))

    def __call__(self, x: Tensor) -> Tensor:
        if isinstance(self.in_dim, Dim):
            return layer("normalize", x, axis=self.in_dim, scale=self.scale, bias=self.bias, epsilon=self.eps)
        return normalize(x, axis=self.in_dim, epsilon=self.eps) * self.scale + self.bias


class Normalize(Module):
    """Zero mean and unit variance along any axes, and then a learned scale and bias of the dims `param_shape`."""

    def __init__(self, *, param_shape: Axes, epsilon: float = 1e-6, scale: bool = True, bias: bool = True) -> None:
        self.epsilon = epsilon
        self.scale = parameter(1.0, *listed(param_shape)) if scale else None
        self.bias = parameter(0.0, *listed(param_shape)) if bias else None

    def __call__(self, a: Tensor, *, axis: Axes) -> Tensor:
        x = normalize(a, axis=axis, epsilon=self.epsilon)
        x = x if self.scale is None else x * self.scale
        return x if self.bias is None else x + self.bias


class BatchNorm(Module):
    """Batch normalisation. Padding never counts, whatever `use_mask` says."""

    def __init__(
        self,
        in_dim: Dim,
        *,
        affine: bool = True,
        momentum: float = 0.1,
        epsilon: float = 1e-3,
        use_mask: bool | None = None,
    ) -> None:
        self.in_dim, self.affine, self.momentum, self.epsilon = in_dim, affine, momentum, epsilon
        self.use_mask = use_mask
        self.running_mean, self.running_variance = (parameter(start, in_dim, auxiliary=True) for start in (0.0, 1.0))
        self.gamma, self.beta = (parameter(start, in_dim) if affine else None for start in (1.0, 0.0))

    def __call__(self, source: Tensor) -> Tensor:
        options = {"class": batch_norm, "from": nn.as_feature(source, self.in_dim), "momentum": self.momentum}
        options |= {"mean": self.running_mean, "variance": self.running_variance, "epsilon": self.epsilon}
        x = nn.make_layer(options)
        return x if self.gamma is None or self.beta is None else x * self.gamma + self.beta


def batch_norm(
    layer: Layer, *, mean: core.Tensor, variance: core.Tensor, momentum: float, epsilon: float
) -> core.Tensor:
    """A layer class: `batch_norm` without scale and shift, whose running statistics are other layers' parameters."""
    mean, variance = batch_statistics(layer, layer.input, [mean, variance], [mean, variance], momentum)
    return F.mul(F.sub(layer.input, mean), F.apply("rsqrt", F.add(variance, epsilon)))


class _Conv(Module):
    nd: int

    def __init__(
        self,
        in_dim: Dim,
        out_dim: Dim,
        filter_size: Any,
        *,
        padding: Padding,
        strides: Sizes | None = None,
        dilation_rate: Sizes | None = None,
        groups: int | None = None,
        with_bias: bool = True,
    ) -> None:
        self.in_dim, self.out_dim, self.padding, self.with_bias = in_dim, out_dim, padding, with_bias
        self.strides, self.dilation_rate = (for_each_axis(given or 1, self.nd) for given in (strides, dilation_rate))
        self.groups = groups or 1
        sizes = for_each_axis(filter_size, self.nd)
        self.filter_size = [nn.SpatialDim("filter", getattr(size, "size", size)) for size in sizes]
        self.filter = parameter(Glorot(), *self.filter_size, divided(in_dim, self.groups, "channels"), out_dim)
        self.bias = parameter(0.0, out_dim) if with_bias else None

    def __call__(
        self, source: Tensor, *, in_spatial_dims: Sequence[Dim], out_spatial_dims: Sequence[Dim] | None = None
    ) -> tuple[Tensor, Any]:
        dims, sizes = listed(in_spatial_dims), [dim.fixed_size for dim in self.filter_size]
        options: dict[str, Any] = {"filter": self.filter, "bias": self.bias, "groups": self.groups}
        options |= {"padding": self.padding, "strides": self.strides, "dilation_rate": self.dilation_rate}
        y = layer("convolve", source, in_dim=self.in_dim, in_spatial_dims=dims, **options)
        return with_dims(y, window_dims(dims, sizes, self.strides, self.dilation_rate, self.padding), out_spatial_dims)


class Conv1d(_Conv):
    """A convolution along one axis."""

    nd = 1

    def __call__(  # type: ignore[override]
        self, source: Tensor, *, in_spatial_dim: Dim, out_spatial_dim: Dim | None = None
    ) -> tuple[Tensor, Dim]:
        given = [out_spatial_dim] if out_spatial_dim else None
        y, (dim,) = super().__call__(source, in_spatial_dims=[in_spatial_dim], out_spatial_dims=given)
        return y, dim


class Conv2d(_Conv):
    """A convolution along two axes."""

    nd = 2


class Conv3d(_Conv):
    """A convolution along three axes."""

    nd = 3


def make_conv_out_spatial_dims(
    in_spatial_dims: Sequence[Dim], *, filter_size: Any, padding: Padding, strides: Sizes = 1, dilation_rate: Sizes = 1
) -> list[Dim]:
    """The dims that a convolution or a pooling makes of these."""
    dims = listed(in_spatial_dims)
    sizes, steps, rates = (for_each_axis(given, len(dims)) for given in (filter_size, strides, dilation_rate))
    return window_dims(dims, [getattr(size, "size", size) for size in sizes], steps, rates, padding)


class _Lstm(Module):
    in_dim: Dim
    out_dim: Dim

    def default_initial_state(self, *, batch_dims: Sequence[Dim]) -> LayerState:
        current_root()
        return LayerState(zero_state(batch_dims, self.in_dim, self.out_dim)._asdict())

    def __call__(
        self,
        source: Tensor,
        *,
        spatial_dim: Dim | None = None,
        state: Any = NotSpecified,
        direction: Literal[1, -1] = 1,
        axis: Dim | None = None,
    ) -> tuple[Tensor, LayerState]:
        """The outputs, and the last state with `h` and `c`. `axis` is the earlier name of `spatial_dim`."""
        start = None
        if state is not None and state is not NotSpecified:
            if not isinstance(state, Mapping) or state.keys() != {"h", "c"}:
                raise nn_error(f"the state of an LSTM is a LayerState of h and c, not {state!r}")
            start = nn.LstmState(**state)
        y, last = self._run(source, require(spatial_dim or axis, Dim, "spatial_dim"), start, direction)
        return y, LayerState(last._asdict())

    def _run(self, x: Tensor, axis: Dim, state: nn.LstmState | None, direction: int) -> tuple[Tensor, nn.LstmState]:
        raise NotImplementedError


class LSTM(_Lstm):
    """An LSTM with the parameters of RETURNN's `nativelstm2`."""

    def __init__(self, in_dim: Dim, out_dim: Dim) -> None:
        self.in_dim, self.out_dim = in_dim, out_dim
        gates = nn.FeatureDim("gates", 4 * static(out_dim, "out_dim"))
        self.param_W_re, self.param_W = parameter(Glorot(), out_dim, gates), parameter(Glorot(), in_dim, gates)
        self.param_b = parameter(0.0, gates)

    def _run(self, x: Tensor, axis: Dim, state: nn.LstmState | None, direction: int) -> tuple[Tensor, nn.LstmState]:
        return lstm(x, self.in_dim, (self.param_W, self.param_W_re, self.param_b), axis, state, direction)


class ZoneoutLSTM(_Lstm):
    """An LSTM in which each element of the state keeps its old value with the given probability.

    Outside training, the old and the new state are mixed in that ratio. The output is `h` before zoneout.
    """

    def __init__(
        self, in_dim: Dim, out_dim: Dim, *, zoneout_factor_cell: float = 0.0, zoneout_factor_output: float = 0.0
    ) -> None:
        self.in_dim, self.out_dim = in_dim, out_dim
        self.zoneout_factor_cell, self.zoneout_factor_output = zoneout_factor_cell, zoneout_factor_output
        gates = nn.FeatureDim("gates", 4 * static(out_dim, "out_dim"))
        self.param_kernel, self.param_bias = parameter(Glorot(), in_dim + out_dim, gates), parameter(0.0, gates)

    def _run(self, x: Tensor, axis: Dim, state: nn.LstmState | None, direction: int) -> tuple[Tensor, nn.LstmState]:
        if direction not in ((1,) if axis == nn.single_step_dim else (1, -1)):
            raise nn_error(f"direction is 1, or along an axis -1, not {direction!r}")
        if axis == nn.single_step_dim:
            return self._step(x, require(state, nn.LstmState, "the state before a single step"))
        x = x if direction == 1 else nn.reverse_sequence(x, axis=axis)
        loop = Loop(axis=axis)
        batch_dims = [dim for dim in x.dims if dim not in (axis, self.in_dim)]
        loop.state.lstm = state or zero_state(batch_dims, self.in_dim, self.out_dim)
        with loop:
            y, loop.state.lstm = self._step(loop.unstack(x), loop.state.lstm)
            y = loop.stack(y)
        return y if direction == 1 else nn.reverse_sequence(y, axis=axis), loop.state.lstm

    def _step(self, x: Tensor, before: nn.LstmState) -> tuple[Tensor, nn.LstmState]:
        joined, dim = nn.concat((x, self.in_dim), (before.h, self.out_dim))
        gates = layer("affine", joined, in_dim=dim, weights=self.param_kernel, bias=self.param_bias)
        admit, new, forget, emit = nn.split(gates, axis=self.param_bias.dims[0], out_dims=[self.out_dim] * 4)
        c = nn.sigmoid(forget + 1.0) * before.c + nn.sigmoid(admit) * nn.tanh(new)
        h = nn.sigmoid(emit) * nn.tanh(c)
        after = _zoneout(h, before.h, self.zoneout_factor_output), _zoneout(c, before.c, self.zoneout_factor_cell)
        return h, nn.LstmState(*after)


def _zoneout(new: Tensor, old: Tensor, rate: float) -> Tensor:
    return old + (1 - rate) * nn.dropout(new - old, rate) if rate else new
