"""Attention and positional encodings."""

from collections.abc import Sequence

from recipe.returnn.dims import Dim
from recipe.returnn.nn.arithmetic import dot, dropout, softmax
from recipe.returnn.nn.dims import FeatureDim, as_dim, divided, static, step_axis
from recipe.returnn.nn.errors import nn_error
from recipe.returnn.nn.linear import Linear
from recipe.returnn.nn.module import Module
from recipe.returnn.nn.shapes import length, merge_dims, range_over_dim, replace_dim, split, split_dims
from recipe.returnn.nn.tensor import Parameter, Tensor, layer, make_layer


def dot_attention(
    query: Tensor, keys: Tensor, values: Tensor, *, key_dim: Dim, axis: Dim, att_dropout: float = 0.0
) -> Tensor:
    """Scaled dot-product attention: `softmax(query . keys / sqrt(size of key_dim)) . values`.

    Dims that the three share, such as heads, are batch dims.

    Args:
        query: Has `key_dim`, and lacks `axis`.
        keys: Has `key_dim` and `axis`.
        values: Has `axis`.
        key_dim: The static dim that query and keys are multiplied over.
        axis: The dim to attend over. Its padding gets no weight.
        att_dropout: The dropout rate of the attention weights.
    """
    if axis in query.dims:
        raise nn_error(
            f"the query {query.type} has the keys' dim {axis}. Give one of them its own with nn.replace_dim."
        )
    # These layers are in job ids. They build the same primitives as `attend` in layers/classes/attention.py does.
    energy = dot(query * static(key_dim, "key_dim") ** -0.5, keys, reduce=key_dim)
    return dot(dropout(softmax(energy, axis=axis), att_dropout), values, reduce=axis)


def sinusoidal_encoding(positions: Tensor, *, feat_dim: Dim) -> Tensor:
    """Sines and then cosines of the positions, at wavelengths from 2 pi to 10000 times that.

    Args:
        positions: Integers or floats, which may be negative.
        feat_dim: The new dim of the encoding.
    """
    return layer("sinusoids", positions, out_dim=feat_dim)


def sinusoidal_positional_encoding(*, spatial_dim: Dim, feat_dim: Dim) -> Tensor:
    """The Transformer's encoding of absolute positions: `sinusoidal_encoding` of 0, 1, 2, ...

    Args:
        spatial_dim: The axis of the positions, or `single_step_dim` in a loop for the number of steps so far.
        feat_dim: The new dim of the encoding.
    """
    if step_axis(spatial_dim) is None:
        return layer("positional_encoding", layer("constant", value=0), out_dim=feat_dim)
    return sinusoidal_encoding(range_over_dim(spatial_dim), feat_dim=feat_dim)


def self_attention(
    qkv: Sequence[Tensor], key_dim: Dim, axis: Dim, causal: bool, att_dropout: float, **distances: Tensor | Dim
) -> Tensor:
    """The layer class `dot_self_attention`, on queries, keys and values."""
    options = {"class": "dot_self_attention", "from": list(qkv), "key_dim": key_dim, "axis": step_axis(axis)}
    return make_layer(options | {"causal": causal, "attention_dropout": att_dropout, **distances}, name="attention")


class _MultiHead(Module):
    def _make_heads(self, key_dim_total: Dim, value_dim_total: Dim, num_heads: Dim | int, att_dropout: float) -> None:
        self.num_heads, self.att_dropout = as_dim(num_heads, "heads"), att_dropout
        self.key_dim = divided(key_dim_total, self.num_heads, "key")
        self.value_dim, self.value_dim_total = divided(value_dim_total, self.num_heads, "value"), value_dim_total

    def _make_projection(self, proj_dim: Dim | None, with_bias: bool) -> None:
        self.proj = None if proj_dim is None else Linear(self.value_dim_total, proj_dim, with_bias=with_bias)
        self.out_dim = proj_dim or self.value_dim_total

    def _per_head(self, x: Tensor, joint: Dim, *dims: Dim) -> tuple[Tensor, ...]:
        per_head = sum(dims[1:], dims[0])
        x = split_dims(x, axis=joint, dims=(self.num_heads, per_head))
        return split(x, axis=per_head, out_dims=dims) if len(dims) > 1 else (x,)

    def _joined(self, heads: Tensor) -> Tensor:
        x, _ = merge_dims(heads, axes=(self.num_heads, self.value_dim), out_dim=self.value_dim_total)
        return x if self.proj is None else self.proj(x)


