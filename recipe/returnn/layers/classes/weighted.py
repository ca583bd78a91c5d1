"""Layers that own no parameters, and take their weights from other layers. `nn` modules are made of these."""

from collections.abc import Sequence
from typing import Literal

from recipe.base.errors import NetworkError
from recipe.base.options import Count, NonNegative
from recipe.returnn.dims import Dim, batch_dim
from recipe.returnn.graph import functions as F
from recipe.returnn.graph.core import Tensor
from recipe.returnn.graph.ops.contractions import Conv, Dot, Normalize
from recipe.returnn.graph.ops.sequences import Lstm
from recipe.returnn.graph.ops.shape import Gather
from recipe.returnn.graph.types import TensorType
from recipe.returnn.layers.classes.convolution import Padding, Sizes, _name_outputs, _windows
from recipe.returnn.layers.classes.reshaping import own_axis
from recipe.returnn.netdict.axes import feature_of
from recipe.returnn.netdict.layer import Layer
from recipe.returnn.netdict.matching import conform
from recipe.returnn.netdict.options import Axis
from recipe.returnn.netdict.outputs import Output
from recipe.returnn.netdict.registry import layer_class


@layer_class("affine")
def affine(layer: Layer, *, weights: Tensor, bias: Tensor | None = None, in_dim: Dim | None = None) -> Tensor:
    """Like `linear`, with `weights` of the shape [in, out]. `in_dim` is the feature or sparse dim unless given."""
    x, (rows, out) = layer.input, _shape(weights, 2, "weights")
    in_dim = in_dim or x.type.sparse_dim or feature_of(x.type)
    if x.type.sparse_dim not in (None, in_dim):
        raise NetworkError(f"needs labels of {in_dim}, but gets {x.type}")
    if in_dim.size != rows.size:
        raise NetworkError(f"dim {in_dim} does not fit the weights {weights.type}")
    if x.type.sparse_dim is not None:
        dims = TensorType((*x.dims, out)).dims
        y = F.broadcast(Gather(rows, in_range=True)(weights, x), dims)
    else:
        x.type.replacing(in_dim, out)  # refuses an input that has the dim `out` besides
        y = Dot((rows,))(F.rename(F.cast(x, "float32"), in_dim, rows), weights)
    return _biased(y, bias)


@layer_class("normalize")
def normalize(
    layer: Layer,
    *,
    axis: Axis = "F",
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    epsilon: NonNegative = 1e-6,
) -> Tensor:
    """Zero mean and unit variance along a static axis, and then `scale` and `bias`."""
    dim = own_axis(layer, layer.input, axis)
    if dim.size is None:
        raise NetworkError(f"needs a static axis, unlike {dim}")
    x = Normalize(dim, epsilon)(layer.input)
    return _biased(x if scale is None else F.mul(x, conform(scale, x.type, "the scale")), bias)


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
    """Like `conv`. The `filter` has an axis for each spatial one, the input channels of one group, and the output."""
    x = layer.input
    *taps, per_group, out = _shape(filter, len(in_spatial_dims) + 2, "filter")
    channels = own_axis(layer, x, in_dim or "F")
    if (per_group * groups).size != channels.size or (out.size or 0) % groups:
        raise NetworkError(f"the filter {filter.type} does not fit dim {channels} in {groups} groups")
    x = F.broadcast(x, [channels]) if x.type.feature != channels else x
    windows = _windows(layer, x, [dim.size or 0 for dim in taps], strides, dilation_rate, padding, in_spatial_dims)
    x = _biased(Conv(windows, channels, out, filter.dims)(x, filter), bias)
    return _name_outputs(layer, x, windows, out_spatial_dims)


@layer_class("lstm_recurrence")
def lstm_recurrence(
    layer: Layer,
    *,
    weights: Tensor,
    axis: Axis | None,
    h: Tensor | None = None,
    c: Tensor | None = None,
    direction: Literal[1, -1] = 1,
) -> Output:
    """An LSTM on inputs that are already projected to its gates: cell input, input, forget and output.

    It runs along `axis`, or takes one step if that is None. The parts `LAYER/h` and `LAYER/c` are its last state.
    """
    x, (hidden, gates) = layer.input, _shape(weights, 2, "weights")
    if gates.size != (4 * hidden).size:
        raise NetworkError(f"the weights must have four gates for each unit, unlike {weights.type}")
    x = F.rename(x, feature_of(x.type), gates)
    time = None if axis is None else own_axis(layer, x, axis)
    dims = [*dict.fromkeys((batch_dim, *(dim for dim in x.dims if dim not in (time, gates)))), hidden]
    before = [layer.initial(part, TensorType(tuple(dims)), "", "the state") for part in (h, c)]
    if time is None:
        if direction == -1:
            raise NetworkError("a single step cannot run backwards")
        after = Lstm(gates, hidden, "jifo").outputs(x, weights, *before)
        return Output(after[0], dict(zip("hc", after, strict=True)))
    states = Lstm(gates, hidden, "jifo", time).outputs(F.reverse(x, time) if direction == -1 else x, weights, *before)
    last = {name: F.last(state, time, first) for name, state, first in zip("hc", states, before, strict=True)}
    return Output(F.reverse(states[0], time) if direction == -1 else states[0], last)


def _shape(weights: Tensor, rank: int, option: str) -> tuple[Dim, ...]:
    if len(weights.dims) != rank or weights.dims != weights.type.static_dims:
        raise NetworkError(f"{option!r} must have {rank} static dims and no others, unlike {weights.type}")
    return weights.dims


def _biased(x: Tensor, bias: Tensor | None) -> Tensor:
    return x if bias is None else F.add(x, conform(bias, x.type, "the bias"))
