"""`get_network`: a config whose network, and some of whose keys, depend on the epoch."""

import copy
import traceback
from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from typing import Any

from recipe.base.errors import BoulderError, ConfigError, near_match
from recipe.returnn.identity.canonical import digest, network_values, readable_form
from recipe.returnn.identity.snapshot import snapshot
from recipe.returnn.network import Network
from recipe.returnn.run.config.optimization import OptimizerOptions
from recipe.returnn.run.config.options import Config, Stage

# The keys that `#config` may set. New data keys reopen the datasets, and new optimiser keys trace the step again.
RATE_KEYS = frozenset({"learning_rate", "learning_rate_schedule", "dynamic_learning_rate"})
DATA_KEYS = frozenset(
    {"train", "dev", "eval", "eval_datasets", "batching", "batch_size", "max_seqs", "max_seq_length", "min_seq_length"}
    | {"chunking", "min_chunk_size", "batch_buckets"}
)
OPTIMIZER_KEYS = frozenset(key.name for key in fields(OptimizerOptions))
_COPY_PARAM_MODES = ("ifpossible", "subset", "reset")
_OVERRIDABLE = RATE_KEYS | DATA_KEYS | OPTIMIZER_KEYS


class Stages:
    """The checked config of each epoch. Epochs of one canonical form share a `Config`, or at least a `Network`.

    Args:
        values: The variables of a config that has `get_network`.
        check: Checks the keys of a config with a fixed net dict. It also gets the `Network`, if that is built already.
    """

    def __init__(self, values: Mapping[str, Any], check: Callable[[Mapping[str, Any], Network | None], Config]):
        if not callable(values["get_network"]):
            raise ConfigError(f"get_network must be a function, not {values['get_network']!r:.80}")
        if values.get("network"):
            raise ConfigError("give either network or get_network")
        self._values, self._check = values, check
        self._by_epoch: dict[int, Config] = {}
        self._by_form: dict[tuple[str, str, str], Config] = {}
        self._networks: dict[str, Network] = {}

    def at(self, epoch: int) -> Config:
        if epoch not in self._by_epoch:
            try:
                self._by_epoch[epoch] = self._config(*_split(self._call(epoch)))
            except BoulderError as error:
                raise ConfigError(f"get_network(epoch={epoch}): {error}") from None
        return self._by_epoch[epoch]

    def _call(self, epoch: int) -> Any:
        function = self._values["get_network"]
        try:
            return copy.deepcopy(function(epoch=epoch))  # It may edit and return the same dict each time.
        except Exception as error:
            file = getattr(getattr(function, "__code__", None), "co_filename", None)
            frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
            place = f"line {frames[-1].lineno}, `{frames[-1].line}`: " if frames else ""
            kind = "" if isinstance(error, BoulderError) else f"{type(error).__name__}: "
            raise ConfigError(f"{place}{kind}{error}") from None

    def _config(self, net_dict: dict[str, Any], overrides: Mapping[str, Any], mode: str) -> Config:
        values = self._values
        unused = sorted(overrides) if values.get("task", "train") != "train" else []
        overrides = {} if unused else overrides
        inputs = values.get("extern_data")
        form = readable_form(network_values(net_dict, inputs if isinstance(inputs, Mapping) else {}))
        override_form = readable_form(snapshot(overrides, "#config"))
        network_key = digest(form)
        key = network_key, digest(override_form), mode
        if key not in self._by_form:
            config = self._check({**values, **overrides, "network": net_dict}, self._networks.get(network_key))
            self._networks[network_key] = config.network
            notes = config.notes + ([f"#config is for training. Not used: {', '.join(unused)}"] if unused else [])
            stage = Stage(overrides, mode, form | {"#config": override_form}, self.at)
            self._by_form[key] = replace(config, notes=notes, stage=stage)
        return self._by_form[key]


def _split(net_dict: Any) -> tuple[dict[str, Any], Mapping[str, Any], str]:
    """The layers, the `#config` and the `#copy_param_mode`."""
    if not isinstance(net_dict, Mapping):
        raise ConfigError(f"it must return a net dict, not {net_dict!r:.80}")
    layers = dict(net_dict)
    overrides = layers.pop("#config", {})
    if (mode := layers.pop("#copy_param_mode", None) or "ifpossible") not in _COPY_PARAM_MODES:
        raise ConfigError(f"#copy_param_mode {mode!r} is not supported, only {', '.join(_COPY_PARAM_MODES)}")
    if others := sorted(name for name in layers if isinstance(name, str) and name.startswith("#")):
        raise ConfigError(f"{', '.join(others)}: not supported in a net dict.{near_match(others[0], ['#config'])}")
    if not isinstance(overrides, Mapping):
        raise ConfigError(f"#config must be a dict, not {overrides!r:.80}")
    if refused := sorted(map(str, overrides.keys() - _OVERRIDABLE)):
        raise ConfigError(
            f"#config can't set {', '.join(refused)}.{near_match(refused[0], _OVERRIDABLE)}"
            f" It can set {', '.join(sorted(_OVERRIDABLE))}."
        )
    return layers, overrides, mode
