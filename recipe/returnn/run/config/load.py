"""Executing a config file, with errors that name the file and the line."""

import ast
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from recipe.base.errors import BoulderError, ConfigError
from recipe.base.files import FilePath
from recipe.base.scripts import Script
from recipe.returnn.run.config.check import READ_NAMES, check_config
from recipe.returnn.run.config.options import Config


def load_config(path: FilePath) -> Config:
    """Runs the Python file and checks the variables that it leaves."""
    return check_file(path, run_file(path))


def run_file(path: FilePath) -> dict[str, Any]:
    """The variables that the Python file leaves. Under `READ_NAMES` are the names that it reads."""
    script = Script.read(path)
    with running(script.file, path):
        return with_read_names(run_config(script, {}), script)


def run_config(script: Script, variables: dict[str, Any]) -> dict[str, Any]:
    """Runs a config's text with `variables` as its globals, and returns them."""
    variables.update(__file__=script.file, __name__="__returnn_config__")
    return script.run(variables)


def with_read_names(values: Mapping[str, Any], script: Script) -> dict[str, Any]:
    """Adds the names that the script reads to those of any config that it has included."""
    return {**values, READ_NAMES: {*names_read(script.tree), *values.get(READ_NAMES, ())}}


def check_file(path: FilePath, values: Mapping[str, Any]) -> Config:
    """`check_config`, with the file's name before a `ConfigError`."""
    try:
        return check_config(values)
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None


def names_read(tree: ast.Module) -> set[str]:
    names = (node for node in ast.walk(tree) if isinstance(node, ast.Name))
    directives = (node for node in tree.body if isinstance(node, ast.ImportFrom) and node.module == "__future__")
    read_names = {name.id for name in names if isinstance(name.ctx, ast.Load)}
    return read_names | {alias.name for node in directives for alias in node.names}


@contextmanager
def running(file: str, path: FilePath) -> Iterator[None]:
    """Turns whatever the code compiled as `file` raises into an error that names `path` and the line."""
    try:
        yield
    except Exception as error:
        if isinstance(error, SyntaxError) and error.filename == file:
            raise ConfigError(f"{path}, line {error.lineno}: SyntaxError: {error.msg}") from error
        line = line_in(file, error)
        kind = "" if isinstance(error, BoulderError) else f"{type(error).__name__}: "
        raise ConfigError(f"{path}{f', line {line}' if line else ''}: {kind}{error}") from error


def line_in(file: str, error: BaseException) -> int | None:
    """The innermost line of `file` on the way to the error."""
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
    return lines[-1] if lines else None
