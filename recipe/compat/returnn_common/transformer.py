"""The library's Transformer. It adds no positions, and by default attends to the encoder without any projection."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import partial
from typing import Any

from recipe.compat.returnn_common.arithmetic import constant, feature_dim_of
from recipe.compat.returnn_common.attention import CausalSelfAttention, SelfAttention, dot_attention
from recipe.compat.returnn_common.control import Loop, SearchFuncInterface
from recipe.compat.returnn_common.layers import Embedding, LayerNorm, Linear
from recipe.compat.returnn_common.module import Module, ModuleList
from recipe.compat.returnn_common.root import NotSpecified
from recipe.compat.returnn_common.tensor import LayerState
from recipe.returnn import nn
from recipe.returnn.nn import Dim, Tensor
from recipe.returnn.nn.arithmetic import Activation
from recipe.returnn.nn.dims import as_dim
from recipe.returnn.nn.errors import nn_error

_MODEL_DIM = nn.FeatureDim("model", 512)


class _Layer(Module):
    def _make_feed_forward(self, dim: Dim, ff_dim: Dim, activation: Activation, dropout: float, first: bool) -> None:
        self.linear_ff, self.linear_out = Linear(dim, ff_dim), Linear(ff_dim, dim)
        self.activation, self.dropout, self.norm_first = activation, dropout, first

    def _feed_forward(self, x: Tensor) -> Tensor:
        return self.linear_out(self._dropped(self.activation(self.linear_ff(x))))

    def _residual(self, x: Tensor, norm: Callable[[Tensor], Tensor], block: Callable[[Tensor], Tensor]) -> Tensor:
        return x + self._dropped(block(norm(x))) if self.norm_first else norm(x + self._dropped(block(x)))

    def _dropped(self, x: Tensor) -> Tensor:
        return nn.dropout(x, self.dropout, axis=feature_dim_of(x))


class TransformerEncoderLayer(_Layer):
    """A copy of `self_attention` and a feed-forward block, each with a norm before or after it."""

    def __init__(
        self,
        out_dim: Dim,
        *,
        self_attention: Any,
        ff_dim: Dim,
        ff_activation: Activation = nn.relu,
        dropout: float = 0.1,
        norm_eps: float = 1e-6,
        norm_first: bool = True,
        norm: Any = LayerNorm,
    ) -> None:
        self.self_attn = deepcopy(self_attention)
        self._make_feed_forward(out_dim, ff_dim, ff_activation, dropout, norm_first)
        self.self_att_norm, self.ff_norm = norm(out_dim, eps=norm_eps), norm(out_dim)  # The library's has no eps here.

    def __call__(self, inp: Tensor, *, axis: Dim) -> Tensor:
        x = self._residual(inp, self.self_att_norm, partial(self.self_attn, axis=axis))
        return self._residual(x, self.ff_norm, self._feed_forward)


class TransformerDecoderLayer(_Layer):
    """A copy of `causal_self_attention`, attention to the encoder's output `memory`, and a feed-forward block."""

    def __init__(
        self,
        out_dim: Dim,
        *,
        enc_dec_attention: Callable[..., Tensor],
        causal_self_attention: Any,
        ff_dim: Dim,
        ff_activation: Activation = nn.relu,
        dropout: float = 0.1,
        norm_eps: float = 1e-6,
        norm_first: bool = True,
        norm: Any = LayerNorm,
    ) -> None:
        self.self_attn, self.attn = deepcopy(causal_self_attention), enc_dec_attention
        self._make_feed_forward(out_dim, ff_dim, ff_activation, dropout, norm_first)
        self.self_att_norm, self.cross_att_norm, self.ff_norm = (norm(out_dim, eps=norm_eps) for _ in range(3))

    def __call__(
        self, inp: Tensor, *, axis: Dim, memory: Tensor, memory_spatial_axis: Dim, state: LayerState
    ) -> tuple[Tensor, LayerState]:
        after = LayerState()

        def to_the_past(x: Tensor) -> Any:
            y, after.self_attn = self.self_attn(x, axis=axis, state=state.self_attn)
            return y

        def to_the_encoder(x: Tensor) -> Tensor:
            return self.attn(query=x, keys=memory, values=memory, axis=memory_spatial_axis, key_dim=x.feature_dim)

        x = self._residual(self._residual(inp, self.self_att_norm, to_the_past), self.cross_att_norm, to_the_encoder)
        return self._residual(x, self.ff_norm, self._feed_forward), after


class _Stack(Module):
    def _make_layers(self, layer: Module, num_layers: int, norm: Any) -> None:
        self.layers = ModuleList[Any](deepcopy(layer) for _ in range(num_layers))
        self.num_layers, self.norm = num_layers, norm

    def _normed(self, x: Tensor) -> Any:
        return x if self.norm is None else self.norm(x)


class TransformerEncoder(_Stack):
    """`num_layers` copies of `encoder_layer`, and then the module `norm`, if any."""

    def __init__(self, encoder_layer: Module, *, num_layers: int, norm: Any) -> None:
        self._make_layers(encoder_layer, num_layers, norm)

    def __call__(self, inp: Tensor, *, axis: Dim) -> Any:
        for layer in self.layers:
            inp = layer(inp, axis=axis)
        return self._normed(inp)


