"""How well an n-gram model predicts a text."""

from dataclasses import dataclass
from itertools import islice

import numpy as np

from recipe.base.errors import DataError
from recipe.base.files import FilePath
from recipe.speech.ngrams.model import END_ID, START_ID, UNKNOWN_ID, NgramModel
from recipe.speech.ngrams.sentences import read_sentences

_BATCH_SENTENCES = 10_000


@dataclass(frozen=True, kw_only=True)
class Perplexity:
    """The figures that KenLM's `query` prints. The end of each sentence is predicted like a word.

    Attributes:
        perplexity: Over all words, where an unknown one has the probability of <unk>.
        perplexity_without_oov: Over the words that the model knows, which is what SRILM reports.
        sentences: The number of sentences.
        words: The number of running words.
        oov_words: How many of those the model doesn't know.
    """

    perplexity: float
    perplexity_without_oov: float
    sentences: int
    words: int
    oov_words: int


def measure_perplexity(model: NgramModel, text: FilePath) -> Perplexity:
    """The perplexity on a file with one sentence a line."""
    sentences = read_sentences(text)
    log_probs, counts = np.zeros(END_ID + 2), np.zeros(END_ID + 2, int)  # by special word, and last for all others
    while batch := list(islice(sentences, _BATCH_SENTENCES)):
        ids = np.array([each for words in batch for each in (START_ID, *map(model.id_of, words), END_ID)])
        kinds = np.minimum(ids, END_ID + 1)
        log_probs += np.bincount(kinds, model.scores(ids), len(counts))
        counts += np.bincount(kinds, minlength=len(counts))
    if not counts.any():
        raise DataError(f"{text}: has no words")
    known, predicted = [END_ID, -1], [UNKNOWN_ID, END_ID, -1]
    return Perplexity(
        perplexity=float(10 ** -(log_probs[predicted].sum() / counts[predicted].sum())),
        perplexity_without_oov=float(10 ** -(log_probs[known].sum() / counts[known].sum())),
        sentences=int(counts[END_ID]),
        words=int(counts[UNKNOWN_ID] + counts[-1]),
        oov_words=int(counts[UNKNOWN_ID]),
    )
