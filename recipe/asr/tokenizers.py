"""Tokenizers: how transcripts become the labels that a model predicts."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Literal, Protocol, Self, runtime_checkable

from recipe.asr.arguments import check_fields
from recipe.base.options import Count
from recipe.tasks.vocabulary import CharacterVocabularyJob, TrainSentencePieceJob
from recipe.workflow import DelayedBase, tk


@dataclass(frozen=True)
class Labels:
    """The label inventory that a tokenizer has learned. Label 0 starts and ends a sentence.

    Attributes:
        vocab: The options of the vocabulary, as under `vocab` in `extern_data`.
        size: The number of labels, without CTC's blank. It may be a variable that a job sets.
    """

    vocab: Mapping[str, object]
    size: int | DelayedBase

    def train(self, text: tk.Path) -> Self:
        """As a tokenizer, labels stay as they are, whatever the text."""
        return self


@runtime_checkable
class Tokenizer(Protocol):
    """A kind of labels, such as subwords. Any object with this method is a tokenizer."""

    def train(self, text: tk.Path) -> Labels:
        """Makes the jobs that learn the labels from `text`, which has one training transcript a line."""


@dataclass(frozen=True)
class _Subwords:
    size: int
    _model_type: ClassVar[Literal["bpe", "unigram"]]

    def __post_init__(self) -> None:
        check_fields(self, size=Count)

    def train(self, text: tk.Path) -> Labels:
        job = TrainSentencePieceJob(text, vocab_size=self.size, model_type=self._model_type)
        return Labels(job.vocabulary, job.out_vocab_size)


class Bpe(_Subwords):
    """Subwords by SentencePiece's byte-pair encoding.

    Args:
        size: The number of labels to aim for. A small text gives fewer.
    """

    _model_type = "bpe"


class Unigram(_Subwords):
    """Subwords by SentencePiece's unigram model.

    Args:
        size: The number of labels to aim for. A small text gives fewer.
    """

    _model_type = "unigram"


@dataclass(frozen=True)
class Characters:
    """A label for each character of the training text, the space included."""

    def train(self, text: tk.Path) -> Labels:
        job = CharacterVocabularyJob(text)
        return Labels(job.vocabulary, job.out_vocab_size)
