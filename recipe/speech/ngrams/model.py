"""A back-off n-gram model as a trie in sorted arrays, which takes 16 bytes for each n-gram."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

UNKNOWN, START, END = SPECIAL_WORDS = ("<unk>", "<s>", "</s>")
UNKNOWN_ID, START_ID, END_ID = range(3)
ABSENT = -1
MAX_ORDER = 20
MAX_NGRAMS = 200_000_000
_WORD_BITS = 32


def keys_of(contexts: np.ndarray, words: np.ndarray) -> np.ndarray:
    """The keys of n-grams, from their contexts' rows in the table of the order below, and the ids of their words."""
    keys = contexts.astype(np.int64)
    keys <<= _WORD_BITS
    keys |= words
    return keys


def split_keys(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The contexts and the words that `keys_of` was given."""
    return (keys >> _WORD_BITS).astype(np.int32), keys.astype(np.int32)


def find_rows(table: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """The position of each key in the sorted `table`, or `ABSENT`."""
    if not len(table):
        return np.full(len(keys), ABSENT)
    order, rows = keys.argsort(), np.empty(len(keys), np.int64)
    rows[order] = table.searchsorted(keys[order])  # In sorted order, the searches hit the CPU's cache.
    return np.where(table.take(rows, mode="clip") == keys, rows, ABSENT)


@dataclass(frozen=True)
class Table:
    """The n-grams of one order, sorted by their keys. A unigram's key is its word's id. The values are log10.

    The highest order has no `backoffs`.
    """

    keys: np.ndarray
    log_probs: np.ndarray
    backoffs: np.ndarray


class NgramModel:
    """A back-off n-gram language model over words.

    Attributes:
        words: The vocabulary, in which a word's position is its id. It starts with <unk>, <s> and </s>.
        tables: The unigrams, the bigrams and so on.

    Example:
        read_arpa("lm.arpa.gz").score(["<s>", "GO"], "HOME")
    """

    def __init__(self, words: Sequence[str], tables: Sequence[Table]) -> None:
        self.words, self.tables = tuple(words), tuple(tables)
        self._ids = {word: index for index, word in enumerate(self.words)}

    @property
    def order(self) -> int:
        """The number of words in the longest n-grams."""
        return len(self.tables)

    def id_of(self, word: str) -> int:
        """A word's position in `words`. An unknown word has that of <unk>."""
        return self._ids.get(word, UNKNOWN_ID)

    def score(self, history: Sequence[str], word: str) -> float:
        """log10 p(word | history). The history of a sentence's first word is ["<s>"]."""
        ids = [self.id_of(each) for each in history[-self.order :]]
        return float(self.scores_after(ids, np.array([self.id_of(word)]))[0])

    def scores_after(self, history: Sequence[int], ids: np.ndarray) -> np.ndarray:
        """The log10 probability of each of several words after one history."""
        scores = self.tables[0].log_probs[ids]
        for length, row in self._contexts(history):
            table, keys = self.tables[length], keys_of(np.full(len(ids), row), ids)
            start, stop = table.keys.searchsorted([row << _WORD_BITS, row + 1 << _WORD_BITS])
            rows = find_rows(table.keys[start:stop], keys)
            scores += self.tables[length - 1].backoffs[row]
            scores[rows != ABSENT] = table.log_probs[start + rows[rows != ABSENT]]
        return scores

    def context(self, history: tuple[int, ...]) -> tuple[int, ...]:
        """As much of the end of a history as matters for the words after it."""
        return history[len(history) - max((length for length, _ in self._contexts(history)), default=0) :]

    def scores(self, ids: np.ndarray) -> np.ndarray:
        """The log10 probability of each word of a text after those before it, back to the last <s>."""
        scores, rows = self.tables[0].log_probs[ids], ids
        for lower, table in zip(self.tables, self.tables[1:], strict=False):
            contexts = np.concatenate([[ABSENT], rows[:-1]])
            contexts[ids == START_ID] = ABSENT
            rows = find_rows(table.keys, keys_of(contexts, ids))
            scores[contexts != ABSENT] += lower.backoffs[contexts[contexts != ABSENT]]
            scores[rows != ABSENT] = table.log_probs[rows[rows != ABSENT]]
        return scores

    def entries(self, order: int) -> Iterator[tuple[tuple[str, ...], float, float]]:
        """Each n-gram of one order as its words, its log10 probability and its log10 back-off weight."""
        table = self.tables[order - 1]
        backoffs = table.backoffs if order < self.order else np.zeros(len(table.keys))
        for ids, log_prob, backoff in zip(self.ngrams(order), table.log_probs, backoffs, strict=True):
            yield tuple(self.words[each] for each in ids), float(log_prob), float(backoff)

    def ngrams(self, order: int, rows: slice = slice(None)) -> np.ndarray:
        """The word ids of the n-grams in some rows of a table, as [rows, order]."""
        contexts, words = split_keys(self.tables[order - 1].keys[rows])
        columns = [words]
        for table in reversed(self.tables[: order - 1]):
            contexts, words = split_keys(table.keys[contexts])
            columns.append(words)
        return np.stack(columns[::-1], axis=1)

    def _contexts(self, history: Sequence[int]) -> Iterator[tuple[int, int]]:
        """The length and the row of each end of the history that is an n-gram below the highest order."""
        for length in range(1, min(len(history), self.order - 1) + 1):
            row, *words = history[-length:]
            for table, word in zip(self.tables[1:], words, strict=False):
                key = row << _WORD_BITS | word
                row = int(table.keys.searchsorted(key))
                if row == len(table.keys) or table.keys[row] != key:
                    break
            else:
                yield length, row
