"""`nn.encoder` and `nn.hybrid_hmm`: the interfaces of encoders, the BLSTM encoders and the hybrid model."""

from collections.abc import Sequence
from typing import Any

from recipe.compat.returnn_common.layers import LSTM, Conv2d, Linear
from recipe.compat.returnn_common.module import Module, ModuleList
from recipe.compat.returnn_common.shapes import concat_features, pool1d
from recipe.compat.returnn_common.specaugment import specaugment_v2
from recipe.compat.returnn_common.tensor import LayerState
from recipe.returnn import nn
from recipe.returnn.nn import Dim, Tensor
from recipe.returnn.nn.errors import nn_error, require

__all__ = [
    "BlstmCnnEncoder",
    "BlstmCnnSpecAugEncoder",
    "BlstmEncoder",
    "BlstmSingleLayer",
    "EncoderType",
    "HybridHMM",
    "IEncoder",
    "IHybridHMM",
    "ISeqDownsamplingEncoder",
    "ISeqFramewiseEncoder",
    "PreConvNet",
]

_LSTM_DIM, _CHANNELS = nn.FeatureDim("lstm", 1024), nn.FeatureDim("channels", 32)


class IEncoder(Module):
    """An encoder that is called with just its source."""

    out_dim: Dim


class ISeqFramewiseEncoder(Module):
    """An encoder that keeps the frames: `y = encoder(source, spatial_dim=time)`."""

    out_dim: Dim


class ISeqDownsamplingEncoder(Module):
    """An encoder that gives fewer frames: `y, frames = encoder(source, in_spatial_dim=time)`."""

    out_dim: Dim


EncoderType = ISeqFramewiseEncoder | ISeqDownsamplingEncoder


class BlstmSingleLayer(Module):
    """An LSTM in each direction, with their outputs joined."""

    def __init__(self, in_dim: Dim, out_dim: Dim) -> None:
        self.fw, self.bw, self.out_dim = LSTM(in_dim, out_dim), LSTM(in_dim, out_dim), 2 * out_dim

    def __call__(self, x: Tensor, *, spatial_dim: Dim) -> Any:
        forward, _ = self.fw(x, spatial_dim=spatial_dim)
        return concat_features(forward, self.bw(x, spatial_dim=spatial_dim, direction=-1)[0])


class BlstmEncoder(ISeqDownsamplingEncoder):
    """BLSTM layers with max-pooling between them. `time_reduction` is each pooling's size, or their product."""

    def __init__(
        self,
        in_dim: Dim,
        dim: Dim = _LSTM_DIM,
        *,
        num_layers: int = 6,
        time_reduction: int | Sequence[int] = 6,
        allow_pool_last: bool = False,
        l2: float = 1e-4,
        dropout: float = 0.3,
        rec_weight_dropout: float = 0.0,
    ) -> None:
        if rec_weight_dropout:
            raise nn_error("rec_weight_dropout is not supported, as in the library. Use nn.weight_dropout.")
        self.in_dim, self.dim, self.out_dim, self.num_layers, self.dropout = in_dim, dim, 2 * dim, num_layers, dropout
        self.time_reduction = _pool_sizes(time_reduction, num_layers if allow_pool_last else num_layers - 1)
        self.layers = ModuleList[Any](BlstmSingleLayer(2 * dim if n else in_dim, dim) for n in range(num_layers))
        for parameter in self.parameters() if l2 else ():
            parameter.weight_decay = l2

    def __call__(self, source: Tensor, *, in_spatial_dim: Dim) -> tuple[Tensor, Dim]:
        x, time, sizes = source, in_spatial_dim, dict(enumerate(self.time_reduction))
        for index, blstm in enumerate(self.layers):
            x = blstm(nn.dropout(x, self.dropout if index else 0, axis=self.out_dim), spatial_dim=time)
            if sizes.get(index, 1) > 1:
                x, time = pool1d(x, mode="max", pool_size=sizes[index], padding="same", in_spatial_dim=time)
        return x, time


