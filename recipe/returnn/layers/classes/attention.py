"""Attention and positional encodings. In a step of a loop, the keys of self-attention are the steps so far."""

from math import log
from typing import Any, Literal

import numpy as np

from recipe.base.errors import NetworkError
from recipe.base.options import Count, Fraction
from recipe.returnn.dims import Dim
from recipe.returnn.graph import functions as F
from recipe.returnn.graph.core import Tensor
from recipe.returnn.graph.ops.attention import DotByDistance, GatherByDistance
from recipe.returnn.graph.ops.contractions import Dot, Softmax
from recipe.returnn.graph.ops.shape import Broadcast, Gather, Rename, Reshape, Slice
from recipe.returnn.layers.classes.axes import any_axis, is_step_axis, non_batch_axis, zeros_along
from recipe.returnn.layers.projection import project, weight_rows
from recipe.returnn.netdict.axes import MissingAxis, feature_of
from recipe.returnn.netdict.layer import Layer
from recipe.returnn.netdict.matching import conform, pairs_with, squeeze
from recipe.returnn.netdict.options import Axis
from recipe.returnn.netdict.registry import layer_class

_NEVER = 2**30  # a step that no loop reaches


class Keys:
    """The axis that self-attention attends over: a second axis as long as `time`, or the loop's steps so far.

    Attributes:
        dim: That axis.
        time: The axis of the queries, or None in a step of a loop.
        position: The position of each query.
    """

    def __init__(self, layer: Layer, x: Tensor, time: Dim | None) -> None:
        self._layer, self.time = layer, time
        self.dim = layer.dim("keys", time or layer.require_loop().so_far)
        self.position = layer.position() if time is None else F.positions(time, x)

    @staticmethod
    def along_time(layer: Layer, x: Tensor) -> "Keys":
        return Keys(layer, x, None if is_step_axis(layer, x, "T") else non_batch_axis(layer, x, "T"))

    @property
    def dims(self) -> list[Dim]:
        """The dims of a value for each pair of a query and a key."""
        return [self.dim] if self.time is None else [self.time, self.dim]

    def of(self, x: Tensor) -> Tensor:
        """`x` at the keys' positions. In a loop that is a cache, which grows with each step."""
        if self.time is None:
            return self._layer.require_loop().history(x, self.dim)
        return F.rename(x, self.time, self.dim)

    def distances(self) -> Tensor:
        """Each key's position minus the query's."""
        return F.sub(self.of(self.position), self.position)

    def causal_mask(self) -> Tensor:
        """Whether a key is at or before the query."""
        if self.time is not None:
            return F.apply("less_equal", self.of(self.position), self.position)
        # Steps that a mask skipped are in the cache too, and count as lying in the future.
        now, guard = self._layer.require_loop().index, self._layer.guard
        return F.apply("less_equal", self.of(now if guard is None else F.where(guard, now, _NEVER)), now)


def attend(
    layer: Layer,
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    *,
    key_dim: Dim,
    axis: Dim,
    key_shift: Tensor | None = None,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    dropout_rate: float = 0.0,
) -> Tensor:
    """Scaled dot-product attention over `axis`.

    It is always this chain of primitives, which the layers of `nn.dot_attention` build too, so that one pass
    (`graph.passes.attention`) finds it: scale the queries, `Dot`, add any biases, `Softmax`, any dropout, `Dot`.

    Args:
        layer: The layer, whose path seeds the dropout mask.
        queries: Have `key_dim`.
        keys: Have `key_dim` and `axis`.
        values: Have `axis`.
        key_dim: The dim that queries and keys are multiplied over.
        axis: The dim to attend over.
        key_shift: Added to the keys. It may differ between the queries.
        bias: Added to the scaled energies.
        mask: Which keys a query may see.
        dropout_rate: That of the attention weights.
    """
    queries = F.mul(queries, key_dim.fixed_size**-0.5)
    energy = Dot((key_dim,))(queries, keys)
    if key_shift is not None:
        energy = F.add(energy, _by_key_shift(queries, key_shift, key_dim, axis))
    if bias is not None:
        energy = F.add(energy, bias)
    weights = Softmax(axis)(energy, *([] if mask is None else [mask]))
    return Dot((axis,))(layer.dropout(weights, dropout_rate, name="attention"), values)


