"""The search for the best words, given a network's output, a lexicon, an n-gram model and hotwords."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import kaldifst
import numpy as np

from recipe.base.errors import DataError, first_few
from recipe.speech.decoding.fsts import compose, make_fst
from recipe.speech.decoding.grammar import Grammar, boosting
from recipe.speech.decoding.graphs import decoding_graph, require_units
from recipe.speech.decoding.options import Scales
from recipe.speech.decoding.topologies import Topology, WordFrames
from recipe.speech.decoding.viterbi import best_path, best_sentences
from recipe.speech.lexicons import Lexicon
from recipe.speech.ngrams import NgramModel

# Costs are sums of float32, so those that are this close count as equal.
_TOLERANCE = 1e-3
_FIRST_LATTICE_WIDTH = 4.0
_ALIGNMENT_BEAM, _ALL_STATES = 1e4, 2**31 - 1


class Hypothesis(NamedTuple):
    """Words, and the score of their best path, as a natural logarithm."""

    score: float
    words: tuple[str, ...]


class GraphSearch:
    """Viterbi beam search through the graph of a lexicon and an n-gram model.

    A path's score is the sum of the topology's scores for its frames, `lm_scale` times the logarithms of the n-gram
    model's and the pronunciations' probabilities, and the boosts of its hotwords.

    Args:
        topology: What the network's labels mean.
        lexicon: The words that can be recognised, among them those of the hotwords.
        ngram: The language model. Without one, all sequences of words are equally likely.
        hotwords: The boost of each word or phrase.
        beam: How far a path's score may fall behind the best. It is multiplied by `lm_scale` if that is above 1.
        max_active: The most paths that are kept at a frame in the search for the best one. It doesn't limit a lattice.
    """

    def __init__(
        self,
        topology: Topology,
        lexicon: Lexicon,
        ngram: NgramModel | None,
        *,
        hotwords: Mapping[str, float],
        beam: float,
        max_active: int,
    ) -> None:
        self._topology, self._lexicon, self._beam, self._max_active = topology, lexicon, beam, max_active
        self._words = list(lexicon.words)
        labels = {word: label for label, word in enumerate(self._words, 1)}
        self._boosts = {tuple(labels[word] for word in key.split()): boost for key, boost in hotwords.items() if boost}
        boosted = {word for phrase in hotwords for word in phrase.split()}
        self._grammar = Grammar.of(ngram, self._words, boosted) if ngram else Grammar.word_loop(len(self._words))
        self._compiled: tuple[dict[tuple[int, ...], float], kaldifst.StdConstFst] | None = None

    def search(self, log_probs: np.ndarray, scales: Scales, n_best: int = 1) -> list[Hypothesis]:
        """The best distinct hypotheses for `log_probs` [frames, labels], best first. Too few frames give none."""
        graph, scores = self._graph(scales.lm_scale), self._topology.scores(log_probs, scales)
        # A path gets a boost when it begins a hotword, and must not push the others out of the beam before it fails.
        beam = (self._beam * max(scales.lm_scale, 1) + max(self._boosts.values(), default=0)) / scales.lm_scale
        if (path := best_path(graph, scores, beam, self._max_active)) is None:
            return []
        cost, histories = path.cost, self._grammar.start
        for label in path.outputs:
            correction, histories = self._grammar.follow(histories, label)
            cost += correction
        labels = tuple(label for label in path.outputs if label != self._grammar.backoff)
        costs, width = {labels: cost + self._grammar.finish(histories)}, 0.0
        # No sentence costs less than its cheapest path. So a lattice that reaches from the cheapest path of all to
        # the cost of the last hypothesis has every sentence that could be better. Mostly there is no need for one.
        while width < beam:
            needed = sorted(costs.values())[n_best - 1] - path.cost if len(costs) >= n_best else math.inf
            if needed <= width + _TOLERANCE:
                break
            width = min(needed + _TOLERANCE, max(2 * width, _FIRST_LATTICE_WIDTH), beam)
            found = best_sentences(graph, self._grammar, scores, beam=beam, width=width, count=n_best)
            costs |= {labels: min(cost, costs.get(labels, cost)) for labels, cost in found.items()}
        return [
            Hypothesis(-costs[labels] * scales.lm_scale, tuple(self._words[label - 1] for label in labels))
            for labels in sorted(costs, key=costs.__getitem__)[:n_best]
        ]

    def _graph(self, lm_scale: float) -> kaldifst.StdConstFst:
        """Its costs are in the units of the language model's, so only hotwords make it depend on the scale."""
        gains = {phrase: boost / lm_scale for phrase, boost in self._boosts.items()}
        if self._compiled is None or self._compiled[0] != gains:
            grammar, backoff = self._grammar.fst(), self._grammar.backoff
            pronunciations = dict(enumerate(self._lexicon.words.values(), 1))
            if gains:
                boosts, homophones = boosting(gains, backoff)
                grammar = compose(boosts, grammar)
                pronunciations |= {label: pronunciations[word] for label, word in homophones.items()}
            self._compiled = gains, decoding_graph(self._topology, pronunciations, grammar, backoff)
        return self._compiled[1]


def align(
    topology: Topology, lexicon: Lexicon, words: Sequence[str], log_probs: np.ndarray, scales: Scales
) -> list[WordFrames]:
    """The frames of each word on the best path that says these words."""
    lexicon = _completed(lexicon, topology, words, "words to align")
    chain = make_fst([(at, at + 1, at + 1, at + 1, 0.0) for at in range(len(words))], {len(words): 0.0})
    graph = decoding_graph(topology, {label: lexicon.words[word] for label, word in enumerate(words, 1)}, chain)
    if (path := best_path(graph, topology.scores(log_probs, scales), _ALIGNMENT_BEAM, _ALL_STATES)) is None:
        raise DataError(f"{len(log_probs)} frames are too few for {len(words)} words")
    return topology.word_frames(path.columns)


def with_hotwords(lexicon: Lexicon, topology: Topology, hotwords: Collection[str]) -> Lexicon:
    """The lexicon with all the words of the hotwords. It raises unless the model can say each of its words."""
    lexicon = _completed(lexicon, topology, [word for phrase in hotwords for word in phrase.split()], "hotwords")
    require_units(topology, lexicon)
    return lexicon


def _completed(lexicon: Lexicon, topology: Topology, words: Sequence[str], role: str) -> Lexicon:
    """The lexicon with those of the words that it lacks, as the topology spells them. `role` is for the error."""
    if not (missing := [word for word in dict.fromkeys(words) if word not in lexicon.words]):
        return lexicon
    spelled = topology.spell(missing).words
    if unspoken := [word for word in missing if word not in spelled]:
        cases = [case(unspoken[0]) for case in (str.upper, str.lower)]
        near = [word for word in cases if word in lexicon.words or topology.spell([word]).words]
        advice = f"Did you mean {near[0]!r}?" if near else "Give their pronunciations in a lexicon."
        raise DataError(f"the model can't spell these {role}: {first_few(unspoken, 50)}. {advice}")
    return Lexicon({**lexicon.words, **spelled})
