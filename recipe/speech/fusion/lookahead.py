"""A word n-gram model's scores for text that may end within a word."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np

from recipe.speech.ngrams.model import ABSENT, END_ID, SPECIAL_WORDS, UNKNOWN_ID, NgramModel

# An unknown word is <unk> and then its spelling. Without this cost, in natural logarithms for each character and the
# space, it would pay to join several words to an unknown one.
SPELLING_COST = 2.0
UNKNOWN_PREFIX = "\0"  # stands for any start of a word that the model has no word for
_CACHED_LOOKUPS = 2**12

History = tuple[int, ...]


class Lookahead:
    """Scores a word exactly once a space ends it. Until then it stands for the likeliest word that it can become.

    Args:
        model: The n-gram model.
        extra_words: Words that the model may lack, but which aren't misspellings. They score as <unk> does, or as the
            model's rarest word if that is more.
    """

    def __init__(self, model: NgramModel, extra_words: Iterable[str]) -> None:
        self._model = model
        known = model.words[len(SPECIAL_WORDS) :]
        self._words = sorted({f"{word} " for word in (*known, *extra_words)})
        self._ids = np.array([model.id_of(word[:-1]) for word in self._words])
        self._rarest = model.tables[0].log_probs[len(SPECIAL_WORDS) :].min(initial=0)
        self._unigrams = self._scores_of((), self._ids)
        self._candidates = lru_cache(_CACHED_LOOKUPS)(self._find_candidates)

    def scores(self, history: History, prefix: str, endings: tuple[str, ...]) -> np.ndarray:
        """The natural logarithm of the probability of `prefix` with each of the endings. Empty text has 0."""
        ids, lengths = self._candidates(prefix, endings)
        known = np.where(ids == ABSENT, -np.inf, self._scores_of(history, np.maximum(ids, 0))).max(axis=0)
        unknown = self._model.scores_after(history, np.array([UNKNOWN_ID]))[0] * math.log(10) - SPELLING_COST * lengths
        return np.where(lengths == 0, 0.0, np.where(ids[0] == ABSENT, unknown, known * math.log(10)))

    def end_score(self, history: History) -> float:
        """That of the end of the sentence."""
        return float(self._model.scores_after(history, np.array([END_ID]))[0]) * math.log(10)

    def after(self, history: History, prefix: str, text: str) -> tuple[History, str]:
        """The history and the start of the next word after more text. Equivalent ones come out equal."""
        *words, prefix = (prefix + text).split(" ")
        for word in filter(None, words):
            history = self._model.context((*history, self._model.id_of(word)))
        return history, prefix if self._range(prefix) else UNKNOWN_PREFIX

    def _scores_of(self, history: History, ids: np.ndarray) -> np.ndarray:
        scores = self._model.scores_after(history, ids.ravel()).reshape(ids.shape)
        return np.where(ids == UNKNOWN_ID, np.maximum(scores, self._rarest), scores)

    def _find_candidates(self, prefix: str, endings: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """For each text, the ids of the most frequent word that starts so and of the text as a word, and its length."""
        ids, within = np.full((2, len(endings)), ABSENT), self._range(prefix)
        for index, ending in enumerate(endings if within else ()):
            if words := self._range(prefix + ending, within):
                ids[0, index] = self._ids[words.start + self._unigrams[words.start : words.stop].argmax()]
                if self._words[words.start] == f"{prefix}{ending} ":
                    ids[1, index] = self._ids[words.start]
        return ids.astype(np.int32), len(prefix) + np.array([len(ending) for ending in endings], np.int16)

    def _range(self, text: str, within: range | None = None) -> range:
        """The places of the words that start with `text`."""
        within = range(len(self._words)) if within is None else within
        start = bisect_left(self._words, text, within.start, within.stop)
        return range(start, bisect_left(self._words, f"{text}\U0010ffff", start, within.stop))
