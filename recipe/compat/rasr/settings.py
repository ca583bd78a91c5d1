"""RASR's configuration: settings with wildcards, from its command line and its config files."""

import math
import os
import re
import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from recipe.base.errors import DataError
from recipe.base.files import read_text

APPLICATION = "neural-network-trainer"
MAX_FILES = 256
MAX_DEPTH = 32
MAX_VALUE_CHARACTERS = 2**16

_NAME = r"(?:\*|[^\s.*=\[\]]+)(?:\.(?:\*|[^\s.*=\[\]]+))*+"
_SECTION = re.compile(rf"\[\s*({_NAME})?\s*\]")
_SETTING = re.compile(rf"({_NAME})\s*(?:=\s*(.*))?")
_INCLUDE = re.compile(r"include\s+([^=\s]\S*)")
_REFERENCE = re.compile(r"\$\(([^()]*)\)")
_CACHE_MANAGER = re.compile(r"`cf\s+(?:-\S+\s+)*([^`]*)`")  # `cf FILE` gives a local copy of FILE.
_TRUTH = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}


def command_line(given: Any, depth: int = 0) -> list[str]:
    """The arguments in a string, a list, or a function that gives one. `$NAME` stands for those in the environment."""
    given = given() if callable(given) else given
    if depth > MAX_DEPTH:
        raise DataError(f"sprintConfigStr: environment variables are nested over the limit of {MAX_DEPTH} deep")
    try:
        parts = shlex.split(given) if isinstance(given, str) else given
    except ValueError as error:
        raise DataError(f"sprintConfigStr: {error}") from None
    arguments = []
    for part in parts if isinstance(parts, list | tuple) else [parts]:
        argument = part() if callable(part) else part
        if not isinstance(argument, str):
            raise DataError(f"sprintConfigStr: expected a string, found {argument!r:.60}")
        is_variable = argument.startswith("$")
        arguments += command_line(os.environ.get(argument[1:], ""), depth + 1) if is_variable else [argument]
    return [argument for argument in arguments if argument]


