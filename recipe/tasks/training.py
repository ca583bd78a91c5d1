"""The job that trains a network."""

import math
import operator
import os
from collections import UserDict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any, Literal, Protocol, runtime_checkable

from recipe.base.errors import BoulderError, ConfigError, DataError
from recipe.base.options import parse_options
from recipe.returnn.checkpoints.history import History, criterion, read_history, saved_position
from recipe.returnn.identity.delayed import delayed_values
from recipe.returnn.identity.snapshot import snapshot
from recipe.returnn.run.config.options import Cleanup, TrainOptions
from recipe.returnn.run.config.step_schedules import OneCycle, StepSchedule, parse_step_schedule
from recipe.returnn.run.train.retention import claim
from recipe.tasks.config import ReturnnConfig
from recipe.tasks.features import differ_in_frontend, frontends_behind, training_frontends
from recipe.tasks.running import ReturnnJob, given, require_config, require_count, warn
from recipe.workflow import DelayedBase, on_cluster, sis_hash_helper, tk

MODEL_NAME = "epoch"


@runtime_checkable
class CheckpointMaker(Protocol):
    """A job that knows, before it has run, after which epoch a training would continue from its checkpoints."""

    def epoch_of(self, checkpoint: tk.Path) -> int | None:
        """0 for a checkpoint that holds only parameters, and None if the job can't tell."""