def _by_key_shift(queries: Tensor, key_shift: Tensor, key_dim: Dim, axis: Dim) -> Tensor:
    """The queries times the shifts. Where those come from a table by distance, the table is multiplied instead."""
    source = key_shift
    while isinstance(source.node.op, Broadcast | Rename):
        source = source.node.inputs[0]
    op = source.node.op
    if isinstance(op, GatherByDistance) and {op.queries, axis} == set(key_shift.type.dynamic_dims):
        table = source.node.inputs[0]
        if op.queries in queries.dims and table.dims[-1].size == key_dim.size:
            table = F.rename(table, table.dims[-1], key_dim)
            return DotByDistance((key_dim,), op.queries, axis, op.dim)(queries, table)
    return Dot((key_dim,))(queries, key_shift)


def _by_distance(scores: Tensor, distances: Dim, keys: Keys, scale: float) -> Tensor:
    """Each query's scaled score for its distance to each key."""
    op, product = scores.node.op, sorted(scores.node.inputs, key=lambda x: distances in x.dims)
    if keys.time is not None and isinstance(op, Dot) and not op.exact and all(dim.size for dim in op.dims):
        queries, table = product
        if distances not in queries.dims and keys.time in queries.dims and keys.time not in table.dims:
            return DotByDistance(op.dims, keys.time, keys.dim, distances)(queries, F.mul(table, scale))
    last = F.apply("maximum", F.sub(F.length(distances, scores), 1), 0)
    index = F.clip(F.add(keys.distances(), F.apply("floordiv", last, 2)), 0, last)
    return Gather(distances, in_range=True)(F.mul(scores, scale), index)


@layer_class("self_attention", type_from="options")
def self_attention(
    layer: Layer,
    *,
    num_heads: Count,
    total_key_dim: Count,
    key_shift: Tensor | None = None,
    attention_left_only: bool = False,
    attention_dropout: Fraction = 0.0,
    initial_state: Literal["placeholder"] | None = None,
    forward_weights_init: Any = "glorot_uniform",
) -> Tensor:
    """Multi-head self-attention, without an output projection. Parameter: `QKV`.

    `attention_left_only` makes it causal, as it must be in a loop. `key_shift` takes a `relative_positional_encoding`.
    The cache starts empty, as it does in RETURNN if nobody feeds the `initial_state` "placeholder".
    """
    x, out = layer.input, layer.out_dim()
    if total_key_dim % num_heads or out.fixed_size % num_heads:
        raise NetworkError(
            f"total_key_dim {total_key_dim} and n_out {out.size} must be multiples of num_heads {num_heads}"
        )
    keys = Keys.along_time(layer, x)
    if keys.time is None and not attention_left_only:
        raise NetworkError("in a loop it can see only the steps so far. Say so with attention_left_only.")
    key_size, value_size = total_key_dim // num_heads, out.fixed_size // num_heads
    heads, key, value = layer.dim("heads", num_heads), layer.dim("key", key_size), layer.dim("value", value_size)
    per_head, joint = (
        layer.dim("per-head", 2 * key_size + value_size),
        layer.dim("qkv", 2 * total_key_dim + out.fixed_size),
    )
    rows = weight_rows(layer, x, joint)
    qkv = Reshape((joint,), (heads, per_head))(
        project(x, layer.param("QKV", (rows, joint), forward_weights_init), rows)
    )
    q, k, v = (Slice(per_head, dim, part * key_size)(qkv) for part, dim in enumerate((key, key, value)))
    if key_shift is not None:
        key_shift = conform(key_shift, q.type.with_dims([*keys.dims, key]), "key_shift")
    attended = attend(
        layer,
        q,
        keys.of(k),
        keys.of(v),
        key_dim=key,
        axis=keys.dim,
        key_shift=key_shift,
        mask=keys.causal_mask() if attention_left_only else None,
        dropout_rate=attention_dropout,
    )
    result = Reshape((heads, value), (out,))(attended)
    return F.broadcast(result, [*(dim for dim in x.dims if dim != x.type.feature), out])


