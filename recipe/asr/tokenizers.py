"""Tokenizers: how transcripts become the labels that a model predicts."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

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


@runtime_checkable
class Tokenizer(Protocol):
    """A kind of labels, such as subwords. Any object with this method is a tokenizer."""

    def train(self, text: tk.Path) -> Labels:
        """Makes the jobs that learn the labels from `text`, which has one training transcript a line."""


@dataclass(frozen=True)
class Bpe:
    """Subwords by SentencePiece's byte-pair encoding.

    Args:
        size: The number of labels to aim for. A small text gives fewer.
    """

    size: int

    def train(self, text: tk.Path) -> Labels:
        job = TrainSentencePieceJob(text, vocab_size=self.size, model_type="bpe")
        return Labels(job.vocabulary, job.out_vocab_size)


@dataclass(frozen=True)
class Unigram:
    """Subwords by SentencePiece's unigram model.

    Args:
        size: The number of labels to aim for. A small text gives fewer.
    """

    size: int

    def train(self, text: tk.Path) -> Labels:
        job = TrainSentencePieceJob(text, vocab_size=self.size, model_type="unigram")
        return Labels(job.vocabulary, job.out_vocab_size)


@dataclass(frozen=True)
class Characters:
    """A label for each character of the training text, the space included."""

    def train(self, text: tk.Path) -> Labels:
        job = CharacterVocabularyJob(text)
        return Labels(job.vocabulary, job.out_vocab_size)
