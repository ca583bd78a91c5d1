"""Speech recognisers on a Conformer: with CTC, with an attention decoder, and as a transducer.

What they record is hashed, so the same arguments must keep giving the same net dict.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from recipe.models.language_models import END, LanguageModel, LstmLm, with_end, with_start
from recipe.models.searches import scale, search_by_frame, search_by_label
from recipe.returnn import NetworkError, nn


class Recognizer(nn.Module, ABC):
    """What the pipeline needs of a model. It is made from the dim of the features and that of the labels."""

    @abstractmethod
    def mark_losses(self, speech: nn.Tensor, labels: nn.Tensor, *, time: nn.Dim, label_time: nn.Dim) -> None: ...

    @abstractmethod
    def search(self, speech: nn.Tensor, *, time: nn.Dim, beam_size: int, lm: LanguageModel | None) -> nn.Tensor:
        """The label sequences of a beam."""


class ConformerCtc(Recognizer):
    """SpecAugment with the given options, a convolution for each stride, Conformer layers and CTC."""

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
        spec_augment: Mapping[str, int] | None = None,
    ) -> None:
        self.labels, self.classes, self.model_dim = labels, labels + 1, nn.FeatureDim("model", dim)
        self.num_heads, self.dropout, self.spec_augment = num_heads, dropout, spec_augment
        self.ff_dim = nn.FeatureDim("ff", feed_forward_dim or 4 * dim)
        self.encoder = nn.ConformerEncoder(
            features,
            self.model_dim,
            num_layers=num_layers,
            input_layer=nn.Conv1dSubsample(features, nn.FeatureDim("subsampled", dim), strides=strides),
            input_dropout=dropout,
            ff_dim=self.ff_dim,
            conv_kernel_size=kernel_size,
            num_heads=num_heads,
            dropout=dropout,
            att_dropout=dropout,
        )
        self.ctc = nn.Linear(self.model_dim, self.classes)

    def encode(self, speech: nn.Tensor, *, time: nn.Dim) -> tuple[nn.Tensor, nn.Dim]:
        if self.spec_augment is not None:
            speech = nn.specaugment(speech, spatial_dim=time, feature_dim=None, **self.spec_augment)
        return self.encoder(speech, in_spatial_dim=time)

    def mark_losses(self, speech: nn.Tensor, labels: nn.Tensor, *, time: nn.Dim, label_time: nn.Dim) -> None:
        self._mark_ctc_loss(self.encode(speech, time=time)[0], labels, 1.0)

    def search(self, speech: nn.Tensor, *, time: nn.Dim, beam_size: int, lm: LanguageModel | None) -> nn.Tensor:
        encoded, frames = self.encode(speech, time=time)
        log_probs = nn.log_softmax(self.ctc(encoded), axis=self.classes)
        return search_by_frame(
            log_probs, lambda frame: frame, time=frames, labels=self.labels, merge="ctc", beam_size=beam_size, lm=lm
        )

    def _mark_ctc_loss(self, encoded: nn.Tensor, labels: nn.Tensor, weight: float) -> None:
        self.ctc(encoded).mark_as_loss("ctc", scale=weight, loss="ctc", target=labels, output_in_log_space=True)


class ConformerAttention(ConformerCtc):
    """A Transformer decoder, trained and searched jointly with CTC. `encoder` are the options of `ConformerCtc`.

    CTC has the share `ctc_weight` of the loss, and the share `ctc_scale`, a scale of the search, of the scores.
    """

    def __init__(
        self,
        features: nn.Dim,
        labels: nn.Dim,
        *,
        decoder_layers: int = 1,
        ctc_weight: float = 0.3,
        label_smoothing: float = 0.1,
        **encoder: Any,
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
    """A monotonic transducer with an LSTM predictor. `encoder` are the options of `ConformerCtc`.

    CTC has the share `ctc_weight` of the loss, which helps the encoder to start. The search doesn't use it.
    """

    def __init__(
        self,
        features: nn.Dim,
        labels: nn.Dim,
        *,
        predictor_dim: int | None = None,
        predictor_dropout: float = 0.2,
        ctc_weight: float = 0.3,
        **encoder: Any,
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
