"""Translates the variables of a config written for RETURNN into the engine's keys."""

import ast
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache, partial
from typing import Any

from recipe.base.errors import ConfigError
from recipe.base.options import parse_options
from recipe.compat.configs.callbacks import OldCode, with_old_network
from recipe.compat.configs.injected import InjectedConfig
from recipe.compat.configs.pretrain import Pretrain
from recipe.returnn.identity.snapshot import is_layer
from recipe.returnn.identity.syntax import config_keys
from recipe.returnn.layers.eval_code.tracing import is_traceable
from recipe.returnn.run.config.load import running

_DATASET_KEYS = ("train", "dev", "eval", "search_data", "forward_data")
_PRETRAIN_KEYS = ("construction_algo", "repetitions", "copy_output_layer", "greedy")
# The keys that count in an old config and are none of the engine's.
TRANSLATED_KEYS = frozenset(
    {"num_inputs", "num_outputs", "sparse_input", "epoch", "use_learning_rate_control_always", "pretrain"}
    | {f"pretrain_{key}" for key in (*_PRETRAIN_KEYS, "learning_rate")}
)
_NEEDLESS = {
    "gradient_nan_inf_filter": "batches with such gradients are always left out",
    "save_epoch1_initial_model": "the seed gives the first weights again",
}
_MEASURE = "learning_rate_control_error_measure"
_NO_LIMIT = 2**31


def translate(config: InjectedConfig) -> dict[str, Any]:
    """A copy of the variables with the engine's keys. The config's own functions still see the old ones."""
    values = dict(config.typed_dict)
    _translate_inputs(values)
    _translate_data(values, config)
    _translate_training(values, config)
    if values.get("task") in ("eval", "forward") and "epoch" in values:
        values.setdefault("load_epoch", values.pop("epoch"))
    if isinstance(epoch := values.get("load_epoch"), int) and f".{epoch:03d}" in str(values.get("load")):
        del values["load_epoch"]  # It says again what the name in `load` says.
    _translate_networks(values, config)
    return {key: value for key, value in values.items() if not (key in _DATASET_KEYS and value is None)}


def set_aside(values: dict[str, Any], key: str, reason: str) -> None:
    """Renames a key, so that the log lists it among those that are not used, with the reason."""
    del values[key]
    values[f"{key} ({reason})"] = None


def _translate_data(values: dict[str, Any], config: InjectedConfig) -> None:
    for key in values.keys() & _DATASET_KEYS:
        values[key] = _dataset(values[key], config)
    if "eval_datasets" in values and isinstance(others := values["eval_datasets"] or {}, Mapping):
        values["eval_datasets"] = {name: _dataset(each, config) for name, each in others.items()}
    if values.get("batch_size") == 0:
        values["batch_size"] = _NO_LIMIT


def _translate_training(values: dict[str, Any], config: InjectedConfig) -> None:
    values.setdefault("rank_epochs_by", "returnn")
    if values.get("task", "train") == "train":  # The results of the other tasks don't depend on the batches.
        values.setdefault("batch_size", 1)  # RETURNN's default: one sequence a batch
    chosen = [key for key in ("optimizer", "adam", "nadam") if values.get(key)]
    for key in chosen[1:]:
        set_aside(values, key, f"{chosen[0]} comes first")
    for key, reason in _NEEDLESS.items():
        if values.get(key):
            set_aside(values, key, reason)
    match values.get("cleanup_old_models"):
        case (dict(options),):  # a stray comma
            values["cleanup_old_models"] = options
    match values.get("network"), values.get(_MEASURE):
        # RETURNN once named the loss of a loop's output after the loop, and language models go by that name.
        case {"output": {"unit": {"output": {"loss": str()}}}}, str(measure):
            values[_MEASURE] = measure.replace("_output:exp", "_output/output:exp")
    if callable(values.get("dynamic_learning_rate")):
        values["dynamic_learning_rate"] = with_old_network(values["dynamic_learning_rate"], config)


def _translate_inputs(values: dict[str, Any]) -> None:
    num_inputs, entries = values.pop("num_inputs", None), values.pop("num_outputs", None)
    is_sparse = values.pop("sparse_input", False)
    if values.get("extern_data") is not None:
        entries = values["extern_data"]
    elif entries is None:
        return
    elif not isinstance(entries, Mapping):
        entries = {values.get("target", "classes"): entries}
    if isinstance(entries, Mapping):
        if "extern_data" not in values and num_inputs:
            entries = {"data": (num_inputs, 1 if is_sparse else 2), **entries}
        values["extern_data"] = {key: _input(key, entry) for key, entry in entries.items()}