@layer_class("dot_self_attention", sources="apart")
def dot_self_attention(
    layer: Layer,
    *,
    key_dim: Dim,
    axis: Axis | None,
    causal: bool = False,
    attention_dropout: Fraction = 0.0,
    distance_scores: Tensor | None = None,
    distance_dim: Dim | None = None,
) -> Tensor:
    """Scaled dot-product self-attention from three sources: queries, keys and values. Heads count as batch dims.

    It attends along `axis`, or if that is None to the loop's steps so far. `distance_scores` are added to the energies
    before scaling. The middle of their `distance_dim` is for a key at the query's position, and its two ends are also
    for all keys that are further away.
    """
    if len(layer.sources) != 3:
        raise NetworkError(f"needs three sources, the queries, keys and values, not {len(layer.sources)}")
    if (distance_scores is None) != (distance_dim is None):
        raise NetworkError("needs both of 'distance_scores' and 'distance_dim', or neither")
    q, k, v = layer.sources
    if key_dim.size is None:
        raise NetworkError(f"key_dim must have a fixed size, unlike {key_dim}")
    time = None if axis is None else non_batch_axis(layer, q, axis)
    if time is None and not causal:
        raise NetworkError("in a step of a loop it can see only the steps so far, so it must be causal")
    keys, bias = Keys(layer, q, time), None
    if distance_scores is not None and distance_dim is not None:
        bias = _by_distance(distance_scores, distance_dim, keys, key_dim.size**-0.5)
    result = attend(
        layer,
        q,
        keys.of(k),
        keys.of(v),
        key_dim=key_dim,
        axis=keys.dim,
        bias=bias,
        mask=keys.causal_mask() if causal else None,
        dropout_rate=attention_dropout,
    )
    return F.broadcast(result, [*(dim for dim in result.dims if dim not in v.dims), *v.dims])


@layer_class("relative_positional_encoding", type_from="options")
def relative_positional_encoding(
    layer: Layer,
    *,
    clipping: Count = 16,
    fixed: bool = False,
    forward_weights_init: Any = "glorot_uniform",
    query_spatial_dim: Axis | None = None,
    key_value_spatial_dim: Axis | None = None,
    query_offset: int = 0,
) -> Tensor:
    """An embedding of each key's distance from the query, up to `clipping`, for the `key_shift` of `self_attention`.

    It is the parameter `encoding_matrix`, or with `fixed` sinusoidal. The queries and keys may lie along dims of their
    own, and the first query is then at the position `query_offset` among the keys.
    """
    x, out, time = layer.input, layer.out_dim(), None
    if query_spatial_dim is None and key_value_spatial_dim is None:
        keys = Keys.along_time(layer, x)
        dims, offsets, time = keys.dims, keys.distances(), keys.time
    else:
        dims = [
            any_axis(layer, x, "T" if axis is None else axis) for axis in (query_spatial_dim, key_value_spatial_dim)
        ]
        dims[1] = layer.dim("keys", dims[1]) if dims[0] == dims[1] else dims[1]
        query, key = (F.positions(dim, zeros_along(layer, dim)) for dim in dims)
        offsets = F.sub(key, query)
    distances = layer.dim("distances", 2 * clipping + 1)
    if fixed:
        table = sinusoids(F.positions(distances, layer.input), out)
    else:
        table = layer.param("encoding_matrix", (distances, out), forward_weights_init)
    index = F.add(F.clip(F.sub(offsets, query_offset), -clipping, clipping), clipping)
    op = Gather(distances, True) if time is None or query_offset else GatherByDistance(distances, True, queries=time)
    return F.broadcast(op(table, index), [*dims, out])


@layer_class("positional_encoding")
def positional_encoding(
    layer: Layer, *, axis: Axis = "T", add_to_input: bool = False, constant: int = -1, offset: Tensor | None = None
) -> Tensor:
    """The Transformer's sinusoidal encoding of the position along an axis, or in a loop of the step, plus `offset`.

    A `constant` from 0 on stands for every position.
    """
    x = layer.input
    if constant >= 0:
        position = F.constant(constant)
    elif is_step_axis(layer, x, axis):
        position = layer.position()
    else:
        position = F.positions(non_batch_axis(layer, x, axis), x)
    if offset is not None:
        position = F.add(position, conform(offset, x.type, "offset"))
    if add_to_input:
        return F.add(x, sinusoids(position, feature_of(x.type)))
    out = layer.out_dim()
    return F.broadcast(sinusoids(position, out), [*(dim for dim in x.dims if dim != x.type.feature), out], x)


