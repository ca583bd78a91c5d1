"""Interpolated modified Kneser-Ney estimation (Chen and Goodman, 1998), with the conventions of KenLM's `lmplz`."""

from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count, pairwise

import numpy as np

from recipe.base.errors import DataError
from recipe.base.files import FilePath
from recipe.speech.ngrams.arpa import LOG_ZERO
from recipe.speech.ngrams.model import (
    ABSENT,
    END_ID,
    MAX_NGRAMS,
    SPECIAL_WORDS,
    START_ID,
    NgramModel,
    Table,
    find_rows,
    keys_of,
    split_keys,
)
from recipe.speech.ngrams.sentences import read_sentences

MAX_TOKENS = 2_000_000_000  # Rows and counts are 32-bit numbers.
FALLBACK_DISCOUNTS = (0.5, 1.0, 1.5)
_BATCH_TOKENS = 2**20


@dataclass(frozen=True)
class _Counts:
    """The different n-grams of one order, sorted by their keys.

    Attributes:
        keys: As in a `Table`.
        occurrences: How often the text has each.
        suffixes: The row of each one's last n-1 words in the order below.
        is_initial: Whether it starts with <s>.
    """

    keys: np.ndarray
    occurrences: np.ndarray
    suffixes: np.ndarray
    is_initial: np.ndarray


def estimate(text: FilePath, order: int, prune: Sequence[int] = ()) -> NgramModel:
    """Estimates a model, and prints each order's size and discounts.

    Args:
        text: A file with one sentence a line.
        order: The number of words in the longest n-grams.
        prune: For each order, the count up to which its n-grams are left out. The last holds for higher orders too.
            They must not decrease.
    """
    words, levels = _count(text, order)
    thresholds = [*prune, *[prune[-1] if prune else 0] * order]
    kept = [level.occurrences > threshold for level, threshold in zip(levels, thresholds, strict=False)]
    kept[0][: len(SPECIAL_WORDS)] = True
    if (total := sum(map(np.count_nonzero, kept))) > MAX_NGRAMS:
        raise DataError(f"{text}: gives {total:,} n-grams, which is over the limit of {MAX_NGRAMS:,}. Prune more.")
    # Below the unigrams is the uniform distribution over all words but <s>.
    probs = np.array([1 / (np.count_nonzero(kept[0]) - 1)], np.float32)
    log_probs, backoffs = [], []
    for index, (level, counts, stray) in enumerate(zip(levels, _adjusted(levels), _last_rows(levels), strict=True)):
        discounts = _discounts(counts, stray, level.occurrences)
        shown = " ".join(f"{each:.4g}" for each in discounts or FALLBACK_DISCOUNTS)
        remark = "" if discounts else " (the fallback, since the counts of so small or regular a text give none)"
        print(f"{index + 1}-grams: {np.count_nonzero(kept[index]):,}, with the discounts {shown}{remark}")
        probs, weights = _interpolate(level, counts, kept[index], discounts or FALLBACK_DISCOUNTS, probs)
        log_probs.append(_log10(probs[kept[index]]))
        if index:
            backoffs.append(_log10(weights[kept[index - 1]]))
    log_probs[0][START_ID] = LOG_ZERO
    tables = map(Table, _kept_keys(levels, kept), log_probs, [*backoffs, np.zeros(0, np.float32)])
    return NgramModel([word for word, is_kept in zip(words, kept[0], strict=True) if is_kept], list(tables))


def _tokens(text: FilePath) -> tuple[list[str], np.ndarray]:
    """The words in the order of their first occurrence, and the text as their ids, with <s> and </s>."""
    ids = defaultdict(count(len(SPECIAL_WORDS)).__next__, zip(SPECIAL_WORDS, count()))
    tokens = array("i")
    for sentence in read_sentences(text):
        tokens.fromlist([START_ID, *map(ids.__getitem__, sentence), END_ID])
        if len(tokens) > MAX_TOKENS:
            raise DataError(f"{text}: is over the limit of {MAX_TOKENS:,} words")
    if not tokens:
        raise DataError(f"{text}: has no words")
    return list(ids), np.frombuffer(tokens, np.int32)


def _count(text: FilePath, order: int) -> tuple[list[str], list[_Counts]]:
    words, tokens = _tokens(text)
    ids, occurrences = np.arange(len(words)), np.zeros(len(words), np.int32)
    np.add.at(occurrences, tokens, np.int32(1))
    occurrences[START_ID] = 0  # It is never predicted.
    levels = [_Counts(ids, occurrences, np.zeros(len(ids), np.int32), ids == START_ID)]
    rows = tokens.copy()  # For each position, the row of the n-gram that ends there.
    for length in range(2, order + 1):
        rows[tokens == END_ID] = ABSENT  # No n-gram goes on into the next sentence.
        keys, occurrences = _tally(keys_of(rows[:-1], tokens[1:]))
        lower, (contexts, last_words) = levels[-1], split_keys(keys)
        suffixes = last_words
        if length > 2:
            for part in _batches(len(keys)):
                suffixes[part] = find_rows(lower.keys, keys_of(lower.suffixes[contexts[part]], last_words[part]))
        levels.append(_Counts(keys, occurrences, suffixes, lower.is_initial[contexts]))
        if length < order:
            for part in reversed(_batches(len(tokens) - 1)):  # backwards, since each row comes from the one before
                rows[1:][part] = find_rows(keys, keys_of(rows[:-1][part], tokens[1:][part]))
            rows[0] = ABSENT
    return words, levels


