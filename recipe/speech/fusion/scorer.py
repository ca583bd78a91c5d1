"""The scorer that reads a hypothesis's labels as words."""

from collections.abc import Hashable, Mapping
from functools import lru_cache
from itertools import count
from typing import Any, Generic, TypeVar

import numpy as np

from recipe.base.errors import SHOWN_PROBLEMS, ConfigError, DataError, first_few
from recipe.base.files import FilePath
from recipe.returnn.data.vocabulary import Vocabulary, load_vocabulary
from recipe.returnn.data.vocabulary.classes import ByteLevelBpe, SentencePieces, Utf8Bytes
from recipe.returnn.graph.ops.scorers import NO_LABEL
from recipe.returnn.graph.scores import LOG_ZERO
from recipe.speech.fusion.boosts import WORD_START, Boosts, Matches
from recipe.speech.fusion.lookahead import History, Lookahead
from recipe.speech.lexicons.spelling import labels_of
from recipe.speech.ngrams import NgramModel, read_arpa
from recipe.speech.ngrams.model import SPECIAL_WORDS, START_ID
from recipe.speech.tokenizers import labels as label_names

Key = TypeVar("Key", bound=Hashable)

_ENDED = -1  # the state after the end label
_CACHED_SCORES = 2**23
_CACHED_STEPS = 2**16


def load_scorer(
    vocabulary: Mapping[str, Any], *, ngram_file: FilePath | None = None, hotwords: Mapping[str, float] | None = None
) -> "WordScorer":
    """The scorer for a vocabulary's options. Job ids hold this function's module and name, so it must keep them."""
    return WordScorer(load_vocabulary(vocabulary), read_arpa(ngram_file) if ngram_file else None, hotwords or {})


