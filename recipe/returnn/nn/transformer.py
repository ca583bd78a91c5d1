"""Transformers with the norm before each block. Dropout masks vary along the features, as is RETURNN's default."""

from typing import Any

from recipe.returnn.dims import Dim
from recipe.returnn.nn.arithmetic import Activation, dropout, relu
from recipe.returnn.nn.attention import (
    CausalSelfAttention,
    CrossAttention,
    SelfAttention,
    sinusoidal_positional_encoding,
)
from recipe.returnn.nn.dims import sized_like, static
from recipe.returnn.nn.errors import nn_error, require
from recipe.returnn.nn.linear import Embedding, Linear
from recipe.returnn.nn.module import Module
from recipe.returnn.nn.normalization import LayerNorm
from recipe.returnn.nn.tensor import Tensor


class FeedForward(Module):
    """The Transformer's feed-forward block: a linear map, an activation function, dropout and a linear map.

    Args:
        model_dim: The feature dim of the input and the output.
        ff_dim: The inner dim of the feed-forward block, by default four times the model's.
        activation: The activation function.
        dropout: The dropout rate after the activation function.
    """

    def __init__(
        self, model_dim: Dim, *, ff_dim: Dim | None = None, activation: Activation = relu, dropout: float = 0.1
    ) -> None:
        self.ff_dim = ff_dim or sized_like(4 * require(model_dim, Dim, "model_dim"), "ff", "model_dim")
        self.activation, self.dropout = activation, dropout
        self.linear_ff, self.linear_out = Linear(model_dim, self.ff_dim), Linear(self.ff_dim, model_dim)

    def __call__(self, x: Tensor) -> Tensor:
        return self.linear_out(dropout(self.activation(self.linear_ff(x)), self.dropout, axis=self.ff_dim))


class TransformerLayer(Module):
    """Self-attention, optionally attention to an encoder, and a feed-forward block, each after a layer norm.

    Args:
        model_dim: The feature dim of the input and the output.
        causal: Whether a position attends only to itself and earlier ones.
        encoder_dim: The feature dim of an encoder's output to attend to, if any.
        num_heads: The number of attention heads.
        ff_dim: The inner dim of the feed-forward block, by default four times the model's.
        ff_activation: The activation function of the feed-forward block.
        dropout: The dropout rate of the feed-forward block and of each block's output.
        att_dropout: The dropout rate of the attention weights.
        norm_eps: What the layer norms add to the variance.
    """

    def __init__(
        self,
        model_dim: Dim,
        *,
        causal: bool,
        encoder_dim: Dim | None = None,
        num_heads: int = 8,
        ff_dim: Dim | None = None,
        ff_activation: Activation = relu,
        dropout: float = 0.1,
        att_dropout: float = 0.1,
        norm_eps: float = 1e-6,
    ) -> None:
        self.model_dim, self.dropout = model_dim, dropout
        heads: dict[str, Any] = {"key_dim_total": model_dim, "value_dim_total": model_dim, "num_heads": num_heads}
        heads["att_dropout"] = att_dropout
        self.self_att_norm = LayerNorm(model_dim, eps=norm_eps)
        self.self_att = (CausalSelfAttention if causal else SelfAttention)(model_dim, model_dim, **heads)
        self.cross_att = None
        if encoder_dim is not None:
            self.cross_att_norm = LayerNorm(model_dim, eps=norm_eps)
            self.cross_att = CrossAttention(encoder_dim, model_dim, model_dim, **heads)
        self.ff_norm = LayerNorm(model_dim, eps=norm_eps)
        self.ff = FeedForward(model_dim, ff_dim=ff_dim, activation=ff_activation, dropout=dropout)

    def __call__(
        self, x: Tensor, *, spatial_dim: Dim, encoder: Tensor | None = None, encoder_spatial_dim: Dim | None = None
    ) -> Tensor:
        if len({self.cross_att is None, encoder is None, encoder_spatial_dim is None}) > 1:
            raise nn_error("encoder and encoder_spatial_dim are given exactly if the module has an encoder_dim")
        x += self._dropped(self.self_att(self.self_att_norm(x), axis=spatial_dim))
        if self.cross_att is not None and encoder is not None and encoder_spatial_dim is not None:
            x += self._dropped(self.cross_att(self.cross_att_norm(x), encoder, axis=encoder_spatial_dim))
        return x + self._dropped(self.ff(self.ff_norm(x)))

    def _dropped(self, x: Tensor) -> Tensor:
        return dropout(x, self.dropout, axis=self.model_dim)


