"""The word sequences that a search allows, with their costs: the G of a decoding graph.

A cost is a negative natural logarithm. Words are counted from 1, since label 0 of an FST is epsilon.
"""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple, Self

import kaldifst
import numpy as np

from recipe.base.errors import DataError
from recipe.speech.decoding.fsts import EPSILON, Arc, make_fst
from recipe.speech.ngrams.model import END_ID, START_ID, UNKNOWN_ID, NgramModel

MAX_NGRAMS = 20_000_000
_START, _END, _LEFT_OUT = -1, -2, -3
_NEVER = -99.0  # ARPA files write this for the logarithm of 0.
_LN_10 = math.log(10)


class Histories(NamedTuple):
    """Where a path is in the grammar, and where it would be if it had backed off only when it had to."""

    taken: int
    exact: int


class Grammar:
    """A back-off n-gram model as an automaton with a state for each history.

    A path through it may back off although the longer n-gram exists, and so cost less than the model says. Backing off
    has a label of its own, by which `follow` finds the difference.

    Attributes:
        backoff: The label of the back-off arcs, which comes after those of the words.
    """

    def __init__(self, num_words: int, start: int, arcs: Sequence[Mapping[int, tuple[float, int]]]) -> None:
        """`arcs` has for each state the cost and the next state by label."""
        self.backoff, self.start, self._arcs = num_words + 1, Histories(start, start), arcs

    @classmethod
    def word_loop(cls, num_words: int) -> Self:
        """Allows any sequence of the words, at no cost."""
        return cls(num_words, 0, [dict.fromkeys([*range(1, num_words + 1), _END], (0.0, 0))])

    @classmethod
    def of(cls, model: NgramModel, words: Sequence[str], hotwords: Collection[str] = ()) -> Self:
        """The model's n-grams over `words`. A word that it lacks becomes a unigram.

        Such words share the probability of <unk>, or of the rarest word if <unk> has none. One of `hotwords` gets that
        probability whole.
        """
        ids = np.array([model.id_of(word) for word in words], int)
        if not (is_known := ids > END_ID).any():
            raise DataError(
                f"the n-gram model has none of the lexicon's words, such as {words[0]!r}. Does the letter case differ?"
            )
        labels = np.full(len(model.words), _LEFT_OUT)
        labels[ids[is_known]], labels[START_ID], labels[END_ID] = np.flatnonzero(is_known) + 1, _START, _END
        start, arcs = _automaton(model, labels, backoff=len(words) + 1)
        unknown = [index for index, known in enumerate(is_known) if not known]
        cost, sharers = _unknown_cost(model), sum(words[index] not in hotwords for index in unknown)
        for index in unknown:
            arcs[0][index + 1] = (cost if words[index] in hotwords else cost + math.log(sharers), 0)
        return cls(len(words), start, arcs)

    def fst(self) -> kaldifst.StdVectorFst:
        """The automaton as an acceptor."""
        arcs = (
            (state, target, label, label, cost)
            for state, own in enumerate(self._arcs)
            for label, (cost, target) in own.items()
            if label != _END
        )
        finals = {state: own[_END][0] for state, own in enumerate(self._arcs) if _END in own}
        return make_fst(arcs, finals, self.start.taken)

    def follow(self, histories: Histories, label: int) -> tuple[float, Histories]:
        """What must be added to the cost of the arc with this label to give the model's, and where the arc leads."""
        if label == EPSILON:
            return 0.0, histories
        (paid, taken), exact, due = self._arcs[histories.taken][label], histories.exact, 0.0
        if label != self.backoff:
            while label not in self._arcs[exact]:
                cost, exact = self._arcs[exact][self.backoff]
                due += cost
            cost, exact = self._arcs[exact][label]
            due += cost
        return due - paid, Histories(taken, exact)

    def finish(self, histories: Histories) -> float:
        """Like `follow`, for the end of the sentence."""
        return self.follow(histories, _END)[0]


def boosting(phrases: Mapping[tuple[int, ...], float], backoff: int) -> tuple[kaldifst.StdVectorFst, dict[int, int]]:
    """A transducer to put before a grammar, which offers a cheaper way through each phrase.

    Each word of a phrase gets a new input label, a homophone of the word, so that the result can be determinised.

    Args:
        phrases: The words of each phrase, and the amount by which its cost falls.
        backoff: The grammar's highest label.

    Returns:
        The transducer, and the word that each new label stands for.
    """
    arcs: list[Arc] = [(0, 0, label, label, 0.0) for label in range(1, backoff + 1)]
    homophones: dict[int, int] = {}
    for words, gain in phrases.items():
        state = 0
        for position, word in enumerate(words, 1):
            homophones[label := backoff + 1 + len(homophones)] = word
            target = 0 if position == len(words) else len(homophones)
            arcs.append((state, target, label, word, -gain / len(words)))
            if state := target:
                arcs.append((state, state, backoff, backoff, 0.0))
    return make_fst(arcs, {0: 0.0}), homophones


def _automaton(model: NgramModel, labels: np.ndarray, backoff: int) -> tuple[int, list[dict[int, tuple[float, int]]]]:
    """The start state and the arcs. State 0 is the empty history, and only a history that goes on has a state."""
    ngrams = list(_ngrams(model, labels))
    states: dict[tuple[int, ...], int] = {(): 0}
    for ngram, _, _ in ngrams:
        states.setdefault(ngram[:-1], len(states))
    states.setdefault((_START,), len(states))
    backoffs = {ngram: cost for ngram, _, cost in ngrams if cost and len(ngram) < model.order}

    def arc(cost: float, history: tuple[int, ...]) -> tuple[float, int]:
        while history not in states:
            cost, history = cost + backoffs.get(history, 0.0), history[1:]
        return cost, states[history]

    arcs = [{backoff: arc(backoffs.get(history, 0.0), history[1:])} if history else {} for history in states]
    for ngram, cost, _ in ngrams:
        if (word := ngram[-1]) != _START:
            arcs[states[ngram[:-1]]][word] = arc(cost, () if word == _END else ngram)
    return states[_START,], arcs


def _ngrams(model: NgramModel, labels: np.ndarray) -> Iterator[tuple[tuple[int, ...], float, float]]:
    """The labels, the cost and the back-off cost of each n-gram that a sentence of the lexicon's words can have."""
    if (count := sum(len(table.keys) for table in model.tables)) > MAX_NGRAMS:
        raise DataError(f"the n-gram model has {count:,} n-grams, but a search takes at most {MAX_NGRAMS:,}. Prune it.")
    for order, table in enumerate(model.tables, 1):
        rows = labels[model.ngrams(order)]
        kept = (
            (rows != _LEFT_OUT).all(axis=1) & (rows[:, 1:] != _START).all(axis=1) & (rows[:, :-1] != _END).all(axis=1)
        )
        backoffs = table.backoffs if order < model.order else np.zeros(len(rows))
        costs = ((-_LN_10 * np.maximum(each[kept], _NEVER)).tolist() for each in (table.log_probs, backoffs))
        yield from zip(map(tuple, rows[kept].tolist()), *costs, strict=True)


def _unknown_cost(model: NgramModel) -> float:
    unigrams = model.tables[0].log_probs
    possible = unigrams[unigrams > _NEVER]
    return -_LN_10 * float(unigrams[UNKNOWN_ID] if unigrams[UNKNOWN_ID] > _NEVER else possible.min(initial=0.0))
