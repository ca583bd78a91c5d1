"""The keys of a config, and the check of a whole config. Neither needs TensorFlow or any file."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from recipe.base.errors import ConfigError, Problems, near_match
from recipe.base.options import Count, Fraction, Natural, NonNegative, Positive, Rule, option_types, parse_options
from recipe.returnn.data.chunking import ChunkingOption, ContextWindow, MinChunkSize
from recipe.returnn.data.options import DatasetOptions, parse_dataset
from recipe.returnn.data.ordering import Method
from recipe.returnn.data.vocabulary import check_vocabulary
from recipe.returnn.network import Network
from recipe.returnn.run.config.keys import check_other_names
from recipe.returnn.run.config.stages import Stage, Stages
from recipe.returnn.run.config.step_schedules import StepSchedule, parse_step_schedule
from recipe.returnn.run.config.update_rules import UpdateRule, parse_update_rule

READ_NAMES = "__read_names__"

Function = Annotated[Any, Rule("a function", callable)]
DatasetDict = dict[str, Any]
Control = Literal["constant", "newbob", "newbob_rel", "newbob_relative", "newbob_abs", "newbob_multi_epoch"]


@dataclass(frozen=True, kw_only=True)
class Cleanup:
    keep_last_n: Count = 2
    keep_best_n: Natural = 4
    keep: list[Natural] | None = None
    ignore_score_keys: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Preload:
    filename: str
    prefix: str = ""
    init_for_train: bool = False
    ignore_missing: bool = False
    ignore_params: list[str] = field(default_factory=list)
    ignore_params_prefixes: list[str] = field(default_factory=list)
    var_name_mapping: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Options:
    """Every key that a config may set. docs/training.md says what they mean."""

    task: Literal["train", "eval", "forward", "search", "compute_priors"] = "train"
    device: Literal["cpu", "gpu"] | None = None
    random_seed: Natural = 0
    precision: Literal["float32", "bfloat16"] = "float32"
    log: str | list[str] | None = None
    log_verbosity: Natural | list[Natural] = 3
    tf_log_dir: str | bool | None = True
    num_replicas: Count = 1

    network: dict[str, Any]
    get_network: Function | None = None
    extern_data: dict[str, Any]
    target: str = "classes"
    behavior_version: Natural = 0
    optimize_move_layers_out: bool = True

    train: DatasetDict | None = None
    dev: DatasetDict | None = None
    eval: DatasetDict | None = None
    eval_datasets: dict[str, DatasetDict] = field(default_factory=dict)
    batching: Method = "default"
    batch_size: Count | dict[str, Count] = 5000
    max_seqs: Count | Literal[-1] | None = None
    max_seq_length: float | dict[str, Positive] | None = None
    min_seq_length: NonNegative | dict[str, NonNegative] | None = None
    chunking: ChunkingOption = None
    chunk_eval: bool = False
    min_chunk_size: MinChunkSize | None = None
    context_window: ContextWindow | None = None

    model: str | None = None
    num_epochs: Count | None = None
    save_interval: Count = 1
    save_interval_minutes: NonNegative | None = 15
    cleanup_old_models: bool | Cleanup | None = None
    load: str | None = None
    load_epoch: Count | None = None
    import_model_train_epoch1: str | None = None
    preload_from_files: dict[str, Preload] | None = None
    allow_random_model_init: bool = False

    optimizer: str | dict[str, Any] | None = None
    adam: bool = False
    nadam: bool = False
    momentum: Fraction = 0.0
    optimizer_epsilon: Positive | None = None
    gradient_noise: NonNegative = 0.0
    gradient_clip: NonNegative = 0.0
    gradient_clip_norm: NonNegative = 0.0
    gradient_clip_global_norm: NonNegative = 0.0
    accum_grad_multiple_step: Natural = 1
    stop_on_nonfinite_train_score: bool = False

    learning_rate: NonNegative | None = None
    learning_rates: list[NonNegative] | dict[Count, NonNegative] | None = None
    learning_rate_schedule: str | dict[str, Any] | None = None
    dynamic_learning_rate: Function | None = None
    learning_rate_file: str | None = None
    learning_rate_control: Control = "constant"
    learning_rate_control_error_measure: str | None = None
    learning_rate_control_relative_error_relative_lr: bool = False
    learning_rate_control_min_num_epochs_per_new_lr: Natural = 0
    min_learning_rate: NonNegative = 0.0
    learning_rate_decay: Positive | None = None
    learning_rate_growth: Positive | None = None
    newbob_learning_rate_decay: Positive = 0.5
    newbob_learning_rate_growth: Positive = 1.0
    newbob_error_threshold: float = -0.01
    newbob_relative_error_threshold: float = -0.01
    newbob_relative_error_grow_threshold: float | None = None
    newbob_relative_error_div_by_old: bool = False
    newbob_multi_num_epochs: Count = 5
    newbob_multi_update_interval: Count | None = None
    calculate_exp_loss: bool = False

    eval_output_file: str | None = None
    forward_data: str | DatasetDict = "eval"
    forward_output_layer: str = "output"
    forward_batch_size: Count | None = None
    forward_override_hdf_output: bool = True
    output_file: str | None = None
    search_data: str | DatasetDict = "eval"
    search_output_layer: str = "output"
    search_output_file: str | None = None
    search_output_file_format: Literal["txt", "py"] = "txt"
    beam_size: Count = 1
    n_best: Count | None = None


@dataclass(frozen=True, kw_only=True)
class Config:
    """A checked config. `datasets` are those that its task reads, by name, and `notes` are lines for the log."""

    options: Options
    network: Network
    datasets: dict[str, DatasetOptions]
    update_rule: UpdateRule
    step_schedule: StepSchedule | None
    decodes_ctc: bool
    ctc_gives_logits: bool
    notes: list[str]
    stage: Stage | None = None  # with get_network

    def at(self, epoch: int) -> "Config":
        """The config of an epoch. It is the same object for as long as nothing changes."""
        return self if self.stage is None else self.stage.siblings.at(epoch)


_REQUIRED = {
    "train": ("train", "model", "num_epochs"),
    "eval": (),
    "forward": ("output_file",),
    "search": ("search_output_file",),
    "compute_priors": ("train", "output_file"),
}


def check_config(values: Mapping[str, Any], *, read_names: Collection[str] = ()) -> Config:
    """Checks a config's keys and its network, and raises a `BoulderError` for the mistakes.

    `read_names` are the names that the config's own code reads. They are never taken for typos.
    `values` may name more of them under `READ_NAMES`.
    With `get_network` the result is the config of one epoch, and `at` gives the others.
    """
    read_names = {*read_names, *values.get(READ_NAMES, ())}
    if not values.get("get_network"):
        return _check({**values, "get_network": None}, None, read_names)
    stages = Stages(values, lambda staged, network: _check(staged, network, read_names))
    keys = {name: values[name] for name in ("task", "num_epochs", "load_epoch") if name in values}
    options = parse_options(Options, keys | {"network": {}, "extern_data": {}})
    if options.task == "train":
        for epoch in range(1, (options.num_epochs or 1) + 1):
            stages.at(epoch)
        return stages.at(1)
    if options.load_epoch is not None:
        return stages.at(options.load_epoch)
    # Only the checkpoint knows its epoch, and an early network may lack the layer to search.
    errors = []
    for epoch in (options.num_epochs or 1, *(2**power for power in range(11))):
        try:
            return stages.at(epoch)
        except ConfigError as error:
            errors.append(error)
    raise errors[0]


def _check(values: Mapping[str, Any], network: Network | None, read_names: Collection[str]) -> Config:
    known = option_types(Options)
    problems, unused, datasets = Problems(), [], {}
    with problems:
        unused = check_other_names(values, known, read_names)
    given = {name: value for name, value in values.items() if name in known}
    try:
        options = parse_options(Options, given)
    except ConfigError:
        for keys in (*({"network": {}, "extern_data": {}, name: given[name]} for name in given), given):
            with problems:
                parse_options(Options, keys)
        problems.report()
    with problems:
        _check_vocabularies(options)
    searched = _layer_options(options.network, options.search_output_layer) if options.task == "search" else {}
    decodes_ctc = searched.get("loss") == "ctc"
    with problems:
        network = network or _network(options, decodes_ctc)
        _check_task(options, network, decodes_ctc)
    with problems:
        for name, dataset in _dataset_dicts(options).items():
            with problems:
                datasets[name] = parse_dataset(_with_shared_keys(dataset, name, options), name)
    with problems:
        update_rule = _update_rule(options)
    problems.report()
    assert network is not None
    if searched and not decodes_ctc and "beam_size" in values and "beam_size" not in read_names:
        unused.append("beam_size (it is for CTC, and a choice layer has its own)")
    unused += sorted({f"{name}.{hint}" for name, dataset in datasets.items() for hint in dataset.hints()})
    schedule = options.learning_rate_schedule
    return Config(
        options=options,
        network=network,
        datasets=datasets,
        update_rule=update_rule,
        step_schedule=None if schedule is None else parse_step_schedule(schedule),
        decodes_ctc=decodes_ctc,
        ctc_gives_logits=decodes_ctc and _gives_logits(searched),
        notes=[f"Not used: {', '.join(unused)}"] if unused else [],
    )


def _check_vocabularies(options: Options) -> None:
    for key, entry in options.extern_data.items():
        if isinstance(entry, Mapping) and entry.get("vocab") is not None:
            if not isinstance(entry["vocab"], Mapping):
                raise ConfigError(f"extern_data[{key!r}].vocab must be a dict")
            check_vocabulary(entry["vocab"], f"extern_data[{key!r}].vocab")


def _network(options: Options, decodes_ctc: bool) -> Network:
    outputs = dict.fromkeys(("forward", "compute_priors"), (options.forward_output_layer,))
    outputs["search"] = (options.search_output_layer,)
    return Network(
        options.network,
        options.extern_data,
        target=options.target,
        behavior_version=options.behavior_version,
        optimize_move_layers_out=options.optimize_move_layers_out,
        search=options.task == "search" and not decodes_ctc,
        outputs=outputs.get(options.task, ()),
    )


def _layer_options(net_dict: Any, path: str) -> Mapping[str, Any]:
    """Empty where there is no such layer, which building the network then reports."""
    if not isinstance(net_dict, Mapping):
        return {}
    name, _, rest = (path, "", "") if path in net_dict else path.partition("/")
    layer = net_dict[name] if isinstance(net_dict.get(name), Mapping) else {}
    return _layer_options(layer.get("subnetwork"), rest) if rest else layer


def _gives_logits(layer: Mapping[str, Any]) -> bool:
    is_softmax = "softmax" in (layer.get("class"), layer.get("activation"))
    return not is_softmax and bool((layer.get("loss_opts") or {}).get("output_in_log_space"))


def _check_task(options: Options, network: Network, decodes_ctc: bool) -> None:
    for key in _REQUIRED[options.task]:
        if not getattr(options, key):
            raise ConfigError(f"the task {options.task!r} needs {key}")
    if options.task in ("train", "eval") and not network.losses:
        raise ConfigError(f"the task {options.task!r} needs a layer with a loss")
    if options.load_epoch is not None and (options.load is not None or options.model is None):
        raise ConfigError("load_epoch picks an epoch of model, so it needs model, and no load")
    if options.task == "train":
        if not any(param.trainable for param in network.params.values()):
            raise ConfigError("the network has no trainable parameter")
        listed = options.learning_rates or ()
        if options.learning_rate is None and not (1 in listed if isinstance(listed, dict) else listed):
            raise ConfigError("the task 'train' needs learning_rate or learning_rates")
        if options.import_model_train_epoch1 and (options.load or options.load_epoch):
            raise ConfigError("give either import_model_train_epoch1 or load")
    if options.task == "search" and (options.n_best or 1) > 1:
        if options.search_output_file_format != "py":
            raise ConfigError("n-best lists need search_output_file_format 'py'")
        if decodes_ctc and (options.n_best or 1) > options.beam_size:
            raise ConfigError(f"n_best ({options.n_best}) can't be above beam_size ({options.beam_size})")


def _dataset_dicts(options: Options) -> dict[str, DatasetDict]:
    named = {name: dataset for name in ("train", "dev", "eval") if (dataset := getattr(options, name)) is not None}
    if twice := options.eval_datasets.keys() & {"train", *named}:
        raise ConfigError(f"eval_datasets: the name {min(twice)!r} is taken by the key of that name")
    named |= options.eval_datasets
    if options.task in ("forward", "search"):
        key = f"{options.task}_data"
        chosen = getattr(options, key)
        if isinstance(chosen, str) and chosen not in named:
            raise ConfigError(f"{key} must be a dataset or the name of one, not {chosen!r}.{near_match(chosen, named)}")
        named = {key: named[chosen] if isinstance(chosen, str) else chosen}
    elif options.task == "eval":
        named.pop("train", None)
        if not named:
            raise ConfigError("the task 'eval' needs dev, eval or eval_datasets")
    elif options.task == "compute_priors":
        named = {name: dataset for name, dataset in named.items() if name == "train"}
    return named


def _with_shared_keys(dataset: DatasetDict, name: str, options: Options) -> DatasetDict:
    """A dataset's own value wins over the config's, but `forward` and `search` always take whole sequences."""
    shared = {
        "chunking": options.chunking if name == "train" or options.chunk_eval else None,
        "min_chunk_size": options.min_chunk_size,
        "context_window": options.context_window,
    }
    merged = {key: value for key, value in shared.items() if value} | dataset
    if options.task in ("forward", "search"):
        merged.pop("chunking", None)
    return merged


def _update_rule(options: Options) -> UpdateRule:
    chosen = [key for key in ("optimizer", "adam", "nadam") if getattr(options, key)]
    if len(chosen) > 1:
        raise ConfigError(f"{' and '.join(chosen)} each choose an optimiser. Give only one.")
    optimizer = options.optimizer or (chosen[0] if chosen else "momentum")
    return parse_update_rule(optimizer, epsilon=options.optimizer_epsilon, momentum=options.momentum)
