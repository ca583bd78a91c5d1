"""What speech recognisers have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping

from recipe.models.language_models import LanguageModel
from recipe.models.searches import search_by_frame
from recipe.returnn import nn


class Recognizer(nn.Module, ABC):
    """What the pipeline needs of a model. It is made from the dim of the features and that of the labels."""

    @abstractmethod
    def mark_losses(self, speech: nn.Tensor, labels: nn.Tensor, *, time: nn.Dim, label_time: nn.Dim) -> None: ...

    @abstractmethod
    def search(self, speech: nn.Tensor, *, time: nn.Dim, beam_size: int, lm: LanguageModel | None) -> nn.Tensor:
        """The label sequences of a beam."""


class LevelNorm(nn.Module):
    """For plain log-mel features: takes away each utterance's loudness, and scales each bin by the corpus's statistics.

    Each bin's mean over one utterance would also take away much of what a short utterance says.
    """

    def __init__(self, features: nn.Dim) -> None:
        self.features, self.bins = features, nn.BatchNorm(features, momentum=0.02)

    def __call__(self, speech: nn.Tensor, *, time: nn.Dim) -> nn.Tensor:
        return self.bins(speech - nn.reduce(speech, mode="mean", axis=[time, self.features]))


class CtcRecognizer(Recognizer):
    """`norm`, SpecAugment with the given options, an encoder whose output has the features `model_dim`, and CTC."""

    def __init__(
        self,
        encoder: Callable[..., tuple[nn.Tensor, nn.Dim]],
        model_dim: nn.Dim,
        labels: nn.Dim,
        *,
        spec_augment: Mapping[str, int] | None = None,
        norm: LevelNorm | None = None,
    ) -> None:
        self.encoder, self.model_dim, self.spec_augment, self.norm = encoder, model_dim, spec_augment, norm
        self.labels, self.classes = labels, labels + 1
        self.ctc = nn.Linear(model_dim, self.classes)

    def encode(self, speech: nn.Tensor, *, time: nn.Dim) -> tuple[nn.Tensor, nn.Dim]:
        if self.norm is not None:
            speech = self.norm(speech, time=time)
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
