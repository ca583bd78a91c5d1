"""The pipeline's steps for models that are written with `nn`."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from recipe.asr.released.pipeline import SpeechData, hdf_dataset, recognize, train
from recipe.base.errors import BoulderError
from recipe.models.networks import (
    LM_NAME,
    MakeLanguageModel,
    MakeRecognizer,
    language_model_net,
    search_net,
    training_net,
)
from recipe.returnn import nn
from recipe.returnn.identity.late_dims import with_late_dim
from recipe.tasks.config import ReturnnConfig
from recipe.tasks.perplexity import PerplexityJob
from recipe.tasks.scales import PickScalesJob, with_scales
from recipe.workflow import tk


@dataclass(frozen=True, kw_only=True)
class TrainedLanguageModel:
    model: MakeLanguageModel
    checkpoint: tk.Path


def train_model(
    name: str, model: MakeRecognizer, data: SpeechData, settings: Mapping[str, Any], **options: Any
) -> tk.Path:
    """Gives the checkpoint. `settings` are config keys, such as the optimiser's, and `options` those of `train`."""
    network = _network_keys(partial(training_net, model, _features(data)), data)
    return train(name, _config({"train": data.train, "dev": data.dev, **settings}, network), **options)


def train_language_model(
    name: str, model: MakeLanguageModel, data: SpeechData, settings: Mapping[str, Any], **options: Any
) -> TrainedLanguageModel:
    """Like `train_model`, on the transcripts unless `settings` has `train`. Asks for `output/NAME/perplexity.dev`."""
    texts = {
        "train": hdf_dataset(data.labels["train"]) | {"seq_ordering": "random"},
        "dev": hdf_dataset(data.labels["dev"]),
    }
    config = _config({**texts, **settings}, _network_keys(partial(language_model_net, model), data))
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
    scales: Mapping[str, float | Sequence[float]] | None = None,
    settings: Mapping[str, Any] | None = None,
    **options: Any,
) -> dict[str, tk.Path]:
    """`recognize`, with the model's own search. `settings` are further config keys, such as `batch_size`.

    `scales` has values for `lm_scale`, `label_bonus` or `ctc_scale`. Of a list, the best on the dev set is taken.
    """
    if not isinstance(lm, TrainedLanguageModel | None):
        raise BoulderError(f"lm must be what train_language_model gives, not a {type(lm).__name__}")
    if "beam_size" in (settings or {}):
        raise BoulderError("settings cannot have 'beam_size', which is an argument of its own")
    build = partial(search_net, model, _features(data), beam_size=beam_size, lm=lm.model if lm else None)
    preload = {"preload_from_files": {"lm": {"filename": lm.checkpoint, "prefix": f"{LM_NAME}."}}} if lm else {}
    config = _config(settings or {}, preload | _network_keys(build, data))
    candidates = {key: values for key, values in (scales or {}).items() if isinstance(values, Collection)}
    config = with_scales(config, {key: value for key, value in (scales or {}).items() if key not in candidates})
    if candidates:
        resources = {key: value for key, value in options.items() if key == "device" or key.endswith("_rqmt")}
        dev = hdf_dataset(data.features["dev"])
        picking = PickScalesJob(dev, data.corpus.dev, checkpoint, config, candidates, **resources)
        tk.register_output(f"{name}/scales.json", picking.add_alias(f"{name}/scales").out_table)
        config = with_scales(config, picking.out_scales)
    return recognize(name, config, checkpoint, data, **options)


def _config(settings: Mapping[str, Any], own_keys: Mapping[str, Any]) -> ReturnnConfig:
    if taken := sorted(settings.keys() & own_keys.keys()):
        raise BoulderError(f"settings cannot have {taken[0]!r}, which comes from the model")
    return ReturnnConfig({**settings, **own_keys})


def _features(data: SpeechData) -> nn.Dim:
    return nn.FeatureDim("features", data.extern_data["data"]["dim"])


def _network_keys(build: Callable[[nn.Dim], nn.Net], data: SpeechData) -> dict[str, Any]:
    classes = data.extern_data["classes"]
    keys = with_late_dim(lambda labels: build(labels).config, classes["dim"], name="labels")
    if "classes" in keys["extern_data"]:
        keys["extern_data"]["classes"]["vocab"] = classes["vocab"]
    return keys
