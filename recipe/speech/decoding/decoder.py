"""A lexicon search that is set up from its files. Jobs and exported models share it, and so give the same text."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from recipe.returnn.data.vocabulary import Vocabulary
from recipe.speech.decoding.hotwords import checked_hotwords
from recipe.speech.decoding.options import LexiconOptions, Scales
from recipe.speech.decoding.search import GraphSearch, align, with_hotwords
from recipe.speech.decoding.topologies import Ctc, Hmm, Topology, WordFrames
from recipe.speech.hmm.priors import read_priors
from recipe.speech.hmm.topology import read_topology
from recipe.speech.lexicons import Lexicon, read_lexicon
from recipe.speech.ngrams import read_arpa


class LexiconDecoder:
    """Reads the lexicon at once, and the n-gram model only if there is a search.

    Args:
        options: The files and the settings.
        vocabulary: The labels of a CTC model.
        hotwords: Further hotwords, or other boosts for those of the options.
        pronunciations: Further words, or further variants of the lexicon's.
    """

    def __init__(
        self,
        options: LexiconOptions,
        vocabulary: Vocabulary,
        hotwords: Mapping[str, float] | None = None,
        pronunciations: Lexicon | None = None,
    ) -> None:
        self.options, self._hotwords = options, checked_hotwords({**options.hotwords, **(hotwords or {})})
        self._lexicon = read_lexicon(options.lexicon_file)
        self._topology: Topology
        if options.topology_file is None or options.priors_file is None:
            self._topology = Ctc(vocabulary)
        else:
            hmm = read_topology(options.topology_file)
            self._topology = Hmm(hmm, read_priors(options.priors_file, hmm.num_labels), self._lexicon)
        if pronunciations is not None:
            if not set(pronunciations.units) <= self._topology.units.keys():
                pronunciations = pronunciations.without_stress()
            self._lexicon = Lexicon.of([*self._lexicon.entries(), *pronunciations.entries()])
        self._lexicon = with_hotwords(self._lexicon, self._topology, self._hotwords)

    @cached_property
    def graph(self) -> GraphSearch:
        options = self.options
        ngram = None if options.ngram_file is None else read_arpa(options.ngram_file)
        return GraphSearch(
            self._topology,
            self._lexicon,
            ngram,
            hotwords=self._hotwords,
            beam=options.beam,
            max_active=options.max_active,
        )

    def hypotheses(self, log_probs: np.ndarray, scales: Scales, n_best: int = 1) -> list[tuple[float, str]]:
        """The scores and texts of the best sentences for a network's output [frames, labels]."""
        return [(score, " ".join(words)) for score, words in self.graph.search(log_probs, scales, n_best)]

    def knows(self, word: str) -> bool:
        return word in self._lexicon.words

    def align(self, words: Sequence[str], log_probs: np.ndarray) -> list[WordFrames]:
        """The frames of each of the words."""
        return align(self._topology, self._lexicon, words, log_probs, self.options.scales)
