"""Attention and positional encodings. In a step of a loop, the keys of self-attention are the steps so far."""

from math import log
from typing import Any

import numpy as np

from recipe.base.errors import NetworkError
from recipe.base.options import Count, Fraction
from recipe.returnn.dims import Dim
from recipe.returnn.graph import functions as F
from recipe.returnn.graph.core import Tensor
from recipe.returnn.graph.ops.contractions import Dot, Softmax
from recipe.returnn.graph.ops.shape import Gather, Reshape, Slice
from recipe.returnn.layers.classes.reshaping import own_axis
from recipe.returnn.layers.projection import project, weight_rows
from recipe.returnn.netdict.axes import MissingAxis, feature_of
from recipe.returnn.netdict.dropout import dropout
from recipe.returnn.netdict.layer import Layer
from recipe.returnn.netdict.matching import conform, pairs_with, squeeze
from recipe.returnn.netdict.options import Axis
from recipe.returnn.netdict.registry import layer_class


class _Keys:
    """The axis of the keys: a second time axis, or in a step of a loop a growing one."""

    def __init__(self, layer: Layer, x: Tensor) -> None:
        self.time = x.type.time
        self.loop = layer.loop if self.time is None else None
        if self.loop is not None:
            self.dim, self.position = layer.dim("keys", self.loop.so_far), layer.position()
        else:
            self.time = own_axis(layer, x, "T")
            self.dim, self.position = layer.dim("keys", self.time), F.positions(self.time, x)

    def of(self, x: Tensor) -> Tensor:
        if self.loop is not None:
            return self.loop.history(x, self.dim)
        assert self.time is not None
        return F.rename(x, self.time, self.dim)


@layer_class("self_attention", type_from="options")
def self_attention(
    layer: Layer,
    *,
    num_heads: Count,
    total_key_dim: Count,
    key_shift: Tensor | None = None,
    attention_left_only: bool = False,
    attention_dropout: Fraction = 0.0,
    forward_weights_init: Any = "glorot_uniform",
) -> Tensor:
    """Multi-head self-attention, without an output projection. Parameter: `QKV`."""
    x, out = layer.input, layer.out_dim()
    assert out.size is not None
    if total_key_dim % num_heads or out.size % num_heads:
        raise NetworkError(
            f"total_key_dim {total_key_dim} and n_out {out.size} must be multiples of num_heads {num_heads}"
        )
    keys = _Keys(layer, x)
    if keys.loop is not None and not attention_left_only:
        raise NetworkError("in a loop it can see only the steps so far. Say so with attention_left_only.")
    key_size, value_size = total_key_dim // num_heads, out.size // num_heads
    heads, key, value = layer.dim("heads", num_heads), layer.dim("key", key_size), layer.dim("value", value_size)
    per_head, joint = layer.dim("per-head", 2 * key_size + value_size), layer.dim("qkv", 2 * total_key_dim + out.size)
    rows = weight_rows(layer, x, joint)
    qkv = Reshape((joint,), (heads, per_head))(
        project(x, layer.param("QKV", (rows, joint), forward_weights_init), rows)
    )
    q, k, v = (Slice(per_head, dim, part * key_size)(qkv) for part, dim in enumerate((key, key, value)))
    q = F.mul(q, key_size**-0.5)
    energy = Dot((key,))(q, keys.of(k))
    if key_shift is not None:
        fitting = [*([keys.time] if keys.time else []), keys.dim, key]
        energy = F.add(energy, Dot((key,))(q, conform(key_shift, q.type.with_dims(fitting), "key_shift")))
    visible = []
    if attention_left_only:
        # Steps that a mask skipped are in the cache too, and count as lying in the future.
        now = keys.position if keys.loop is None else keys.loop.index
        then = now if keys.loop is None or layer.guard is None else F.where(layer.guard, now, 2**30)
        visible = [F.apply("less_equal", keys.of(then), now)]
    weights = Softmax(keys.dim)(energy, *visible)
    weights = dropout(layer, weights, attention_dropout, layer.axes(weights, "*"), per_step=True, key="attention")
    result = Reshape((heads, value), (out,))(Dot((keys.dim,))(weights, keys.of(v)))
    return F.broadcast(result, [*(dim for dim in x.dims if dim != x.type.feature), out])


