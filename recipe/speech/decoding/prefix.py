"""The search of a CTC output that needs no lexicon. Jobs and exported models share it, and so give the same text."""

from collections.abc import Mapping
from dataclasses import astuple

import numpy as np

from recipe.returnn.data.vocabulary import Vocabulary
from recipe.returnn.run.search.ctc import greedy_search, prefix_beam_search
from recipe.speech.decoding.hotwords import checked_hotwords
from recipe.speech.decoding.options import PrefixOptions
from recipe.speech.fusion.network import NgramScales
from recipe.speech.fusion.scorer import WordScorer
from recipe.speech.ngrams import read_arpa
from recipe.speech.text import tidy


class PrefixDecoder:
    """Prefix beam search, with any n-gram and hotwords fused into it, or greedy decoding.

    Args:
        options: The files and the settings.
        vocabulary: The model's labels.
        hotwords: Further hotwords, or other boosts for those of the options.
    """

    def __init__(
        self, options: PrefixOptions, vocabulary: Vocabulary, hotwords: Mapping[str, float] | None = None
    ) -> None:
        self.options, self._vocabulary = options, vocabulary
        hotwords = checked_hotwords({**options.hotwords, **(hotwords or {})})
        ngram = None if options.ngram_file is None else read_arpa(options.ngram_file)
        self._scorer = WordScorer(vocabulary, ngram, hotwords) if ngram is not None or hotwords else None

    def hypotheses(self, log_probs: np.ndarray, scales: NgramScales, n_best: int = 1) -> list[tuple[float, str]]:
        """The scores and texts of the best label sequences for a network's output [frames, labels + 1]."""
        if self.options.beam_size is None:
            found = [greedy_search(log_probs)]
        else:
            found = prefix_beam_search(log_probs, self.options.beam_size, self._scorer, astuple(scales))
        return [(score, tidy(self._vocabulary.decode(labels))) for score, labels in found[:n_best]]
