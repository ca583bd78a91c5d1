"""Choices that suit a corpus's size and the machine, for a first recogniser from scratch or from a pretrained model."""

import math
import sys
from dataclasses import dataclass, replace
from functools import partial

from recipe.asr.arguments import require
from recipe.asr.corpus import Corpus
from recipe.asr.decoders import BeamSearch
from recipe.asr.frame_searches import CtcSearch
from recipe.asr.models import Model, name_of
from recipe.asr.pretrained import Pretrained
from recipe.asr.resources import Resources
from recipe.asr.tokenizers import Bpe, Characters, Tokenizer
from recipe.asr.training import Training
from recipe.base.errors import ConfigError
from recipe.base.options import Positive, check_option
from recipe.models.convolutional import ConvCtc
from recipe.models.recognizer import CtcRecognizer
from recipe.speech.audio.augmentation_options import Augmentation
from recipe.speech.frontends.log_mel import LogMel
from recipe.tasks.running import choose_device

MEDIUM_CORPUS, LARGE_CORPUS = 1500, 5000  # training utterances
_LITTLE_SPEECH = 50_000
_NINE_SPEEDS = (0.86, 0.895, 0.93, 0.965, 1.0, 1.035, 1.07, 1.105, 1.14)
_MASKS = {"time_masks": 2, "time_mask_size": 10, "feature_masks": 2, "feature_mask_size": 8, "start_step": 500}
_SMALL = partial(ConvCtc, num_layers=5, dim=192, dropout=0.15, strides=(2, 3), spec_augment=_MASKS, level_norm=True)
_FEWER_MASKS = _MASKS | {"time_masks": 1, "feature_masks": 1}
_MEDIUM = partial(_SMALL, dim=160, kernel_size=5, dropout=0.1, strides=(2, 2), spec_augment=_FEWER_MASKS)
_LARGE = partial(_SMALL, num_layers=10, dim=384, dropout=0.1)
_CPU_FLOPS, _SECONDS_OF_ANY_STEP = 120e9, 0.05
_CPU_EPOCHS = 3  # Each ends with a checkpoint and a point of the learning curve.


@dataclass(frozen=True, kw_only=True)
class Preset:
    """What `preset_for` chose.

    Attributes:
        model: For `train`.
        epochs: For `Training`.
        frontend: For `prepare`.
        tokenizer: Likewise.
        speeds: Likewise.
        decoder: The class of the search: `CtcSearch` where that does what the model's own `BeamSearch` would, faster.
        beam_size: For that search.
        is_little_speech: Whether the corpus is real speech, and so small that fine-tuning would be the better way.
    """

    model: Model
    epochs: int
    frontend: LogMel
    tokenizer: Tokenizer
    speeds: tuple[float, ...]
    decoder: type[BeamSearch | CtcSearch]
    beam_size: int
    is_little_speech: bool

    def __str__(self) -> str:
        options = getattr(self.model, "keywords", {})
        sizes = ", ".join(f"{key}={options[key]}" for key in ("num_layers", "dim") if key in options)
        model = name_of(self.model, "a net dict") + (f"({sizes})" if sizes else "")
        speeds = f"{len(self.speeds)} speeds" if len(self.speeds) > 1 else "no speed perturbation"
        features = f"{self.frontend.dim} log-mel bins with normalization={self.frontend.normalization!r}"
        return f"{model}, {self.epochs} epochs, {speeds}, {features}" + ", characters" * isinstance(
            self.tokenizer, Characters
        )


