"""An attention decoder, and a transducer's predictor and joint network, for the encoder of any CTC recogniser.

The net dicts that they make are a part of job ids, so the same arguments must keep giving the same net dict.
"""

from recipe.models.language_models import END, LanguageModel, LstmLm, with_end, with_start
from recipe.models.recognizer import CtcRecognizer
from recipe.models.searches import scale, search_by_frame, search_by_label
from recipe.returnn import NetworkError, nn


class AttentionRecognizer(CtcRecognizer):
    """A Transformer decoder that is trained and searched jointly with CTC. A subclass calls `_add_decoder`."""

    def _add_decoder(
        self, num_layers: int, num_heads: int, ff_dim: nn.Dim, dropout: float, ctc_weight: float, label_smoothing: float
    ) -> None:
        self.ctc_weight, self.label_smoothing = _share(ctc_weight), label_smoothing
        self.decoder = nn.TransformerDecoder(
            self.model_dim,
            self.labels,
            self.model_dim,
            num_layers=num_layers,
            num_heads=num_heads,
            ff_dim=ff_dim,
            dropout=dropout,
            att_dropout=dropout,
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


class TransducerRecognizer(CtcRecognizer):
    """A monotonic transducer with an auxiliary CTC loss. A subclass calls `_add_predictor`."""

    def _add_predictor(self, size: int, dropout: float, ctc_weight: float) -> None:
        self.ctc_weight = _share(ctc_weight)
        self.predictor = LstmLm(self.labels, dim=size, dropout=dropout, out_dim=self.model_dim)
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
