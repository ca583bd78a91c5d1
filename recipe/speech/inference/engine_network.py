"""An exported model's networks, run by the engine. TensorFlow starts at their first use."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from recipe.base.errors import BoulderError
from recipe.returnn.data.batching import Batch, padded
from recipe.returnn.run.config.options import Config
from recipe.returnn.run.runtime import prepare_environment, start_tensorflow
from recipe.returnn.run.search.ctc import Hypothesis
from recipe.speech.decoding.hotwords import checked_hotwords
from recipe.speech.fusion.network import searches_beyond_ctc, with_scorer
from recipe.speech.fusion.scorer import WordScorer
from recipe.speech.inference.description import reads_frames
from recipe.speech.inference.folder import SEARCH_KEYS, ExportedModel, search_config, subsampling
from recipe.speech.ngrams import read_arpa

if TYPE_CHECKING:
    from recipe.returnn.backend import Model


class EngineNetwork:
    """Computes log-probabilities, or does the whole search, for the samples of several utterances at once."""

    def __init__(self, model: ExportedModel, device: str) -> None:
        self._model, self._device, self._search = model, device, model.search
        self.why_no_times = model.why_no_times if model.ctc is None else None

    @property
    def subsampling(self) -> float:
        return subsampling(self._frames_config)

    @property
    def searches_beyond_ctc(self) -> bool:
        return searches_beyond_ctc(self._model.search.options.network)

    def fuse(self, hotwords: Mapping[str, float]) -> None:
        """Adds the n-gram and the hotwords that the model stores to its search, and these further hotwords."""
        model = self._model
        ngram = read_arpa(file) if (file := model.decoder.get("ngram_file")) else None
        scorer = WordScorer(
            model.vocabulary, ngram, {**checked_hotwords(model.decoder.get("hotwords", {})), **hotwords}
        )
        keys = {key: getattr(model.search.options, key) for key in SEARCH_KEYS}
        network = with_scorer(keys["network"], lambda: scorer, has_ngram=ngram is not None)
        self._search = search_config(keys | {"network": network})

    def search(self, utterances: Sequence[np.ndarray]) -> list[list[Hypothesis]]:
        """The hypotheses of each utterance, best first."""
        searcher = self._searcher
        from recipe.returnn.run.search.recognition import hypotheses

        return list(hypotheses(self._search, searcher, self._batch(self._search, utterances)))

    def log_probs(self, utterances: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The CTC or HMM output of each utterance, as [frames, labels]."""
        if reads_frames(self._model.decoder):
            layer = self._search.options.search_output_layer
            output = self._searcher.forward(self._batch(self._search, utterances), [layer])[layer]
            assert output.lengths is not None
            return [values[:length] for values, length in zip(output.values, output.lengths, strict=True)]
        config, aligner = self._frames_config, self._aligner
        from recipe.returnn.run.search.recognition import ctc_log_probs

        return list(ctc_log_probs(config, aligner, self._batch(config, utterances)))

    @property
    def _frames_config(self) -> Config:
        if self._model.ctc is None:
            raise BoulderError(f"{self._model.folder}: has no CTC output: {self._model.why_no_times}")
        return self._model.ctc

    @cached_property
    def _searcher(self) -> "Model":
        return self._loaded(self._search)

    @cached_property
    def _aligner(self) -> "Model":
        return self._loaded(self._frames_config)

    def _loaded(self, config: Config) -> "Model":
        prepare_environment()
        start_tensorflow(self._device)
        from recipe.returnn.backend import Model

        model = Model(config.network, precision=config.options.precision)
        model.set_params({name: self._model.params[name] for name in config.network.params})
        return model

    def _batch(self, config: Config, utterances: Sequence[np.ndarray]) -> Batch:
        (key,) = config.network.required_inputs([config.options.search_output_layer])
        return {key: padded([self._model.features.extract(samples) for samples in utterances])}
