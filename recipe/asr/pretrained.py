"""Pretrained models, and fine-tuning them or a system of one's own."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from math import prod
from typing import Any

from recipe.asr.arguments import refuse_settings, require
from recipe.asr.corpus import Corpus
from recipe.asr.data import Data, prepare, same_frontend
from recipe.asr.hybrid import HybridSystem
from recipe.asr.models import Model, check_model, name_of, options_of
from recipe.asr.systems import INITIAL_WEIGHTS, Searchable, System, recognizer_keys, require_unchanged_model, train
from recipe.asr.tokenizers import Labels
from recipe.asr.training import Training
from recipe.base.errors import ConfigError
from recipe.base.options import check_option
from recipe.models.networks import MakeRecognizer, training_net
from recipe.models.pretrained import read_model
from recipe.models.pretrained.family import Family
from recipe.models.pretrained.source import DESCRIPTIONS, WEIGHTS_INDEX, Source
from recipe.models.recognizer import CtcRecognizer, Recognizer
from recipe.returnn import nn
from recipe.speech.frontends import Frontend
from recipe.tasks.config import ReturnnConfig
from recipe.tasks.pretrained import ImportPretrainedJob, TransferLabelsJob
from recipe.tasks.running import warn
from recipe.workflow import input_path, tk

_HIGHEST_SAFE_RATE = 1e-3
# Any two sizes do, to see which axes of a model's parameters follow the number of labels.
_SOME_LABELS, _MORE_LABELS = 100, 101


@dataclass(frozen=True, kw_only=True)
class Pretrained:
    """A model that was trained elsewhere, as `get_pretrained` gives it. Pass it to `recognize` or to `fine_tune`.

    Attributes:
        name: The last part of its name or folder.
        model: Our module, with the model's sizes.
        frontend: The features that it needs, for `prepare`.
        labels: Its vocabulary, which `prepare` takes as a tokenizer. None if it is an encoder alone.
        checkpoint: Its weights.
        family: What its files say, for `fine_tuning_preset`.
    """

    name: str
    model: partial[Recognizer]
    frontend: Frontend
    labels: Labels | None
    checkpoint: tk.Path
    family: Family = field(repr=False, compare=False)

    @property
    def has_ctc(self) -> bool:
        """Whether its module has a CTC output, which `CtcSearch` and `LexiconSearch` need."""
        return isinstance(self.model.func, type) and issubclass(self.model.func, CtcRecognizer)

    def for_search(self, corpus: Corpus) -> Searchable:
        """The model as it is, for a decoder."""
        if self.labels is None:
            raise ConfigError(f"{self.name} is an encoder without an output layer, so it must be fine-tuned first")
        data = prepare(corpus, frontend=self.frontend, tokenizer=self.labels, on_the_fly=True)
        # An exported model finds the CTC layer for its word times in the network of the training.
        config = ReturnnConfig(recognizer_keys(training_net, self.model, data.extern_data) if self.has_ctc else {})
        return Searchable(name=self.name, model=self.model, data=data, config=config, checkpoint=self.checkpoint)


def get_pretrained(
    name_or_folder: str | os.PathLike[str], *, revision: str | None = None, **options: Any
) -> Pretrained:
    """A wav2vec2, HuBERT, XLS-R or Whisper model in Hugging Face's format. Only its safetensors weights are read.

    Job ids hold the Hub's commit, or the content of the folder's files, so a changed model is never taken for the old.

    Args:
        name_or_folder: A name on the Hugging Face Hub, or a folder with such a model's files.
        revision: A branch, tag or commit on the Hub. With a commit, later loads need no network.
        options: Those of our module, such as `dropout`, wav2vec2's `mask_share`, or Whisper's `language` and `task`.

    Example:
        wav2vec2 = asr.get_pretrained("facebook/wav2vec2-base-960h")
        whisper = asr.get_pretrained("openai/whisper-tiny", language="de")
    """
    source = Source.find(
        check_option("name_or_folder", name_or_folder, str), check_option("revision", revision, str | None)
    )
    family = read_model(source)
    check_model(model := partial(family.model, **options), ("features", "labels"))
    model(nn.FeatureDim("features", family.frontend.dim), nn.FeatureDim("labels", _SOME_LABELS))  # It checks values.
    if source.commit is None:
        listed = filter(None, map(source.file, (*DESCRIPTIONS, WEIGHTS_INDEX)))
        job = ImportPretrainedJob(input_path(source.place, files=[*listed, *source.weight_files()]))
    else:
        job = ImportPretrainedJob(source.place, source.commit)
    name = os.path.basename(source.place)
    return Pretrained(
        name=name,
        model=model,
        frontend=family.frontend,
        labels=None if family.num_labels is None else Labels(family.vocabulary(job.out_tokenizer), family.num_labels),
        checkpoint=job.out_checkpoint,
        family=family,
    )


def fine_tune(
    name: str, start: Pretrained | System, data: Data, training: Training, *, model: MakeRecognizer | None = None
) -> System:
    """Trains on from the weights of a pretrained model or of a system of your own, with a new optimiser.

    If the data has another vocabulary, each label that the model knows keeps its weights, whatever its letter case.

    Args:
        name: The folder below `alias/` and `output/`.
        start: What `get_pretrained` or `train` gave.
        data: What `prepare` gave for `start.frontend`. To keep the vocabulary, its tokenizer is `start.labels`.
        training: The hyperparameters, among them `freeze` and `param_groups`. A pretrained model wants a learning rate
            of about 1e-4.
        model: Another module around the same encoder, such as `Wav2Vec2Attention`. It inherits the options of
            `start`'s model, and its further parameters start at random.

    Example:
        data = asr.prepare(corpus, frontend=wav2vec2.frontend, tokenizer=asr.Characters(), on_the_fly=True)
        training = asr.Training(epochs=3, learning_rate=1e-4, batch_size=320_000, freeze=["encoder.features"])
        system = asr.fine_tune("tuned", wav2vec2, data, training)
    """
    if not isinstance(start, Pretrained):
        require("start", start, System, "what get_pretrained or train gives")
        if isinstance(start, HybridSystem):
            raise ConfigError(f"{start.name!r} is a hybrid system. Align the data with it, and call train_hybrid.")
        require_unchanged_model(start)
    require("data", data, Data, "what prepare gives")
    require("training", training, Training, "a Training(epochs=...)")
    refuse_settings(training.settings, INITIAL_WEIGHTS, "would replace the weights that are to be fine-tuned")
    if not same_frontend(start.frontend, data.frontend):
        raise ConfigError(f"{start.name} needs the front end {start.frontend}, but the data has {data.frontend}")
    if isinstance(start, Pretrained) and training.learning_rate > _HIGHEST_SAFE_RATE:
        warn(f"at learning_rate={training.learning_rate}, {start.name} may lose what it has learned. Try 1e-4.")
    checkpoint = start.checkpoint
    if start.labels is not None and start.labels.vocab != data.labels.vocab:
        axes = _label_axes(start.model, start.frontend)
        checkpoint = TransferLabelsJob(checkpoint, axes, start.labels.vocab, data.labels.vocab).out_checkpoint
    has_new_params = model is not None or start.labels is None
    preload = {"filename": checkpoint, "init_for_train": True, "ignore_missing": has_new_params}
    training = replace(training, settings={**training.settings, "preload_from_files": {"start": preload}})
    return train(name, start.model if model is None else _around_encoder(model, start), data, training)


def _shapes(model: Model, frontend: Frontend, num_labels: int) -> dict[str, list[int]]:
    if isinstance(model, Mapping):
        raise ConfigError("a net dict is fine-tuned as it is: give prepare its labels as the tokenizer, and no model")
    module = model(nn.FeatureDim("features", frontend.dim), nn.FeatureDim("labels", num_labels))
    return {name: [dim.fixed_size for dim in each.dims] for name, each in module.named_parameters().items()}


def _label_axes(model: Model, frontend: Frontend) -> dict[str, int]:
    if getattr(getattr(model, "func", model), "has_fixed_vocabulary", False):
        raise ConfigError(f"{name_of(model, '')} keeps its vocabulary, so give prepare its labels as the tokenizer")
    some, more = (_shapes(model, frontend, count) for count in (_SOME_LABELS, _MORE_LABELS))
    return {name: axis for name, shape in some.items() for axis, size in enumerate(shape) if size != more[name][axis]}


def _around_encoder(model: MakeRecognizer, start: Pretrained | System) -> MakeRecognizer:
    """`model` with those options of `start`'s that it takes. It must have room for most of `start`'s weights."""
    before = _shapes(start.model, start.frontend, _SOME_LABELS)
    require(
        "model",
        bound := model if isinstance(model, partial) or not callable(model) else partial(model),
        partial,
        "a class",
    )
    takes = options_of(bound.func)
    inherited = {key: value for key, value in getattr(start.model, "keywords", {}).items() if key in takes}
    check_model(model := partial(bound, **inherited | bound.keywords), ("features", "labels"))
    after = _shapes(model, start.frontend, _SOME_LABELS)
    for name in sorted(before.keys() & after.keys()):
        if before[name] != after[name]:
            raise ConfigError(
                f"{name} has the shape {before[name]} in {start.name}, but {after[name]} in the new model"
            )
    if 2 * sum(prod(before[name]) for name in before.keys() & after.keys()) < sum(map(prod, before.values())):
        raise ConfigError(
            f"the new model lacks most parameters of {start.name}, such as {min(before.keys() - after.keys())}"
        )
    return model