def _input(key: str, entry: Any) -> Any:
    """The short form is a size and a number of axes, of which labels have one."""
    match entry:
        case int(dim):
            return {"dim": dim, "sparse": key != "data"}
        case [dim, 1 | 2 as axes]:
            return {"dim": dim, "sparse": axes == 1}
        case [*_]:
            raise ConfigError(f"the input {key!r} must be (dim, 1) for labels or (dim, 2) for vectors, not {entry!r}")
    return entry


def _dataset(given: Any, config: InjectedConfig) -> Any:
    if callable(given):
        return given()
    if not isinstance(given, str) or given in ("train", "dev", "eval", *(config.typed_value("eval_datasets") or ())):
        return given or None
    if given.startswith(("config:", "{")):
        return eval(given.removeprefix("config:"), dict(config.typed_dict))
    if given.endswith((".hdf", ".hdf5", ".h5")):
        return {"class": "HDFDataset", "files": given.split(",")}
    return given or None


def _translate_networks(values: dict[str, Any], config: InjectedConfig) -> None:
    own = values.get("get_network")
    pretrain = _pretrain(values)
    if callable(own):
        if pretrain:
            raise ConfigError("give either pretrain or get_network")
        values["get_network"] = partial(_from_function, own, config)
    elif isinstance(values.get("network"), Mapping):
        network = values["network"] = _net_dict(final := values["network"], config)
        if pretrain:
            values["get_network"] = _pretrained(pretrain, dict(final), values, config)
        elif any(str(name).startswith("#") for name in network):
            values["get_network"] = lambda epoch: network
    if values.get("get_network"):
        values.pop("network", None)


def _from_function(get_network: Callable[..., Any], config: InjectedConfig, epoch: int) -> Any:
    with running(file := config.typed_dict["__file__"], os.path.basename(file)):
        return _net_dict(get_network(epoch=epoch), config)


def _pretrain(values: dict[str, Any]) -> Pretrain | None:
    given = values.pop("pretrain", None)
    apart = {key: values.pop(f"pretrain_{key}") for key in _PRETRAIN_KEYS if f"pretrain_{key}" in values}
    if not given:
        return None
    if not isinstance(given, Mapping) and given not in (True, "default"):
        raise ConfigError(f"pretrain must be a dict, 'default' or None, not {given!r:.80}")
    return parse_options(Pretrain, apart | (dict(given) if isinstance(given, Mapping) else {}), "pretrain")


def _pretrained(
    pretrain: Pretrain, final: dict[str, Any], values: dict[str, Any], config: InjectedConfig
) -> Callable[[int], Any]:
    net_dicts = pretrain.net_dicts(final)
    rate = values.get("learning_rate")
    early_rate = values.pop("pretrain_learning_rate", rate)
    # Unless told otherwise, RETURNN holds the rate until the first epoch after pretraining.
    holds_rate = not config.is_true("use_learning_rate_control_always") and values.get("task", "train") == "train"
    rates = [early_rate] * len(net_dicts) + [rate] if holds_rate and rate is not None else []

    @cache
    def net_dict_of(epoch: int) -> dict[str, Any]:
        net_dict: dict[str, Any] = {"#copy_param_mode": pretrain.copy_param_mode} | net_dicts[
            min(epoch, len(net_dicts)) - 1
        ]
        if epoch <= len(rates) and isinstance(overrides := net_dict.get("#config", {}), Mapping):
            net_dict["#config"] = {"learning_rate": rates[epoch - 1], **overrides}
        return _net_dict(net_dict, config)

    return lambda epoch: net_dict_of(min(epoch, len(net_dicts) + 2))


def _net_dict(value: Any, config: InjectedConfig) -> Any:
    """Without the comments under `#info`, and with the `eval` code that runs as TensorFlow's made ready for that."""
    if not isinstance(value, Mapping):
        return value
    result = {key: _net_dict(item, config) for key, item in value.items() if key != "#info"}
    if isinstance(result.get("#config"), dict):
        _translate_data(result["#config"], config)
    if is_layer(result) and (isinstance(code := result.get("eval"), str) or callable(code)):
        names, out_type = result.get("eval_locals") or {}, result.get("out_type")
        if isinstance(code, str):
            with suppress(SyntaxError, ValueError):
                config.asked.update(config_keys(ast.parse(code.strip())))
        if callable(code) or callable(out_type) or not is_traceable(code, names):
            result.pop("eval_locals", None)
            result["eval"] = OldCode(code, names, result.pop("out_type") if callable(out_type) else None, config)
    return result
