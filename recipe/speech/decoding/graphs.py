"""Decoding graphs, composed as in Kaldi: H from frames to units, L from units to words, and G over words."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import kaldifst

from recipe.base.errors import DataError, first_few
from recipe.speech.decoding.fsts import DELTA, EPSILON, Arc, compose, make_fst
from recipe.speech.decoding.topologies import Topology, symbol
from recipe.speech.lexicons import Lexicon, Pronunciation

# The states of L that are no part of a word.
_START, _BEFORE_WORD, _AFTER_WORD = range(3)


def require_units(topology: Topology, lexicon: Lexicon) -> None:
    """Raises unless the network has all the units of the lexicon."""
    if missing := [unit for unit in lexicon.units if unit not in topology.units]:
        word = next(word for word, each in lexicon.entries() if missing[0] in each.units)
        raise DataError(
            f"the lexicon has units that the model lacks: {first_few(missing, 20)}. The first is in the word {word!r}."
        )


def decoding_graph(
    topology: Topology,
    pronunciations: Mapping[int, Sequence[Pronunciation]],
    grammar: kaldifst.StdVectorFst,
    backoff: int | None = None,
) -> kaldifst.StdConstFst:
    """The transducer from the columns of a topology's scores to the output labels of a grammar.

    Args:
        topology: What the network's labels mean.
        pronunciations: The variants of each word, by its input label in the grammar.
        grammar: The sequences of words.
        backoff: The label of the grammar's back-off arcs. A grammar that has one must be deterministic, and its graph
            is determinised and minimised: words then share their beginnings, and their costs come as early as can be.
    """
    spellings = [
        (word, tuple(symbol(topology.units[unit], not at) for at, unit in enumerate(each.units)), each.probability)
        for word, variants in pronunciations.items()
        for each in variants
    ]
    symbols = {each for _, spelling, _ in spellings for each in spelling}
    symbols |= set() if topology.pause is None else {symbol(topology.pause)}
    arcs, finals = list(_pauses(topology)), [_BEFORE_WORD, *([_AFTER_WORD] if topology.needs_pause else [])]
    if backoff is not None:
        # Disambiguation symbols come after those of the units. The first is for backing off.
        mark = max(symbols) + 1
        arcs += [(state, state, mark, backoff, 0.0) for state in (_START, _AFTER_WORD)]
        spellings = _disambiguated(spellings, mark)
    graph = compose(make_fst([*arcs, *_word_arcs(spellings)], dict.fromkeys(finals, 0.0)), grammar)
    if backoff is not None:
        kaldifst.determinize_star(graph, DELTA)
        kaldifst.minimize_encoded(graph, DELTA)
        marks = range(mark, max(mark, *(spelling[-1] for _, spelling, _ in spellings)) + 1)
        erasing = [(0, 0, each if each in symbols else EPSILON, each, 0.0) for each in (*symbols, *marks)]
        graph = compose(make_fst(erasing, {0: 0.0}), graph)
    return kaldifst.StdConstFst(compose(topology.fst(symbols), graph))


_Spellings = list[tuple[int, tuple[int, ...], float]]


def _pauses(topology: Topology) -> Iterator[Arc]:
    for state in (_START, _AFTER_WORD):
        if topology.pause is not None:
            yield state, _BEFORE_WORD, symbol(topology.pause), EPSILON, 0.0
        if state == _START or not topology.needs_pause:
            yield state, _BEFORE_WORD, EPSILON, EPSILON, 0.0


def _disambiguated(spellings: _Spellings, mark: int) -> _Spellings:
    """A spelling that is also another's, or its beginning, gets a last symbol above `mark` that sets it apart."""
    beginnings = Counter(spelling[:end] for _, spelling, _ in spellings for end in range(1, len(spelling) + 1))
    seen: Counter[tuple[int, ...]] = Counter()
    result = []
    for word, spelling, probability in spellings:
        seen[spelling] += 1
        result.append((word, (*spelling, mark + seen[spelling]) if beginnings[spelling] > 1 else spelling, probability))
    return result


def _word_arcs(spellings: _Spellings) -> Iterator[Arc]:
    unused = _AFTER_WORD + 1
    for word, spelling, probability in spellings:
        states = [_BEFORE_WORD, *range(unused, unused := unused + len(spelling) - 1), _AFTER_WORD]
        yield states[0], states[1], spelling[0], word, -math.log(probability)
        yield from ((states[at], states[at + 1], spelling[at], EPSILON, 0.0) for at in range(1, len(spelling)))
