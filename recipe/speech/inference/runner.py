"""Running an exported model on samples, with the code that the pipeline's features and search use."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from recipe.base.errors import BoulderError, DataError
from recipe.base.files import FilePath
from recipe.base.options import parse_options
from recipe.returnn.data.batching import Batch
from recipe.returnn.run.config.options import Config
from recipe.returnn.run.runtime import prepare_environment, start_tensorflow
from recipe.speech.audio.reading import read_utterance
from recipe.speech.decoding.decoder import LexiconDecoder
from recipe.speech.decoding.hotwords import checked_hotwords
from recipe.speech.decoding.options import LexiconOptions
from recipe.speech.decoding.spotting import Spotter
from recipe.speech.fusion.network import searches_beyond_ctc, with_scorer
from recipe.speech.fusion.scorer import WordScorer
from recipe.speech.hmm.alignment import Framing
from recipe.speech.inference.folder import SEARCH_KEYS, ExportedModel, read_model, search_config
from recipe.speech.inference.forced_alignment import ForcedAlignment, align_words, ctc_spans, subsampling, timed_words
from recipe.speech.lexicons import Lexicon
from recipe.speech.manifest import Utterance
from recipe.speech.ngrams import read_arpa
from recipe.speech.scoring.ctm import TimedWord
from recipe.speech.scoring.hypotheses import paired
from recipe.speech.text import tidy

if TYPE_CHECKING:
    from recipe.returnn.backend import Model

# Full scale is 1. Some programs write 32-bit integer values as floats; beyond those, features would overflow.
MAX_SAMPLE = 2.0**32


class SignalError(BoulderError):
    """The model can't process some samples. The caller catches this, and adds the file that they came from."""


def check_samples(samples: np.ndarray) -> None:
    """Raises a `SignalError` for samples that no recording has, and whose features would not be finite."""
    if np.abs(samples).max(initial=0) > MAX_SAMPLE:
        raise SignalError("it has samples far beyond full scale")