class ReturnnTrainingJob(ReturnnJob):
    """Trains a network. It resumes from its last checkpoint when it was interrupted.

    The id depends on the config, `num_epochs`, and `num_gpus` times `num_nodes` where that is above 1. If the config's
    `load` is a checkpoint of epoch N, the training continues with epoch N + 1 and has no earlier checkpoints.

    Args:
        returnn_config: The network, the data and the optimiser. The job sets `task`, `model` and `learning_rate_file`.
        num_epochs: The last epoch. By default the config's.
        save_interval: Save every so many epochs, and the last. By default the config's, or 1.
        keep_epochs: If given, old checkpoints are removed, except for these, the last and the best ones.
        num_gpus: GPUs on each node. All GPUs share each batch.
        num_nodes: Nodes, under Slurm.
        log_verbosity: From 5 the log has every step.
        device: "cpu" or "gpu". By default a GPU on a cluster.
        cpu_rqmt: Cores on each node.
        mem_rqmt: Memory on each node, in GB.
        time_rqmt: Hours for one attempt.

    Attributes:
        out_checkpoints: The checkpoint of each epoch, usable as soon as that epoch has ended. With a cleanup it lists
            only those that are sure to stay, and asking for another saved epoch makes that stay too.
        out_model_dir: The folder of the checkpoints.
        out_learning_rates: Each epoch's learning rate and scores, in RETURNN's format.
        out_tensorboard_dir: The same as TensorBoard's events.

    Example:
        first = ReturnnTrainingJob(config, num_epochs=20, keep_epochs=[10])
        more = ReturnnTrainingJob(config.updated({"load": first.out_checkpoints[20]}), num_epochs=30)
    """

    _start: int | None = 0  # the epoch of the checkpoint `load`, or None until that is known

    def __init__(
        self,
        returnn_config: ReturnnConfig,
        *,
        num_epochs: int | None = None,
        save_interval: int | None = None,
        keep_epochs: Iterable[int] | None = None,
        num_gpus: int = 1,
        num_nodes: int = 1,
        log_verbosity: int | None = None,
        device: Literal["cpu", "gpu"] | None = None,
        cpu_rqmt: int = 2,
        mem_rqmt: float = 4,
        time_rqmt: float = 4,
    ) -> None:
        config = _with_replicas(returnn_config, num_gpus, num_nodes).updated(
            given(num_epochs=num_epochs, save_interval=save_interval, log_verbosity=log_verbosity, device=device)
        )
        self.num_epochs = _count("num_epochs", config.get("num_epochs"))
        self._num_nodes, self._interval = num_nodes, _count("save_interval", config.get("save_interval", 1))
        self._start = self._checked_start(config)
        cleanup = self._cleanup(config, keep_epochs, self._interval)
        self._prunes = cleanup is not None
        if cleanup is not None:
            config = config.updated({"cleanup_old_models": cleanup})

        self.out_model_dir = self.output_path("models", directory=True)
        self.out_learning_rates = self.output_path("learning_rates")
        self.out_tensorboard_dir = self.output_path("tensorboard", directory=True)
        self._checkpoints: dict[int, tk.Path] = {}
        self._claims: set[str] = set()
        self._offer_kept(cleanup)
        if "tf_log_dir" not in config.config:
            config = config.updated({"tf_log_dir": self.out_tensorboard_dir})
        own_keys = {
            "task": "train",
            "model": self.out_model_dir.join_right(MODEL_NAME),
            "learning_rate_file": self.out_learning_rates,
        }
        self._set_up(config, own_keys, cpu=cpu_rqmt, mem=mem_rqmt, time=time_rqmt)
        self._warn_of_rate_jump()
        self._warn_of_other_features(config)

    def _warn_of_other_features(self, config: ReturnnConfig) -> None:
        """Only a warning, since adapting a model to other features may be the point of the experiment."""
        train, dev = (_frontends_of(config.config.get(key)) for key in ("train", "dev"))
        if differ_in_frontend(train, dev):
            warn(f"{self.job_id()} trains on {train[0]!r:.200}, but its dev set has {dev[0]!r:.200}")
        for key in ("load", "import_model_train_epoch1"):
            if differ_in_frontend(before := training_frontends(config.config.get(key)), train):
                warn(f"{self.job_id()} trains on {train[0]!r:.200}, but `{key}` was trained on {before[0]!r:.200}")

    def _ask_for_devices(self) -> None:
        super()._ask_for_devices()
        replicas, has_gpus = self.returnn_config.get("num_replicas", 1), self.rqmt["gpu"]
        # Off a cluster, and for several replicas on each node's CPU, one process holds them all to the same effect.
        nodes = self._num_nodes if on_cluster() and (has_gpus or replicas == self._num_nodes) else 1
        self.rqmt["gpu"] = replicas // nodes if has_gpus else 0
        self.rqmt.pop("multi_node_slots", None)
        if nodes > 1:
            self.rqmt["multi_node_slots"] = nodes

    # Continuing from a checkpoint

    def epoch_of(self, checkpoint: tk.Path) -> int | None:
        """The epoch of one of `out_checkpoints`."""
        return next((epoch for epoch, path in self._checkpoints.items() if path.path == checkpoint.path), None)

    def _checked_start(self, config: ReturnnConfig) -> int | None:
        load = config.get("load")
        if load is None:
            return 0
        maker = getattr(load, "creator", None)
        if isinstance(maker, CheckpointMaker):
            start = maker.epoch_of(load)
        else:
            file = load.get_path() if isinstance(load, tk.Path) else str(load)
            start = _stored_epoch(file) if maker is None and file.endswith(".h5") and os.path.isfile(file) else None
        if start == 0:
            warn(
                f"{self.job_id()}: the checkpoint `load` holds only parameters, as an average does, so the training"
                " starts at epoch 1 with a new optimiser. If you mean that, use import_model_train_epoch1."
            )
        elif start is None:
            warn(
                f"{self.job_id()}: the epoch of the checkpoint `load` is not known yet. The training continues after"
                " it, so out_checkpoints may list epochs that it won't write, and a one_cycle rate may jump."
            )
        self._require_epochs_after(start or 0)
        return start

    def _require_epochs_after(self, start: int) -> None:
        if start >= self.num_epochs:
            raise ConfigError(
                f"load is a checkpoint of epoch {start}, so num_epochs ({self.num_epochs}) leaves nothing to train."
                " It counts the earlier epochs too. To start again at epoch 1, use import_model_train_epoch1."
            )

    def _warn_of_rate_jump(self) -> None:
        """A cycle that began before the checkpoint is right only if the earlier training followed the same one."""
        cycle = self._step_schedule() if self._start else None
        if not (self._start and isinstance(cycle, OneCycle)) or cycle.first_epoch > self._start:
            return
        earlier = getattr(self.returnn_config.get("load"), "creator", None)
        is_training = isinstance(earlier, ReturnnTrainingJob)
        if not (earlier and is_training and (earlier.num_epochs, earlier._step_schedule()) == (self.num_epochs, cycle)):
            warn(
                f"{self.job_id()} continues after epoch {self._start}, in the middle of a one_cycle schedule over"
                f" epochs {cycle.first_epoch} to {self.num_epochs}, so the learning rate may jump."
                f" For a cycle over the new epochs, give the schedule 'first_epoch': {self._start + 1}."
            )

    def _step_schedule(self) -> StepSchedule | None:
        schedule = self.returnn_config.get("learning_rate_schedule")
        with suppress(ConfigError):  # The config is checked, so the schedule holds another job's output.
            return None if schedule is None else parse_step_schedule(schedule)
        return None

    def create_files(self) -> None:
        super().create_files()
        if self._start is None:
            load = self.returnn_config.get("load")
            start = _stored_epoch(load.get() if isinstance(load, DelayedBase) else load)
            self._require_epochs_after(start)
            if early := [int(what) for what in self._claims if what.isdecimal() and int(what) <= start]:
                warn(f"the training continues after epoch {start}, so it has no checkpoint of epoch {min(early)}")

    # Which checkpoints there are

    @property
    def out_checkpoints(self) -> Mapping[int, tk.Path]:
        offered = dict(sorted(self._checkpoints.items()))
        return _Checkpoints(offered, self._offer) if self._prunes or self._start else offered

    def _saved_epochs(self, interval: int) -> set[int]:
        epochs = {*range(interval, self.num_epochs, interval), self.num_epochs}
        return {epoch for epoch in epochs if epoch > (self._start or 0)}

    def _cleanup(self, config: ReturnnConfig, keep_epochs: object, interval: int) -> dict[str, Any] | None:
        """The `cleanup_old_models` that a request amounts to, or None if it keeps every checkpoint."""
        cleanup = config.get("cleanup_old_models")
        if not cleanup and keep_epochs is None:
            return None
        if not isinstance(cleanup, dict | int | None):
            raise ConfigError(f"cleanup_old_models must be True or a dict, not {cleanup!r}")
        cleanup = cleanup if isinstance(cleanup, dict) else {}
        wanted = _epochs("keep_epochs", keep_epochs)
        if unsaved := wanted - self._saved_epochs(interval) - set(range(1, (self._start or 0) + 1)):
            raise ConfigError(
                f"keep_epochs has {min(unsaved)}, but of {self.num_epochs} epochs only the last "
                f"and the multiples of save_interval ({interval}) are saved"
            )
        listed = _epochs("the 'keep' of cleanup_old_models", cleanup.get("keep"))
        return cleanup | {"keep": sorted({*listed, *wanted, self.num_epochs})}

    def _offer_kept(self, cleanup: Mapping[str, Any] | None) -> None:
        saved = self._saved_epochs(self._interval)
        kept = saved if cleanup is None else saved.intersection(cleanup["keep"])
        for epoch in sorted(kept - self._checkpoints.keys(), reverse=True):  # `_claim` needs the last one.
            self._offer(epoch)

    def _offer(self, epoch: int) -> tk.Path:
        self._require_saved(epoch)
        self._checkpoints[epoch] = self.output_path(f"models/{MODEL_NAME}.{epoch:03d}.h5")
        if self._prunes:
            self._claim(str(epoch))
        return self._checkpoints[epoch]

    def _require_saved(self, epoch: int) -> None:
        if epoch not in self._saved_epochs(self._interval):
            continued = f" It continues after epoch {self._start}." if self._start else ""
            raise ConfigError(
                f"the training saves no epoch {epoch!r}.{continued} See its num_epochs and save_interval."
            )

    def _claim(self, what: str) -> None:
        """Keeps checkpoints from the cleanup. A training that has begun learns of that from a file."""
        self._claims.add(what)
        folder = self.out_model_dir.get_path()
        if self._prunes and os.path.isdir(folder) and not os.path.exists(self._checkpoints[self.num_epochs].get_path()):
            claim(os.path.join(folder, MODEL_NAME), what)

    def _merge(self, request: Mapping[str, Any]) -> None:
        """Also saves and keeps every checkpoint that the further request would."""
        super()._merge(request)
        own, other = self.returnn_config, request["returnn_config"]
        other = other.updated(given(save_interval=request.get("save_interval")))
        interval = _count("save_interval", other.get("save_interval", 1))
        cleanup = self._cleanup(other, request.get("keep_epochs"), interval)
        changes: dict[str, Any] = {}
        if interval % self._interval:
            self._interval = math.gcd(self._interval, interval)
            changes["save_interval"] = self._interval
        if self._prunes and cleanup is None:
            self._claim("all")
            self._prunes = False
            changes["cleanup_old_models"] = False
        elif self._prunes and cleanup != own.get("cleanup_old_models"):
            changes["cleanup_old_models"] = _keeping_both(own.get("cleanup_old_models"), cleanup)
        minutes = [each.get("save_interval_minutes", TrainOptions.save_interval_minutes) for each in (own, other)]
        if minutes[1] is not None and (minutes[0] is None or minutes[1] < minutes[0]):
            changes["save_interval_minutes"] = minutes[1]
        if changes:
            self._change_config(**changes)
        self._offer_kept(cleanup if self._prunes else None)
        if request.get("num_nodes", self._num_nodes) != self._num_nodes:
            self._warn_of_conflict("num_nodes", self._num_nodes, request["num_nodes"])
        folder = other.config.get("tf_log_dir", self.out_tensorboard_dir)
        if folder and not own.get("tf_log_dir"):
            self._change_config(tf_log_dir=folder)
        elif folder and str(folder) != str(own.get("tf_log_dir")):
            self._warn_of_conflict("tf_log_dir", str(own.get("tf_log_dir")), str(folder))

    # For the manager

    def run(self) -> None:
        for what in sorted(self._claims):
            self._claim(what)
        super().run()

    @classmethod
    def hash(cls, parsed_args: dict[str, Any]) -> str:
        config = _with_replicas(parsed_args["returnn_config"], parsed_args["num_gpus"], parsed_args["num_nodes"])
        return super().hash(
            {"returnn_config": config.updated(given(task="train", num_epochs=parsed_args["num_epochs"]))}
        )

    def path_available(self, path: Any) -> bool:
        # A checkpoint gets its name only when it is whole.
        if path.path.startswith(f"models/{MODEL_NAME}.") and os.path.isfile(path.get_path()):
            return True
        return super().path_available(path)

    def completed_fraction(self) -> float:
        """A manager resubmits for as long as this grows, so a checkpoint within an epoch counts too."""
        within = 0.0
        with suppress(DataError):  # The next checkpoint writes the position anew.
            within = saved_position(os.path.join(self.out_model_dir.get_path(), MODEL_NAME))
        return min(1.0, max([within, *self._history()]) / self.num_epochs)

    def info(self) -> str:
        history = self._history()
        epoch = max(history, default=0)
        progress = f"epoch {epoch}/{self.num_epochs}"
        if not history:
            return progress
        measure = criterion(history)
        name = measure.name if len(measure.weights) == 1 else "objective"
        return f"{progress}, {name} {measure.of(history[epoch]):.3f}"

    def _history(self) -> History:
        """The finished epochs, or none if their file is absent or damaged: a display must not stop the manager."""
        try:
            history = read_history(self.out_learning_rates.get_path())
        except BoulderError:
            return {}
        return {epoch: data for epoch, data in history.items() if data.scores}