@layer_class("sinusoids")
def sinusoids_of(layer: Layer) -> Tensor:
    """The encoding that `positional_encoding` gives, of the positions in the source."""
    x, out = layer.input, layer.out_dim()
    return F.broadcast(sinusoids(F.cast(x, "float32"), out), [*x.dims, out])


def sinusoids(position: Tensor, dim: Dim) -> Tensor:
    """Along `dim`: the sines and then the cosines of the position, and a zero if its size is odd."""
    size = dim.fixed_size
    half = size // 2
    rates = np.exp(np.arange(half) * -log(10_000) / max(half - 1, 1))
    angles = F.mul(F.constant(np.concatenate([rates, rates, [0] * (size % 2)]), dims=[dim]), position)
    is_cosine = F.constant(np.arange(size) // max(half, 1) == 1, dims=[dim])
    return F.where(is_cosine, F.apply("cos", angles), F.apply("sin", angles))


@layer_class("softmax_over_spatial", type_from="sources")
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
    """Attention weights: a softmax of the source times `energy_factor` along an axis, without the padding.

    Only positions from `start` on take part, and only the `window_size` ones from `window_start` on. `log_space` gives
    the logarithms.
    """
    x = layer.input
    dim = non_batch_axis(layer, x, axis)
    keep = _within(x, dim, start, window_start, window_size)
    return Softmax(dim, log_space)(F.mul(x, energy_factor) if energy_factor else x, *([keep] if keep else []))


@layer_class("seq_len_mask")
def seq_len_mask(
    layer: Layer,
    *,
    mask_value: bool | int | float,
    axis: Axis = "T",
    seq_len_source: Tensor | None = None,
    start: Tensor | None = None,
    window_start: int | Tensor | None = None,
    window_size: Count | Tensor | None = None,
) -> Tensor:
    """The source with `mask_value` before `start`, outside the window, and beyond the length of `seq_len_source`.

    The source's own padding needs no mask, since no layer reads it.
    """
    x = layer.input
    dim = non_batch_axis(layer, x, axis)
    keep = _within(x, dim, start, window_start, window_size)
    if seq_len_source is not None:
        own = dim if dim in seq_len_source.dims else non_batch_axis(layer, seq_len_source, "T")
        keep = F.both(F.less(F.positions(dim, x), F.length(own, seq_len_source)), keep or True)
    return x if keep is None else F.where(keep, x, F.cast(mask_value, x.type.dtype))


def _within(
    x: Tensor, dim: Dim, start: Tensor | None, window_start: int | Tensor | None, window_size: int | Tensor | None
) -> Tensor | None:
    """Whether each position along `dim` lies from `start` on and in the window, or None if neither is given."""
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
    return keep


@layer_class("generic_attention", sources="none")
def generic_attention(layer: Layer, *, weights: Tensor, base: Tensor, auto_squeeze: bool = True) -> Tensor:
    """The attention context: the sum of `base` over its time, weighted by `weights`. Both may have an axis of heads."""
    time, features = non_batch_axis(layer, base, "T"), feature_of(base.type)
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


@layer_class("dot_attention")
def dot_attention(layer: Layer, *, base: Tensor, base_ctx: Tensor, energy_factor: float | None = None) -> Tensor:
    """Dot-product attention with the source as the query, `base_ctx` as the keys and `base` as the values.

    The energies are scaled only by `energy_factor`.
    """
    time, key = non_batch_axis(layer, base, "T"), feature_of(base_ctx.type)
    query, keys = layer.input, F.rename(base_ctx, non_batch_axis(layer, base_ctx, "T"), time, base)
    if time in query.dims:
        raise NetworkError(f"the query {query.type} cannot have the time of the base {base.type}")
    energy = Dot((key,))(F.rename(query, feature_of(query.type), key), keys)
    return Dot((time,))(Softmax(time)(F.mul(energy, energy_factor) if energy_factor else energy), base)