class WordScorer:
    """A `Scorer` that adds an n-gram's scores, a bonus for each word, and the boosts of hotwords.

    It goes by the text of the labels, so every way to spell a word scores the same. With an n-gram, its scales are the
    n-gram's weight and the bonus. A state joins the number of an n-gram history with that of the word under way.
    """

    def __init__(self, vocabulary: Vocabulary, ngram: NgramModel | None, hotwords: Mapping[str, float]) -> None:
        self._texts, self._end = label_texts(vocabulary), vocabulary.find(label_names.END) or 0
        words = sorted({word for phrase in hotwords for word in phrase.split()})
        _require_spelling(words, vocabulary)
        if ngram is not None:
            _require_same_script(ngram, self._texts)
        self._lookahead, self._boosts = None if ngram is None else Lookahead(ngram, words), Boosts(hotwords)
        self._starts_word = np.array([text.startswith(" ") for text in self._texts])
        self._starts = tuple(text.lstrip(" ") for text in self._texts if text.startswith(" "))
        self._endings = tuple(text for text in self._texts if not text.startswith(" "))
        self._has_letters = np.array([bool(text.strip(" ")) for text in self._texts])
        self._histories = _Numbering[History](() if ngram is None else ngram.context((START_ID,)))
        self._spellings = _Numbering[tuple[str, Matches]](("", WORD_START))
        rows = min(_CACHED_SCORES // len(self._texts), _CACHED_STEPS)
        self._row, self._boost_row = lru_cache(rows)(self._compute_row), lru_cache(rows)(self._compute_boost_row)
        self._step = lru_cache(_CACHED_STEPS)(self._compute_step)

    def scores(self, states: np.ndarray, *scales: float) -> np.ndarray:
        return np.stack([self._row(state, *scales) for state in states.tolist()])

    def advance(self, states: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return np.array(list(map(self._step, states.tolist(), labels.tolist())))

    def final_scores(self, states: np.ndarray, *scales: float) -> np.ndarray:
        return self.scores(states, *scales)[:, self._end]

    def _compute_step(self, state: int, label: int) -> int:
        if label == NO_LABEL or state == _ENDED:
            return state
        if label == self._end:
            return _ENDED
        history, prefix, matches = self._parts(state)
        if self._lookahead is not None:
            history, prefix = self._lookahead.after(history, prefix, self._texts[label])
        matches, _ = self._boosts.after(matches, self._texts[label])
        return self._histories.number(history) << 32 | self._spellings.number((prefix, matches))

    def _compute_row(self, state: int, ngram_scale: float = 1.0, word_bonus: float = 0.0) -> np.ndarray:
        if state == _ENDED:
            return np.where(np.arange(len(self._texts)) == self._end, 0, LOG_ZERO).astype(np.float32)
        history, prefix, matches = self._parts(state)
        if (lookahead := self._lookahead) is None:
            return self._boost_row(matches)
        so_far, whole = lookahead.scores(history, prefix, ("", " " if prefix else ""))
        next_history, _ = lookahead.after(history, prefix, " ")
        log_probs = np.empty(len(self._texts))
        log_probs[self._starts_word] = whole + lookahead.scores(next_history, "", self._starts)
        log_probs[~self._starts_word] = lookahead.scores(history, prefix, self._endings)
        log_probs[self._end] = whole + lookahead.end_score(next_history)
        new_words = self._has_letters & (self._starts_word | (not prefix))
        new_words[self._end] = False
        row = ngram_scale * (log_probs - so_far) + word_bonus * new_words + self._boost_row(matches)
        return row.astype(np.float32)

    def _compute_boost_row(self, matches: Matches) -> np.ndarray:
        row = np.array([self._boosts.after(matches, text)[1] for text in self._texts], np.float32)
        row[self._end] = self._boosts.final_score(matches)
        return row

    def _parts(self, state: int) -> tuple[History, str, Matches]:
        history, spelling = divmod(state, 1 << 32)
        return self._histories.keys[history], *self._spellings.keys[spelling]


class _Numbering(Generic[Key]):
    """Numbers values as they come. `first` gets 0."""

    def __init__(self, first: Key) -> None:
        self.keys, self._numbers, self._unused = {0: first}, {first: 0}, count(1)

    def number(self, key: Key) -> int:
        if (number := self._numbers.get(key)) is None:
            self.keys[number := next(self._unused)] = key
            self._numbers[key] = number
        return number


def label_texts(vocabulary: Vocabulary) -> list[str]:
    """What each label adds to a text, with a space where it starts or ends a word."""
    labels = vocabulary.labels
    if isinstance(vocabulary, Utf8Bytes | ByteLevelBpe):
        raise ConfigError("n-grams and hotwords need labels that are characters, subwords or words, and not bytes")
    if isinstance(vocabulary, SentencePieces):
        texts = [label.replace(label_names.WORD_START, " ") for label in labels]
        texts = [vocabulary.decode([at]) if text == label_names.UNKNOWN else text for at, text in enumerate(texts)]
    elif vocabulary.decode([0, 0]) == 2 * labels[0]:
        texts = list(labels)
    else:
        texts = [label[:-2] if label.endswith("@@") else f"{label} " for label in labels]
    if phrases := [text for text in texts if " " in text.strip(" ")]:
        raise ConfigError(f"n-grams and hotwords need labels within a word, but the vocabulary has {phrases[0]!r}")
    return texts


def _require_spelling(words: list[str], vocabulary: Vocabulary) -> None:
    if unspelled := [word for word in words if not labels_of(word, vocabulary)]:
        near = [word for word in (unspelled[0].upper(), unspelled[0].lower()) if labels_of(word, vocabulary)]
        advice = f" Did you mean {near[0]!r}?" if near else ""
        raise DataError(f"the model can't spell these hotwords: {first_few(unspelled, SHOWN_PROBLEMS)}.{advice}")


def _require_same_script(ngram: NgramModel, texts: list[str]) -> None:
    """With an n-gram in another letter case, the search would go on and find only unknown words."""
    characters = set().union(*(text for text in texts if text.strip(" ") not in SPECIAL_WORDS))
    words = ngram.words[len(SPECIAL_WORDS) :]
    if 10 * (spelled := sum(map(characters.issuperset, words))) <= len(words):
        raise DataError(
            f"the model can spell only {spelled:,} of the n-gram's {len(words):,} words, such as"
            f" {first_few(words, 3)}. If they are in another letter case, use get_ngram(..., case=...)."
        )
