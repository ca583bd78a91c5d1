"""Attention and relative positions."""

import math
from collections.abc import Sequence
from typing import Any

from recipe.compat.returnn_common.init import Glorot
from recipe.compat.returnn_common.layers import Linear
from recipe.compat.returnn_common.module import Module
from recipe.compat.returnn_common.root import current_root, function
from recipe.compat.returnn_common.tensor import LayerState, Parameter, parameter
from recipe.returnn import nn
from recipe.returnn.nn import Dim, Tensor
from recipe.returnn.nn.attention import self_attention
from recipe.returnn.nn.dims import as_dim, divided, static


@function
def dot_attention(
    query: Tensor, keys: Tensor, values: Tensor, *, key_dim: Dim, axis: Dim, att_dropout: float = 0.1
) -> Tensor:
    """Scaled dot-product attention over `axis`."""
    return nn.dot_attention(query, keys, values, key_dim=key_dim, axis=axis, att_dropout=att_dropout)


class GenericSelfAttention(Module):
    """Multi-head self-attention along an axis, or in a loop over the steps so far."""

    def __init__(
        self,
        in_dim: Dim,
        proj_dim: Dim | None,
        *,
        key_dim_total: Dim,
        value_dim_total: Dim,
        num_heads: Dim | int,
        with_bias: bool = True,
        att_dropout: float = 0.1,
    ) -> None:
        self.in_dim, self.out_dim, self.att_dropout = in_dim, proj_dim or value_dim_total, att_dropout
        self.key_dim_total, self.value_dim_total = key_dim_total, value_dim_total
        self.num_heads = as_dim(num_heads, "num_heads")
        self.key_dim_per_head = divided(key_dim_total, self.num_heads, "key")
        self.value_dim_per_head = divided(value_dim_total, self.num_heads, "value")
        self.qkv_dim_total = 2 * key_dim_total + value_dim_total
        self.qkv_dim_per_head = 2 * self.key_dim_per_head + self.value_dim_per_head
        self.qkv = Linear(in_dim, self.qkv_dim_total, with_bias=with_bias)
        self.proj = proj_dim and Linear(value_dim_total, proj_dim, with_bias=with_bias)

    def default_initial_state(self, *, batch_dims: Sequence[Dim]) -> LayerState:
        """A state without tensors, since the loop keeps the earlier keys and values by itself."""
        return LayerState(k_accum=LayerState(), v_accum=LayerState())

    def forward_qkv(self, source: Tensor) -> tuple[Tensor, ...]:
        """The queries, keys and values of each head."""
        heads = nn.split_dims(self.qkv(source), axis=self.qkv_dim_total, dims=(self.num_heads, self.qkv_dim_per_head))
        parts = (self.key_dim_per_head, self.key_dim_per_head, self.value_dim_per_head)
        return nn.split(heads, axis=self.qkv_dim_per_head, out_dims=parts)

    def __call__(
        self, source: Tensor, *, axis: Dim, causal: bool | None = None, state: LayerState | None = None
    ) -> tuple[Tensor, LayerState | None]:
        is_step = axis == nn.single_step_dim
        y = self._attend(self.forward_qkv(source), axis, is_step if causal is None else causal)
        return y, self.default_initial_state(batch_dims=()) if is_step else None

    def _attend(self, qkv: Sequence[Tensor], axis: Dim, causal: bool, **distances: Tensor | Dim) -> Tensor:
        heads = self_attention(qkv, self.key_dim_per_head, axis, causal, self.att_dropout, **distances)
        y, _ = nn.merge_dims(heads, axes=(self.num_heads, self.value_dim_per_head), out_dim=self.value_dim_total)
        return self.proj(y) if self.proj else y


class SelfAttention(GenericSelfAttention):
    """Each position attends to all positions."""

    def __call__(self, source: Tensor, *, axis: Dim) -> Tensor:  # type: ignore[override]
        return super().__call__(source, axis=axis, causal=False)[0]


class CausalSelfAttention(GenericSelfAttention):
    """Each position attends to itself and earlier ones. It returns a state too."""

    def __call__(  # type: ignore[override]
        self, source: Tensor, *, axis: Dim, state: LayerState | None = None
    ) -> tuple[Tensor, LayerState | None]:
        return super().__call__(source, axis=axis, causal=True, state=state)


