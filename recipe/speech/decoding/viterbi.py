"""Kaldi's beam searches through a decoding graph, for the best path and for the best word sequences."""

from collections import defaultdict
from typing import NamedTuple

import kaldi_decoder
import kaldifst
import numpy as np

from recipe.speech.decoding.fsts import DELTA, EPSILON, Arc, make_fst
from recipe.speech.decoding.grammar import Grammar

# How often the beam is doubled when all the paths in it end within a word.
_WIDENINGS = 8


class Path(NamedTuple):
    """The input label of each frame, the output labels, and the cost."""

    columns: list[int]
    outputs: list[int]
    cost: float


def best_path(graph: kaldifst.StdConstFst, scores: np.ndarray, beam: float, max_active: int) -> Path | None:
    """The cheapest path for `scores` [frames, columns] that the beam finds. None if there are too few frames."""
    for widening in range(_WIDENINGS + 1 if len(scores) else 0):
        # With a `min_active`, Kaldi prunes nothing in frames that have fewer paths, and CTC's mostly have.
        options = kaldi_decoder.FasterDecoderOptions(
            beam * 2**widening, min(max_active << widening, 2**31 - 1), min_active=0
        )
        decoder = kaldi_decoder.FasterDecoder(graph, options)
        decoder.decode(kaldi_decoder.DecodableCtc(scores))
        if decoder.reached_final():
            _, columns, outputs, weight = kaldifst.get_linear_symbol_sequence(decoder.get_best_path()[1])
            return Path(columns, outputs, weight.value1 + weight.value2)
    return None


def best_sentences(
    graph: kaldifst.StdConstFst, grammar: Grammar, scores: np.ndarray, *, beam: float, width: float, count: int
) -> dict[tuple[int, ...], float]:
    """The `count` cheapest word sequences with their exact costs, from a lattice of the paths within `width`."""
    options = kaldi_decoder.LatticeSimpleDecoderConfig(beam=beam, lattice_beam=width)
    decoder = kaldi_decoder.LatticeSimpleDecoder(graph, options)
    decoder.decode(kaldi_decoder.DecodableCtc(scores))
    if decoder.final_relative_cost() == np.inf:
        return {}
    words = _rescored(decoder.get_raw_lattice()[1], grammar)
    kaldifst.rmepsilon(words)
    distinct = kaldifst.determinize(words, delta=DELTA, weight=str(width))
    paths = map(kaldifst.get_linear_symbol_sequence, kaldifst.lattice_to_nbest(distinct, n=count))
    return {tuple(labels[:-1]): weight.value for _, labels, _, weight in paths}


def _rescored(lattice: kaldifst.Lattice, grammar: Grammar) -> kaldifst.StdVectorFst:
    """The lattice as an acceptor of words, with the n-gram model's own costs in place of the graph's.

    Each sentence ends with one more label, on an arc to state 0, since kaldifst loses a best path that has no arc.
    """
    leaving: dict[int, list[tuple[int, int, float]]] = defaultdict(list)
    for line in str(lattice).splitlines():  # kaldifst has no iterator over a lattice's arcs.
        if len(fields := line.split()) >= 4:
            cost = sum(map(float, fields[4].split(","))) if len(fields) > 4 else 0.0
            leaving[int(fields[0])].append((int(fields[1]), int(fields[3]), cost))
    queue = [(lattice.start, grammar.start)]
    numbers = {queue[0]: 1}
    arcs: list[Arc] = []
    for number, (state, histories) in enumerate(queue, 1):
        if (final := lattice.final(state)).value1 < np.inf:
            cost = final.value1 + final.value2 + grammar.finish(histories)
            arcs.append((number, 0, grammar.backoff, grammar.backoff, cost))
        for target, label, cost in leaving[state]:
            correction, after = grammar.follow(histories, label)
            if numbers.setdefault((target, after), len(queue) + 1) > len(queue):
                queue.append((target, after))
            word = EPSILON if label == grammar.backoff else label
            arcs.append((number, numbers[target, after], word, word, cost + correction))
    return make_fst(arcs, {0: 0.0}, start=1)