class ModelRunner:
    """Recognises and aligns mono samples, given at the model's sample rate. TensorFlow starts at the first use.

    `hotwords` and `pronunciations` are those of `Transcriber`.
    """

    def __init__(
        self,
        model: ExportedModel,
        device: str = "cpu",
        hotwords: Mapping[str, float] | None = None,
        pronunciations: Lexicon | None = None,
    ) -> None:
        if device not in ("cpu", "gpu"):
            raise BoulderError(f"device must be 'cpu' or 'gpu', not {device!r}")
        self.model, self.device = model, device
        self._decoder: LexiconDecoder | None = None
        self._spotter: Spotter | None = None
        self._search, kind = model.search, model.decoder.get("kind")
        if kind == "lexicon":
            options = parse_options(LexiconOptions, model.decoder)
            self._decoder = LexiconDecoder(options, model.vocabulary, hotwords, pronunciations)
        elif kind == "fusion" and pronunciations is not None:
            raise BoulderError(f"{model.folder}: takes no pronunciations, since its search spells words by itself")
        elif kind == "fusion" or (
            hotwords and pronunciations is None and searches_beyond_ctc(model.search.options.network)
        ):
            self._search = _fused_search(model, hotwords or {})
        elif hotwords:
            if model.ctc is None:
                raise BoulderError(f"{model.folder}: takes no hotwords without a CTC output: {model.why_no_times}")
            self._spotter = Spotter(model.vocabulary, hotwords, pronunciations)
        elif pronunciations is not None:
            raise BoulderError(f"{model.folder}: has no lexicon, so pronunciations are of use only with hotwords")

    def text(self, samples: np.ndarray) -> str:
        """The best hypothesis of the model's search."""
        if self._decoder is not None:
            return self._decoder.text(self.log_probs(samples))
        text = self._searched(samples)
        return text if self._spotter is None else self._spotter.spot(text, self.log_probs(samples))

    def align(self, samples: np.ndarray, words: Sequence[str]) -> ForcedAlignment:
        """When each of the words was spoken, according to the model's CTC or HMM output."""
        features, rate = self.model.features, self.model.features.sample_rate
        seconds = subsampling(self.require_times()) * features.step_ms / 1000
        if not len(log_probs := self.log_probs(samples)):
            raise SignalError("the model's CTC output is empty")
        if self._decoder is None:
            spellings = {} if self._spotter is None else self._spotter.spellings
            vocabulary = self.model.vocabulary
            return align_words(
                words,
                log_probs,
                vocabulary,
                frame_seconds=seconds,
                samples=samples,
                sample_rate=rate,
                spellings=spellings,
            )
        try:
            found = self._decoder.align(words, log_probs)
        except DataError as error:
            raise SignalError(str(error)) from None
        if self._decoder.options.topology_file is None:
            return timed_words(words, found, log_probs, seconds, ctc_spans(found, seconds, samples, rate))
        edges = Framing(seconds, features.window_ms / 1000).boundaries(len(log_probs), len(samples) / rate).round(3)
        spans = [(float(edges[frames[0]]), float(edges[frames[-1] + 1])) for frames, _ in found]
        return timed_words(words, found, log_probs, seconds, spans)

    def align_utterance(self, utterance: Utterance, words: Sequence[str]) -> ForcedAlignment:
        """Like `align`, for an utterance of a corpus. If no words were recognised, its audio is not read."""
        self.require_times()
        if not words:
            return ForcedAlignment([], [])
        blocks = read_utterance(utterance, self.model.features.sample_rate)
        try:
            return self.align(np.concatenate([np.zeros(0, np.float32), *blocks]), words)
        except SignalError as error:
            raise DataError(f"utterance {utterance.id!r}: {error}") from None

    def log_probs(self, samples: np.ndarray) -> np.ndarray:
        """The CTC or HMM output, as [frames, labels]."""
        if self._decoder is not None:
            layer = self.model.search.options.search_output_layer
            output = self._searcher.forward(self._batch(self.model.search, samples), [layer])[layer]
            assert output.lengths is not None
            log_probs = output.values[0, : output.lengths[0]]
        else:
            config, aligner = self.require_times(), self._aligner
            from recipe.returnn.run.search.recognition import ctc_log_probs

            (log_probs,) = ctc_log_probs(config, aligner, self._batch(config, samples))
        if np.isnan(log_probs).any():
            raise SignalError("the model gave NaN")
        return log_probs

    def require_times(self) -> Config:
        """The config that computes the CTC or HMM output. A model without one raises an error that says why."""
        if self.model.ctc is None:
            raise BoulderError(f"{self.model.folder}: can't give word times: {self.model.why_no_times}")
        return self.model.ctc

    def _searched(self, samples: np.ndarray) -> str:
        searcher = self._searcher
        from recipe.returnn.run.search.recognition import hypotheses

        (beam,) = hypotheses(self._search, searcher, self._batch(self._search, samples))
        if any(np.isnan(score) for score, _ in beam):
            raise SignalError("the model gave NaN")
        return self.model.vocabulary.decode(beam[0].labels) if beam else ""

    @cached_property
    def _searcher(self) -> "Model":
        return self._loaded(self._search)

    @cached_property
    def _aligner(self) -> "Model":
        return self._loaded(self.require_times())

    def _loaded(self, config: Config) -> "Model":
        prepare_environment()
        start_tensorflow(self.device)
        from recipe.returnn.backend import Model

        model = Model(config.network, precision=config.options.precision)
        model.set_params({name: self.model.params[name] for name in config.network.params})
        return model

    def _batch(self, config: Config, samples: np.ndarray) -> Batch:
        check_samples(samples)
        features = self.model.features.extract(samples)
        (key,) = config.network.required_inputs([config.options.search_output_layer])
        return {key: (features[None], np.array([len(features)], np.int32))}


def _fused_search(model: ExportedModel, hotwords: Mapping[str, float]) -> Config:
    """The model's search with the n-gram and the hotwords that it stores, and with these further hotwords."""
    ngram = read_arpa(file) if (file := model.decoder.get("ngram_file")) else None
    scorer = WordScorer(model.vocabulary, ngram, {**checked_hotwords(model.decoder.get("hotwords", {})), **hotwords})
    keys = {key: getattr(model.search.options, key) for key in SEARCH_KEYS}
    return search_config(keys | {"network": with_scorer(keys["network"], lambda: scorer, has_ngram=ngram is not None)})


def corpus_word_times(
    model: FilePath, search_file: FilePath, manifest: FilePath
) -> Iterator[tuple[str, list[TimedWord]]]:
    """Each utterance's id, and the words that the search recognised in it with their times."""
    runner = ModelRunner(read_model(model))
    for utterance, hypothesis in paired(search_file, manifest):
        yield utterance.id, runner.align_utterance(utterance, tidy(hypothesis).split()).words