@layer_class("relative_positional_encoding", type_from="options")
def relative_positional_encoding(
    layer: Layer, *, clipping: Count = 16, fixed: bool = False, forward_weights_init: Any = "glorot_uniform"
) -> Tensor:
    """A vector for each key's position minus the query's, for `key_shift`. Parameter: `encoding_matrix`."""
    keys, out, distances = _Keys(layer, layer.input), layer.out_dim(), layer.dim("distances", 2 * clipping + 1)
    if fixed:
        table = sinusoids(F.positions(distances, layer.input), out)
    else:
        table = layer.param("encoding_matrix", (distances, out), forward_weights_init)
    index = F.add(F.clip(F.sub(keys.of(keys.position), keys.position), -clipping, clipping), clipping)
    return F.broadcast(
        Gather(distances, in_range=True)(table, index), [*([keys.time] if keys.time else []), keys.dim, out]
    )


@layer_class("positional_encoding")
def positional_encoding(layer: Layer, *, add_to_input: bool = False, offset: Tensor | None = None) -> Tensor:
    """Sines and then cosines of the position in time, or in a step of a loop of the step."""
    x = layer.input
    in_step = layer.loop is not None and x.type.time is None
    position = layer.position() if in_step else F.positions(own_axis(layer, x, "T"), x)
    if offset is not None:
        position = F.add(position, conform(offset, x.type, "offset"))
    if add_to_input:
        return F.add(x, sinusoids(position, feature_of(x.type)))
    out = layer.out_dim()
    return F.broadcast(sinusoids(position, out), [*(dim for dim in x.dims if dim != x.type.feature), out], x)


def sinusoids(position: Tensor, dim: Dim) -> Tensor:
    assert dim.size is not None
    half = dim.size // 2
    rates = np.exp(np.arange(half) * -log(10_000) / max(half - 1, 1))
    angles = F.mul(F.constant(np.concatenate([rates, rates, [0] * (dim.size % 2)]), dims=[dim]), position)
    is_cosine = F.constant(np.arange(dim.size) // max(half, 1) == 1, dims=[dim])
    return F.where(is_cosine, F.apply("cos", angles), F.apply("sin", angles))


@layer_class("softmax_over_spatial")
def softmax_over_spatial(
    layer: Layer,
    *,
    axis: Axis = "T",
    energy_factor: float | None = None,
    start: Tensor | None = None,
    window_start: int | Tensor | None = None,
    window_size: Count | Tensor | None = None,
    log_space: bool = False,
) -> Tensor:
    """Attention weights: a softmax along an axis, within the sequence, from `start` on, and within the window."""
    x = layer.input
    dim = own_axis(layer, x, axis)
    if (window_start is None) != (window_size is None):
        raise NetworkError("needs both of 'window_start' and 'window_size', or neither")

    def bound(given: int | Tensor) -> F.Operand:
        return conform(given, x.type, "a bound of the window") if isinstance(given, Tensor) else given

    position, keep = F.positions(dim, x), None
    if window_start is not None and window_size is not None:
        offset = F.sub(position, bound(window_start))
        keep = F.both(F.apply("less_equal", 0, offset), F.less(offset, bound(window_size)))
    if start is not None:
        keep = F.both(F.apply("less_equal", bound(start), position), keep or True)
    return Softmax(dim, log_space)(F.mul(x, energy_factor) if energy_factor else x, *([keep] if keep else []))


@layer_class("generic_attention", sources="none")
def generic_attention(layer: Layer, *, weights: Tensor, base: Tensor, auto_squeeze: bool = True) -> Tensor:
    """The sum of `base` over its time, weighted. Heads of the weights pair with those of the base."""
    time, features = own_axis(layer, base, "T"), feature_of(base.type)
    if time not in weights.dims:
        if len(weights.type.dynamic_dims) != 1:
            raise MissingAxis(f"the weights {weights.type} lack the time of the base {base.type}")
        weights = F.rename(weights, weights.type.dynamic_dims[0], time, base)
    heads = [dim for dim in base.type.static_dims if dim not in (time, features)]
    for dim in reversed([dim for dim in weights.type.static_dims if dim != time]):
        if partner := next((head for head in reversed(heads) if pairs_with(dim, head)), None):
            weights = F.rename(weights, dim, partner)
            heads.remove(partner)
        elif dim.size == 1 and auto_squeeze:
            weights = squeeze(weights, dim)
        elif dim == features:
            weights = F.rename(weights, dim, layer.dim("heads", dim))
    return Dot((time,))(weights, base)
