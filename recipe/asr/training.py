"""Training any network: the hyperparameters, the jobs, and the record of what they leave."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from numbers import Real
from typing import Any

from recipe.asr.arguments import (
    check_fields,
    refuse_settings,
    request_output,
    require,
    require_keys_of_task,
    require_name,
)
from recipe.asr.data import Datasets
from recipe.asr.resources import Resources
from recipe.base.errors import ConfigError
from recipe.base.options import Count, Fraction, Natural, NonNegative, parse_options
from recipe.models.encoders import NetDict
from recipe.returnn.run.config.optimization import ParamGroup
from recipe.tasks.checkpoints import AverageTFCheckpointsJob
from recipe.tasks.config import ReturnnConfig
from recipe.tasks.training import ReturnnTrainingJob
from recipe.workflow import DelayedBase, tk

_LEARNING_RATE, _WEIGHT_DECAY, _WARMUP = 3e-3, 0.1, 0.2


@dataclass(frozen=True, kw_only=True)
class Training:
    """The hyperparameters of a training: AdamW, with a learning rate that rises and falls once (one cycle).

    Args:
        epochs: The number of passes over the training set.
        steps_per_epoch: Makes an epoch this many batches, and the next goes on where it ended. That fixes the work.
        learning_rate: The peak of the cycle.
        warmup: The share of the training during which the rate rises.
        weight_decay: AdamW's.
        freeze: Paths of modules, layers or parameters that stay as they are, such as "encoder.features".
        param_groups: Parameters with their own rate or decay. One that is in several groups goes by the first.
        gradient_clip: The limit on the global norm of the gradient, or 0 for none.
        batch_size: Frames in a batch, or labels for a language model, on all GPUs together. By default a
            recogniser gets about 160 batches from a small corpus, and at most 20,000 frames in one.
        buckets: Plans batches in at most this many padded shapes. On a GPU the training then compiles its step.
        average_last: The result is the mean of this many last checkpoints. By default that is a fifth of the epochs.
        keep_epochs: Deletes old checkpoints, but for these, the best, the last and the averaged ones.
        keep_best: Deletes old checkpoints likewise, and keeps only this many of the best.
        seed: Decides the initial weights, the order of the data and every random mask.
        num_gpus: GPUs on each node, among which each batch is shared.
        num_nodes: Nodes, likewise.
        resources: What the job asks for.
        settings: Further config keys, such as `precision`. `optimizer` and `learning_rate_schedule` replace ours.

    Example:
        asr.Training(epochs=30, learning_rate=1e-3, settings={"precision": "bfloat16"})
    """

    epochs: int
    steps_per_epoch: int | None = None
    learning_rate: float = _LEARNING_RATE
    warmup: float = _WARMUP
    weight_decay: float = _WEIGHT_DECAY
    freeze: Sequence[str] = ()
    param_groups: Sequence[ParamGroup] = ()
    gradient_clip: float = 5.0
    batch_size: int | DelayedBase | None = None
    buckets: int | None = None
    average_last: int | None = None
    keep_epochs: Sequence[int] | None = None
    keep_best: int | None = None
    seed: int = 0
    num_gpus: int = 1
    num_nodes: int = 1
    resources: Resources = field(default_factory=Resources)
    settings: Mapping[str, object] = field(default_factory=dict)

    def __post_init__(self) -> None:
        require("epochs", self.epochs, Real, "a number")
        check_fields(self, epochs=Count, average_last=Count | None, keep_epochs=list[Count] | None)
        check_fields(self, learning_rate=NonNegative, weight_decay=NonNegative, gradient_clip=NonNegative)
        check_fields(self, warmup=Fraction, batch_size=Count | dict[str, Count] | None, settings=dict[str, Any])
        check_fields(self, seed=int, num_gpus=Count, num_nodes=Count, buckets=Count | None)
        check_fields(self, steps_per_epoch=Count | None, freeze=list[str], keep_best=Natural | None)
        require("param_groups", self.param_groups, Sequence, "a list of ParamGroup(...)")
        for group in self.param_groups:
            require("each of param_groups", group, ParamGroup, "a ParamGroup(params=[...])")
        if self.average_last is not None and self.average_last > self.epochs:
            raise ConfigError(f"average_last must be from 1 to epochs ({self.epochs}), not {self.average_last!r}")
        require("resources", self.resources, Resources, "a Resources(...)")
        require_keys_of_task(self.settings, "train")
        own = ("learning_rate", "batch_size", "num_epochs", "random_seed", "gradient_clip_global_norm")
        refuse_settings(self.settings, own, "an argument of Training sets")
        refuse_settings(self.settings, self._optional_keys(), "an argument of Training sets")
        if self.weight_decay != _WEIGHT_DECAY:
            refuse_settings(self.settings, ["optimizer"], "would leave weight_decay without effect")
        if self.learning_rate != _LEARNING_RATE and isinstance(self.settings.get("learning_rates"), Sequence):
            refuse_settings(self.settings, ["learning_rates"], "would leave learning_rate without effect")
        if self.warmup != _WARMUP:
            refuse_settings(self.settings, ["learning_rate_schedule"], "would leave warmup without effect")

    def config_keys(self, first_epoch: int = 1) -> dict[str, object]:
        """The config keys for a training whose cycle begins with `first_epoch`."""
        schedule = self.settings.get("learning_rate_schedule", {"class": "one_cycle", "peak_at": self.warmup})
        if first_epoch > 1 and isinstance(schedule, Mapping) and schedule.get("class") == "one_cycle":
            schedule = {**schedule, "first_epoch": first_epoch}
        return {
            **self._optional_keys(),
            "optimizer": {"class": "adamw", "beta2": 0.98, "epsilon": 1e-8, "weight_decay": self.weight_decay},
            "learning_rate": self.learning_rate,
            "gradient_clip_global_norm": self.gradient_clip,
            "random_seed": self.seed,
            **self.settings,
            "learning_rate_schedule": schedule,
        }

    def _optional_keys(self) -> dict[str, object]:
        """Only those that are in use, so that the others are no part of job ids."""
        keys = {
            "batch_size": self.batch_size,
            "batch_buckets": self.buckets,
            "train_steps_per_epoch": self.steps_per_epoch,
            "freeze_params": sorted(set(self.freeze)) or None,
            "param_groups": [asdict(parse_options(ParamGroup, vars(each))) for each in self.param_groups] or None,
            "cleanup_old_models": None if self.keep_best is None else {"keep_last_n": 1, "keep_best_n": self.keep_best},
        }
        return {key: value for key, value in keys.items() if value is not None}


@dataclass(frozen=True, kw_only=True)
class TrainedNetwork:
    """What a training leaves.

    Attributes:
        name: Its folder below `alias/` and `output/`.
        training: Its hyperparameters.
        config: Its config, with the network and the datasets.
        checkpoint: The weights to use, which are usually the mean of the last epochs'.
        checkpoints: The weights after each epoch that is kept.
        learning_rates: The file with each epoch's learning rate and scores.
    """

    name: str
    training: Training
    config: ReturnnConfig
    checkpoint: tk.Path
    checkpoints: Mapping[int, tk.Path]
    learning_rates: tk.Path


def train_network(name: str, network: NetDict, data: Datasets, training: Training) -> TrainedNetwork:
    """Trains a net dict for any task, and asks for `output/NAME/learning_rates`.

    Args:
        name: The folder below `alias/` and `output/`.
        network: A net dict with at least one loss.
        data: What `prepare` or `parallel_text` gave, or `Datasets` of your own.
        training: The hyperparameters.
    """
    require("network", network, Mapping, "a net dict")
    require("data", data, Datasets, "what prepare gives, or a Datasets(...)")
    keys = {"network": network, "extern_data": data.extern_data, "train": data.train, "dev": data.dev}
    trained = run_training(name, keys, training)
    request_output(name, "learning_rates", trained.learning_rates)
    return trained


def run_training(name: str, keys: Mapping[str, object], training: Training, first_epoch: int = 1) -> TrainedNetwork:
    """Makes the jobs. `keys` have the network and the datasets, and for a later `first_epoch` what to `load`."""
    require_name(name)
    require("training", training, Training, "a Training(epochs=...)")
    refuse_settings(training.settings, keys.keys() - {"train", "dev"}, "comes from the model")
    config = ReturnnConfig({**keys, **training.config_keys(first_epoch)})
    job, checkpoint = train_and_average(
        name,
        config,
        num_epochs=first_epoch - 1 + training.epochs,
        average_last=training.average_last or max(training.epochs // 5, 1),
        keep_epochs=training.keep_epochs,
        num_gpus=training.num_gpus,
        num_nodes=training.num_nodes,
        **training.resources.job_arguments,
    )
    return TrainedNetwork(
        name=name,
        training=training,
        config=copy.copy(config),  # a snapshot, since the experiment may go on to edit its net dict
        checkpoint=checkpoint,
        checkpoints=job.out_checkpoints,
        learning_rates=job.out_learning_rates,
    )


def train_and_average(
    name: str, config: ReturnnConfig, *, num_epochs: int, average_last: int, **arguments: Any
) -> tuple[ReturnnTrainingJob, tk.Path]:
    """The training job, which gets the further `arguments`, and the mean of its last checkpoints."""
    epochs = list(range(1, num_epochs + 1))[-average_last:]
    if len(epochs) > 1 and (config.get("cleanup_old_models") or arguments.get("keep_epochs") is not None):
        arguments["keep_epochs"] = {*(arguments.get("keep_epochs") or ()), *epochs}
    job = ReturnnTrainingJob(config, num_epochs=num_epochs, **arguments)
    if lost := [epoch for epoch in epochs if epoch not in job.out_checkpoints]:
        raise ConfigError(f"average_last={average_last} needs epoch {lost[0]}, which the training doesn't keep")
    job.add_alias(f"{name}/training")
    if len(epochs) == 1:
        return job, job.out_checkpoints[num_epochs]
    return job, AverageTFCheckpointsJob(job.out_model_dir, epochs).add_alias(f"{name}/average").out_checkpoint