class TransformerDecoder(_Stack):
    """`num_layers` copies of `decoder_layer`, and then the module `norm`, if any."""

    def __init__(self, *, decoder_layer: Module, num_layers: int, norm: Any) -> None:
        self._make_layers(decoder_layer, num_layers, norm)

    def default_initial_state(self, *, batch_dims: Sequence[Dim]) -> LayerState | None:
        return self.layers.default_initial_state(batch_dims=batch_dims)

    def __call__(
        self, inp: Tensor, *, axis: Dim, memory: Tensor, memory_spatial_axis: Dim, state: LayerState
    ) -> tuple[Tensor, LayerState]:
        after = LayerState()
        for key, layer in self.layers.items():
            inp, after[key] = layer(
                inp, axis=axis, memory=memory, memory_spatial_axis=memory_spatial_axis, state=state[key]
            )
        return self._normed(inp), after


class Transformer(Module):
    """An encoder, and a decoder that runs along the target or searches. Each part may be given ready-made."""

    def __init__(
        self,
        *,
        target_dim: Dim,
        model_dim: Dim = _MODEL_DIM,
        target_bos_symbol: int = 0,
        target_eos_symbol: int = 0,
        num_heads: Dim | int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        ff_dim: Any = NotSpecified,
        ff_activation: Activation = nn.relu,
        dropout: float = 0.1,
        att_dropout: float = 0.1,
        encoder: Any = None,
        decoder: Any = None,
        encoder_layer: Module | None = None,
        decoder_layer: Module | None = None,
        norm_eps: float = 1e-6,
        norm: Any = LayerNorm,
        norm_first: bool = True,
        dec_causal_self_attention: Any = None,
        enc_self_attention: Any = None,
        cross_attention: Callable[..., Tensor] | None = None,
    ) -> None:
        if ((encoder or encoder_layer) and enc_self_attention) or (
            (decoder or decoder_layer) and (dec_causal_self_attention or cross_attention)
        ):
            raise nn_error("a ready-made encoder, decoder or layer has its attention already, and takes no other")
        self.model_dim, self.target_dim, self.num_heads = model_dim, target_dim, as_dim(num_heads, "num_heads")
        self.target_bos_symbol, self.target_eos_symbol = target_bos_symbol, target_eos_symbol
        heads: dict[str, Any] = {"key_dim_total": model_dim, "value_dim_total": model_dim, "att_dropout": att_dropout}
        heads |= {"in_dim": model_dim, "proj_dim": model_dim, "num_heads": self.num_heads}
        block: dict[str, Any] = {"ff_dim": 4 * model_dim if ff_dim is NotSpecified else ff_dim, "dropout": dropout}
        block |= {"ff_activation": ff_activation, "norm": norm, "norm_eps": norm_eps, "norm_first": norm_first}
        self.encoder = encoder or TransformerEncoder(
            encoder_layer
            or TransformerEncoderLayer(model_dim, self_attention=enc_self_attention or SelfAttention(**heads), **block),
            num_layers=num_encoder_layers,
            norm=norm(model_dim, eps=norm_eps),
        )
        self.decoder = decoder or TransformerDecoder(
            decoder_layer=decoder_layer
            or TransformerDecoderLayer(
                model_dim,
                causal_self_attention=dec_causal_self_attention or CausalSelfAttention(**heads),
                enc_dec_attention=cross_attention or dot_attention,
                **block,
            ),
            num_layers=num_decoder_layers,
            norm=norm(model_dim, eps=norm_eps),
        )
        self.target_embedding, self.output_projection = Embedding(target_dim, model_dim), Linear(model_dim, target_dim)

    def default_initial_state(self, *, batch_dims: Sequence[Dim]) -> LayerState:
        start = constant(self.target_bos_symbol, shape=batch_dims, sparse_dim=self.target_dim)
        return LayerState(target=start, decoder=self.decoder.default_initial_state(batch_dims=batch_dims))

    def __call__(
        self,
        source: Tensor,
        *,
        source_spatial_axis: Dim,
        target: Tensor | SearchFuncInterface | None = None,
        target_spatial_axis: Dim | None = None,
        state: LayerState | None = None,
    ) -> tuple[Tensor, Tensor, Tensor | None, Any]:
        """The encoder's output, the logits, the labels if `target` is a search, and the last state."""
        if not isinstance(target, SearchFuncInterface) and (target is None or target_spatial_axis is None):
            raise nn_error("needs a target with its target_spatial_axis, or a SearchFunc as the target")
        memory, labels = self.encoder(source, axis=source_spatial_axis), None
        loop = Loop(axis=target_spatial_axis)
        batch_dims = memory.remaining_dims((source_spatial_axis, self.model_dim))
        loop.state = state or self.default_initial_state(batch_dims=batch_dims)
        with loop:
            x, loop.state.decoder = self.decoder(
                self.target_embedding(loop.state.target),
                axis=nn.single_step_dim,
                memory=memory,
                memory_spatial_axis=source_spatial_axis,
                state=loop.state.decoder,
            )
            logits = self.output_projection(x)
            if isinstance(target, SearchFuncInterface):
                target.apply_loop(loop)
                loop.state.target = target.choice(probs=logits, probs_type="logits")
                loop.end(loop.state.target == self.target_eos_symbol, include_eos=False)
                labels = loop.stack(loop.state.target)
            else:
                loop.state.target = loop.unstack(target)
            logits = loop.stack(logits)
        return memory, logits, labels, loop.state
