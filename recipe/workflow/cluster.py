"""Whether jobs go to a cluster, and what they ask of it. Both managers use this."""

import math
import shlex
from typing import Any

from recipe.base.errors import BoulderError
from recipe.workflow import gs
from recipe.workflow.amounts import gigabytes, hours, positive_setting

DEFAULT_RQMT = {"cpu": 1, "gpu": 0, "mem": 2, "time": 1}


def on_cluster() -> bool:
    """Whether tasks, other than mini tasks, go to a cluster's queue."""
    return getattr(gs, "ENGINE", "local") in ("slurm", "sge")


def in_numbers(rqmt: dict[str, Any]) -> dict[str, Any]:
    """Complete requirements, with whole cores, `mem` in GB and `time` in hours."""
    rqmt = {**DEFAULT_RQMT, **rqmt}
    return {**rqmt, "cpu": math.ceil(rqmt["cpu"]), "mem": gigabytes(rqmt["mem"]), "time": hours(rqmt["time"])}


def for_slurm(rqmt: dict[str, Any], *, resumable: bool) -> dict[str, Any]:
    """The requirements with the site's settings worked in. A task's own come last, and so win."""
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
        *_words(_setting("SLURM_ARGS"), "the setting SLURM_ARGS"),
        *_words(rqmt.get("sbatch_args"), "sbatch_args"),
    ]
    return rqmt


def for_sge(rqmt: dict[str, Any]) -> dict[str, Any]:
    own = _words(rqmt.get("qsub_args"), "qsub_args")
    return {**in_numbers(rqmt), "qsub_args": ["-V", *_words(_setting("SGE_ARGS"), "the setting SGE_ARGS"), *own]}


def warning_seconds(time: float) -> int:
    """How long before its limit of `time` hours a task that can resume is sent SIGTERM."""
    return math.ceil(min(positive_setting("SLURM_WARNING_SECONDS", 120), time * 3600 / 10))


def _setting(name: str) -> Any:
    return getattr(gs, name, None)


def _words(arguments: Any, source: str) -> list[str]:
    try:
        return shlex.split(arguments) if isinstance(arguments, str) else [str(word) for word in arguments or ()]
    except (ValueError, TypeError):
        raise BoulderError(f"{source} must be a list of words, or text as in a shell, not {arguments!r}") from None
