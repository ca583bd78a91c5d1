"""The Conformer of Gulati et al. Dropout masks vary along the features, as is RETURNN's default."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

from recipe.returnn.dims import Dim
from recipe.returnn.nn.arithmetic import Activation, dropout, relu, sigmoid, swish
from recipe.returnn.nn.attention import RelPosSelfAttention
from recipe.returnn.nn.convolution import Conv1d, Conv2d
from recipe.returnn.nn.dims import FeatureDim, static
from recipe.returnn.nn.errors import nn_error
from recipe.returnn.nn.linear import Linear
from recipe.returnn.nn.module import Module
from recipe.returnn.nn.normalization import LayerNorm
from recipe.returnn.nn.shapes import expand_dim, merge_dims, split
from recipe.returnn.nn.tensor import Tensor
from recipe.returnn.nn.transformer import FeedForward

Norm = Callable[[Dim], Module]

# A learned table that all heads share, whose cost doesn't grow with the length.
_RELATIVE_POSITIONS = {
    "with_linear_pos": False,
    "with_pos_bias": False,
    "learnable_pos_emb": True,
    "separate_pos_emb_per_head": False,
}


class Subsampling(Protocol):
    """What `ConformerEncoder` needs of its `input_layer`."""

    out_dim: Dim

    def __call__(self, x: Tensor, /, *, in_spatial_dim: Dim) -> tuple[Tensor, Dim]: ...


class Conv1dSubsample(Module):
    """Subsamples by convolutions over time alone, which is cheaper than `ConformerConvSubsample`.

    Args:
        in_dim: The feature dim of the input.
        out_dim: The channels of each convolution.
        strides: The stride of each convolution, whose filter has `2 * stride + 1` taps.
        activation: The activation function after each convolution.
    """

    def __init__(self, in_dim: Dim, out_dim: Dim, *, strides: Sequence[int] = (2, 2), activation: Activation = relu):
        self.out_dim, self.activation = out_dim if strides else in_dim, activation
        self.convs = [
            Conv1d(out_dim if index else in_dim, out_dim, 2 * stride + 1, padding="same", strides=stride)
            for index, stride in enumerate(strides)
        ]

    def __call__(self, x: Tensor, *, in_spatial_dim: Dim) -> tuple[Tensor, Dim]:
        for conv in self.convs:
            x, in_spatial_dim = conv(x, in_spatial_dim=in_spatial_dim)
            x = self.activation(x)
        return x, in_spatial_dim


class ConformerConvSubsample(Module):
    """Subsamples by convolutions over time and frequency, and merges frequency and channels into `out_dim`.

    Args:
        in_dim: The feature dim of the input.
        out_dims: The channels of each convolution.
        filter_sizes: The filter of each convolution: one size, or a pair for time and frequency.
        strides: The strides of each convolution, given likewise.
        activation: The activation function after each convolution.
    """

    def __init__(
        self,
        in_dim: Dim,
        *,
        out_dims: Sequence[Dim],
        filter_sizes: Sequence[int | Sequence[int]],
        strides: Sequence[int | Sequence[int]],
        activation: Activation = relu,
    ) -> None:
        if not out_dims or not len(out_dims) == len(filter_sizes) == len(strides):
            raise nn_error("out_dims, filter_sizes and strides need one entry for each convolution")
        self.in_dim, self.activation = in_dim, activation
        layers = zip([FeatureDim("channel", 1), *out_dims], out_dims, filter_sizes, strides, strict=False)
        self.convs = [Conv2d(a, b, size, padding="same", strides=stride) for a, b, size, stride in layers]
        for conv in self.convs:
            in_dim = in_dim.ceildiv(conv.strides[1])
        self.out_dim = FeatureDim("subsampled", static(in_dim * out_dims[-1], "in_dim"))

    def __call__(self, x: Tensor, *, in_spatial_dim: Dim) -> tuple[Tensor, Dim]:
        x, dims = expand_dim(x, self.convs[0].in_dim), [in_spatial_dim, self.in_dim]
        for conv in self.convs:
            x, dims = conv(x, in_spatial_dims=dims)
            x = self.activation(x)
        return merge_dims(x, axes=(dims[1], self.convs[-1].out_dim), out_dim=self.out_dim)[0], dims[0]


class ConformerConvBlock(Module):
    """The Conformer's convolution module: a gated linear unit, a depthwise convolution, a norm, swish and a linear map.

    Args:
        out_dim: The feature dim of the input and the output.
        kernel_size: The number of taps of the convolution.
        norm: Makes the norm from the feature dim, as `LayerNorm` and `BatchNorm` do.
    """

    def __init__(self, out_dim: Dim, *, kernel_size: int, norm: Norm = LayerNorm) -> None:
        self.out_dim = out_dim
        self.linear_in = Linear(out_dim, 2 * out_dim)
        self.depthwise = Conv1d(out_dim, out_dim, kernel_size, padding="same", groups=static(out_dim, "out_dim"))
        self.norm = norm(out_dim)
        self.linear_out = Linear(out_dim, out_dim)

    def __call__(self, x: Tensor, *, spatial_dim: Dim) -> Tensor:
        values, gates = split(self.linear_in(x), axis=2 * self.out_dim, out_dims=[self.out_dim] * 2)
        x, _ = self.depthwise(values * sigmoid(gates), in_spatial_dim=spatial_dim)
        return self.linear_out(swish(self.norm(x)))


class ConformerEncoderLayer(Module):
    """A Conformer block: half a feed-forward block, self-attention, convolution, another half, and a norm.

    Args:
        out_dim: The feature dim of the input and the output.
        ff_dim: The inner dim of the feed-forward block, by default four times the model's.
        ff_activation: The activation function of the feed-forward block.
        dropout: The dropout rate of the feed-forward block and of each block's output.
        conv_kernel_size: The number of taps of the convolution.
        conv_norm: Makes the convolution module's norm from the feature dim, as `LayerNorm` and `BatchNorm` do.
        num_heads: The number of attention heads.
        att_dropout: The dropout rate of the attention weights.
        self_att_opts: Arguments of `RelPosSelfAttention`. By default its positions are learned, and shared by the
            heads.
    """

    def __init__(
        self,
        out_dim: Dim,
        *,
        ff_dim: Dim | None = None,
        ff_activation: Activation = swish,
        dropout: float = 0.1,
        conv_kernel_size: int = 31,
        conv_norm: Norm = LayerNorm,
        num_heads: int = 4,
        att_dropout: float = 0.1,
        self_att_opts: Mapping[str, Any] | None = None,
    ) -> None:
        self.out_dim, self.dropout = out_dim, dropout
        attention: dict[str, Any] = {"key_dim_total": out_dim, "value_dim_total": out_dim, **_RELATIVE_POSITIONS}
        attention |= {"num_heads": num_heads, "att_dropout": att_dropout, **(self_att_opts or {})}
        self.ff1_norm, self.self_att_norm, self.conv_norm, self.ff2_norm = (LayerNorm(out_dim) for _ in range(4))
        self.ff1, self.ff2 = (
            FeedForward(out_dim, ff_dim=ff_dim, activation=ff_activation, dropout=dropout) for _ in range(2)
        )
        self.self_att = RelPosSelfAttention(out_dim, out_dim, **attention)
        self.conv = ConformerConvBlock(out_dim, kernel_size=conv_kernel_size, norm=conv_norm)
        self.final_norm = LayerNorm(out_dim)

    def __call__(self, x: Tensor, *, spatial_dim: Dim) -> Tensor:
        x += 0.5 * self._dropped(self.ff1(self.ff1_norm(x)))
        x += self._dropped(self.self_att(self.self_att_norm(x), axis=spatial_dim))
        x += self._dropped(self.conv(self.conv_norm(x), spatial_dim=spatial_dim))
        x += 0.5 * self._dropped(self.ff2(self.ff2_norm(x)))
        return self.final_norm(x)

    def _dropped(self, x: Tensor) -> Tensor:
        return dropout(x, self.dropout, axis=self.out_dim)


class ConformerEncoder(Module):
    """The Conformer encoder: a module that subsamples, a projection, and a stack of `ConformerEncoderLayer`.

    Args:
        in_dim: The feature dim of the input.
        out_dim: The feature dim of the layers and the output.
        num_layers: The number of layers.
        input_layer: A module that has an `out_dim` and is called like this one, such as `Conv1dSubsample`.
        input_dropout: The dropout rate after the projection.
        **layer_opts: Arguments of `ConformerEncoderLayer`.

    Example:
        >>> encoder = nn.ConformerEncoder(features, dim, num_layers=12, input_layer=nn.Conv1dSubsample(features, dim))
        >>> encoded, frames = encoder(audio, in_spatial_dim=time)
    """

    def __init__(
        self,
        in_dim: Dim,
        out_dim: Dim,
        *,
        num_layers: int,
        input_layer: Subsampling | None = None,
        input_dropout: float = 0.1,
        **layer_opts: Any,
    ) -> None:
        self.in_dim, self.out_dim, self.input_dropout, self.input_layer = in_dim, out_dim, input_dropout, input_layer
        self.input_projection = Linear(in_dim if input_layer is None else input_layer.out_dim, out_dim)
        self.layers = [ConformerEncoderLayer(out_dim, **layer_opts) for _ in range(num_layers)]

    def __call__(self, x: Tensor, *, in_spatial_dim: Dim) -> tuple[Tensor, Dim]:
        time = in_spatial_dim
        if self.input_layer is not None:
            x, time = self.input_layer(x, in_spatial_dim=time)
        x = dropout(self.input_projection(x), self.input_dropout, axis=self.out_dim)
        for block in self.layers:
            x = block(x, spatial_dim=time)
        return x, time