class RelPosSelfAttention(GenericSelfAttention):
    """Self-attention with relative positions. The arguments are those of Boulder's own class of this name."""

    def __init__(
        self,
        in_dim: Dim,
        proj_dim: Dim | None,
        *,
        key_dim_total: Dim,
        value_dim_total: Dim,
        num_heads: Dim | int,
        with_bias: bool = True,
        with_linear_pos: bool = True,
        with_pos_bias: bool = True,
        learnable_pos_emb: bool = False,
        learnable_pos_emb_clipping: int = 16,
        separate_pos_emb_per_head: bool = True,
        pos_emb_dropout: float = 0.0,
        att_dropout: float = 0.1,
    ) -> None:
        heads: dict[str, Any] = {"key_dim_total": key_dim_total, "value_dim_total": value_dim_total}
        super().__init__(in_dim, proj_dim, **heads, num_heads=num_heads, with_bias=with_bias, att_dropout=att_dropout)
        self.separate_pos_emb_per_head, self.pos_emb_dropout = separate_pos_emb_per_head, pos_emb_dropout
        keys = key_dim_total if separate_pos_emb_per_head else self.key_dim_per_head
        self.pos_emb_feat_dim = in_dim if with_linear_pos else keys
        self.linear_pos = Linear(in_dim, keys, with_bias=False) if with_linear_pos else None
        self.learned_pos_emb = None
        if learnable_pos_emb:
            clipping = learnable_pos_emb_clipping
            self.learned_pos_emb = LearnedRelativePositionalEncoding(self.pos_emb_feat_dim, clipping=clipping)
        self.pos_bias_u, self.pos_bias_v = (
            parameter(Glorot(), self.num_heads, self.key_dim_per_head) if with_pos_bias else None for _ in "uv"
        )

    def __call__(self, source: Tensor, *, axis: Dim) -> Tensor:  # type: ignore[override]
        if (learned := self.learned_pos_emb) is None:
            table, distances = relative_positional_encoding(axis, self.pos_emb_feat_dim)
        else:
            table, distances = learned.pos_emb, learned.clipped_spatial_dim  # The layer clips the distances.
        table = nn.dropout(table, self.pos_emb_dropout)
        table = self.linear_pos(table) if self.linear_pos else table
        if self.separate_pos_emb_per_head:
            table = nn.split_dims(table, axis=self.key_dim_total, dims=(self.num_heads, self.key_dim_per_head))
        q, k, v = self.forward_qkv(source)
        for_keys, for_distances = (q if bias is None else q + bias for bias in (self.pos_bias_u, self.pos_bias_v))
        scores = nn.dot(for_distances, table, reduce=self.key_dim_per_head)
        return self._attend((for_keys, k, v), axis, False, distance_scores=scores, distance_dim=distances)

    @classmethod
    def _rel_shift(cls, x: Tensor, axis: Dim, pos_emb_spatial_dim: Dim, hist_dim: Dim) -> Tensor:
        """For users' subclasses: from each query's scores by distance to its scores by the key's position."""
        keys, queries = nn.range_over_dim(hist_dim), nn.range_over_dim(axis)
        distance = nn.combine(keys, "-", queries, allow_broadcast_all_sources=True)
        return nn.gather(x, position=distance + (nn.length(axis) - 1), axis=pos_emb_spatial_dim)


def _distances(spatial_dim: Dim) -> tuple[Tensor, Dim]:
    """From `1 - length` to `length - 1`."""
    current_root()
    dim = 2 * spatial_dim - 1
    return nn.range_over_dim(dim) - (nn.length(spatial_dim) - 1), dim


def relative_positional_encoding(spatial_dim: Dim, feat_dim: Dim) -> tuple[Tensor, Dim]:
    """Sines and then cosines of all distances along `spatial_dim`, and the dim of the distances."""
    distances, dim = _distances(spatial_dim)
    half = static(divided(feat_dim, 2, "frequencies"), "feat_dim")
    frequencies = nn.constant([10_000 ** -(index / half) for index in range(half)] * 2, [feat_dim])
    phases = nn.constant([0.0] * half + [math.pi / 2] * half, [feat_dim])
    return nn.sin(nn.cast(distances, "float32") * frequencies + phases), dim


class LearnedRelativePositionalEncoding(Module):
    """A learned vector for each distance up to `clipping`. Larger distances share those at the two ends."""

    def __init__(self, feat_dim: Dim, *, clipping: int = 16) -> None:
        self.feat_dim, self.clipping = feat_dim, clipping
        self.clipped_spatial_dim = nn.SpatialDim("distances", 2 * clipping + 1)
        self.pos_emb: Tensor = Parameter((self.clipped_spatial_dim, feat_dim))

    def __call__(self, spatial_dim: Dim) -> tuple[Tensor, Dim]:
        distances, dim = _distances(spatial_dim)
        rows = distances + self.clipping
        return nn.gather(self.pos_emb, position=rows, axis=self.clipped_spatial_dim, clip_to_valid=True), dim