class _Transformer(Module):
    def _make_layers(self, model_dim: Dim, num_layers: int, dropout: float, **options: Any) -> None:
        self.model_dim, self.dropout = model_dim, dropout
        self.layers = [TransformerLayer(model_dim, dropout=dropout, **options) for _ in range(num_layers)]
        self.final_norm = LayerNorm(model_dim)

    def _transform(self, x: Tensor, spatial_dim: Dim, encoder: Tensor | None, encoder_dim: Dim | None) -> Tensor:
        x += sinusoidal_positional_encoding(spatial_dim=spatial_dim, feat_dim=self.model_dim)
        x = dropout(x, self.dropout, axis=self.model_dim)
        for block in self.layers:
            x = block(x, spatial_dim=spatial_dim, encoder=encoder, encoder_spatial_dim=encoder_dim)
        return self.final_norm(x)


class TransformerEncoder(_Transformer):
    """A Transformer encoder with sinusoidal positions.

    Args:
        in_dim: The feature dim of the input, or the classes of its labels.
        model_dim: The feature dim of the layers and the output.
        num_layers: The number of layers.
        num_heads: The number of attention heads.
        ff_dim: The inner dim of the feed-forward block, by default four times the model's.
        ff_activation: The activation function of the feed-forward block.
        dropout: The dropout rate of the feed-forward block and of each block's output.
        att_dropout: The dropout rate of the attention weights.
    """

    def __init__(
        self,
        in_dim: Dim,
        model_dim: Dim,
        *,
        num_layers: int,
        num_heads: int = 8,
        ff_dim: Dim | None = None,
        ff_activation: Activation = relu,
        dropout: float = 0.1,
        att_dropout: float = 0.1,
    ) -> None:
        self.input_projection, self.out_dim = Linear(in_dim, model_dim, with_bias=False), model_dim
        options = {"num_heads": num_heads, "ff_dim": ff_dim, "ff_activation": ff_activation, "att_dropout": att_dropout}
        self._make_layers(model_dim, num_layers, dropout, causal=False, **options)

    def __call__(self, x: Tensor, *, spatial_dim: Dim) -> Tensor:
        scale = 1 if x.sparse_dim is None else static(self.model_dim, "model_dim") ** 0.5
        x = self.input_projection(x)
        return self._transform(x if scale == 1 else x * scale, spatial_dim, None, None)


class TransformerDecoder(_Transformer):
    """A Transformer decoder, from labels to the logits of the next ones.

    It runs along an axis, or with `spatial_dim=single_step_dim` takes one step of a loop, which caches the keys and
    values of earlier steps.

    Args:
        encoder_dim: The feature dim of the encoder's output. With None, the decoder is a language model.
        vocab_dim: The classes of the labels and of the logits.
        model_dim: The feature dim of the layers.
        num_layers: The number of layers.
        num_heads: The number of attention heads.
        ff_dim: The inner dim of the feed-forward block, by default four times the model's.
        ff_activation: The activation function of the feed-forward block.
        dropout: The dropout rate of the feed-forward block and of each block's output.
        att_dropout: The dropout rate of the attention weights.
    """

    def __init__(
        self,
        encoder_dim: Dim | None,
        vocab_dim: Dim,
        model_dim: Dim,
        *,
        num_layers: int,
        num_heads: int = 8,
        ff_dim: Dim | None = None,
        ff_activation: Activation = relu,
        dropout: float = 0.1,
        att_dropout: float = 0.1,
    ) -> None:
        self.input_embedding, self.vocab_dim = Embedding(vocab_dim, model_dim), vocab_dim
        options = {"num_heads": num_heads, "ff_dim": ff_dim, "ff_activation": ff_activation, "att_dropout": att_dropout}
        self._make_layers(model_dim, num_layers, dropout, causal=True, encoder_dim=encoder_dim, **options)
        self.logits = Linear(model_dim, vocab_dim)

    def __call__(
        self, labels: Tensor, *, spatial_dim: Dim, encoder: Tensor | None = None, encoder_spatial_dim: Dim | None = None
    ) -> Tensor:
        x = self.input_embedding(labels) * static(self.model_dim, "model_dim") ** 0.5
        return self.logits(self._transform(x, spatial_dim, encoder, encoder_spatial_dim))
