"""Choices that suit a corpus's size, for a first recogniser that is trained from scratch."""

import sys
from dataclasses import dataclass
from functools import partial

from recipe.asr.arguments import require
from recipe.asr.corpus import Corpus
from recipe.asr.models import Model, name_of
from recipe.models.convolutional import ConvCtc
from recipe.speech.frontends.log_mel import LogMel

LARGE_CORPUS = 5000  # training utterances
_NINE_SPEEDS = (0.86, 0.895, 0.93, 0.965, 1.0, 1.035, 1.07, 1.105, 1.14)
_MASKS = {"time_masks": 2, "time_mask_size": 10, "feature_masks": 2, "feature_mask_size": 8, "start_step": 500}
_SMALL = partial(ConvCtc, num_layers=5, dim=192, dropout=0.15, strides=(2, 3), spec_augment=_MASKS, level_norm=True)
_LARGE = partial(_SMALL, num_layers=10, dim=384, dropout=0.1)


@dataclass(frozen=True, kw_only=True)
class Preset:
    """What `preset_for` chose.

    Attributes:
        model: For `train`.
        epochs: For `Training`.
        frontend: For `prepare`.
        speeds: Likewise.
    """

    model: Model
    epochs: int
    frontend: LogMel
    speeds: tuple[float, ...]

    def __str__(self) -> str:
        options = getattr(self.model, "keywords", {})
        sizes = ", ".join(f"{key}={options[key]}" for key in ("num_layers", "dim") if key in options)
        model = name_of(self.model, "a net dict") + (f"({sizes})" if sizes else "")
        speeds = f"{len(self.speeds)} speeds" if len(self.speeds) > 1 else "no speed perturbation"
        features = f"{self.frontend.dim} log-mel bins with normalization={self.frontend.normalization!r}"
        return f"{model}, {self.epochs} epochs, {speeds}, {features}"


def preset_for(corpus: Corpus, *, model: Model | None = None, epochs: int | None = None) -> Preset:
    """A model, its features, epochs and speeds that suit the size of a corpus. It prints what it chose.

    Args:
        corpus: What `get_corpus` gave.
        model: A model of your own, which is then taken as it is at any size of corpus.
        epochs: Likewise.
    """
    require("corpus", corpus, Corpus, "what get_corpus gives")
    is_large = corpus.num_train >= LARGE_CORPUS
    # Little speech goes further at many speeds, and needs more passes. The synthetic corpus varies in speed already.
    speeds = (0.9, 1.0, 1.1) if is_large else (1.0,) if corpus.synthetic else _NINE_SPEEDS
    if epochs is None:
        epochs = 15 if corpus.synthetic else min(max(10_000 // max(corpus.num_train, 1), 12), 36)
    model = model or (_LARGE if is_large else _SMALL)
    # A model with `level_norm` normalises its input itself, which keeps more of a short utterance.
    frontend = LogMel(40, normalization="none" if getattr(model, "keywords", {}).get("level_norm") else "utterance")
    preset = Preset(model=model, epochs=epochs, frontend=frontend, speeds=speeds)
    print(f"Preset for {corpus.name} ({corpus.num_train:,} training utterances): {preset}", file=sys.stderr)
    return preset
