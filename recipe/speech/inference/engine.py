"""Running an exported model on samples, with the code that the pipeline's features and search use."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from recipe.base.errors import BoulderError
from recipe.returnn.data.batching import Batch
from recipe.returnn.run.config.options import Config
from recipe.returnn.run.runtime import prepare_environment, start_tensorflow
from recipe.speech.inference.alignment import Alignment, align_words, subsampling
from recipe.speech.inference.folder import ExportedModel

if TYPE_CHECKING:
    from recipe.returnn.backend import Model


class SignalError(BoulderError):
    """The model can't make anything of some samples. Only the caller knows which file they came from."""


class Engine:
    """Samples are mono, at the rate of the model's features. TensorFlow starts when the first ones come."""

    def __init__(self, model: ExportedModel, device: str = "cpu") -> None:
        if device not in ("cpu", "gpu"):
            raise BoulderError(f"device must be 'cpu' or 'gpu', not {device!r}")
        self.model, self.device = model, device

    def text(self, samples: np.ndarray) -> str:
        searcher = self._searcher
        from recipe.returnn.run.search.recognition import hypotheses

        (beam,) = hypotheses(self.model.search, searcher, self._batch(self.model.search, samples))
        if any(np.isnan(score) for score, _ in beam):
            raise SignalError("the model gave NaN")
        return self.model.vocabulary.decode(beam[0].labels) if beam else ""

    def align(self, samples: np.ndarray, words: Sequence[str]) -> Alignment:
        config, aligner, features = self.require_times(), self._aligner, self.model.features
        from recipe.returnn.run.search.recognition import ctc_log_probs

        (log_probs,) = ctc_log_probs(config, aligner, self._batch(config, samples))
        if np.isnan(log_probs).any() or not len(log_probs):
            raise SignalError("the model's CTC output is empty or has NaN")
        return align_words(
            words,
            log_probs,
            self.model.vocabulary,
            frame_seconds=subsampling(config) * features.step_ms / 1000,
            samples=samples,
            sample_rate=features.sample_rate,
        )

    def require_times(self) -> Config:
        if self.model.ctc is None:
            raise BoulderError(f"{self.model.folder}: can't give word times: {self.model.why_no_times}")
        return self.model.ctc

    @cached_property
    def _searcher(self) -> "Model":
        return self._loaded(self.model.search)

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
        with np.errstate(all="ignore"):
            features = self.model.features.extract(samples)
        if not np.isfinite(features).all():
            raise SignalError("it has samples far beyond full scale")
        (key,) = config.network.required_inputs([config.options.search_output_layer])
        return {key: (features[None], np.array([len(features)], np.int32))}