class _Checkpoints(UserDict[int, tk.Path]):
    """A training's checkpoints, which offers further epochs on request. Jobs hash and copy it as a plain dict."""

    def __init__(self, offered: dict[int, tk.Path], offer: Callable[[int], tk.Path]) -> None:
        super().__init__(offered)
        self._offer = offer

    def __missing__(self, epoch: int) -> tk.Path:
        return self._offer(epoch)

    def get(self, epoch: int, default: Any = None) -> Any:
        return self.data.get(epoch, default)

    def _sis_hash(self) -> bytes:
        return sis_hash_helper(self.data)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (self.data,)


def claim_checkpoints(model_dir: tk.Path, what: int | str) -> None:
    """Keeps a training's cleanup from removing checkpoints that another job will read.

    Args:
        model_dir: The training's `out_model_dir`.
        what: An epoch, "all", or "lowest-N" or "highest-N" for that many epochs by their scores.
    """
    if isinstance(model_dir.creator, ReturnnTrainingJob):
        if isinstance(what, int):
            model_dir.creator._require_saved(what)
        model_dir.creator._claim(str(what))


def _frontends_of(dataset: object) -> list[Any]:
    return frontends_behind(delayed_values(snapshot(dataset, "a dataset", foreign=(DelayedBase, lambda path: path))))


