"""`tk`: what configs use to name their inputs and results."""

import importlib
import os
import pprint
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from recipe.base.errors import BoulderError
from recipe.base.files import write_bytes
from recipe.workflow.embedded import settings as gs
from recipe.workflow.embedded.delayed import Delayed
from recipe.workflow.embedded.job import Job, name_below
from recipe.workflow.embedded.paths import AbstractPath, Path, Variable, extract_paths

__all__ = [
    "AbstractPath",
    "Delayed",
    "Job",
    "Path",
    "Variable",
    "block",
    "extract_paths",
    "gs",
    "is_path",
    "register_callback",
    "register_output",
    "register_report",
    "setup_path",
    "uncached_path",
]


@dataclass
class Targets:
    """What the config asks for: paths to link by name, and functions to call once their paths are available."""

    outputs: dict[str, AbstractPath] = field(default_factory=dict)
    callbacks: list[tuple[list[AbstractPath], Callable[[], object]]] = field(default_factory=list)


targets = Targets()


def register_output(name: str, value: AbstractPath) -> None:
    """Asks the manager for a result. Only jobs that a registered output or a callback needs are run.

    Args:
        name: The result is linked as output/NAME.
        value: A job's output path or variable.
    """
    if not isinstance(value, AbstractPath):
        raise BoulderError(f"the output {name!r} must be a tk.Path or a tk.Variable, not {type(value).__name__}")
    if targets.outputs.setdefault(name_below(gs.OUTPUT_DIR, name), value) != value:
        raise BoulderError(f"the output {name!r} is registered twice, for different paths")


def register_callback(function: Callable[..., object], *args: Any, **kwargs: Any) -> None:
    """Has the manager call a function once some results exist. It may register further outputs.

    Args:
        function: Called once, in the manager's process.
        *args: Its arguments. The call waits for all paths and variables among them.
        **kwargs: Likewise.
    """
    targets.callbacks.append((extract_paths((args, kwargs)), partial(function, *args, **kwargs)))


def register_report(
    name: str, values: Any, template: str | None = None, required: Iterable[AbstractPath] | None = None
) -> None:
    """Has the manager write a text file once some results exist.

    Args:
        name: The file is output/NAME.
        values: Variables and paths, in dicts and lists, or a function that returns the text.
        template: A format string that is filled from `values`, a dict. Without one they are pretty-printed.
        required: The paths to wait for. By default, all in `values`.
    """
    file = os.path.join(gs.BASE_DIR, gs.OUTPUT_DIR, name_below(gs.OUTPUT_DIR, name))

    def write() -> None:
        if template:
            text = template.format(**values)
        else:
            text = str(values()) if callable(values) else pprint.pformat(_resolved(values)) + "\n"
        write_bytes(file, text.encode())

    targets.callbacks.append((extract_paths(values if required is None else required), write))


def _resolved(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _resolved(item) for key, item in value.items()}
    return [_resolved(item) for item in value] if isinstance(value, list | tuple) else Delayed(value).get()


@contextmanager
def block(name: str | None = None) -> Iterator[None]:
    """A `with` block or decorator that groups jobs as `name` in Sisyphus's web interface. Here it has no effect."""
    yield


def is_path(value: object) -> bool:
    return isinstance(value, AbstractPath)


def uncached_path(path: object) -> str:
    return path.get_path() if isinstance(path, AbstractPath) else str(path)


def setup_path(package: str) -> Callable[..., Path]:
    """Makes paths to files that lie in a package, hashed by the package's name and not by its place."""
    folder = importlib.import_module(package).__path__[0]

    def in_package(path: str, **options: Any) -> Path:
        options.setdefault("hash_overwrite", os.path.join(package.replace(".", "/"), path))
        return Path(os.path.join(folder, path), **options)

    return in_package
