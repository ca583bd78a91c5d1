"""Speech recognisers on a Conformer: with CTC, with an attention decoder, and as a transducer.

The net dicts that they make are a part of job ids, so the same arguments must keep giving the same net dict.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Required, TypedDict, Unpack

from recipe.models.convolutional import ConvEncoder
from recipe.models.recognizer import CtcRecognizer, LevelNorm
from recipe.models.sequence_decoders import AttentionRecognizer, TransducerRecognizer
from recipe.returnn import nn


class ConformerCtc(CtcRecognizer):
    """A CTC recogniser on a Conformer encoder (Gulati et al., 2020), with convolutional subsampling.

    Args:
        features: The dim of the input's features. `asr.train` supplies it, and the next.
        labels: The dim of the labels, without the blank.
        num_layers: The number of Conformer blocks.
        dim: The model dimension.
        num_heads: The number of attention heads.
        feed_forward_dim: The size within the feed-forward modules, by default four times `dim`.
        kernel_size: That of the blocks' depthwise convolutions.
        dropout: The rate of all dropout.
        strides: One subsampling convolution for each.
        conv_layers: The number of residual convolutions between those and the blocks.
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
        num_heads: int = 4,
        feed_forward_dim: int | None = None,
        kernel_size: int = 15,
        dropout: float = 0.1,
        strides: Sequence[int] = (2, 2),
        conv_layers: int = 4,
        spec_augment: Mapping[str, int] | None = None,
        level_norm: bool = False,
    ) -> None:
        model_dim, self.num_heads, self.dropout = nn.FeatureDim("model", dim), num_heads, dropout
        self.ff_dim = nn.FeatureDim("ff", feed_forward_dim or 4 * dim)
        encoder = nn.ConformerEncoder(
            features,
            model_dim,
            num_layers=num_layers,
            input_layer=ConvEncoder(
                features, nn.FeatureDim("subsampled", dim), strides=strides, num_layers=conv_layers, dropout=dropout
            ),
            input_dropout=0.0,
            ff_dim=self.ff_dim,
            conv_kernel_size=kernel_size,
            conv_norm=partial(nn.BatchNorm, momentum=0.02),
            num_heads=num_heads,
            dropout=dropout,
            att_dropout=dropout,
        )
        # Starting as the convolutions alone, CTC finds the alignments before attention can blur them.
        for block in encoder.layers:
            for last in (block.ff1.linear_out, block.self_att.proj, block.conv.linear_out, block.ff2.linear_out):
                assert last is not None
                last.weight.initial = 0.0
        norm = LevelNorm(features) if level_norm else None
        super().__init__(encoder, model_dim, labels, spec_augment=spec_augment, norm=norm)


class EncoderOptions(TypedDict, total=False):
    """The keyword arguments of `ConformerCtc`."""

    num_layers: Required[int]
    dim: Required[int]
    num_heads: int
    feed_forward_dim: int | None
    kernel_size: int
    dropout: float
    strides: Sequence[int]
    conv_layers: int
    spec_augment: Mapping[str, int] | None
    level_norm: bool


class ConformerAttention(AttentionRecognizer, ConformerCtc):
    """An attention encoder-decoder: a Conformer and a Transformer decoder, trained and searched jointly with CTC.

    Args:
        features: The dim of the input's features. `asr.train` supplies it, and the next.
        labels: The dim of the labels, without the blank.
        decoder_layers: The number of Transformer layers.
        ctc_weight: CTC's share of the loss. Its share of the search's scores is the scale `ctc_scale`.
        label_smoothing: That of the decoder's cross entropy.
        **encoder: The options of `ConformerCtc`.
    """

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
        self._add_decoder(decoder_layers, self.num_heads, self.ff_dim, self.dropout, ctc_weight, label_smoothing)


class ConformerTransducer(TransducerRecognizer, ConformerCtc):
    """A monotonic transducer: a Conformer, an LSTM predictor and an additive joint network.

    Args:
        features: The dim of the input's features. `asr.train` supplies it, and the next.
        labels: The dim of the labels, without the blank.
        predictor_dim: The size of the LSTM, by default `dim`.
        predictor_dropout: The predictor's rate of dropout.
        ctc_weight: The share of an auxiliary CTC loss, which has no part in the search. With a small share on little
            speech, the encoder learns to emit a label before it has heard it.
        **encoder: The options of `ConformerCtc`.
    """

    def __init__(
        self,
        features: nn.Dim,
        labels: nn.Dim,
        *,
        predictor_dim: int | None = None,
        predictor_dropout: float = 0.2,
        ctc_weight: float = 0.8,
        **encoder: Unpack[EncoderOptions],
    ) -> None:
        super().__init__(features, labels, **encoder)
        self._add_predictor(predictor_dim or encoder["dim"], predictor_dropout, ctc_weight)
