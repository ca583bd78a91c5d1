"""The keys of a config, as one dataclass for each task. docs/training.md says what each key means."""

from collections.abc import Callable, Mapping
from dataclasses import MISSING, dataclass, field, fields
from typing import Any, Generic, Literal, TypeVar

from recipe.base.errors import ConfigError, near_match
from recipe.base.options import Count, Natural, NonNegative, Positive, option_types
from recipe.returnn.data.chunking import ChunkingOption, ContextWindow, MinChunkSize
from recipe.returnn.data.options import DatasetOptions
from recipe.returnn.data.ordering import Method
from recipe.returnn.graph.parameters import names_below
from recipe.returnn.graph.passes.recomputation import require_matches
from recipe.returnn.network import Network
from recipe.returnn.run.config.optimization import Function, LearningRateOptions, OptimizerOptions

DatasetDict = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Cleanup:
    """The value of `cleanup_old_models`."""

    keep_last_n: Count = 2
    keep_best_n: Natural = 4
    keep: list[Natural] | None = None
    ignore_score_keys: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Preload:
    """An entry of `preload_from_files`."""

    filename: str
    prefix: str = ""
    init_for_train: bool = False
    ignore_missing: bool = False
    ignore_params: list[str] = field(default_factory=list)
    ignore_params_prefixes: list[str] = field(default_factory=list)
    var_name_mapping: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Options:
    """The keys of every task: the network, where its parameters come from, the device and the log."""

    task: Literal["train", "eval", "forward", "search", "compute_priors"] = "train"
    device: Literal["cpu", "gpu"] | None = None
    cpu_parallelism: Literal["batch", "ops"] | None = None
    random_seed: Natural = 0
    precision: Literal["float32", "tf32", "bfloat16"] = "float32"
    log: str | list[str] | None = None
    log_verbosity: Natural | list[Natural] = 3

    network: dict[str, Any]
    get_network: Function | None = None
    extern_data: dict[str, Any]
    target: str = "classes"
    behavior_version: Natural = 0
    optimize_move_layers_out: bool = True
    context_window: ContextWindow | None = None

    model: str | None = None
    num_epochs: Count | None = None
    load: str | None = None
    load_epoch: Count | None = None
    preload_from_files: dict[str, Preload] | None = None
    allow_random_model_init: bool = False

    @property
    def output_layers(self) -> tuple[str, ...]:
        """The layers that the task reads, besides those with a loss."""
        return ()

    @property
    def searches(self) -> bool:
        """Whether the network's `choice` layers search, instead of following the target."""
        return False

    def datasets(self) -> dict[str, DatasetDict]:
        """The datasets that the task reads, by name."""
        return {}

    def check(self, network: Network) -> None:
        """Raises a `ConfigError` for keys that don't fit each other or the network."""
        if self.load_epoch is not None and (self.load is not None or self.model is None):
            raise ConfigError("load_epoch picks an epoch of model, so it needs model, and no load")


@dataclass(frozen=True, kw_only=True)
class DataOptions(Options):
    """The keys of every task that reads datasets."""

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

    def datasets(self) -> dict[str, DatasetDict]:
        return {name: self._with_shared_keys(dataset, name) for name, dataset in self._named_datasets().items()}

    def _named_datasets(self) -> dict[str, DatasetDict]:
        own = {"train": self.train, "dev": self.dev, "eval": self.eval}
        named = {name: dataset for name, dataset in own.items() if dataset is not None}
        if twice := self.eval_datasets.keys() & {"train", *named}:
            raise ConfigError(f"eval_datasets: the name {min(twice)!r} is taken by the key of that name")
        return named | self.eval_datasets

    def _with_shared_keys(self, dataset: DatasetDict, name: str) -> DatasetDict:
        """The dataset with the config's chunking keys, where it has no value of its own."""
        shared = {
            "chunking": self.chunking if name == "train" or self.chunk_eval else None,
            "min_chunk_size": self.min_chunk_size,
            "context_window": self.context_window,
        }
        return {key: value for key, value in shared.items() if value} | dataset

    def _unchunked(self, key: str, chosen: str | DatasetDict) -> dict[str, DatasetDict]:
        """The dataset that the key `forward_data` or `search_data` chooses. Both tasks take whole sequences."""
        named = self._named_datasets()
        if isinstance(chosen, str) and chosen not in named:
            raise ConfigError(f"{key} must be a dataset or the name of one, not {chosen!r}.{near_match(chosen, named)}")
        dataset = self._with_shared_keys(named[chosen] if isinstance(chosen, str) else chosen, key)
        dataset.pop("chunking", None)
        return {key: dataset}