class SelfAttention(_MultiHead):
    """Multi-head self-attention.

    Args:
        in_dim: The feature dim of the input.
        proj_dim: The output dim of a final linear layer. With None there is none, and the output has `value_dim_total`.
        key_dim_total: The size of the queries and of the keys, over all heads.
        value_dim_total: The size of the values, over all heads.
        num_heads: The number of heads, which must divide both totals.
        with_bias: Whether the linear layers have biases.
        att_dropout: The dropout rate of the attention weights.

    Example:
        >>> attention = nn.SelfAttention(dim, dim, key_dim_total=dim, value_dim_total=dim, num_heads=4)
        >>> y = attention(x, axis=time)
    """

    _causal = False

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
        self.in_dim = in_dim
        self._make_heads(key_dim_total, value_dim_total, num_heads, att_dropout)
        self.qkv = Linear(in_dim, self.num_heads * (2 * self.key_dim + self.value_dim), with_bias=with_bias)
        self._make_projection(proj_dim, with_bias)

    def __call__(self, x: Tensor, *, axis: Dim) -> Tensor:
        """Each position of `x` along `axis` attends to the positions along that axis."""
        return self._attend(*self._qkv(x), axis)

    def _qkv(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        q, k, v = self._per_head(self.qkv(x), self.qkv.out_dim, self.key_dim, self.key_dim, self.value_dim)
        return q, k, v

    def _attend(self, q: Tensor, k: Tensor, v: Tensor, axis: Dim, **distances: Tensor | Dim) -> Tensor:
        return self._joined(self_attention((q, k, v), self.key_dim, axis, self._causal, self.att_dropout, **distances))


class CausalSelfAttention(SelfAttention):
    """`SelfAttention`, with the same arguments, in which a position sees only itself and earlier ones.

    In a loop, call it with `axis=single_step_dim`. The loop then caches the keys and values of earlier steps.
    """

    _causal = True


class RelPosSelfAttention(SelfAttention):
    """Multi-head self-attention with relative positions, after Transformer-XL and Shaw et al.

    The energy of query `i` and key `j` is `((q[i] + u) k[j] + (q[i] + v) p[j - i]) / sqrt(key size)`, where `p` is an
    embedding of the distance.

    Args:
        in_dim: The feature dim of the input.
        proj_dim: The output dim of a final linear layer. With None there is none, and the output has `value_dim_total`.
        key_dim_total: The size of the queries and of the keys, over all heads.
        value_dim_total: The size of the values, over all heads.
        num_heads: The number of heads, which must divide both totals.
        with_bias: Whether the linear layers have biases.
        with_linear_pos: Whether `p` passes through a linear layer.
        with_pos_bias: Whether `u` and `v` are learned, rather than zero.
        learnable_pos_emb: Whether `p` is learned, rather than sinusoidal.
        learnable_pos_emb_clipping: The largest distance that has a learned embedding of its own.
        separate_pos_emb_per_head: Whether each head has its own `p`.
        pos_emb_dropout: The dropout rate of `p`.
        att_dropout: The dropout rate of the attention weights.
    """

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
        totals = {"key_dim_total": key_dim_total, "value_dim_total": value_dim_total}
        super().__init__(in_dim, proj_dim, **totals, num_heads=num_heads, with_bias=with_bias, att_dropout=att_dropout)
        self.separate_pos_emb_per_head, self.pos_emb_dropout = separate_pos_emb_per_head, pos_emb_dropout
        pos_key_dim = self.num_heads * self.key_dim if separate_pos_emb_per_head else self.key_dim
        self.pos_emb_dim = in_dim if with_linear_pos else pos_key_dim
        self.linear_pos = Linear(in_dim, pos_key_dim, with_bias=False) if with_linear_pos else None
        self.pos_emb: Parameter | None = None
        if learnable_pos_emb:
            distances = FeatureDim("distances", 2 * learnable_pos_emb_clipping + 1)
            self.pos_emb = Parameter((distances, self.pos_emb_dim), initial="glorot_uniform")
        self.pos_bias_u, self.pos_bias_v = (
            Parameter((self.num_heads, self.key_dim), initial="glorot_uniform") if with_pos_bias else None for _ in "uv"
        )

    def __call__(self, x: Tensor, *, axis: Dim) -> Tensor:
        q, k, v = self._qkv(x)
        if self.pos_emb is None:
            distances = 2 * axis - 1
            table = sinusoidal_encoding(range_over_dim(distances) - (length(axis) - 1), feat_dim=self.pos_emb_dim)
        else:
            distances, table = self.pos_emb.dims[0], self.pos_emb
        table = dropout(table, self.pos_emb_dropout, axis=self.pos_emb_dim)
        if self.linear_pos is not None:
            table = self.linear_pos(table)
        if self.separate_pos_emb_per_head:
            (table,) = self._per_head(table, self.num_heads * self.key_dim, self.key_dim)
        for_keys, for_distances = (q if bias is None else q + bias for bias in (self.pos_bias_u, self.pos_bias_v))
        scores = dot(for_distances, table, reduce=self.key_dim)
        return self._attend(for_keys, k, v, axis, distance_scores=scores, distance_dim=distances)


class CrossAttention(_MultiHead):
    """Multi-head attention from queries to an encoder's output. In a loop, keys and values are computed only once.

    Args:
        encoder_dim: The feature dim of the encoder's output.
        query_in_dim: The feature dim of the input that the queries are made from.
        proj_dim: The output dim of a final linear layer. With None there is none, and the output has `value_dim_total`.
        key_dim_total: The size of the queries and of the keys, over all heads.
        value_dim_total: The size of the values, over all heads.
        num_heads: The number of heads, which must divide both totals.
        with_bias: Whether the linear layers have biases.
        att_dropout: The dropout rate of the attention weights.
    """

    def __init__(
        self,
        encoder_dim: Dim,
        query_in_dim: Dim,
        proj_dim: Dim | None,
        *,
        key_dim_total: Dim,
        value_dim_total: Dim,
        num_heads: Dim | int,
        with_bias: bool = True,
        att_dropout: float = 0.1,
    ) -> None:
        self._make_heads(key_dim_total, value_dim_total, num_heads, att_dropout)
        self.q = Linear(query_in_dim, self.num_heads * self.key_dim, with_bias=with_bias)
        self.kv = Linear(encoder_dim, self.num_heads * (self.key_dim + self.value_dim), with_bias=with_bias)
        self._make_projection(proj_dim, with_bias)

    def __call__(self, x: Tensor, encoder: Tensor, *, axis: Dim) -> Tensor:
        """Attend from `x` to `encoder` along `axis`, the encoder's spatial dim."""
        if axis in x.dims:
            encoder, axis = replace_dim(encoder, in_dim=axis)
        (q,) = self._per_head(self.q(x), self.q.out_dim, self.key_dim)
        k, v = self._per_head(self.kv(encoder), self.kv.out_dim, self.key_dim, self.value_dim)
        return self._joined(dot_attention(q, k, v, key_dim=self.key_dim, axis=axis, att_dropout=self.att_dropout))
