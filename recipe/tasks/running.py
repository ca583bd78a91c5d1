"""What the jobs that run the engine have in common."""

import filecmp
import os
import tempfile
from collections.abc import Iterator, Mapping
from numbers import Integral
from typing import Any

from recipe.base.errors import ConfigError
from recipe.base.files import writing
from recipe.returnn.run.config.load import load_config
from recipe.tasks.config import ReturnnConfig
from recipe.workflow import Job, Task, on_cluster


def given(**values: Any) -> dict[str, Any]:
    """The arguments that are not None. Those take the place of the config's keys of the same name."""
    return {name: value for name, value in values.items() if value is not None}


def require_count(job: str, name: str, value: Any) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or value < 1:
        raise ConfigError(f"{job} needs {name} as a whole number above 0, not {value!r}")
    return int(value)


def require_config(returnn_config: Any) -> ReturnnConfig:
    if not isinstance(returnn_config, ReturnnConfig):
        raise ConfigError(f"returnn_config must be a ReturnnConfig, not a {type(returnn_config).__name__}")
    return returnn_config


def for_inference(returnn_config: Any) -> ReturnnConfig:
    """A training's config without its task, its data and the checkpoint that it started from."""
    training_keys = ("task", "train", "dev", "eval", "eval_datasets", "load", "load_epoch", "num_replicas")
    return require_config(returnn_config).updated({}, without=training_keys)


def device_of(config: ReturnnConfig) -> Any:
    """The CPU if the config or ASR_DEVICE names it, else a GPU if one of them does or jobs go to a cluster."""
    asked, own = os.environ.get("ASR_DEVICE") or None, config.get("device") or None
    if asked not in (None, "cpu", "gpu"):
        raise ConfigError(f"ASR_DEVICE is {asked!r}, but must be 'cpu' or 'gpu'")
    if asked == "cpu" and own == "gpu":
        return asked
    return own or asked or ("gpu" if on_cluster() else "cpu")


class ReturnnJob(Job):
    """Writes `out_returnn_config_file`, and does with it what `boulder run` does."""

    def _set_up(self, config: ReturnnConfig, own_keys: Mapping[str, Any], *, cpu: int, mem: float, time: float) -> None:
        """`own_keys` are those that the job alone decides, such as where its outputs go."""
        for key, value in own_keys.items():
            if key in config.config and not (isinstance(value, str) and config.config[key] == value):
                raise ConfigError(f"{type(self).__name__} sets {key!r} itself. Leave it out of the config.")
        self.returnn_config = config.updated({"device": device_of(config), **own_keys})
        self.returnn_config.check()
        self.rqmt = {"cpu": cpu, "mem": mem, "time": time, "gpu": int(self.returnn_config.get("device") == "gpu")}
        self.out_returnn_config_file = self.output_path("returnn.config")

    def tasks(self) -> Iterator[Task]:
        yield Task("create_files", resume="create_files", mini_task=True)
        yield Task("run", resume="run", rqmt=self.rqmt)

    def create_files(self) -> None:
        """Checks the config again, now with all of its values, before the job waits in a queue."""
        self.returnn_config.write(self.out_returnn_config_file.get_path())
        self.returnn_config._write_record(self.out_returnn_config_file.get_path())
        load_config(self.out_returnn_config_file.get_path())

    def run(self) -> None:
        self._run_engine()

    def _run_engine(self, **options: Any) -> None:
        from recipe.returnn.run.main import run

        run(self._config_file(), **options)

    def _config_file(self) -> str:
        """Written again if the setup has moved, since its paths are absolute, or if the device has changed."""
        path = self.out_returnn_config_file.get_path()
        # Shards and workers get here at the same time, so each writes under a name of its own.
        with writing(path), tempfile.TemporaryDirectory(dir=os.path.dirname(path), prefix=".") as folder:
            self.returnn_config.write(fresh := os.path.join(folder, "config"))
            if not (os.path.exists(path) and filecmp.cmp(fresh, path, shallow=False)):
                os.replace(fresh, path)
        return path
