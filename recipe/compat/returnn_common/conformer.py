"""The library's Conformer. Unlike Boulder's own, it has batch norm, 32 taps and sinusoidal positions by default."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any

from recipe.compat.returnn_common.arithmetic import gating
from recipe.compat.returnn_common.attention import RelPosSelfAttention
from recipe.compat.returnn_common.encoders import ISeqDownsamplingEncoder
from recipe.compat.returnn_common.layers import BatchNorm, Conv1d, Conv2d, LayerNorm, Linear, make_conv_out_spatial_dims
from recipe.compat.returnn_common.module import Module, ModuleList, Sequential
from recipe.compat.returnn_common.root import NotSpecified
from recipe.returnn import nn
from recipe.returnn.nn import Dim, Tensor
from recipe.returnn.nn.arithmetic import Activation
from recipe.returnn.nn.convolution import Padding, Sizes
from recipe.returnn.nn.dims import static
from recipe.returnn.nn.errors import nn_error

_OUT_DIM = nn.FeatureDim("conformer", 512)


class ConformerPositionwiseFeedForward(Module):
    """Two linear maps, with `activation` and dropout between them."""

    def __init__(self, out_dim: Dim, *, ff_dim: Dim, dropout: float, activation: Activation) -> None:
        self.out_dim, self.dropout, self.activation = out_dim, dropout, activation
        self.linear_ff, self.linear_out = Linear(out_dim, ff_dim), Linear(ff_dim, out_dim)

    def __call__(self, inp: Tensor) -> Tensor:
        hidden = self.activation(self.linear_ff(inp))
        return self.linear_out(nn.dropout(hidden, self.dropout, axis=self.linear_ff.out_dim))


class ConformerConvBlock(Module):
    """A gated linear unit, a depthwise convolution, the module `norm`, swish and a linear map."""

    def __init__(self, out_dim: Dim, *, kernel_size: int, norm: Any) -> None:
        self.out_dim, self.norm = out_dim, norm
        self.positionwise_conv1, self.positionwise_conv2 = Linear(out_dim, 2 * out_dim), Linear(out_dim, out_dim)
        self.depthwise_conv = Conv1d(out_dim, out_dim, kernel_size, padding="same", groups=static(out_dim, "out_dim"))

    def __call__(self, inp: Tensor, *, spatial_dim: Dim) -> Tensor:
        x, _ = self.depthwise_conv(gating(self.positionwise_conv1(inp)), in_spatial_dim=spatial_dim)
        return self.positionwise_conv2(nn.swish(self.norm(x)))


class ConformerConvSubsample(ISeqDownsamplingEncoder):
    """Convolutions over time and frequency with the channels `out_dims`. The first ones are followed by pooling."""

    def __init__(
        self,
        in_dim: Dim,
        *,
        out_dims: Sequence[Dim],
        filter_sizes: Sequence[Sizes],
        strides: Sequence[Sizes] | None = None,
        pool_sizes: Sequence[Sequence[int]] | None = None,
        activation: Activation = nn.relu,
        padding: Padding = "same",
    ) -> None:
        strides = strides or [1] * len(out_dims)
        if not out_dims or not len(out_dims) == len(filter_sizes) == len(strides):
            raise nn_error("out_dims, filter_sizes and strides need one entry for each convolution")
        self.in_dim, self.pool_sizes, self.activation = in_dim, pool_sizes, activation
        shapes = zip([nn.FeatureDim("channel", 1), *out_dims], out_dims, filter_sizes, strides, strict=False)
        self.conv_layers = ModuleList[Any](
            Conv2d(a, b, size, padding=padding, strides=step) for a, b, size, step in shapes
        )
        bands = in_dim
        for conv, pool_size in self._stages():
            size, step = conv.filter_size[1], conv.strides[1]
            (bands,) = make_conv_out_spatial_dims([bands], filter_size=size, strides=step, padding=padding)
            bands = bands.ceildiv(pool_size[1]) if pool_size else bands
        self.out_dim = bands * out_dims[-1]

    def _stages(self) -> list[tuple[Conv2d, Sequence[int] | None]]:
        pool_sizes = dict(enumerate(self.pool_sizes or ()))
        return [(conv, pool_sizes.get(index)) for index, conv in enumerate(self.conv_layers)]

    def __call__(self, source: Tensor, *, in_spatial_dim: Dim) -> tuple[Tensor, Dim]:
        x, dims = nn.expand_dim(source, self.conv_layers[0].in_dim), [in_spatial_dim, self.in_dim]
        for conv, pool_size in self._stages():
            x, dims = conv(x, in_spatial_dims=dims)
            x = self.activation(x)
            if pool_size:
                x, dims = nn.pool(x, mode="max", pool_size=pool_size, in_spatial_dims=dims, padding="same")
        return nn.merge_dims(x, axes=(dims[1], self.conv_layers[-1].out_dim), out_dim=self.out_dim)[0], dims[0]


class ConformerEncoderLayer(Module):
    """Half a feed-forward block, self-attention, convolution, half a feed-forward block and a norm.

    `conv_norm` and `self_att` are modules, or classes that are called with `conv_norm_opts` and `self_att_opts`.
    """

    use_dropout_after_self_att = True

    def __init__(
        self,
        out_dim: Dim = _OUT_DIM,
        *,
        ff_dim: Any = NotSpecified,
        ff_activation: Activation = nn.swish,
        dropout: float = 0.1,
        conv_kernel_size: int = 32,
        conv_norm: Any = NotSpecified,
        conv_norm_opts: Mapping[str, Any] | None = None,
        num_heads: int = 4,
        self_att: Any = None,
        self_att_opts: Mapping[str, Any] | None = None,
        att_dropout: float = 0.1,
    ) -> None:
        self.out_dim, self.dropout = out_dim, dropout
        ff_dim = 4 * out_dim if ff_dim is NotSpecified else ff_dim
        self.ffn1, self.ffn2 = (
            ConformerPositionwiseFeedForward(out_dim, ff_dim=ff_dim, dropout=dropout, activation=ff_activation)
            for _ in range(2)
        )
        norm = _made(BatchNorm if conv_norm is NotSpecified else conv_norm, out_dim, **(conv_norm_opts or {}))
        self.conv_block = ConformerConvBlock(out_dim, kernel_size=conv_kernel_size, norm=norm)
        dims = dict.fromkeys(("in_dim", "proj_dim", "key_dim_total", "value_dim_total"), out_dim)
        attention = {**dims, "num_heads": num_heads, "att_dropout": att_dropout, **(self_att_opts or {})}
        self.self_att = _made(self_att or RelPosSelfAttention, **attention)
        self.ffn1_layer_norm, self.ffn2_layer_norm, self.final_layer_norm = (LayerNorm(out_dim) for _ in range(3))
        self.self_att_layer_norm, self.conv_layer_norm = LayerNorm(out_dim), LayerNorm(out_dim)

    def __call__(self, inp: Tensor, *, spatial_dim: Dim) -> Tensor:
        x = inp + 0.5 * self._dropped(self.ffn1(self.ffn1_layer_norm(inp)))
        attended = self.self_att(self.self_att_layer_norm(x), axis=spatial_dim)
        x += self._dropped(attended) if self.use_dropout_after_self_att else attended
        x += self._dropped(self.conv_block(self.conv_layer_norm(x), spatial_dim=spatial_dim))
        x += 0.5 * self._dropped(self.ffn2(self.ffn2_layer_norm(x)))
        return self.final_layer_norm(x)

    def _dropped(self, x: Tensor) -> Tensor:
        return nn.dropout(x, self.dropout, axis=self.out_dim)


def _made(module_or_class: Any, *arguments: Any, **keywords: Any) -> Any:
    return module_or_class(*arguments, **keywords) if isinstance(module_or_class, type) else module_or_class


class ConformerEncoder(ISeqDownsamplingEncoder):
    """An `input_layer` that subsamples, a projection without a bias, and `num_layers` copies of `encoder_layer`."""

    def __init__(
        self,
        in_dim: Dim,
        out_dim: Dim = _OUT_DIM,
        *,
        num_layers: int,
        input_layer: Any,
        input_dropout: float = 0.1,
        ff_dim: Any = NotSpecified,
        ff_activation: Activation = nn.swish,
        dropout: float = 0.1,
        conv_kernel_size: int = 32,
        conv_norm: Any = NotSpecified,
        num_heads: int = 4,
        att_dropout: float = 0.1,
        encoder_layer: Any = None,
        encoder_layer_opts: Mapping[str, Any] | None = None,
    ) -> None:
        self.in_dim, self.out_dim, self.dropout, self.input_dropout = in_dim, out_dim, dropout, input_dropout
        self.input_layer = input_layer
        self.input_projection = Linear(input_layer.out_dim if input_layer else in_dim, out_dim, with_bias=False)
        options = {"out_dim": out_dim, "ff_dim": ff_dim, "ff_activation": ff_activation, "dropout": dropout}
        options |= {"conv_kernel_size": conv_kernel_size, "conv_norm": conv_norm, "num_heads": num_heads}
        options |= {"att_dropout": att_dropout, **(encoder_layer_opts or {})}
        block = _made(encoder_layer or ConformerEncoderLayer, **options)
        self.layers = Sequential(deepcopy(block) for _ in range(num_layers))

    def __call__(
        self, source: Tensor, *, in_spatial_dim: Dim, collected_outputs: dict[str, Tensor] | None = None
    ) -> tuple[Tensor, Dim]:
        x, time = (
            self.input_layer(source, in_spatial_dim=in_spatial_dim) if self.input_layer else (source, in_spatial_dim)
        )
        x = nn.dropout(self.input_projection(x), self.input_dropout, axis=self.out_dim)
        return self.layers(x, spatial_dim=time, collected_outputs=collected_outputs), time
