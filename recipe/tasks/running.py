"""What the jobs that run the engine have in common."""

from collections.abc import Iterator, Mapping
from typing import Any

from recipe.returnn.config.load import load_config
from recipe.returnn.data.schema import ConfigError
from recipe.tasks.config import ReturnnConfig
from recipe.workflow import Job, Task


def given(**values: Any) -> dict[str, Any]:
    """The arguments that are not None. Those take the place of the config's keys of the same name."""
    return {name: value for name, value in values.items() if value is not None}


def require_config(returnn_config: Any) -> ReturnnConfig:
    if not isinstance(returnn_config, ReturnnConfig):
        raise ConfigError(f"returnn_config must be a ReturnnConfig, not a {type(returnn_config).__name__}")
    return returnn_config


def for_inference(returnn_config: Any) -> ReturnnConfig:
    """A training's config without its task, its data and the checkpoint that it started from."""
    training_keys = ("task", "train", "dev", "eval", "eval_datasets", "load", "load_epoch")
    return require_config(returnn_config).updated({}, without=training_keys)


class ReturnnJob(Job):
    """Writes `out_returnn_config_file`, and does with it what `boulder run` does."""

    def _set_up(self, config: ReturnnConfig, own_keys: Mapping[str, Any], *, cpu: int, mem: float, time: float) -> None:
        """`own_keys` are those that the job alone decides, such as where its outputs go."""
        for key, value in own_keys.items():
            if key in config.config and not (isinstance(value, str) and config.config[key] == value):
                raise ConfigError(f"{type(self).__name__} sets {key!r} itself. Leave it out of the config.")
        self.returnn_config = config.updated({"device": config.get("device") or "cpu", **own_keys})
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
        from recipe.returnn.run import run

        # Written again, since its paths are absolute and the setup may have moved.
        self.returnn_config.write(self.out_returnn_config_file.get_path())
        run(self.out_returnn_config_file.get_path())
