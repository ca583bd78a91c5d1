"""Speech recognisers on a Conformer: with CTC, with an attention decoder, and as a transducer.

The net dicts that they make are a part of job ids, so the same arguments must keep giving the same net dict.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Required, TypedDict, Unpack

from recipe.models.convolutional import ConvEncoder
from recipe.models.language_models import END, LanguageModel, LstmLm, with_end, with_start
from recipe.models.recognizer import CtcRecognizer, LevelNorm
from recipe.models.searches import scale, search_by_frame, search_by_label
from recipe.returnn import NetworkError, nn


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


class ConformerAttention(ConformerCtc):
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
        self.ctc_weight, self.label_smoothing = _share(ctc_weight), label_smoothing
        self.decoder = nn.TransformerDecoder(
            self.model_dim,
            labels,
            self.model_dim,
            num_layers=decoder_layers,
            num_heads=self.num_heads,
            ff_dim=self.ff_dim,
            dropout=self.dropout,
            att_dropout=self.dropout,
        )

    def mark_losses(self, speech: nn.Tensor, labels: nn.Tensor, *, time: nn.Dim, label_time: nn.Dim) -> None:
        encoded, frames = self.encode(speech, time=time)
        self._mark_ctc_loss(encoded, labels, self.ctc_weight)
        before, steps = with_start(labels, label_time)
        self._decode(before, steps, encoded, frames).mark_as_loss(
            "attention",
            scale=1 - self.ctc_weight,
            loss="ce",
            target=with_end(labels, label_time)[0],
            input_type="logits",
            label_smoothing=self.label_smoothing,
        )

    def search(self, speech: nn.Tensor, *, time: nn.Dim, beam_size: int, lm: LanguageModel | None) -> nn.Tensor:
        encoded, frames = self.encode(speech, time=time)
        ctc_logits, ctc_scale = self.ctc(encoded), scale("ctc_scale", 0.5)

        def scores_after(label: nn.Tensor) -> nn.Tensor:
            attention = nn.log_softmax(self._decode(label, nn.single_step_dim, encoded, frames), axis=self.labels)
            prefix = {"from": ctc_logits, "label": label, "input_type": "logits", "end_label": END}
            return (1 - ctc_scale) * attention + ctc_scale * nn.make_layer({"class": "ctc_prefix_scores", **prefix})

        return search_by_label(scores_after, labels=self.labels, max_length=frames, beam_size=beam_size, lm=lm)

    def _decode(self, labels: nn.Tensor, steps: nn.Dim, encoded: nn.Tensor, frames: nn.Dim) -> nn.Tensor:
        # The encoder's positions are relative, and the decoder needs to know where it is.
        located = encoded + nn.sinusoidal_positional_encoding(spatial_dim=frames, feat_dim=self.model_dim)
        return self.decoder(labels, spatial_dim=steps, encoder=located, encoder_spatial_dim=frames)


class ConformerTransducer(ConformerCtc):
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
        self.ctc_weight = _share(ctc_weight)
        size = predictor_dim or encoder["dim"]
        self.predictor = LstmLm(labels, dim=size, dropout=predictor_dropout, out_dim=self.model_dim)
        self.projection = nn.Linear(self.model_dim, self.model_dim)
        self.joint = nn.Linear(self.model_dim, self.classes)

    def mark_losses(self, speech: nn.Tensor, labels: nn.Tensor, *, time: nn.Dim, label_time: nn.Dim) -> None:
        encoded, _ = self.encode(speech, time=time)
        self._mark_ctc_loss(encoded, labels, self.ctc_weight)
        before, steps = with_start(labels, label_time)
        predictions, _ = self.predictor(before, spatial_dim=steps)
        self._join(self.projection(encoded), predictions).mark_as_loss(
            "transducer", scale=1 - self.ctc_weight, loss="transducer", target=labels, output_in_log_space=True
        )

    def search(self, speech: nn.Tensor, *, time: nn.Dim, beam_size: int, lm: LanguageModel | None) -> nn.Tensor:
        encoded, frames = self.encode(speech, time=time)
        return search_by_frame(
            self.projection(encoded),
            lambda frame, prediction: nn.log_softmax(self._join(frame, prediction), axis=self.classes),
            time=frames,
            labels=self.labels,
            merge="transducer",
            beam_size=beam_size,
            predictor=self.predictor,
            lm=lm,
        )

    def _join(self, frames: nn.Tensor, predictions: nn.Tensor) -> nn.Tensor:
        return self.joint(nn.tanh(nn.combine(frames, "+", predictions, allow_broadcast_all_sources=True)))


def _share(ctc_weight: float) -> float:
    if not 0 <= ctc_weight < 1:
        raise NetworkError(f"ctc_weight must be from 0 to below 1, not {ctc_weight!r}")
    return ctc_weight
