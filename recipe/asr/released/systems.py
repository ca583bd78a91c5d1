"""The first release's steps for models that are written with `nn`. They give bare paths, and keep their job ids."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from recipe.asr.arguments import refuse_settings
from recipe.asr.data import hdf_dataset
from recipe.asr.decoders import Scales, beam_search_config, with_best_scales
from recipe.asr.released.pipeline import SpeechData, recognize, train
from recipe.asr.systems import label_datasets, lm_keys, recognizer_keys
from recipe.base.errors import BoulderError
from recipe.models.networks import MakeLanguageModel, MakeRecognizer, training_net
from recipe.tasks.config import ReturnnConfig
from recipe.tasks.perplexity import PerplexityJob
from recipe.workflow import tk


@dataclass(frozen=True, kw_only=True)
class TrainedLanguageModel:
    """The former `asr.TrainedLm`."""

    model: MakeLanguageModel
    checkpoint: tk.Path


def train_model(
    name: str, model: MakeRecognizer, data: SpeechData, settings: Mapping[str, Any], **options: Any
) -> tk.Path:
    """The former `asr.train`. It gives the checkpoint. `settings` are config keys, and `options` those of `train`."""
    keys = recognizer_keys(training_net, model, data.extern_data)
    return train(name, _config({"train": data.train, "dev": data.dev, **settings}, keys), **options)


def train_language_model(
    name: str, model: MakeLanguageModel, data: SpeechData, settings: Mapping[str, Any], **options: Any
) -> TrainedLanguageModel:
    """The former `asr.train_lm`, with the arguments of `train_model`."""
    texts = label_datasets(data.labels)
    config = _config({**texts, **settings}, lm_keys(model, data.extern_data))
    checkpoint = train(name, config, **options)
    tk.register_output(f"{name}/perplexity.dev", PerplexityJob(texts["dev"], checkpoint, config).out_perplexity)
    return TrainedLanguageModel(model=model, checkpoint=checkpoint)


def recognize_with(
    name: str,
    model: MakeRecognizer,
    checkpoint: tk.Path,
    data: SpeechData,
    *,
    beam_size: int,
    lm: TrainedLanguageModel | None = None,
    scales: Scales | None = None,
    settings: Mapping[str, Any] | None = None,
    **options: Any,
) -> dict[str, tk.Path]:
    """The former `asr.recognize` with a `BeamSearch`, whose arguments it takes. `options` are those of `recognize`."""
    if not isinstance(lm, TrainedLanguageModel | None):
        raise BoulderError(f"lm must be what train_language_model gives, not a {type(lm).__name__}")
    fused = None if lm is None else (lm.model, lm.checkpoint)
    config = beam_search_config(model, data.extern_data, beam_size, fused, settings or {})
    if scales:
        resources = {key: value for key, value in options.items() if key == "device" or key.endswith("_rqmt")}
        dev = hdf_dataset(data.features["dev"]), data.corpus.dev
        config = with_best_scales(name, config, scales, checkpoint, dev, **resources)
    return recognize(name, config, checkpoint, data, **options)


def _config(settings: Mapping[str, Any], network: Mapping[str, Any]) -> ReturnnConfig:
    refuse_settings(settings, network, "comes from the model")
    return ReturnnConfig({**settings, **network})
