"""What speech recognisers have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping

from recipe.models.language_models import LanguageModel
from recipe.models.searches import search_by_frame
from recipe.returnn import nn


class Recognizer(nn.Module, ABC):
    """The base class of speech recognisers: a module with training losses and a search.

    A subclass is constructed as `Model(features, labels, **options)`, from the dims of the features and of the labels.
    """

    @abstractmethod
    def mark_losses(self, speech: nn.Tensor, labels: nn.Tensor, *, time: nn.Dim, label_time: nn.Dim) -> None:
        """Calls `mark_as_loss` on each training loss.

        Args:
            speech: The features, with the dims batch, `time` and features.
            labels: The transcripts' label indices, with the dims batch and `label_time`.
            time: The dim of the frames.
            label_time: The dim along a transcript.
        """

    @abstractmethod
    def search(self, speech: nn.Tensor, *, time: nn.Dim, beam_size: int, lm: LanguageModel | None) -> nn.Tensor:
        """The label sequences of a beam search, as `search_by_frame` and `search_by_label` give them.

        Args:
            speech: The features, with the dims batch, `time` and features.
            time: The dim of the frames.
            beam_size: The number of hypotheses to keep.
            lm: A language model for shallow fusion, or None.
        """


class LevelNorm(nn.Module):
    """Normalises raw log-mel features: subtracts each utterance's loudness, then batch-normalises each bin.

    The usual normalisation of each bin within the utterance would take away much of what a short utterance says.

    Args:
        features: The dim of the bins.
    """

    def __init__(self, features: nn.Dim) -> None:
        self.features, self.bins = features, nn.BatchNorm(features, momentum=0.02)

    def __call__(self, speech: nn.Tensor, *, time: nn.Dim) -> nn.Tensor:
        return self.bins(speech - nn.reduce(speech, mode="mean", axis=[time, self.features]))


class CtcRecognizer(Recognizer):
    """The base class of CTC recognisers. Given an encoder, it adds the output layer, the loss and prefix beam search.

    Args:
        encoder: A module that is called as `encoder(x, in_spatial_dim=time)`, and gives its output and a time dim.
        model_dim: The feature dim of the encoder's output.
        labels: The dim of the labels. The blank comes after them.
        spec_augment: The options of `nn.specaugment`, or None for no masking.
        norm: What normalises the features first, if anything.
    """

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
        """The encoder's output after normalisation and SpecAugment, and the dim of its frames."""
        if self.norm is not None:
            speech = self.norm(speech, time=time)
        if self.spec_augment is not None:
            speech = nn.specaugment(speech, spatial_dim=time, feature_dim=None, **self.spec_augment)
        return self.encoder(speech, in_spatial_dim=time)

    def ctc_log_probs(self, speech: nn.Tensor, *, time: nn.Dim) -> tuple[nn.Tensor, nn.Dim]:
        """The log-probabilities of the labels and the blank in each of the encoder's frames, and the dim of those."""
        encoded, frames = self.encode(speech, time=time)
        return nn.log_softmax(self.ctc(encoded), axis=self.classes), frames

    def mark_losses(self, speech: nn.Tensor, labels: nn.Tensor, *, time: nn.Dim, label_time: nn.Dim) -> None:
        self._mark_ctc_loss(self.encode(speech, time=time)[0], labels, 1.0)

    def search(self, speech: nn.Tensor, *, time: nn.Dim, beam_size: int, lm: LanguageModel | None) -> nn.Tensor:
        log_probs, frames = self.ctc_log_probs(speech, time=time)
        return search_by_frame(
            log_probs, lambda frame: frame, time=frames, labels=self.labels, merge="ctc", beam_size=beam_size, lm=lm
        )

    def _mark_ctc_loss(self, encoded: nn.Tensor, labels: nn.Tensor, weight: float) -> None:
        self.ctc(encoded).mark_as_loss("ctc", scale=weight, loss="ctc", target=labels, output_in_log_space=True)
