"""The options of sbatch and srun, where Boulder's own meet those of the settings and of a task."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from recipe.workflow.scheduling.requirements import setting_words

# Slurm refuses two options of one group together.
_RIVALS = (
    ("--mem", "--mem-per-cpu", "--mem-per-gpu"),
    ("--cpus-per-task", "--cpus-per-gpu"),
    ("--gres", "--gpus", "--gpus-per-node", "--gpus-per-task", "--gpus-per-socket"),
)
_GROUPS = {name: group for group in _RIVALS for name in group}
_LONG_NAMES = {"-c": "--cpus-per-task", "-G": "--gpus", "-M": "--clusters", "--cluster": "--clusters"}


def merged(own: Iterable[str], rqmt: Mapping[str, Any]) -> list[str]:
    """Boulder's `own` options, less those of SLURM_OMIT, and then the user's. Of rival options only the last stays."""
    omitted = setting_words("SLURM_OMIT")
    words = [word for word in own if word.partition("=")[0] not in omitted]
    words += [_with_amounts(word, rqmt) for word in _long_forms(rqmt["sbatch_args"])]
    others: list[str] = []
    last: dict[tuple[str, ...], str] = {}
    further_gres: list[str] = []  # such as a local disk, which adds to the GPUs and doesn't replace them
    for word in words:
        name, _, value = word.partition("=")
        if name == "--gres":
            gpus = [part for part in value.split(",") if part.partition(":")[0] == "gpu"]
            further_gres = [part for part in value.split(",") if part not in gpus] or further_gres
            if gpus:
                last[_GROUPS[name]] = f"--gres={','.join(gpus)}"
        elif name in _GROUPS:
            last[_GROUPS[name]] = word
        else:
            others.append(word)
    gres = [word.removeprefix("--gres=") for word in last.values() if word.startswith("--gres=")] + further_gres
    chosen = [word for word in last.values() if not word.startswith("--gres=")]
    return [*chosen, *([f"--gres={','.join(gres)}"] if gres else []), *others]


def srun_options(rqmt: Mapping[str, Any]) -> list[str]:
    # Some versions of srun don't inherit the cores from sbatch.
    options = merged([f"--cpus-per-task={rqmt['cpu']}"], rqmt)
    return ["--kill-on-bad-exit=1", *(word for word in options if word.startswith("--cpus-per-task="))]


def clusters_in(words: Iterable[str]) -> list[str]:
    """The names that the last `--clusters` among the words gives."""
    values = [word.partition("=")[2] for word in _long_forms(words) if word.startswith("--clusters=")]
    return values[-1].split(",") if values else []


def _long_forms(words: Iterable[str]) -> Iterator[str]:
    """Spells each option that this module looks at as one word, `--name=value`."""
    rest = iter(words)
    for word in rest:
        name, _, value = word.partition("=") if word.startswith("--") else (word[:2], "", word[2:])
        name = _LONG_NAMES.get(name, name)
        yield f"{name}={value or next(rest, '')}" if name in _GROUPS or name == "--clusters" else word


def _with_amounts(word: str, rqmt: Mapping[str, Any]) -> str:
    """Fills in the fields by which a setting gives each task's own amounts, as in `--gpus-per-node={gpu}`."""
    if word.partition("=")[0] not in _GROUPS:
        return word
    cpus, gpus = max(1, rqmt["cpu"]), max(1, rqmt["gpu"])
    amounts = {
        "{gpu}": rqmt["gpu"],
        "{cpus_per_gpu}": math.ceil(cpus / gpus),
        "{mem_per_cpu}": megabytes(rqmt["mem"] / cpus),
        "{mem_per_gpu}": megabytes(rqmt["mem"] / gpus),
    }
    for field, amount in amounts.items():
        word = word.replace(field, str(amount))
    return word


def megabytes(gigabytes: float) -> str:
    return f"{max(1, math.ceil(gigabytes * 1024))}M"
