"""From a config's variables to a checked `Config`. That needs neither TensorFlow nor any data file."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import fields
from functools import partial
from typing import Any

from recipe.base.errors import ConfigError, Problems
from recipe.base.options import check_option
from recipe.returnn.data.options import parse_dataset
from recipe.returnn.data.vocabulary import check_vocabulary
from recipe.returnn.network import Network
from recipe.returnn.run.config.keys import check_other_names
from recipe.returnn.run.config.options import (
    KEY_TYPES,
    TASKS,
    Config,
    InferenceOptions,
    Options,
    SearchOptions,
    TrainOptions,
    required_keys,
)
from recipe.returnn.run.config.stages import Stages

READ_NAMES = "__read_names__"
# What recipe.compat does to the keys of each config with a fixed net dict, before they are checked.
REWRITES: list[Callable[[Mapping[str, Any]], Mapping[str, Any]]] = []
# Where the epoch of a search's checkpoint is not known yet, these are tried. A network grows with the epochs, so an
# early one may lack the layer to search, and `get_network` may fail for epochs that are never trained.
_LIKELY_EPOCHS = (1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024)


def network_arguments(options: Options) -> dict[str, Any]:
    """The keyword arguments of the `Network` that a task runs."""
    return {
        "net_dict": options.network,
        "extern_data": options.extern_data,
        "target": options.target,
        "behavior_version": options.behavior_version,
        "optimize_move_layers_out": options.optimize_move_layers_out,
        "search": options.searches,
        "outputs": options.output_layers,
        "freeze": options.freeze_params if isinstance(options, TrainOptions) else (),
    }


def build_network(options: Options) -> Network:
    return Network(**network_arguments(options))


def check_config(
    values: Mapping[str, Any], *, read_names: Collection[str] = (), build: Callable[[Options], Network] = build_network
) -> Config[Any]:
    """Checks a config's keys and builds its network. All errors are raised together, as one `BoulderError`.

    The keys of other tasks must have the right types, and have no effect. So a training's config serves a search.
    A search with neither `search_data` nor `search_output_file` gets `InferenceOptions`, which need no dataset.

    Args:
        values: The config's variables. The entry `READ_NAMES` adds to `read_names`.
        read_names: The variables that the config's own code reads. They are never taken for misspelt keys.
        build: Builds the network. A caller that checks many configs can pass a function that caches.

    Returns:
        The config. With `get_network` it is that of one epoch, and `Config.at` gives the others.
    """
    check = partial(_check, build=build, read_names={*read_names, *values.get(READ_NAMES, ())})
    if not values.get("get_network"):
        return check({**values, "get_network": None}, None)
    stages = Stages(values, check)
    last_epoch = check_option("num_epochs", values.get("num_epochs"), KEY_TYPES["num_epochs"]) or 1
    load_epoch = check_option("load_epoch", values.get("load_epoch"), KEY_TYPES["load_epoch"])
    if values.get("task", "train") == "train":
        for epoch in range(1, last_epoch + 1):
            stages.at(epoch)
        return stages.at(1)
    errors = []
    for epoch in [load_epoch] if load_epoch else [last_epoch, *_LIKELY_EPOCHS]:
        try:
            return stages.at(epoch)
        except ConfigError as error:
            errors.append(error)
    raise errors[0]


def _check(
    values: Mapping[str, Any], network: Network | None, read_names: Collection[str], build: Callable[[Options], Network]
) -> Config[Any]:
    """Checks a config with a fixed net dict. `network` is that net dict's, if it is built already."""
    for rewrite in REWRITES:
        values = rewrite(values)
    problems, unused, datasets = Problems(), [], {}
    with problems:
        unused = check_other_names(values, KEY_TYPES, read_names)
    options = _parse(values, problems)
    with problems:
        _check_vocabularies(options)
    with problems:
        network = network or build(options)
        options.check(network)
    with problems:
        for name, dataset in options.datasets().items():
            with problems:
                datasets[name] = parse_dataset(dataset, name)
    if isinstance(options, TrainOptions):
        with problems:
            _ = options.update_rule  # parsed on first use
        with problems:
            if options.step_schedule is not None:
                options.step_schedule.check(options.num_epochs)
    problems.report()
    assert network is not None
    if options.searches and "beam_size" in values and "beam_size" not in read_names:
        unused.append("beam_size (it is for CTC, and a choice layer has its own)")
    unused += sorted({f"{name}.{hint}" for name, dataset in datasets.items() for hint in dataset.hints()})
    notes = [f"Not used: {', '.join(unused)}"] if unused else []
    return Config(options=options, network=network, datasets=datasets, notes=notes)


def _parse(values: Mapping[str, Any], problems: Problems) -> Options:
    """The options of the config's task. If they can't be made, all `problems` so far are raised."""
    given = {name: value for name, value in values.items() if name in KEY_TYPES}
    checked = {}
    for name, value in given.items():
        with problems:
            checked[name] = check_option(name, value, KEY_TYPES[name])
    if len(checked) < len(given):
        problems.report()
    task = checked.get("task", "train")
    declaration = TASKS[task]
    if declaration is SearchOptions and not (checked.get("search_data") or checked.get("search_output_file")):
        declaration = InferenceOptions
    if missing := [name for name in required_keys(declaration) if checked.get(name) in (None, "")]:
        with problems:
            raise ConfigError(f"the task {task!r} needs {' and '.join(missing)}")
        problems.report()
    return declaration(**{key.name: checked[key.name] for key in fields(declaration) if key.name in checked})


def _check_vocabularies(options: Options) -> None:
    for key, entry in options.extern_data.items():
        if isinstance(entry, Mapping) and entry.get("vocab") is not None:
            if not isinstance(entry["vocab"], Mapping):
                raise ConfigError(f"extern_data[{key!r}].vocab must be a dict")
            check_vocabulary(entry["vocab"], f"extern_data[{key!r}].vocab")
