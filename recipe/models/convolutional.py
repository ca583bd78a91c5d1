"""A convolutional recogniser. Of the models here, it learns fastest from little speech.

The net dict that it makes is a part of job ids, so the same arguments must keep giving the same net dict.
"""

from collections.abc import Mapping, Sequence

from recipe.models.recognizer import CtcRecognizer, LevelNorm
from recipe.returnn import NetworkError, nn


class NormalizedConv(nn.Module):
    """A convolution over time, batch normalisation and ReLU.

    Args:
        in_dim: The input's feature dim.
        out_dim: The output's.
        size: The kernel's width in frames.
        stride: The factor of subsampling.
    """

    def __init__(self, in_dim: nn.Dim, out_dim: nn.Dim, size: int, *, stride: int = 1) -> None:
        self.conv = nn.Conv1d(in_dim, out_dim, size, padding="same", strides=stride, with_bias=False)
        self.norm = nn.BatchNorm(out_dim, momentum=0.02)

    def __call__(self, x: nn.Tensor, *, in_spatial_dim: nn.Dim) -> tuple[nn.Tensor, nn.Dim]:
        x, time = self.conv(x, in_spatial_dim=in_spatial_dim)
        return nn.relu(self.norm(x)), time


class ConvEncoder(nn.Module):
    """A convolution for each stride, and then `num_layers` residual ones.

    Args:
        in_dim: The input's feature dim.
        out_dim: That of every layer's output.
        strides: One subsampling convolution for each.
        num_layers: The number of residual convolutions.
        kernel_size: Their width in frames.
        dropout: The rate of dropout on each residual branch.
    """

    def __init__(
        self,
        in_dim: nn.Dim,
        out_dim: nn.Dim,
        *,
        strides: Sequence[int],
        num_layers: int = 0,
        kernel_size: int = 3,
        dropout: float = 0.0,
    ) -> None:
        if not strides:
            raise NetworkError("strides needs at least one entry, which may be 1")
        self.out_dim, self.dropout = out_dim, dropout
        self.subsampling = [
            NormalizedConv(out_dim if index else in_dim, out_dim, 2 * stride + 1, stride=stride)
            for index, stride in enumerate(strides)
        ]
        self.layers = [NormalizedConv(out_dim, out_dim, kernel_size) for _ in range(num_layers)]

    def __call__(self, x: nn.Tensor, *, in_spatial_dim: nn.Dim) -> tuple[nn.Tensor, nn.Dim]:
        time = in_spatial_dim
        for conv in self.subsampling:
            x, time = conv(x, in_spatial_dim=time)
        for conv in self.layers:
            x += nn.dropout(conv(x, in_spatial_dim=time)[0], self.dropout, axis=self.out_dim)
        return x, time


class ConvCtc(CtcRecognizer):
    """A CTC recogniser on strided and residual convolutions over time.

    Args:
        features: The dim of the input's features. `asr.train` supplies it, and the next.
        labels: The dim of the labels, without the blank.
        num_layers: The number of residual convolutions.
        dim: Their number of channels.
        kernel_size: Their width in frames.
        dropout: The rate of dropout on each residual branch.
        strides: One subsampling convolution for each.
        spec_augment: The options of `nn.specaugment`, or None for no masking.
        level_norm: Whether to start with a `LevelNorm`, which is for features that are not normalised.
    """

    def __init__(
        self,
        features: nn.Dim,
        labels: nn.Dim,
        *,
        num_layers: int,
        dim: int,
        kernel_size: int = 3,
        dropout: float = 0.1,
        strides: Sequence[int] = (2, 2),
        spec_augment: Mapping[str, int] | None = None,
        level_norm: bool = False,
    ) -> None:
        model_dim = nn.FeatureDim("model", dim)
        encoder = ConvEncoder(
            features, model_dim, strides=strides, num_layers=num_layers, kernel_size=kernel_size, dropout=dropout
        )
        norm = LevelNorm(features) if level_norm else None
        super().__init__(encoder, model_dim, labels, spec_augment=spec_augment, norm=norm)
