"""The wav2vec 2.0 family (Baevski et al., 2020), to which HuBERT and XLS-R belong.

The net dicts that these modules make are a part of job ids, so the same arguments must keep giving the same net dict.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypedDict, Unpack

from recipe.base.options import Count, Fraction
from recipe.models.recognizer import CtcRecognizer
from recipe.models.sequence_decoders import AttentionRecognizer, TransducerRecognizer
from recipe.returnn import nn

_CONV_NORM_EPSILON = 1e-5


@dataclass(frozen=True, kw_only=True)
class Wav2Vec2Architecture:
    """The sizes of a model, under their names in a Hugging Face `config.json`. The defaults are the base model's.

    Args:
        conv_dim: The channels of each convolution of the feature encoder.
        conv_kernel: Their widths.
        conv_stride: Their strides.
        conv_bias: Whether they have biases.
        feat_extract_norm: "group" normalises the first one's channels over time, and "layer" each frame after each.
        feat_proj_layer_norm: Whether a layer norm comes before the projection to `hidden_size`.
        num_conv_pos_embeddings: The width of the convolution that gives relative positions.
        num_conv_pos_embedding_groups: Its number of groups.
        hidden_size: The model dimension of the Transformer.
        num_hidden_layers: Its number of layers.
        num_attention_heads: Its number of heads.
        intermediate_size: The size within its feed-forward blocks.
        do_stable_layer_norm: Whether its layer norms come before the blocks, as in large models, or after them.
        layer_norm_eps: What they add to the variance.
    """

    conv_dim: Sequence[int] = (512,) * 7
    conv_kernel: Sequence[int] = (10, 3, 3, 3, 3, 2, 2)
    conv_stride: Sequence[int] = (5, 2, 2, 2, 2, 2, 2)
    conv_bias: bool = False
    feat_extract_norm: Literal["group", "layer"] = "group"
    feat_proj_layer_norm: bool = True
    num_conv_pos_embeddings: int = 128
    num_conv_pos_embedding_groups: int = 16
    hidden_size: int = 768
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    intermediate_size: int = 3072
    do_stable_layer_norm: bool = False
    layer_norm_eps: float = 1e-5


class InstanceNorm(nn.Module):
    """Normalises each channel over the frames of its own sequence, so padding and the rest of the batch don't count."""

    def __init__(self, channels: nn.Dim) -> None:
        self.scale, self.bias = nn.Parameter([channels], initial=1.0), nn.Parameter([channels])

    def __call__(self, x: nn.Tensor, *, time: nn.Dim) -> nn.Tensor:
        x -= nn.reduce(x, mode="mean", axis=time)
        variance = nn.reduce(nn.square(x), mode="mean", axis=time)
        return x * (nn.rsqrt(variance + _CONV_NORM_EPSILON) * self.scale) + self.bias


class FeatureEncoder(nn.Module):
    """Strided convolutions from samples to frames, usually of 20 ms."""

    def __init__(self, in_dim: nn.Dim, sizes: Wav2Vec2Architecture) -> None:
        dims = [nn.FeatureDim(f"conv{index}", size) for index, size in enumerate(sizes.conv_dim)]
        shapes = zip([in_dim, *dims[:-1]], dims, sizes.conv_kernel, sizes.conv_stride, strict=True)
        self.convs = [
            nn.Conv1d(before, dim, width, strides=stride, padding="valid", with_bias=sizes.conv_bias)
            for before, dim, width, stride in shapes
        ]
        self.norms: list[InstanceNorm | nn.LayerNorm] = (
            [InstanceNorm(dims[0])]
            if sizes.feat_extract_norm == "group"
            else [nn.LayerNorm(dim, eps=_CONV_NORM_EPSILON) for dim in dims]
        )
        self.out_dim = dims[-1]

    def __call__(self, x: nn.Tensor, *, time: nn.Dim) -> tuple[nn.Tensor, nn.Dim]:
        for index, conv in enumerate(self.convs):
            x, time = conv(x, in_spatial_dim=time)
            if index < len(self.norms):
                norm = self.norms[index]
                x = norm(x, time=time) if isinstance(norm, InstanceNorm) else norm(x)
            x = nn.gelu(x)
        return x, time


class PostNormLayer(nn.TransformerLayer):
    """A Transformer encoder layer with the norm after each block."""

    def __call__(self, x: nn.Tensor, *, spatial_dim: nn.Dim) -> nn.Tensor:  # type: ignore[override]
        x = self.self_att_norm(x + self._dropped(self.self_att(x, axis=spatial_dim)))
        return self.ff_norm(x + self._dropped(self.ff(x)))


class EncoderOptions(TypedDict, total=False):
    """The keyword arguments of `Wav2Vec2Encoder`."""

    architecture: Wav2Vec2Architecture
    dropout: Fraction
    att_dropout: Fraction
    mask_share: Fraction
    mask_frames: Count