@dataclass(frozen=True, kw_only=True)
class CompilingOptions(DataOptions):
    """The keys of every task that can run through XLA, which a search cannot."""

    batch_buckets: Count | None = None
    compile: bool | None = None


@dataclass(frozen=True, kw_only=True)
class TrainOptions(CompilingOptions, OptimizerOptions, LearningRateOptions):
    """The task "train"."""

    # An empty `field()` drops the default of the base class, so these three are required.
    train: DatasetDict = field()
    model: str = field()
    num_epochs: Count = field()
    train_steps_per_epoch: Count | None = None
    eval_steps_per_epoch: Count | None = None
    freeze_params: list[str] = field(default_factory=list)
    num_replicas: Count = 1
    recompute: list[str] = field(default_factory=list)
    save_interval: Count = 1
    save_interval_minutes: NonNegative | None = 15
    save_returnn_checkpoints: bool = False
    cleanup_old_models: bool | Cleanup | None = None
    import_model_train_epoch1: str | None = None
    stop_on_nonfinite_train_score: bool = False
    learning_rate_file: str | None = None
    tf_log_dir: str | bool | None = True
    calculate_exp_loss: bool = False
    rank_epochs_by: Literal["objective", "returnn"] = "objective"

    def check(self, network: Network) -> None:
        super().check(network)
        _require_loss(self.task, network)
        if not (trainable := [name for name, param in network.params.items() if param.trainable]):
            raise ConfigError("the network has no trainable parameter")
        for path in (path for group in self.param_groups for path in group.params):
            if names_below([path], network.params, "param_groups").isdisjoint(trainable):
                raise ConfigError(f"param_groups: all parameters of {path!r} are frozen")
        self.groups_by_param(trainable)
        if self.learning_rate is None and 1 not in self.listed_rates:
            raise ConfigError("the task 'train' needs learning_rate or learning_rates")
        if self.import_model_train_epoch1 and (self.load or self.load_epoch):
            raise ConfigError("give either import_model_train_epoch1 or load")
        require_matches(self.recompute, network.layers(), network.training_tensors())


@dataclass(frozen=True, kw_only=True)
class EvalOptions(CompilingOptions):
    """The task "eval"."""

    eval_output_file: str | None = None
    calculate_exp_loss: bool = False
    forward_batch_size: Count | None = None  # These two apply to the files of `hdf_dump` layers.
    forward_override_hdf_output: bool = True

    def datasets(self) -> dict[str, DatasetDict]:
        scored = {name: dataset for name, dataset in super().datasets().items() if name != "train"}
        if not scored:
            raise ConfigError("the task 'eval' needs dev, eval or eval_datasets")
        return scored

    def check(self, network: Network) -> None:
        super().check(network)
        _require_loss(self.task, network)


@dataclass(frozen=True, kw_only=True)
class ForwardOptions(CompilingOptions):
    """The task "forward"."""

    output_file: str
    forward_data: str | DatasetDict = "eval"
    forward_output_layer: str = "output"
    forward_batch_size: Count | None = None
    forward_override_hdf_output: bool = True

    @property
    def output_layers(self) -> tuple[str, ...]:
        return (self.forward_output_layer,)

    def datasets(self) -> dict[str, DatasetDict]:
        return self._unchunked("forward_data", self.forward_data)


@dataclass(frozen=True, kw_only=True)
class PriorsOptions(CompilingOptions):
    """The task "compute_priors"."""

    train: DatasetDict = field()
    output_file: str
    forward_output_layer: str = "output"

    @property
    def output_layers(self) -> tuple[str, ...]:
        return (self.forward_output_layer,)

    def datasets(self) -> dict[str, DatasetDict]:
        return {"train": super().datasets()["train"]}


