"""What a task asks for: its own requirements, with the settings worked in."""

import math
import os
import shlex
from contextlib import suppress
from typing import Any, Literal

from recipe.base.errors import BoulderError, ConfigError
from recipe.workflow import gs

DEFAULT_RQMT = {"cpu": 1, "gpu": 0, "mem": 2, "time": 1}
_GIGABYTES = {"K": 2**-20, "M": 2**-10, "G": 1, "T": 2**10}


def on_cluster() -> bool:
    """Whether tasks, other than mini tasks, go to a cluster's queue, as the setting ENGINE says."""
    return getattr(gs, "ENGINE", "local") in ("slurm", "sge")


def default_device() -> Literal["cpu", "gpu"] | None:
    """The device that the setting DEVICE chooses for trainings and searches, or None if it leaves the choice open.

    The variables SIS_DEVICE and ASR_DEVICE override settings.py, in this order.
    """
    source = next((name for name in ("SIS_DEVICE", "ASR_DEVICE") if os.environ.get(name)), None)
    device: Any = os.environ[source] if source else _setting("DEVICE") or None
    if device not in (None, "cpu", "gpu"):
        raise ConfigError(f"{source or 'the setting DEVICE'} is {device!r}, but must be 'cpu' or 'gpu'")
    return device


def in_numbers(rqmt: dict[str, Any]) -> dict[str, Any]:
    """Complete requirements, with whole cores, `mem` in GB and `time` in hours."""
    rqmt = {**DEFAULT_RQMT, **rqmt}
    return {**rqmt, "cpu": math.ceil(rqmt["cpu"]), "mem": gigabytes(rqmt["mem"]), "time": hours(rqmt["time"])}


def for_slurm(rqmt: dict[str, Any], *, resumable: bool) -> dict[str, Any]:
    """The requirements with the site's settings worked in. The task's own `sbatch_args` come last, and so win."""
    rqmt = in_numbers(rqmt)
    # To Slurm, no minutes means no limit.
    rqmt["time"] = max(1 / 60, min(rqmt["time"], positive_setting("SLURM_MAX_TIME", math.inf)))
    rqmt["mem"] = min(rqmt["mem"], positive_setting("SLURM_MAX_MEM", math.inf))
    options = {
        "partition": (rqmt["gpu"] and _setting("SLURM_GPU_PARTITION")) or _setting("SLURM_PARTITION"),
        "account": _setting("SLURM_ACCOUNT"),
        "signal": resumable and f"TERM@{warning_seconds(rqmt['time'])}",
    }
    rqmt["gpu_name"] = str(rqmt.get("gpu_name") or _setting("SLURM_GPU_TYPE") or "")
    rqmt["sbatch_args"] = [
        "--no-requeue",  # the manager decides what may start again in a used folder
        *(f"--{name}={value}" for name, value in options.items() if value),
        *setting_words("SLURM_ARGS"),
        *(setting_words("SLURM_GPU_ARGS") if rqmt["gpu"] else ()),
        *_words(rqmt.get("sbatch_args"), "sbatch_args"),
    ]
    return rqmt


def for_sge(rqmt: dict[str, Any]) -> dict[str, Any]:
    own = _words(rqmt.get("qsub_args"), "qsub_args")
    return {**in_numbers(rqmt), "qsub_args": ["-V", *setting_words("SGE_ARGS"), *own]}


def warning_seconds(time: float) -> int:
    """How long before its limit of `time` hours a task that can resume is sent SIGTERM."""
    return math.ceil(min(positive_setting("SLURM_WARNING_SECONDS", 120), time * 3600 / 10))


def setting_words(name: str) -> list[str]:
    return _words(_setting(name), f"the setting {name}")


def _setting(name: str) -> Any:
    return getattr(gs, name, None)


def _words(arguments: Any, source: str) -> list[str]:
    try:
        return shlex.split(arguments) if isinstance(arguments, str) else [str(word) for word in arguments or ()]
    except (ValueError, TypeError):
        raise BoulderError(f"{source} must be a list of words, or text as in a shell, not {arguments!r}") from None


def gigabytes(amount: float | str) -> float:
    with suppress(ValueError, TypeError):
        if isinstance(amount, str) and amount[-1:] in _GIGABYTES:
            return _amount(amount[:-1]) * _GIGABYTES[amount[-1]]
        return _amount(amount)
    raise BoulderError(f"mem is {amount!r}, but must be a number of GB, or end in K, M, G or T")


def hours(amount: float | str) -> float:
    with suppress(ValueError, TypeError):
        if isinstance(amount, str) and ":" in amount:
            whole, minutes, seconds = map(_amount, amount.split(":"))
            return whole + minutes / 60 + seconds / 3600
        return _amount(amount)
    raise BoulderError(f"time is {amount!r}, but must be a number of hours, or hours:minutes:seconds")


def positive_setting(name: str, default: float) -> float:
    value = getattr(gs, name, None)
    if value is not None and not (isinstance(value, int | float) and value > 0):
        raise BoulderError(f"the setting {name} must be a positive number, not {value!r}")
    return value or default


def _amount(text: float | str) -> float:
    if not 0 <= (number := float(text)) < math.inf:
        raise ValueError(text)
    return number
