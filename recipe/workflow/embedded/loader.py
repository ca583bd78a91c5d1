"""Importing configs and recipes as Sisyphus does."""

import ast
import importlib
import inspect
import os
import sys
import traceback
import types
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from pathlib import Path

from recipe.base.errors import BoulderError, near_match
from recipe.base.garbage_collection import make_full_collections_rare
from recipe.workflow.embedded import settings as gs
from recipe.workflow.embedded import toolkit as tk
from recipe.workflow.embedded.sisyphus_modules import offer_sisyphus
from recipe.workflow.imports import put_setup_first


class NoSuchConfig(BoulderError):
    def __init__(self, config: str) -> None:
        hint = near_match(config, map(str, Path("config").rglob("*.py")))
        super().__init__(f"there is no config {config}.{hint}")


def prepare_imports() -> None:
    """Makes `from sisyphus import ...` work, and the packages of IMPORT_PATHS importable."""
    offer_sisyphus()
    put_setup_first()
    # "recipe" offers that package, and "recipe/" the packages inside it.
    folders = (os.path.normpath(os.path.join(gs.BASE_DIR, os.path.dirname(entry))) for entry in gs.IMPORT_PATHS)
    added = [folder for folder in dict.fromkeys(folders) if folder not in sys.path]
    sys.path.extend(added)
    sys.meta_path.insert(0, _ReturnnFinder(added))


class _ReturnnFinder:
    """Prefers any other `returnn` to a checkout's recipe/returnn, as Sisyphus does.

    i6_core's jobs import from their `returnn_root` by appending it to sys.path, where it follows IMPORT_PATHS.
    """

    def __init__(self, import_paths: Sequence[str]) -> None:
        self._import_paths = import_paths

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name != "returnn":
            return None
        spec = PathFinder.find_spec(name, [folder for folder in sys.path if folder not in self._import_paths])
        return spec if spec and spec.origin else None  # A folder without __init__.py, such as a clone, is no package.


def load_configs(configs: Sequence[str]) -> None:
    for config in configs:
        load_config(config)
    if not (tk.targets.outputs or tk.targets.callbacks):
        raise BoulderError("the config asks for nothing: call tk.register_output in it, or in its function py()")


def load_config(config: str) -> None:
    module, function, arguments = _parse(config)
    make_full_collections_rare()
    try:
        _call(importlib.import_module(module), function, arguments)
    except BrokenPipeError:
        raise
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}."):
            raise NoSuchConfig(config) from None
        raise BoulderError(_explain(error, module, config)) from None


def default_config() -> str:
    if os.path.isfile("config.py"):
        return "config.py"
    if os.path.isfile("config/__init__.py"):
        try:
            package = importlib.import_module("config")
        except Exception as error:
            raise BoulderError(_explain(error, "config", "config.main")) from None
        if hasattr(package, "main"):
            return "config.main"
    raise BoulderError("name a config, as in: sis manager config/asr.py")


def _parse(config: str) -> tuple[str, str, tuple[object, ...]]:
    """The module, the function and its arguments. `config/asr.py` is short for `config.asr.py()`."""
    if config.endswith(".py") and os.path.isfile(config):
        file = Path(os.path.abspath(config))
        for root in map(os.path.abspath, sys.path):
            if file.is_relative_to(root):
                return _module_name(file, root), "py", ()
        raise BoulderError(f"{config} lies outside the setup folder {gs.BASE_DIR}, so workers could not import it")
    name, bracket, rest = config.partition("(")
    module, _, function = name.replace("/", ".").rpartition(".")
    if not all(module.split(".")):
        raise NoSuchConfig(config)
    try:
        return module, function, tuple(ast.literal_eval(f"[{rest.removesuffix(')')}]")) if bracket else ()
    except (SyntaxError, ValueError):
        raise BoulderError(f"{config}: the arguments must be Python literals, without names") from None


def _module_name(file: Path, root: str) -> str:
    name = ".".join(file.relative_to(root).with_suffix("").parts)
    try:
        spec = find_spec(name)
    except ImportError:
        spec = None
    if not (spec and spec.origin):
        raise BoulderError(f"{file} cannot be imported as {name}: leave dots out of its name")
    if not file.samefile(spec.origin):
        raise BoulderError(f"{file} cannot be imported as {name}, since that is {spec.origin}")
    return name


def _call(module: types.ModuleType, name: str, arguments: tuple[object, ...]) -> None:
    function: Callable[..., object] | None = getattr(module, name, None)
    if inspect.iscoroutinefunction(function):
        raise BoulderError("an async config needs the real Sisyphus")
    if function:
        function(*arguments)
    elif name != "py":
        raise BoulderError(f"there is no function {name}.{near_match(name, vars(module))}")


def _explain(error: Exception, module: str, config: str) -> str:
    """A BoulderError's message with the config's line. For any other error, the traceback from the config on."""
    report = traceback.TracebackException.from_exception(error)
    modules = [frame.f_globals.get("__name__") for frame, _ in traceback.walk_tb(error.__traceback__)]
    in_config = [index for index, name in enumerate(modules) if name == module]
    if not isinstance(error, BoulderError):
        del report.stack[: in_config[0] if in_config else len(modules)]
        return f"{config} could not be loaded\n{''.join(report.format()).rstrip()}"
    if not in_config:
        return f"{config}: {error}"
    frame = report.stack[in_config[-1]]
    return f"{error}\n  {os.path.relpath(frame.filename)}, line {frame.lineno}: {frame.line}"