class Settings:
    """The settings of a command line and its config files. Of several that match a parameter, the most specific counts.

    Parameters are named without the application's prefix, as in `corpus.file`. Values that only RASR could evaluate
    are collected in `unsupported`.
    """

    def __init__(self, arguments: Sequence[str]) -> None:
        self.unsupported: dict[str, None] = {}
        self.folders: list[str] = []
        self._values: dict[str, str] = {}
        self._used: set[str] = set()
        self._given = dict(_options(arguments))
        self._values |= self._given
        if config := self.get("config"):
            self._read(config, "*", 0)

    def get(self, parameter: str) -> str:
        """The value of a parameter, or "" if it is not set."""
        name = self._find(f"{APPLICATION}.{parameter}")
        return "" if name is None else self.resolve(self._values[name], parameter.rpartition(".")[0])

    def truth(self, parameter: str, default: bool = False) -> bool:
        value = self.get(parameter)
        if value and value.lower() not in _TRUTH:
            raise DataError(f"RASR's {parameter} must be true or false, not {value!r:.60}")
        return _TRUTH.get(value.lower(), default)

    def integer(self, parameter: str, default: int) -> int:
        value = self.get(parameter)
        if value and not re.fullmatch(r"[-+]?[0-9]{1,9}", value):
            raise DataError(f"RASR's {parameter} must be a whole number, not {value!r:.60}")
        return int(value or default)

    def number(self, parameter: str, default: float) -> float:
        """A finite number or, for "infinity", that."""
        value = self.get(parameter)
        with suppress(ValueError):
            if (number := float(value or default)) > -math.inf:
                return number
        raise DataError(f"RASR's {parameter} must be a number, not {value!r:.60}")

    def require_neutral(self, neutral_values: Mapping[str, Collection[str]]) -> None:
        """Notes as unsupported each of these parameters that has none of its listed values."""
        for parameter, neutral in neutral_values.items():
            if (value := self.get(parameter)).lower() not in neutral:
                self.unsupported[f"{parameter} = {value}"] = None

    def unused(self) -> list[str]:
        """The settings that no parameter has matched so far, whether on the command line or in a file."""
        return [name.removeprefix(f"{APPLICATION}.") for name in self._values if name not in self._used]

    def unused_arguments(self) -> list[str]:
        return [name.removeprefix(f"{APPLICATION}.") for name in self._given if name not in self._used]

    def resolve(self, value: str, scope: str = "") -> str:
        """`value` with each `$(name)` replaced by the setting nearest to `scope`. Undefined references stay."""
        path = [APPLICATION, *filter(None, scope.split("."))]
        known: dict[str, str] = {}

        def replacement(reference: re.Match[str]) -> str:
            if reference[0] not in known:
                names = (self._find(".".join([*path[:size], reference[1]])) for size in range(len(path), -1, -1))
                name = next(filter(None, names), None)
                known[reference[0]] = reference[0] if name is None else self._values[name]
            return known[reference[0]]

        original = value
        for _ in range(MAX_DEPTH):
            growth = sum(len(replacement(reference)) for reference in _REFERENCE.finditer(value))
            if len(value) + growth > MAX_VALUE_CHARACTERS:
                break
            value, before = _REFERENCE.sub(replacement, value), value
            if value == before:
                value = _CACHE_MANAGER.sub(r"\1", value)
                if "`" in value or "$[" in value:
                    self.unsupported[f"the command or arithmetic in {value!r:.80}"] = None
                    return ""
                return value
        raise DataError(
            f"RASR's setting {original!r:.60} refers to itself, or grows past {MAX_VALUE_CHARACTERS} characters"
        )

    def _find(self, parameter: str) -> str | None:
        components = parameter.split(".")
        names = [name for name in self._values if name.endswith((components[-1], "*")) and _matches(name, components)]
        self._used.update(names)
        return min(names, key=lambda name: (name.count("*") - name.count("."), name), default=None)

    def _read(self, path: str, section: str, depth: int) -> None:
        self.folders.append(os.path.dirname(path))
        for number, whole_line in enumerate(read_text(path).split("\n"), 1):
            line, place = whole_line.partition("#")[0].strip(), f"{path}, line {number}"
            if match := _INCLUDE.fullmatch(line):
                name = self.resolve(match[1])
                included = name if os.path.isfile(name) else os.path.join(os.path.dirname(path), name)
                if not os.path.isfile(included):
                    raise DataError(f"{place}: there is no file {name or match[1]!r:.200} to include")
                if depth >= MAX_DEPTH or len(self.folders) >= MAX_FILES:
                    raise DataError(f"{place}: includes go in a circle, or past {MAX_DEPTH} deep or {MAX_FILES} files")
                self._read(included, section, depth + 1)
            elif match := _SECTION.fullmatch(line):
                section = self.resolve(match[1] or "")
            elif match := _SETTING.fullmatch(line):
                name = f"{section}.{self.resolve(match[1])}".lstrip(".").replace("*.*", "*")
                self._values[name] = self._given.get(name, _unquoted(match[2]))
            elif line:
                raise DataError(f"{place}: expected NAME = VALUE, [SECTION] or include FILE, found {line!r:.60}")


def _options(arguments: Sequence[str]) -> Iterator[tuple[str, str]]:
    waiting = list(reversed(arguments))
    while waiting:
        argument = waiting.pop()
        name, equals, value = argument.partition("=")
        if not name.startswith("--") or not re.fullmatch(rf"\.?{_NAME}", name[2:]):
            raise DataError(f"sprintConfigStr: expected --NAME=VALUE, found {argument!r:.60}")
        if not equals:
            value = waiting.pop() if waiting and not waiting[-1].startswith("--") else "true"
        yield name[3:] if name.startswith("--.") else f"{APPLICATION}.{name[2:]}", _unquoted(value)


def _unquoted(value: str | None) -> str:
    if value is None:
        return "true"
    return value[1:-1] if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"" else value


def _matches(name: str, components: Sequence[str]) -> bool:
    """A * stands for any number of components."""
    reached = {0}
    for part in name.split("."):
        if part == "*":
            reached = set(range(min(reached), len(components) + 1))
        else:
            reached = {at + 1 for at in reached if at < len(components) and components[at] == part}
        if not reached:
            return False
    return len(components) in reached
