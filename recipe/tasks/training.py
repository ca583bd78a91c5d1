"""Training."""

import os
from collections.abc import Iterable
from numbers import Integral
from typing import Any

from recipe.returnn.data.schema import ConfigError
from recipe.returnn.errors import BoulderError
from recipe.returnn.training.history import History, read_history, score_key
from recipe.tasks.config import ReturnnConfig
from recipe.tasks.running import ReturnnJob, given, require_config

MODEL_NAME = "epoch"


class ReturnnTrainingJob(ReturnnJob):
    """Trains, and resumes from the last checkpoint when it was interrupted. The config and `num_epochs` are hashed.

    `out_checkpoints[epoch]` can be used as soon as that epoch has ended. It has the epochs that are sure to stay:
    every saved one, or with `keep_epochs` those and the last.
    """

    def __init__(
        self,
        returnn_config: ReturnnConfig,
        *,
        num_epochs: int | None = None,
        save_interval: int | None = None,
        keep_epochs: Iterable[int] | None = None,
        log_verbosity: int | None = None,
        device: str | None = None,
        cpu_rqmt: int = 2,
        mem_rqmt: float = 4,
        time_rqmt: float = 4,
    ) -> None:
        config = returnn_config.updated(
            given(num_epochs=num_epochs, save_interval=save_interval, log_verbosity=log_verbosity, device=device)
        )
        self.num_epochs = _count(config, "num_epochs")
        interval = _count(config, "save_interval", default=1)
        kept = saved = {*range(interval, self.num_epochs, interval), self.num_epochs}
        cleanup = config.get("cleanup_old_models")
        if cleanup or keep_epochs is not None:
            cleanup = cleanup if isinstance(cleanup, dict) else {}
            kept = {*cleanup.get("keep", ()), *(keep_epochs or ()), self.num_epochs}
            if unsaved := set(keep_epochs or ()) - saved:
                raise ConfigError(
                    f"keep_epochs has {min(unsaved)}, but of {self.num_epochs} epochs only the last "
                    f"and the multiples of save_interval ({interval}) are saved"
                )
            config = config.updated({"cleanup_old_models": cleanup | {"keep": sorted(kept)}})

        self.out_model_dir = self.output_path("models", directory=True)
        self.out_learning_rates = self.output_path("learning_rates")
        self.out_checkpoints = {
            epoch: self.output_path(f"models/{MODEL_NAME}.{epoch:03d}.h5") for epoch in sorted(kept & saved)
        }
        own_keys = {
            "task": "train",
            "model": self.out_model_dir.join_right(MODEL_NAME),
            "learning_rate_file": self.out_learning_rates,
        }
        self._set_up(config, own_keys, cpu=cpu_rqmt, mem=mem_rqmt, time=time_rqmt)

    @classmethod
    def hash(cls, parsed_args: dict[str, Any]) -> str:
        config = require_config(parsed_args["returnn_config"])
        return super().hash(
            {"returnn_config": config.updated(given(task="train", num_epochs=parsed_args["num_epochs"]))}
        )

    def path_available(self, path: Any) -> bool:
        # A checkpoint gets its name only when it is whole.
        is_checkpoint = path.path.startswith(f"models/{MODEL_NAME}.")
        return (is_checkpoint and os.path.isfile(path.get_path())) or super().path_available(path)

    def completed_fraction(self) -> float:
        return min(1.0, max(self._history(), default=0) / self.num_epochs)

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


def _count(config: ReturnnConfig, key: str, default: int | None = None) -> int:
    value = config.get(key, default)
    if not isinstance(value, Integral) or isinstance(value, bool) or value < 1:
        raise ConfigError(f"ReturnnTrainingJob needs {key} as a whole number above 0, not {value!r}")
    return int(value)