class Wav2Vec2Encoder(nn.Module):
    """A convolutional feature encoder on the waveform, and a Transformer.

    Args:
        in_dim: The dim of a sample, of size 1.
        architecture: The sizes.
        dropout: The rate of dropout in the Transformer.
        att_dropout: That of its attention weights.
        mask_share: In training, about this share of the frames is replaced by one learned vector.
        mask_frames: The length of each masked stretch.
    """

    def __init__(
        self,
        in_dim: nn.Dim,
        *,
        architecture: Wav2Vec2Architecture = Wav2Vec2Architecture(),
        dropout: float = 0.1,
        att_dropout: float = 0.0,
        mask_share: float = 0.05,
        mask_frames: int = 10,
    ) -> None:
        sizes, epsilon = architecture, architecture.layer_norm_eps
        self.out_dim = dim = nn.FeatureDim("model", sizes.hidden_size)
        self.ff_dim = nn.FeatureDim("ff", sizes.intermediate_size)
        self.dropout, self.mask_share, self.mask_frames = dropout, mask_share, mask_frames
        self.num_heads, self.is_pre_norm = sizes.num_attention_heads, sizes.do_stable_layer_norm
        self.features = FeatureEncoder(in_dim, sizes)
        self.feature_norm = nn.LayerNorm(self.features.out_dim, eps=epsilon) if sizes.feat_proj_layer_norm else None
        self.projection = nn.Linear(self.features.out_dim, dim)
        self.mask_embedding = nn.Parameter([dim])
        groups = sizes.num_conv_pos_embedding_groups
        self.positions = nn.Conv1d(dim, dim, sizes.num_conv_pos_embeddings, padding="valid", groups=groups)
        self.norm = nn.LayerNorm(dim, eps=epsilon)
        self.layers = [
            (nn.TransformerLayer if self.is_pre_norm else PostNormLayer)(
                dim,
                causal=False,
                num_heads=self.num_heads,
                ff_dim=self.ff_dim,
                ff_activation=nn.gelu,
                dropout=dropout,
                att_dropout=att_dropout,
                norm_eps=epsilon,
            )
            for _ in range(sizes.num_hidden_layers)
        ]

    def __call__(self, x: nn.Tensor, *, in_spatial_dim: nn.Dim) -> tuple[nn.Tensor, nn.Dim]:
        x, time = self.features(x, time=in_spatial_dim)
        x = self.projection(x if self.feature_norm is None else self.feature_norm(x))
        if self.mask_share:
            x = self._masked(x, time)
        (width,) = self.positions.filter_size
        padded, longer = nn.pad(x, axis=time, padding=(width // 2, (width - 1) // 2))
        x += nn.gelu(self.positions(padded, in_spatial_dim=longer)[0])
        x = nn.dropout(x if self.is_pre_norm else self.norm(x), self.dropout, axis=self.out_dim)
        for block in self.layers:
            x = block(x, spatial_dim=time)
        return self.norm(x) if self.is_pre_norm else x, time

    def _masked(self, x: nn.Tensor, time: nn.Dim) -> nn.Tensor:
        draws = nn.expand_dim(nn.random_uniform([nn.batch_dim, time]), dim=(one := nn.FeatureDim("draw", 1)))
        # A frame is masked if a high draw lies near it, so the masks are stretches of `mask_frames`.
        highest, _ = nn.pool1d(
            draws, mode="max", pool_size=self.mask_frames, strides=1, padding="same", in_spatial_dim=time
        )
        is_masked = nn.squeeze(highest, axis=one) > (1 - self.mask_share) ** (1 / self.mask_frames)
        return nn.where(nn.train_flag() & is_masked, self.mask_embedding, x)


class Wav2Vec2Ctc(CtcRecognizer):
    """A CTC recogniser on a wav2vec2 encoder. `asr.get_pretrained` gives it with its architecture and weights.

    Args:
        features: The dim of a sample, from the front end `Waveform`. `asr.train` supplies it, and the next.
        labels: The dim of the labels, without the blank.
        **encoder: The options of `Wav2Vec2Encoder`.
    """

    encoder: Wav2Vec2Encoder

    def __init__(self, features: nn.Dim, labels: nn.Dim, **encoder: Unpack[EncoderOptions]) -> None:
        module = Wav2Vec2Encoder(features, **encoder)
        super().__init__(module, module.out_dim, labels)


class Wav2Vec2Attention(AttentionRecognizer, Wav2Vec2Ctc):
    """`ConformerAttention`, with the same options for the decoder, on a wav2vec2 encoder."""

    def __init__(
        self,
        features: nn.Dim,
        labels: nn.Dim,
        *,
        decoder_layers: int = 1,
        ctc_weight: float = 0.3,
        label_smoothing: float = 0.1,
        **encoder: Unpack[EncoderOptions],
    ) -> None:
        super().__init__(features, labels, **encoder)
        like = self.encoder
        self._add_decoder(decoder_layers, like.num_heads, like.ff_dim, like.dropout, ctc_weight, label_smoothing)


class Wav2Vec2Transducer(TransducerRecognizer, Wav2Vec2Ctc):
    """`ConformerTransducer`, with the same options for the predictor, on a wav2vec2 encoder."""

    def __init__(
        self,
        features: nn.Dim,
        labels: nn.Dim,
        *,
        predictor_dim: int = 256,
        predictor_dropout: float = 0.2,
        ctc_weight: float = 0.8,
        **encoder: Unpack[EncoderOptions],
    ) -> None:
        super().__init__(features, labels, **encoder)
        self._add_predictor(predictor_dim, predictor_dropout, ctc_weight)
