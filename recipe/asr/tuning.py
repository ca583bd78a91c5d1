"""Choices that are made on the dev set: the best epoch, and sweeps over hyperparameters."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields, is_dataclass, replace
from functools import partial
from itertools import product
from typing import Any

from recipe.asr.arguments import request_output, require, require_name
from recipe.asr.corpus import Corpus
from recipe.asr.data import Data
from recipe.asr.decoders import Decoder
from recipe.asr.models import Model, check_model
from recipe.asr.recognition import Recognition, recognize
from recipe.asr.reporting import report
from recipe.asr.resources import Resources
from recipe.asr.systems import System, train
from recipe.asr.training import Training
from recipe.base.errors import ConfigError
from recipe.base.options import Count, check_option
from recipe.tasks.selection import PickCheckpointJob

MAX_SWEEP = 1000


def pick_best_epoch(
    system: System,
    data: Data | Corpus,
    decoder: Decoder,
    *,
    epochs: Iterable[int] | None = None,
    name: str | None = None,
    resources: Resources | None = None,
) -> System:
    """The system with the checkpoint whose WER on the dev set is lowest. `output/NAME/epochs.json` has them all.

    Args:
        system: What `train` gave.
        data: What `prepare` gave, or any corpus.
        decoder: How to decode the dev set, once for each epoch.
        epochs: The epochs to try. By default they are all that the training keeps.
        name: The name of the result, and its folder below `alias/` and `output/`. By default it is the system's.
        resources: What each search asks for.

    Example:
        best = asr.pick_best_epoch(system, data, asr.BeamSearch(1), epochs=range(8, 13))
    """
    require("system", system, System, "what train gives")
    require_name(name := system.name if name is None else name)
    epochs = system.checkpoints if epochs is None else epochs
    require("epochs", epochs, Iterable, "a list of epochs")
    checkpoints, scores = {}, {}
    for epoch in sorted(set(check_option("epochs", list(epochs), list[Count]))):
        try:
            checkpoints[epoch] = system.checkpoints[epoch]
        except KeyError:
            raise ConfigError(f"{system.name!r} has no epoch {epoch!r}, only {list(system.checkpoints)}") from None
        candidate = replace(system, name=f"{name}/epoch{epoch}", checkpoint=checkpoints[epoch])
        dev = recognize(candidate, data, decoder, splits=["dev"], export=False, resources=resources)
        scores[epoch] = dev.scores["dev"]
    job = PickCheckpointJob(checkpoints, scores).add_alias(f"{name}/best-epoch")
    request_output(name, "epochs.json", job.out_table)
    return replace(system, name=name, checkpoint=job.out_checkpoint, is_picked=True)


def sweep(
    name: str,
    model: Model,
    data: Data,
    training: Training,
    decoder: Decoder,
    grid: Mapping[str, Sequence[object]],
    *,
    splits: Sequence[str] = ("dev",),
    resources: Resources | None = None,
) -> list[Recognition]:
    """A grid search: trains and decodes with every combination of values, and reports them under `output/NAME/`.

    Combinations that differ only in the decoder share one training.

    Args:
        name: The folder below `alias/` and `output/`. Each combination is in one below it, such as `dim=128,seed=1`.
        model: As for `train`.
        data: What `prepare` gave.
        training: The hyperparameters that the grid doesn't vary.
        decoder: Likewise.
        grid: The values to try for arguments of `Training`, of the decoder or of the model, looked up in that order.
        splits: The sets to decode. The test set is left out, since it must not take part in the choice.
        resources: What each search asks for.

    Example:
        asr.sweep("sizes", model, data, training, asr.BeamSearch(8), {"dim": [128, 256], "learning_rate": [1e-3, 3e-3]})
    """
    require("training", training, Training, "a Training(epochs=...)")
    require("decoder", decoder, Decoder, "a decoder, such as BeamSearch(8)")
    require_name(name)
    grid = _checked_grid(grid)
    of_training = {field.name for field in fields(training)}
    of_decoder = {field.name for field in fields(decoder)} - of_training if is_dataclass(decoder) else set[str]()
    of_model = grid.keys() - of_training - of_decoder
    if not is_dataclass(decoder) and (attributes := [key for key in sorted(of_model) if hasattr(decoder, key)]):
        raise ConfigError(f"to vary {attributes[0]!r} of the decoder, make {type(decoder).__name__} a dataclass")
    if callable(model):
        first = partial(model, **{key: grid[key][0] for key in of_model})
        check_model(first, ("features", "labels"), also_known=of_training | of_decoder)
    elif of_model:
        raise ConfigError(f"the grid has {min(of_model)!r}, which is no argument of Training or of the decoder")
    recognitions = []
    for indices in product(*(range(len(values)) for values in grid.values())):
        values = {key: grid[key][index] for key, index in zip(grid, indices, strict=True)}
        title = ",".join(f"{key}={_title(grid[key], index)}" for key, index in zip(grid, indices, strict=True))
        system = train(
            f"{name}/{title}",
            partial(model, **_only(values, of_model)) if callable(model) else model,
            data,
            replace(training, **_only(values, of_training)),
        )
        varied = replace(decoder, **_only(values, of_decoder)) if of_decoder else decoder  # type: ignore[type-var]
        recognitions.append(recognize(system, data, varied, splits=splits, export=False, resources=resources))
    report(name, recognitions)
    return recognitions


def _checked_grid(grid: Mapping[str, Any]) -> dict[str, Sequence[object]]:
    require("grid", grid, Mapping, "a dict from an argument's name to its values")
    grid = {key: values.tolist() if hasattr(values, "tolist") else values for key, values in grid.items()}  # NumPy's
    for key, values in grid.items():
        if isinstance(values, str) or not isinstance(values, Sequence) or not values:
            raise ConfigError(f"grid[{key!r}] must be a list of the values to try, not {values!r}")
    if not grid or math.prod(map(len, grid.values())) > MAX_SWEEP:
        raise ConfigError(f"the grid must vary something, and make at most {MAX_SWEEP} combinations")
    return grid


def _only(values: Mapping[str, object], names: set[str]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if key in names}


def _title(values: Sequence[object], index: int) -> str:
    """A number or a word stands for itself in a folder's name. Other values are counted from 1."""
    plain = all(value is None or isinstance(value, int | float) or str(value).isidentifier() for value in values)
    return str(values[index]) if plain else f"no{index + 1}"