@dataclass(frozen=True, kw_only=True)
class InferenceOptions(Options):
    """The task "search" without a dataset or an output file. The caller brings the batches, as `transcribe` does."""

    search_output_layer: str = "output"
    beam_size: Count = 1
    n_best: Count | None = None

    @property
    def output_layers(self) -> tuple[str, ...]:
        return (self.search_output_layer,)

    @property
    def searches(self) -> bool:
        return not self.decodes_ctc

    @property
    def decodes_ctc(self) -> bool:
        """Whether the search layer has a CTC loss, and so is decoded outside the network."""
        return _layer_dict(self.network, self.search_output_layer).get("loss") == "ctc"

    @property
    def ctc_gives_logits(self) -> bool:
        """Whether that CTC layer gives logits, and not probabilities."""
        return gives_ctc_logits(_layer_dict(self.network, self.search_output_layer))

    def check(self, network: Network) -> None:
        super().check(network)
        if self.decodes_ctc and (self.n_best or 1) > self.beam_size:
            raise ConfigError(f"n_best ({self.n_best}) can't be above beam_size ({self.beam_size})")


@dataclass(frozen=True, kw_only=True)
class SearchOptions(InferenceOptions, DataOptions):
    """The task "search"."""

    search_output_file: str
    search_output_file_format: Literal["txt", "py"] = "txt"
    search_data: str | DatasetDict = "eval"

    def datasets(self) -> dict[str, DatasetDict]:
        return self._unchunked("search_data", self.search_data)

    def check(self, network: Network) -> None:
        if (self.n_best or 1) > 1 and self.search_output_file_format != "py":
            raise ConfigError("n-best lists need search_output_file_format 'py'")
        super().check(network)


TASKS: dict[str, type[Options]] = {
    "train": TrainOptions,
    "eval": EvalOptions,
    "forward": ForwardOptions,
    "search": SearchOptions,
    "compute_priors": PriorsOptions,
}


def required_keys(task: type[Options]) -> list[str]:
    return [key.name for key in fields(task) if key.default is key.default_factory is MISSING]


# The type of every key of any task. A key that one task requires may be None in the config of another.
KEY_TYPES: dict[str, Any] = {
    name: kind | None if name in required_keys(task) else kind
    for task in TASKS.values()
    for name, kind in option_types(task).items()
}

TaskOptions = TypeVar("TaskOptions", bound=Options, covariant=True)


@dataclass(frozen=True)
class Stage:
    """What `get_network` gave for an epoch, besides the layers."""

    overrides: Mapping[str, Any]  # its `#config`
    copy_param_mode: str
    form: dict[str, Any]  # the readable form of the network and the `#config`, for comparing two stages
    config_at: Callable[[int], "Config[Any]"]


@dataclass(frozen=True, kw_only=True)
class Config(Generic[TaskOptions]):
    """A checked config: the options of its task, with the network and the datasets that they describe."""

    options: TaskOptions
    network: Network
    datasets: dict[str, DatasetOptions]
    notes: list[str]  # lines for the log
    stage: Stage | None = None  # only with `get_network`

    def at(self, epoch: int) -> "Config[TaskOptions]":
        """The config of an epoch. It is the same object for as long as `get_network` gives the same."""
        return self if self.stage is None else self.stage.config_at(epoch)

    @property
    def decodes_ctc(self) -> bool:
        """Whether the task is a search of a layer with a CTC loss."""
        return isinstance(self.options, InferenceOptions) and self.options.decodes_ctc


def gives_ctc_logits(layer: Mapping[str, Any]) -> bool:
    """Whether a layer with a CTC loss gives logits, and not probabilities."""
    is_softmax = "softmax" in (layer.get("class"), layer.get("activation"))
    return not is_softmax and bool((layer.get("loss_opts") or {}).get("output_in_log_space"))


def _require_loss(task: str, network: Network) -> None:
    if not network.losses:
        raise ConfigError(f"the task {task!r} needs a layer with a loss")


def _layer_dict(net_dict: object, path: str) -> Mapping[str, Any]:
    """The options of the layer at `path`. Empty if there is no such layer, which building the network reports."""
    if not isinstance(net_dict, Mapping):
        return {}
    name, _, rest = (path, "", "") if path in net_dict else path.partition("/")
    layer = net_dict[name] if isinstance(net_dict.get(name), Mapping) else {}
    return _layer_dict(layer.get("subnetwork"), rest) if rest else layer
