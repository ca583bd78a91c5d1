"""Running an exported model on samples, with the code that the pipeline's features and searches use."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from recipe.base.errors import BoulderError, DataError
from recipe.base.files import FilePath
from recipe.base.options import parse_options
from recipe.speech.audio.reading import joined, read_utterance
from recipe.speech.decoding.decoder import LexiconDecoder
from recipe.speech.decoding.options import LexiconOptions, PrefixOptions
from recipe.speech.decoding.prefix import PrefixDecoder
from recipe.speech.decoding.spotting import Spotter
from recipe.speech.frontends.log_mel import LogMel
from recipe.speech.hmm.framing import Framing
from recipe.speech.inference.description import ONNX_FORMAT, Description, read_json
from recipe.speech.inference.forced_alignment import ForcedAlignment, align_words, ctc_spans, timed_words
from recipe.speech.inference.onnx_network import OnnxModel, OnnxNetwork, read_onnx_model
from recipe.speech.lexicons import Lexicon
from recipe.speech.lexicons.spelling import labels_of
from recipe.speech.manifest import Utterance
from recipe.speech.scoring.ctm import TimedWord
from recipe.speech.scoring.hypotheses import paired
from recipe.speech.text import tidy

if TYPE_CHECKING:
    from recipe.speech.inference.engine_network import EngineNetwork

# Full scale is 1. Some programs write 32-bit integer values as floats; beyond those, features would overflow.
MAX_SAMPLE = 2.0**32


class SignalError(BoulderError):
    """The model can't process some samples. The caller catches this, and adds the file that they came from."""


def check_samples(samples: np.ndarray) -> None:
    """Raises a `SignalError` for samples that no recording has, and whose features would not be finite."""
    if np.abs(samples).max(initial=0) > MAX_SAMPLE:
        raise SignalError("it has samples far beyond full scale")


def open_model(folder: FilePath) -> Description:
    """Reads and checks an exported model of either kind."""
    if (stored := read_json(folder := Path(folder)))["format"] == ONNX_FORMAT:
        return read_onnx_model(folder, stored)
    from recipe.speech.inference.folder import read_model

    return read_model(folder)


