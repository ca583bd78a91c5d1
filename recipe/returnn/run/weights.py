"""Where a run's parameters come from: `load`, earlier epochs and `preload_from_files`."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from recipe.base.errors import BoulderError, DataError, first_few, near_match
from recipe.base.files import FilePath
from recipe.returnn.checkpoints.checkpoint import (
    Checkpoint,
    checkpoint_path,
    existing_checkpoints,
    finished_checkpoints,
    read_checkpoint,
    resumable_checkpoints,
)
from recipe.returnn.checkpoints.history import read_history
from recipe.returnn.checkpoints.parameter_names import with_present_names
from recipe.returnn.network import Network
from recipe.returnn.run.config.options import Config, Options, Preload, TrainOptions

log = logging.getLogger(__name__)

Params = dict[str, np.ndarray]
Shapes = Mapping[str, Sequence[int]]


def start_of_training(config: Config[TrainOptions]) -> Checkpoint:
    """Where a training starts: the last undamaged checkpoint of `model`, or else `load`, or else epoch 1."""
    options, shapes = config.options, config.network.param_shapes
    for path in _resumable(options.model, options.num_epochs):
        try:
            checkpoint = read_checkpoint(path)
        except DataError as error:
            log.warning("%s. Falling back to what came before it.", error)
        else:
            return _continued(checkpoint, path, config)
    named = _named_checkpoint(options)
    if named is not None and (checkpoint := read_checkpoint(named)).epoch:
        return _continued(checkpoint, named, config)
    if named is not None:
        log.warning(
            "%s holds only parameters, as an average does, so the training starts at epoch 1 with a new optimiser."
            " To say that you mean this, use import_model_train_epoch1 in place of load.",
            named,
        )
    params = _preload(options.preload_from_files or {}, config.network, training=True)
    rest = {name: shape for name, shape in shapes.items() if name not in params}
    if source := named or options.import_model_train_epoch1:
        return Checkpoint(params=params | _load(source, rest, config.network))
    return Checkpoint(params=params | _load_on_init(config.network, rest))


def trained_params(config: Config[Options]) -> Params:
    """The parameters for every task but training. What is preloaded wins over `load`."""
    options, shapes = config.options, config.network.param_shapes
    params = _preload(options.preload_from_files or {}, config.network, training=False)
    rest = {name: shape for name, shape in shapes.items() if name not in params}
    if (source := _trained_checkpoint(options)) is not None:
        return params | _load(source, rest, config.network)
    params |= _load_on_init(config.network, rest)
    rest = {name: shape for name, shape in rest.items() if name not in params}
    if rest and not options.allow_random_model_init:
        found = "load is not set" if options.model is None else f"there is no checkpoint {options.model}.NNN.h5"
        raise BoulderError(f"the task {options.task!r} needs trained parameters, such as {min(rest)!r}, but {found}")
    return params


def config_of_checkpoint(config: Config) -> Config:
    """For every task but training: the config with the network of the checkpoint's epoch."""
    if config.stage is None:
        return config
    options, epoch = config.options, 0
    if (source := _trained_checkpoint(options)) is not None:
        checkpoint = read_checkpoint(source, optimizer=False)
        epoch = checkpoint.epoch or checkpoint.network_epoch
    if not epoch:
        epoch = options.num_epochs or 1
        log.warning("No checkpoint gives the epoch for get_network, so it is num_epochs, or else 1.")
    log.info("The network is that of epoch %d", epoch)
    return config.at(epoch)


def _resumable(model: str, num_epochs: int) -> list[Path]:
    """The checkpoints to resume from, the latest first. RETURNN's count for the epochs that have none of Boulder's."""
    own = resumable_checkpoints(model, num_epochs)
    finished = finished_checkpoints(model)
    ranks = {path: (epoch, True) for epoch, path in finished.items()}
    ranks |= {path: (epoch, False) for epoch, path in existing_checkpoints(model, unfinished=True).items()}
    foreign = [path for epoch, path in finished.items() if epoch <= num_epochs and path not in own]
    return sorted(own + foreign, key=ranks.__getitem__, reverse=True)


def _trained_checkpoint(options: Options) -> Path | None:
    source = _named_checkpoint(options)
    if source is None and options.model is not None:
        return next(reversed(finished_checkpoints(options.model).values()), None)
    return source


def _named_checkpoint(options: Options) -> Path | None:
    if options.model is not None and options.load_epoch is not None:
        return finished_checkpoints(options.model).get(options.load_epoch) or checkpoint_path(
            options.model, options.load_epoch
        )
    return None if options.load is None else Path(options.load)


def _continued(checkpoint: Checkpoint, path: FilePath, config: Config[TrainOptions]) -> Checkpoint:
    log.info("Resuming %s from %s", checkpoint.position, path)
    config = config.at(checkpoint.epoch)
    history, rates_file = checkpoint.history, config.options.learning_rate_file
    if not history and rates_file is not None and os.path.exists(rates_file):  # RETURNN keeps it only there.
        history = {epoch: data for epoch, data in read_history(rates_file).items() if epoch <= checkpoint.epoch}
    if checkpoint.network_hash not in ("", config.network.hash):
        log.warning("The network has changed since %s was written.", path)
    shapes = config.network.param_shapes
    params = _take(checkpoint.params, path, shapes, {name: name for name in shapes})
    return replace(checkpoint, params=params, history=history)


