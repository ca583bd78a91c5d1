"""The configs that managers have run in this setup, with the variables that chose their experiments."""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from recipe.base.errors import DataError
from recipe.base.files import read_text, write_text
from recipe.workflow import gs

VARIABLE_PREFIX = "ASR_"


@dataclass(frozen=True)
class ConfigRun:
    config: str
    variables: tuple[tuple[str, str], ...]

    @classmethod
    def now(cls, config: str) -> "ConfigRun":
        return cls(config, tuple(sorted(item for item in os.environ.items() if item[0].startswith(VARIABLE_PREFIX))))


def runs_file() -> Path:
    return Path(gs.BASE_DIR, gs.WORK_DIR, ".runs")


def record_runs(configs: Iterable[str]) -> None:
    entries = ({"config": run.config, "variables": dict(run.variables)} for run in map(ConfigRun.now, configs))
    known = _lines()
    if new := [line for line in map(json.dumps, entries) if line not in known]:
        write_text(runs_file(), "".join(f"{line}\n" for line in known + new))


def recorded_runs() -> list[ConfigRun]:
    return [_parse(line, number) for number, line in enumerate(_lines(), 1) if line.strip()]


def _lines() -> list[str]:
    return read_text(runs_file()).splitlines() if runs_file().exists() else []


def _parse(line: str, number: int) -> ConfigRun:
    with suppress(ValueError, KeyError, TypeError, AttributeError, RecursionError):
        entry = json.loads(line)
        if all(isinstance(text, str) for text in (entry["config"], *entry["variables"].values())):
            return ConfigRun(entry["config"], tuple(sorted(entry["variables"].items())))
    raise DataError(f"{runs_file()}, line {number}: is not the record of a run. Mend or delete the line.")