def preset_for(corpus: Corpus, *, model: Model | None = None, epochs: int | None = None) -> Preset:
    """A model, its features, labels, epochs and speeds that suit the size of a corpus. It prints what it chose.

    Args:
        corpus: What `get_corpus` gave.
        model: A model of your own, which is then taken as it is at any size of corpus.
        epochs: Likewise.
    """
    require("corpus", corpus, Corpus, "what get_corpus gives")
    is_large = corpus.num_train >= LARGE_CORPUS
    # A few hours of speech have too many words to learn subwords, and too few repeats of each. Another model than ours
    # may have too few frames for characters.
    is_medium = MEDIUM_CORPUS <= corpus.num_train < LARGE_CORPUS and not corpus.synthetic and model is None
    # Little speech goes further at many speeds, and needs more passes. The synthetic corpus varies in speed already.
    speeds = (0.9, 1.0, 1.1) if is_large or is_medium else (1.0,) if corpus.synthetic else _NINE_SPEEDS
    if epochs is None:
        epochs = 15 if corpus.synthetic else 20 if is_medium else min(max(10_000 // max(corpus.num_train, 1), 12), 36)
    model, tokenizer = (
        model or (_LARGE if is_large else _MEDIUM if is_medium else _SMALL),
        Characters() if is_medium else Bpe(500),
    )
    # A model with `level_norm` normalises its input itself, which keeps more of a short utterance.
    frontend = LogMel(40, normalization="none" if getattr(model, "keywords", {}).get("level_norm") else "utterance")
    searches_by_ctc = getattr(getattr(model, "func", model), "search", None) is CtcRecognizer.search
    preset = Preset(
        model=model,
        epochs=epochs,
        frontend=frontend,
        tokenizer=tokenizer,
        speeds=speeds,
        decoder=CtcSearch if searches_by_ctc else BeamSearch,
        beam_size=32 if is_medium else 8,  # A word takes more steps in characters, and each step is cheaper.
        is_little_speech=not corpus.synthetic and corpus.num_train < _LITTLE_SPEECH,
    )
    print(f"Preset for {corpus.name} ({corpus.num_train:,} training utterances): {preset}", file=sys.stderr)
    return preset


@dataclass(frozen=True, kw_only=True)
class FineTuningPreset:
    """What `fine_tuning_preset` chose.

    Attributes:
        tokenizer: For `prepare`.
        augmentation: Likewise.
        training: For `fine_tune`.
    """

    tokenizer: Tokenizer
    augmentation: Augmentation
    training: Training


def fine_tuning_preset(corpus: Corpus, pretrained: Pretrained, *, minutes: float | None = None) -> FineTuningPreset:
    """Hyperparameters that fit fine-tuning to the machine: a time budget on a CPU, and whole epochs on a GPU.

    The budget becomes a number of steps by the model's size and a fixed speed, that of two cores of a 2021 server. So
    job ids and results don't depend on the CPU, and a faster one is done sooner. It prints what it chose.

    Args:
        corpus: What `get_corpus` gave.
        pretrained: What `get_pretrained` gave.
        minutes: The budget for the training on a CPU. By default it is a minute for 75 utterances, from 2 to 60.
    """
    require("corpus", corpus, Corpus, "what get_corpus gives")
    require("pretrained", pretrained, Pretrained, "what get_pretrained gives")
    minutes, family = check_option("minutes", minutes, Positive | None), pretrained.family
    training = Training(
        epochs=_CPU_EPOCHS,
        learning_rate=family.learning_rate,
        warmup=0.1,
        weight_decay=0.01,
        batch_size=family.batch_size,
        freeze=family.frozen,
        keep_best=0,
        resources=Resources(memory=8),
    )
    if choose_device(None) == "gpu":
        if minutes is not None:
            raise ConfigError("minutes is a budget for a CPU. On a GPU, the preset trains whole epochs.")
        epochs = min(max(50_000 // max(corpus.num_train, 1), 3), 30)
        training = replace(
            training,
            epochs=epochs,
            average_last=1,
            batch_size=4 * family.batch_size,
            buckets=8,
            resources=Resources(cpus=4, memory=16, hours=12),
        )
        work = f"{epochs} epochs on a GPU"
    else:
        minutes = minutes or min(max(corpus.num_train // 75, 2), 60)
        steps = math.ceil(60 * minutes / _CPU_EPOCHS / (family.step_flops / _CPU_FLOPS + _SECONDS_OF_ANY_STEP))
        training = replace(training, steps_per_epoch=steps, settings={"eval_steps_per_epoch": max(steps // 20, 1)})
        work = f"a budget of {minutes:g} minutes on 2 cores, which is {_CPU_EPOCHS * steps:,} steps"
    # With characters of its own, a CTC model learns any script and letter case, and keeps those that it knows.
    tokenizer = Characters() if pretrained.has_ctc or pretrained.labels is None else pretrained.labels
    # Slowed down, an utterance might no longer fit into Whisper's 30 s.
    augmentation = Augmentation(speed=(0.9 if pretrained.has_ctc else 1.0, 1.1))
    print(f"Preset for {corpus.name} and {pretrained.name}: {work}", file=sys.stderr)
    return FineTuningPreset(tokenizer=tokenizer, augmentation=augmentation, training=training)
