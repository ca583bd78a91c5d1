"""Training."""

import operator
import os
from collections import UserDict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from recipe.base.errors import BoulderError, ConfigError
from recipe.returnn.checkpoints.history import History, read_history, score_key
from recipe.returnn.checkpoints.position import saved_position
from recipe.returnn.run.train.retention import claim
from recipe.tasks.config import ReturnnConfig
from recipe.tasks.running import ReturnnJob, given, require_config, require_count
from recipe.workflow import on_cluster, sis_hash_helper, tk

MODEL_NAME = "epoch"


class ReturnnTrainingJob(ReturnnJob):
    """Trains, and resumes from the last checkpoint when it was interrupted. The config and `num_epochs` are hashed.

    `out_checkpoints[epoch]` can be used as soon as that epoch has ended. With `keep_epochs` or `cleanup_old_models` it
    lists only the epochs that are sure to stay, and asking for another saved epoch makes that stay too.
    Each batch is shared among `num_gpus` GPUs on each of `num_nodes` nodes. Above 1, that product is hashed.
    """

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
        device: str | None = None,
        cpu_rqmt: int = 2,
        mem_rqmt: float = 4,
        time_rqmt: float = 4,
    ) -> None:
        config = _with_replicas(returnn_config, num_gpus, num_nodes).updated(
            given(num_epochs=num_epochs, save_interval=save_interval, log_verbosity=log_verbosity, device=device)
        )
        self.num_epochs = _count("num_epochs", config.get("num_epochs"))
        interval = _count("save_interval", config.get("save_interval", 1))
        kept = saved = self._saved = {*range(interval, self.num_epochs, interval), self.num_epochs}
        cleanup = config.get("cleanup_old_models")
        self._prunes = bool(cleanup) or keep_epochs is not None
        if self._prunes:
            if not isinstance(cleanup, dict | int | None):
                raise ConfigError(f"cleanup_old_models must be True or a dict, not {cleanup!r}")
            cleanup = cleanup if isinstance(cleanup, dict) else {}
            wanted = _epochs("keep_epochs", keep_epochs)
            kept = {*_epochs("the 'keep' of cleanup_old_models", cleanup.get("keep")), *wanted, self.num_epochs}
            if unsaved := wanted - saved:
                raise ConfigError(
                    f"keep_epochs has {min(unsaved)}, but of {self.num_epochs} epochs only the last "
                    f"and the multiples of save_interval ({interval}) are saved"
                )
            config = config.updated({"cleanup_old_models": cleanup | {"keep": sorted(kept)}})

        self.out_model_dir = self.output_path("models", directory=True)
        self.out_learning_rates = self.output_path("learning_rates")
        self.out_tensorboard_dir = self.output_path("tensorboard", directory=True)
        self._checkpoints: dict[int, tk.Path] = {}
        self._claims: set[str] = set()
        for epoch in sorted(kept & saved, reverse=True):
            self._offer(epoch)
        if "tf_log_dir" not in config.config:
            config = config.updated({"tf_log_dir": self.out_tensorboard_dir})
        own_keys = {
            "task": "train",
            "model": self.out_model_dir.join_right(MODEL_NAME),
            "learning_rate_file": self.out_learning_rates,
        }
        self._set_up(config, own_keys, cpu=cpu_rqmt, mem=mem_rqmt, time=time_rqmt)
        self._ask_for_replicas(num_nodes)

    def _ask_for_replicas(self, num_nodes: int) -> None:
        replicas, has_gpus = self.returnn_config.get("num_replicas", 1), self.rqmt["gpu"]
        # Off a cluster, and for several replicas on each node's CPU, one process holds them all to the same effect.
        nodes = num_nodes if on_cluster() and (has_gpus or replicas == num_nodes) else 1
        self.rqmt["gpu"] = replicas // nodes if has_gpus else 0
        if nodes > 1:
            self.rqmt["multi_node_slots"] = nodes

    @property
    def out_checkpoints(self) -> Mapping[int, tk.Path]:
        offered = dict(sorted(self._checkpoints.items()))
        return _Checkpoints(offered, self._offer) if self._prunes else offered

    def _offer(self, epoch: int) -> tk.Path:
        self._require_saved(epoch)
        self._checkpoints[epoch] = self.output_path(f"models/{MODEL_NAME}.{epoch:03d}.h5")
        if self._prunes:
            self._claim(str(epoch))
        return self._checkpoints[epoch]

    def _require_saved(self, epoch: int) -> None:
        if epoch not in self._saved:
            raise ConfigError(f"the training saves no epoch {epoch!r}. See its num_epochs and save_interval.")

    def _claim(self, what: str) -> None:
        """Keeps checkpoints from the cleanup. A training that has begun learns of that from a file."""
        self._claims.add(what)
        folder = self.out_model_dir.get_path()
        if self._prunes and os.path.isdir(folder) and not os.path.exists(self._checkpoints[self.num_epochs].get_path()):
            claim(os.path.join(folder, MODEL_NAME), what)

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
        is_checkpoint = path.path.startswith(f"models/{MODEL_NAME}.")
        return (is_checkpoint and os.path.isfile(path.get_path())) or super().path_available(path)

    def completed_fraction(self) -> float:
        """A manager resubmits for as long as this grows, so a checkpoint within an epoch counts too."""
        within = saved_position(os.path.join(self.out_model_dir.get_path(), MODEL_NAME))
        return min(1.0, max([within, *self._history()]) / self.num_epochs)

    def info(self) -> str:
        history = self._history()
        epoch = max(history, default=0)
        progress = f"epoch {epoch}/{self.num_epochs}"
        if not history:
            return progress
        key = score_key({epoch: history[epoch]})
        return f"{progress}, {key} {history[epoch].scores[key]:.3f}"

    def _history(self) -> History:
        """The finished epochs. The display of progress must not stop the manager."""
        try:
            history = read_history(self.out_learning_rates.get_path())
        except BoulderError:
            return {}
        return {epoch: data for epoch, data in history.items() if data.scores}


class _Checkpoints(UserDict[int, tk.Path]):
    """As another job's argument it is hashed and copied as a plain dict."""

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
    """For a job that reads a training's `out_model_dir`. `recipe.returnn.run.train.retention` lists the claims."""
    if isinstance(model_dir.creator, ReturnnTrainingJob):
        if isinstance(what, int):
            model_dir.creator._require_saved(what)
        model_dir.creator._claim(str(what))


def _with_replicas(returnn_config: Any, num_gpus: int, num_nodes: int) -> ReturnnConfig:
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


def _count(name: str, value: Any) -> int:
    return require_count("ReturnnTrainingJob", name, value)