def _tally(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The different keys that have a context, and their counts. Unlike `np.unique`, it sorts without a copy."""
    keys.sort()
    keys = keys[keys.searchsorted(0) :]
    is_first = np.ones(len(keys) + 1, bool)
    np.not_equal(keys[1:], keys[:-1], out=is_first[1:-1])
    return keys[is_first[:-1]], np.diff(np.flatnonzero(is_first).astype(np.int32))


def _batches(size: int) -> list[slice]:
    return [slice(start, start + _BATCH_TOKENS) for start in range(0, size, _BATCH_TOKENS)]


def _adjusted(levels: Sequence[_Counts]) -> Iterator[np.ndarray]:
    """Below the highest order, an n-gram counts by the number of different words before it, unless none can be."""
    for level, higher in pairwise(levels):
        continuations = np.bincount(higher.suffixes, minlength=len(level.keys)).astype(np.int32)
        yield np.where(level.is_initial, level.occurrences, continuations)
    yield levels[-1].occurrences


def _last_rows(levels: Sequence[_Counts]) -> Iterator[np.ndarray]:
    """For each order, the n-gram that `lmplz` meets last, if any. It sorts them by their words from right to left."""
    first_words, rows = np.arange(len(levels[0].keys)), np.array([len(levels[0].keys) - 1])
    yield rows
    for level in levels[1:]:
        first_words = first_words[split_keys(level.keys)[0]].astype(np.int32)
        extensions = np.flatnonzero(level.suffixes == rows[0]) if len(rows) else rows
        rows = extensions[first_words[extensions].argsort()[-1:]]
        yield rows


def _discounts(counts: np.ndarray, last_row: np.ndarray, occurrences: np.ndarray) -> tuple[float, ...] | None:
    """What to subtract from a count of 1, 2, and 3 or more, or None where the formula has no valid result."""
    capped = np.minimum(counts, 5)
    # `lmplz` takes this one n-gram's plain count. That is felt only in a tiny text, but there too we want its scores.
    capped[last_row] = np.minimum(occurrences[last_row], 5)
    having = {number: np.count_nonzero(capped == number) for number in (1, 2, 3, 4)}
    if not (having[1] and having[2] and having[3]):
        return None
    ratio = having[1] / (having[1] + 2 * having[2])
    discounts = tuple(number - (number + 1) * ratio * having[number + 1] / having[number] for number in (1, 2, 3))
    return discounts if min(discounts) > 0 else None


def _interpolate(
    level: _Counts, counts: np.ndarray, is_kept: np.ndarray, discounts: Sequence[float], lower_probs: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each n-gram's probability, and the weight that each context leaves to the order below."""
    table = np.array([0, *discounts])
    totals, spared = np.zeros(len(lower_probs)), np.zeros(len(lower_probs))
    probs = np.empty(len(counts), np.float32)
    for part in _batches(len(counts)):
        contexts = split_keys(level.keys[part])[0]
        taken = np.where(is_kept[part], table[np.minimum(counts[part], 3)], counts[part])
        probs[part] = counts[part] - taken
        np.add.at(totals, contexts, counts[part].astype(float))
        np.add.at(spared, contexts, taken)
    weights = np.divide(spared, totals, out=np.ones(len(totals), np.float32), where=totals > 0)
    for part in _batches(len(counts)):
        contexts = split_keys(level.keys[part])[0]
        probs[part] = probs[part] / totals[contexts] + weights[contexts] * lower_probs[level.suffixes[part]]
    return probs, weights


def _kept_keys(levels: Sequence[_Counts], kept: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
    """The keys of each order's kept n-grams, with the words and the contexts numbered anew."""
    new_ids = np.cumsum(kept[0]) - 1
    yield new_ids[kept[0]]
    for level, is_kept, is_context_kept in zip(levels[1:], kept[1:], kept, strict=False):
        contexts, words = split_keys(level.keys[is_kept])
        yield keys_of((np.cumsum(is_context_kept, dtype=np.int32) - 1)[contexts], new_ids.astype(np.int32)[words])


def _log10(probs: np.ndarray) -> np.ndarray:
    return np.minimum(np.log10(probs), 0)  # Rounding may take a probability just above 1.