def _load(path: FilePath, shapes: Shapes, network: Network) -> Params:
    log.info("Loading %s", path)
    stored = with_present_names(read_checkpoint(path, optimizer=False).params, shapes)
    stored |= _load_on_init(network, {name: shape for name, shape in shapes.items() if name not in stored})
    wanted = [name for name in shapes if name in stored or not network.params[name].optional]
    return _take(stored, path, shapes, {name: name for name in wanted})


def _load_on_init(network: Network, shapes: Shapes) -> Params:
    """Loads the parameters among `shapes` whose subnetwork has the option `load_on_init`."""
    params: Params = {}
    for prefix, path in network.preloads:
        if names := {name: name.removeprefix(prefix) for name in shapes if name.startswith(prefix)}:
            log.info("load_on_init: %d parameters of %s from %s", len(names), prefix, path)
            params |= _take(read_checkpoint(path, optimizer=False).params, path, shapes, names)
    return params


def _take(stored: Params, path: FilePath, shapes: Shapes, names: Mapping[str, str]) -> Params:
    """Picks parameters from a file's and checks their shapes. `names` maps the network's names to the file's."""
    stored = with_present_names(stored, {source: shapes[name] for name, source in names.items()})
    if missing := sorted(source for source in names.values() if source not in stored):
        hint = near_match(missing[0], stored.keys() - names.values())
        raise BoulderError(f"{path}: lacks the parameter {first_few([repr(name) for name in missing], 1)}.{hint}")
    for name, source in names.items():
        if stored[source].shape != tuple(shapes[name]):
            raise BoulderError(
                f"{path}: {source!r} has the shape {list(stored[source].shape)},"
                f" but the network's {name!r} has {list(shapes[name])}"
            )
    return {name: stored[source] for name, source in names.items()}


def _preload(entries: Mapping[str, Preload], network: Network, *, training: bool) -> Params:
    """Entries apply in the order of their names, and the first to set a parameter wins."""
    params: Params = {}
    shapes = network.param_shapes
    for title, entry in sorted(entries.items()):
        where = f"preload_from_files[{title!r}]"
        if entry.init_for_train != training:
            log.info("%s is not for this task, since its init_for_train is %s", where, entry.init_for_train)
            continue
        if not any(entry.prefix in name for name in shapes) and network.leaves_unbuilt(entry.prefix):
            log.info("%s is not for this task, which doesn't need the layers with the prefix %r", where, entry.prefix)
            continue
        try:
            names = _names_in_file(entry, shapes, where)
            stored = read_checkpoint(entry.filename, optimizer=False).params
            stored = with_present_names(stored, {source: shapes[name] for name, source in names.items()})
            absent = sorted(name for name, source in names.items() if source not in stored)
            if entry.ignore_missing and 0 < len(absent) < len(names):
                log.info("%s: %s lacks %s", where, entry.filename, ", ".join(absent))
                names = {name: source for name, source in names.items() if source in stored}
            loaded = _take(stored, entry.filename, shapes, {n: s for n, s in names.items() if n not in params})
        except BoulderError as error:
            raise BoulderError(f"{where}: {error}") from None
        log.info("%s: %d parameters from %s", where, len(loaded), entry.filename)
        params |= loaded
    return params


def _names_in_file(entry: Preload, shapes: Shapes, where: str) -> dict[str, str]:
    # As in RETURNN, the prefix may stand anywhere, so that "lm_" finds "output/rec/lm_output/W".
    names = {name: name.replace(entry.prefix, "") for name in shapes if entry.prefix in name}
    if not names:
        starts = {name[: len(entry.prefix)] for name in shapes}
        starts |= {f"{part}/"[: len(entry.prefix)] for name in shapes for part in name.split("/")}
        raise BoulderError(
            f"the prefix {entry.prefix!r} matches no parameter.{near_match(entry.prefix, sorted(starts))}"
            f" The layers with parameters are {first_few(sorted({name.split('/')[0] for name in shapes}), 12)}."
        )
    stripped = set(names.values())
    for name in sorted({*entry.ignore_params, *entry.var_name_mapping} - stripped):
        log.warning("%s: the network has no parameter %r.%s", where, name, near_match(name, stripped))
    ignored_prefixes = tuple(entry.ignore_params_prefixes)
    for prefix in ignored_prefixes:
        if not any(name.startswith(prefix) for name in stripped):
            log.warning("%s: no parameter of the network starts with %r.", where, prefix)
    kept = {
        name: entry.var_name_mapping.get(source, source)
        for name, source in names.items()
        if source not in entry.ignore_params and not source.startswith(ignored_prefixes)
    }
    if not kept:
        raise BoulderError("every parameter that it could load is ignored")
    return kept
