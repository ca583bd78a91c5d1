"""Hotwords for a search that has none: word spotting in a CTC output, along the words that the search found."""

from collections.abc import Mapping
from itertools import count, pairwise

import numpy as np

from recipe.returnn.data.vocabulary import Vocabulary
from recipe.speech.decoding.fsts import EPSILON, Arc, make_fst
from recipe.speech.decoding.graphs import decoding_graph
from recipe.speech.decoding.options import Scales
from recipe.speech.decoding.search import with_hotwords
from recipe.speech.decoding.topologies import Ctc
from recipe.speech.decoding.viterbi import best_path
from recipe.speech.lexicons import Lexicon, Pronunciation
from recipe.speech.lexicons.spelling import searched_labels

_BEAM, _MAX_ACTIVE = 50.0, 20_000


class Spotter:
    """Puts hotwords in the place of any stretch of a hypothesis, wherever that raises CTC's score plus the boosts.

    Args:
        vocabulary: The labels of the CTC output.
        hotwords: The boost of each word or phrase.
        pronunciations: Spellings in labels, for words that are not to be spelled as the tokenizer does.

    Attributes:
        spellings: The labels of each word of the hotwords.
    """

    def __init__(
        self, vocabulary: Vocabulary, hotwords: Mapping[str, float], pronunciations: Lexicon | None = None
    ) -> None:
        self._vocabulary, self._topology, self._hotwords = vocabulary, Ctc(vocabulary), hotwords
        self._lexicon = with_hotwords(pronunciations or Lexicon({}), self._topology, hotwords)
        units = self._topology.units
        self.spellings = {word: [units[unit] for unit in each[0].units] for word, each in self._lexicon.words.items()}

    def spot(self, text: str, log_probs: np.ndarray) -> str:
        """The text with the hotwords that `log_probs` [frames, labels + blank] supports."""
        words = text.split()
        variants = {**{word: (self._as_searched(word),) for word in words}, **self._lexicon.words}
        known = list(variants)
        labels = {word: label for label, word in enumerate(known, 1)}
        # State 2i is before word i. State 2i + 1 is there too, but just after a hotword, which may cover the word.
        arcs: list[Arc] = [(2 * at, 2 * at + 2, labels[word], labels[word], 0.0) for at, word in enumerate(words)]
        arcs += [(2 * at + 1, 2 * at + 3, EPSILON, EPSILON, 0.0) for at in range(len(words))]
        unused = count(2 * len(words) + 2)
        for state in range(0, 2 * len(words) + 1, 2):
            arcs.append((state + 1, state, EPSILON, EPSILON, 0.0))
            for phrase, boost in self._hotwords.items():
                own = [labels[word] for word in phrase.split()]
                steps = pairwise([state, *(next(unused) for _ in own[1:]), state + 1])
                arcs += [(*step, label, label, -boost / len(own)) for step, label in zip(steps, own, strict=True)]
        grammar = make_fst(arcs, {2 * len(words): 0.0})
        graph = decoding_graph(self._topology, dict(enumerate(variants.values(), 1)), grammar)
        beam = _BEAM + max(self._hotwords.values())
        path = best_path(graph, self._topology.scores(log_probs, Scales()), beam, _MAX_ACTIVE)
        spotted = words if path is None else [known[label - 1] for label in path.outputs]
        return text if spotted == words else " ".join(spotted)

    def _as_searched(self, word: str) -> Pronunciation:
        labels = searched_labels(word, self._vocabulary)
        return Pronunciation(tuple(self._vocabulary.labels[label] for label in labels))