def _stored_epoch(checkpoint: str) -> int:
    from recipe.returnn.checkpoints.checkpoint import read_checkpoint

    return read_checkpoint(checkpoint, optimizer=False).finished_epochs


def _keeping_both(first: Any, second: Any) -> dict[str, Any]:
    """A `cleanup_old_models` that keeps whatever either of two would."""
    a, b = (parse_options(Cleanup, each, "cleanup_old_models") for each in (first, second))
    return {
        "keep_last_n": max(a.keep_last_n, b.keep_last_n),
        "keep_best_n": max(a.keep_best_n, b.keep_best_n),
        "keep": sorted({*first["keep"], *second["keep"]}),
        "ignore_score_keys": sorted(set(a.ignore_score_keys) & set(b.ignore_score_keys)),
    }


def _with_replicas(returnn_config: ReturnnConfig, num_gpus: int, num_nodes: int) -> ReturnnConfig:
    config = require_config(returnn_config)
    replicas = _count("num_gpus", num_gpus) * _count("num_nodes", num_nodes)
    if (own := config.get("num_replicas", replicas)) != replicas:
        raise ConfigError(f"the config has num_replicas = {own!r}, but num_gpus times num_nodes is {replicas}")
    return config.updated({"num_replicas": replicas} if replicas > 1 else {}, without=("num_replicas",))


def _epochs(name: str, value: Any) -> set[int]:
    try:
        return set() if value is None else set(map(operator.index, value))
    except TypeError:
        raise ConfigError(f"{name} must be a list of epochs, not {value!r}") from None


def _count(name: str, value: object) -> int:
    return require_count("ReturnnTrainingJob", name, value)