class ModelRunner:
    """Recognises and aligns mono samples, given at the model's sample rate.

    `hotwords` and `pronunciations` are those of `Transcriber`.
    """

    def __init__(
        self,
        model: Description,
        device: str = "cpu",
        hotwords: Mapping[str, float] | None = None,
        pronunciations: Lexicon | None = None,
    ) -> None:
        if device not in ("cpu", "gpu"):
            raise BoulderError(f"device must be 'cpu' or 'gpu', not {device!r}")
        self.model, self._network = model, _network_of(model, device)
        self._decoder: LexiconDecoder | PrefixDecoder | None = None
        self._spotter: Spotter | None = None
        kind, network = model.decoder.get("kind"), self._network
        if kind == "lexicon":
            options = parse_options(LexiconOptions, model.decoder)
            self._decoder = LexiconDecoder(options, model.vocabulary, hotwords, pronunciations)
            return
        # Hotwords join a search that scores words already. Otherwise they are spotted in its result, if that can be.
        fuses = kind == "fusion" or bool(model.decoder.get("ngram_file") or model.decoder.get("hotwords"))
        if fuses and pronunciations is not None:
            raise BoulderError(f"{model.folder}: takes no pronunciations, since its search spells words by itself")
        if kind == "prefix":
            prefix_options = parse_options(PrefixOptions, model.decoder)
            self._decoder = PrefixDecoder(prefix_options, model.vocabulary, hotwords if fuses else None)
        elif not isinstance(network, OnnxNetwork):
            fuses |= bool(hotwords) and pronunciations is None and network.searches_beyond_ctc
            if fuses:
                network.fuse(hotwords or {})
        if hotwords and not fuses:
            if network.why_no_times is not None:
                raise BoulderError(f"{model.folder}: takes no hotwords without a CTC output: {network.why_no_times}")
            self._spotter = Spotter(model.vocabulary, hotwords, pronunciations)
        elif pronunciations is not None:
            raise BoulderError(f"{model.folder}: has no lexicon, so pronunciations are of use only with hotwords")

    @property
    def has_times(self) -> bool:
        return self._network.why_no_times is None

    @property
    def has_lexicon(self) -> bool:
        return isinstance(self._decoder, LexiconDecoder)

    @property
    def frame_seconds(self) -> float:
        """The duration of a frame of the CTC or HMM output."""
        self.require_times()
        return self._network.subsampling * self.model.features.step_ms / 1000

    def require_times(self) -> None:
        """A model without a CTC or HMM output raises an error that says why."""
        if not self.has_times:
            raise BoulderError(f"{self.model.folder}: can't give word times: {self._network.why_no_times}")

    def recognize(self, batch: Sequence[np.ndarray], *, word_times: bool) -> list[tuple[str, list[TimedWord]]]:
        """For each utterance's samples, the best hypothesis, and with `word_times` its words."""
        needs_frames = word_times or self._decoder is not None or self._spotter is not None
        frames = self.log_probs(batch) if needs_frames else []
        texts = [text for _, text in self._best(batch, frames)]
        if self._spotter is not None:
            texts = list(map(self._spotter.spot, texts, frames))
        if not word_times:
            return [(text, []) for text in texts]
        return [
            (text, self.align(samples, text.split(), log_probs).words if text.split() else [])
            for samples, text, log_probs in zip(batch, texts, frames, strict=True)
        ]

    def scores(self, batch: Sequence[np.ndarray]) -> list[float]:
        """The score of each utterance's best hypothesis."""
        return [score for score, _ in self._best(batch, self.log_probs(batch) if self._decoder else [])]

    def log_probs(self, batch: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The CTC or HMM output for each utterance's samples, as [frames, labels]."""
        for samples in batch:
            check_samples(samples)
        results = self._network.log_probs(batch)
        if any(np.isnan(log_probs).any() for log_probs in results):
            raise SignalError("the model gave NaN")
        return results

    def can_spell(self, word: str) -> bool:
        """Whether `align` knows the labels of this word."""
        if isinstance(self._decoder, LexiconDecoder):
            return self._decoder.knows(word)
        return word in self._spellings or bool(labels_of(word, self.model.vocabulary))

    def align(self, samples: np.ndarray, words: Sequence[str], log_probs: np.ndarray) -> ForcedAlignment:
        """When each of the words was spoken, according to `log_probs`, the model's output for the samples."""
        features, rate, seconds = self.model.features, self.model.features.sample_rate, self.frame_seconds
        if not len(log_probs):
            raise SignalError("the model's CTC output is empty")
        if not isinstance(self._decoder, LexiconDecoder):
            options = {"frame_seconds": seconds, "samples": samples, "sample_rate": rate, "spellings": self._spellings}
            return align_words(words, log_probs, self.model.vocabulary, **options)  # type: ignore[arg-type]
        try:
            found = self._decoder.align(words, log_probs)
        except DataError as error:
            raise SignalError(str(error)) from None
        if self._decoder.options.topology_file is None:
            return timed_words(words, found, log_probs, seconds, ctc_spans(found, seconds, samples, rate))
        window = features.window_ms / 1000 if isinstance(features, LogMel) else seconds
        edges = Framing(seconds, window).boundaries(len(log_probs), len(samples) / rate).round(3)
        spans = [(float(edges[frames[0]]), float(edges[frames[-1] + 1])) for frames, _ in found]
        return timed_words(words, found, log_probs, seconds, spans)

    def align_utterance(self, utterance: Utterance, words: Sequence[str]) -> ForcedAlignment:
        """Like `align`, for an utterance of a corpus. If no words were recognised, its audio is not read."""
        self.require_times()
        if not words:
            return ForcedAlignment([], [])
        samples = joined(read_utterance(utterance, self.model.features.sample_rate))
        try:
            return self.align(samples, words, *self.log_probs([samples]))
        except SignalError as error:
            raise DataError(f"utterance {utterance.id!r}: {error}") from None

    @property
    def _spellings(self) -> Mapping[str, Sequence[int]]:
        return {} if self._spotter is None else self._spotter.spellings

    def _best(self, batch: Sequence[np.ndarray], frames: Sequence[np.ndarray]) -> list[tuple[float, str]]:
        """The score and the text of each utterance's best hypothesis. Only a decoder reads `frames`."""
        if (decoder := self._decoder) is not None:
            beams = [decoder.hypotheses(log_probs, decoder.options.scales) for log_probs in frames]  # type: ignore[arg-type]
        else:
            assert not isinstance(self._network, OnnxNetwork)
            for samples in batch:
                check_samples(samples)
            found = self._network.search(batch)
            if any(np.isnan(score) for beam in found for score, _ in beam):
                raise SignalError("the model gave NaN")
            beams = [[(score, self.model.vocabulary.decode(labels)) for score, labels in beam[:1]] for beam in found]
        return [beam[0] if beam else (-np.inf, "") for beam in beams]


def _network_of(model: Description, device: str) -> "OnnxNetwork | EngineNetwork":
    if isinstance(model, OnnxModel):
        return OnnxNetwork(model, device)
    from recipe.speech.inference.engine_network import EngineNetwork
    from recipe.speech.inference.folder import ExportedModel

    assert isinstance(model, ExportedModel)
    return EngineNetwork(model, device)


def corpus_word_times(
    model: FilePath, search_file: FilePath, manifest: FilePath
) -> Iterator[tuple[str, list[TimedWord]]]:
    """Each utterance's id, and the words that the search recognised in it with their times."""
    runner = ModelRunner(open_model(model))
    for utterance, hypothesis in paired(search_file, manifest):
        yield utterance.id, runner.align_utterance(utterance, tidy(hypothesis).split()).words
