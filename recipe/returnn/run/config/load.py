"""Executing a config file, with errors that name the file and the line."""

import ast
import os
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from recipe.base.errors import BoulderError, ConfigError
from recipe.base.files import FilePath, read_text
from recipe.returnn.run.config.check import check_config
from recipe.returnn.run.config.options import Config


def load_config(path: FilePath) -> Config:
    """Runs the Python file and checks the variables that it leaves."""
    values, read_names = run_file(path)
    with blaming(path):
        return check_config(values, read_names=read_names)


def run_file(path: FilePath) -> tuple[dict[str, Any], set[str]]:
    """The variables that the Python file leaves, and the names that it reads."""
    file = os.path.abspath(path)
    values: dict[str, Any] = {"__file__": file, "__name__": "__returnn_config__"}
    source = read_text(path)
    with running(file, path):
        tree = ast.parse(source, file)
        exec(compile(tree, file, "exec", dont_inherit=True), values)
    return values, names_read(tree)


def names_read(tree: ast.Module) -> set[str]:
    names = (node for node in ast.walk(tree) if isinstance(node, ast.Name))
    directives = (node for node in tree.body if isinstance(node, ast.ImportFrom) and node.module == "__future__")
    read_names = {name.id for name in names if isinstance(name.ctx, ast.Load)}
    return read_names | {alias.name for node in directives for alias in node.names}


@contextmanager
def blaming(path: FilePath) -> Iterator[None]:
    """Puts the file's name before a `ConfigError` of the block."""
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None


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