def _pool_sizes(reduction: int | Sequence[int], places: int) -> list[int]:
    """A number is split into its prime factors, largest first. The first pooling takes those that find no place."""
    sizes = list(reduction) if isinstance(reduction, Sequence) else _prime_factors(reduction)[::-1]
    if places < (1 if sizes else 0):
        raise nn_error(f"time_reduction {reduction} needs a second layer, or allow_pool_last")
    while len(sizes) > places:
        sizes = [sizes[0] * sizes[1], *sizes[2:]]
    return sizes


def _prime_factors(number: int) -> list[int]:
    smallest = next((factor for factor in range(2, number + 1) if number % factor == 0), None)
    return [smallest, *_prime_factors(number // smallest)] if smallest else []


class PreConvNet(Module):
    """Two convolutions over time and frequency, after each of which the frequencies are pooled by two."""

    def __init__(self, in_dim: Dim, dim: Dim = _CHANNELS, *, filter_size: Sequence[int] = (3, 3)) -> None:
        self.in_dim, self.out_dim = in_dim, in_dim.ceildiv(4) * dim
        self.conv0 = Conv2d(nn.FeatureDim("channel", 1), dim, filter_size, padding="same")
        self.conv1 = Conv2d(dim, dim, filter_size, padding="same")

    def __call__(self, x: Tensor, *, spatial_dim: Dim) -> Tensor:
        x, bands = nn.expand_dim(x, self.conv0.in_dim), self.in_dim
        for conv in (self.conv0, self.conv1):
            x, _ = conv(x, in_spatial_dims=(spatial_dim, bands))
            x, bands = pool1d(x, mode="max", pool_size=2, padding="same", in_spatial_dim=bands)
        return nn.merge_dims(x, axes=(bands, self.conv1.out_dim), out_dim=self.out_dim)[0]


class BlstmCnnEncoder(BlstmEncoder):
    """A `PreConvNet` and then a `BlstmEncoder`, whose keywords it takes."""

    def __init__(self, in_dim: Dim, lstm_dim: Dim = _LSTM_DIM, **options: Any) -> None:
        self.pre_conv_net = PreConvNet(in_dim)
        super().__init__(self.pre_conv_net.out_dim, lstm_dim, **options)

    def __call__(self, source: Tensor, *, in_spatial_dim: Dim) -> tuple[Tensor, Dim]:
        return super().__call__(self.pre_conv_net(source, spatial_dim=in_spatial_dim), in_spatial_dim=in_spatial_dim)


class BlstmCnnSpecAugEncoder(BlstmCnnEncoder):
    """`BlstmCnnEncoder` after `specaugment_v2`."""

    def __call__(self, source: Tensor, *, in_spatial_dim: Dim) -> tuple[Tensor, Dim]:
        return super().__call__(specaugment_v2(source, spatial_dim=in_spatial_dim), in_spatial_dim=in_spatial_dim)


class IHybridHMM(Module):
    """The acoustic model of a hybrid system, called like `HybridHMM`."""

    encoder: EncoderType
    out_dim: Dim


class HybridHMM(IHybridHMM):
    """An encoder and a softmax over the states. With `train`, it marks the cross entropy as the loss `ce`."""

    def __init__(self, in_dim: Dim, out_dim: Dim, *, encoder: EncoderType) -> None:
        self.in_dim, self.out_dim, self.encoder = in_dim, out_dim, encoder
        self.out_projection = Linear(encoder.out_dim, out_dim)

    def __call__(
        self, source: Tensor, *, state: LayerState | None = None, train: bool = False, targets: Tensor | None = None
    ) -> tuple[Tensor, None]:
        if state is not None:
            raise nn_error("a HybridHMM takes no state")
        if isinstance(self.encoder, ISeqFramewiseEncoder):
            encoded = self.encoder(source, spatial_dim=source.type.time)
        else:
            encoded, _ = self.encoder(source, in_spatial_dim=source.type.time)
        log_probs = nn.log_softmax(self.out_projection(encoded), axis=self.out_dim)
        if train:
            targets = require(targets, Tensor, "targets")
            nn.cross_entropy(target=targets, estimated=log_probs, estimated_type="log-probs").mark_as_loss("ce")
        return log_probs, None
