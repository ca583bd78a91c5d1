"""What the jobs that run the engine have in common."""

import ctypes.util
import inspect
import sys
from collections.abc import Iterator, Mapping
from functools import cache
from importlib.util import find_spec
from numbers import Integral
from typing import Any

from recipe.base.errors import ConfigError
from recipe.compat.i6_core_objects import adopted
from recipe.returnn.run.config.load import load_config
from recipe.returnn.run.search.journal import Shard
from recipe.tasks.config import ConfigJob, ReturnnConfig
from recipe.tasks.features import frontends_behind, require_same_frontend
from recipe.workflow import Task, default_device, on_cluster


def given(**values: Any) -> dict[str, Any]:
    """The arguments that are not None. Those take the place of the config's keys of the same name."""
    return {name: value for name, value in values.items() if value is not None}


def require_count(job: str, name: str, value: object) -> int:
    """The argument `name` of a job as an `int`, which must be above 0."""
    if not isinstance(value, Integral) or isinstance(value, bool) or value < 1:
        raise ConfigError(f"{job} needs {name} as a whole number above 0, not {value!r}")
    return int(value)


def require_config(returnn_config: object) -> ReturnnConfig:
    """The argument as our `ReturnnConfig`. It must be that, or i6_core's."""
    returnn_config = adopted(returnn_config, ReturnnConfig)
    if not isinstance(returnn_config, ReturnnConfig):
        raise ConfigError(f"returnn_config must be a ReturnnConfig, not a {type(returnn_config).__name__}")
    return returnn_config


def for_inference(returnn_config: ReturnnConfig) -> ReturnnConfig:
    """A training's config without its task, its data and the checkpoint that it started from."""
    training_keys = ("task", "train", "dev", "eval", "eval_datasets", "load", "load_epoch", "num_replicas")
    return require_config(returnn_config).updated({}, without=training_keys)


def choose_device(asked: str | None) -> str:
    """The CPU if the job or the setting DEVICE names it, else a GPU if one of them does or jobs go to a cluster."""
    default = default_device()
    if default == "cpu" and asked == "gpu":
        return "cpu"
    return asked or default or ("gpu" if on_cluster() else "cpu")


def warn(text: str) -> None:
    """Tells the user who is loading an experiment, under either manager."""
    print(f"Warning: {text}", file=sys.stderr)


class _MergesRequests(type(ConfigJob)):  # type: ignore[misc]
    """A manager calls `__init__` only for the first request of an id. This shows the job the later requests too."""

    __qualname__ = type(ConfigJob).__qualname__  # It is hashed where a job class is another job's argument.

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        job = super().__call__(*args, **kwargs)
        if job._is_requested:
            kwargs.pop("sis_tags", None)
            arguments = inspect.signature(job.__init__).bind(*args, **kwargs)
            arguments.apply_defaults()
            request = adopted(arguments.arguments | kwargs, ReturnnConfig)
            if isinstance(request.get("returnn_config"), ReturnnConfig):  # A user's subclass may take others.
                job._merge(request)
        job._is_requested = True
        return job


_metaclass: Any = _MergesRequests  # Its base depends on the manager, which a type checker can't follow.


class ReturnnJob(ConfigJob, metaclass=_metaclass):
    """The base of jobs that write `out_returnn_config_file`, and do with it what `boulder run` does.

    Requests that differ only in unhashed arguments are one job, which then does what any of them asks for.
    """

    _is_requested = False

    def _set_up(self, config: ReturnnConfig, own_keys: Mapping[str, Any], *, cpu: int, mem: float, time: float) -> None:
        """`own_keys` are those that the job alone decides, such as where its outputs go."""
        for key, value in own_keys.items():
            if key in config.config and not (isinstance(value, str) and config.config[key] == value):
                raise ConfigError(f"{type(self).__name__} sets {key!r} itself. Leave it out of the config.")
        if "load" in own_keys:
            require_same_frontend(own_keys["load"], frontends_behind(ReturnnConfig(own_keys).__sis_state__()))
        self._asked_device = config.get("device") or None
        self._asked_rqmt = {"cpu": cpu, "mem": mem, "time": time}
        self.returnn_config = config.updated({"device": choose_device(self._asked_device), **own_keys})
        self.returnn_config.check()
        self.rqmt = dict(self._asked_rqmt)
        self._ask_for_devices()
        self.out_returnn_config_file = self.output_path("returnn.config")

    def _ask_for_devices(self) -> None:
        self.rqmt["gpu"] = int(choose_device(self._asked_device) == "gpu")
        if self.rqmt["gpu"]:
            _warn_of_missing_cuda()

    def _merge(self, request: Mapping[str, Any]) -> None:
        """Takes in the unhashed arguments of a further request: the larger resources, and the fuller log."""
        for name, before in self._asked_rqmt.items():
            if (asked := request.get(f"{name}_rqmt", before)) > before:
                self._asked_rqmt[name], self.rqmt[name] = asked, max(asked, self.rqmt.get(name, asked))
        config = request["returnn_config"].updated(
            given(device=request.get("device"), log_verbosity=request.get("log_verbosity"))
        )
        device = config.get("device") or self._asked_device
        if self._asked_device is None and device is not None:
            self._asked_device = device
            self._change_config(device=choose_device(device))
            self._ask_for_devices()
        elif device != self._asked_device:
            self._warn_of_conflict("device", self._asked_device, device)
        configs = self.returnn_config, config
        verbosities = [max(_as_list(each.get("log_verbosity", 3)), default=3) for each in configs]
        if verbosities[1] > verbosities[0]:
            self._change_config(log_verbosity=verbosities[1])
        own_logs, other_logs = (_as_list(each.get("log")) for each in configs)
        if new_logs := [file for file in other_logs if file not in own_logs]:
            self._change_config(log=own_logs + new_logs)

    def _change_config(self, **values: Any) -> None:
        config = self.returnn_config.updated(values)
        config.check()
        self.returnn_config = config

    def _warn_of_conflict(self, name: str, first: object, later: object) -> None:
        warn(f"{self.job_id()} is asked for with {name}={first!r}, and again with {later!r}. The first counts.")

    def tasks(self) -> Iterator[Task]:
        yield Task("create_files", resume="create_files", mini_task=True)
        yield Task("run", resume="run", rqmt=self.rqmt)

    def create_files(self) -> None:
        """Writes the config and checks it again, now with all of its values, before the job waits in a queue."""
        self.returnn_config.write(self.out_returnn_config_file.get_path())
        self.returnn_config._write_record(self.out_returnn_config_file.get_path())
        load_config(self.out_returnn_config_file.get_path())

    def run(self) -> None:
        self._run_engine()

    def _run_engine(self, shard: Shard | None = None) -> None:
        from recipe.returnn.run.main import run

        run(self._config_file(), shard=shard)

    def _config_file(self) -> str:
        """The path of the config. It is written anew, since an unhashed key may have changed or the setup moved."""
        self.returnn_config.write(path := self.out_returnn_config_file.get_path())
        return path


def _as_list(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


@cache
def _warn_of_missing_cuda() -> None:
    """Only a warning, since the GPU nodes may get CUDA from an environment module."""
    if not ((find_spec("nvidia") and find_spec("nvidia.cudnn")) or ctypes.util.find_library("cudnn")):
        warn(
            "jobs ask for a GPU, but the CUDA libraries are not installed, so those jobs would fail after the queue."
            " Run `./sis install --gpu`, unless the GPU nodes get CUDA and cuDNN from modules."
        )
