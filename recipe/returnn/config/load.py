"""Running a config file."""

import ast
import os
import traceback
from typing import Any

from recipe.returnn.config.options import Config, check_config
from recipe.returnn.data.files import FilePath, read_text
from recipe.returnn.data.schema import ConfigError
from recipe.returnn.errors import BoulderError


def load_config(path: FilePath) -> Config:
    """Runs the Python file and checks the variables that it leaves."""
    values, read_names = run_file(path)
    try:
        return check_config(values, read_names=read_names)
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None


def run_file(path: FilePath) -> tuple[dict[str, Any], set[str]]:
    """The variables that the Python file leaves, and the names that it reads."""
    file = os.path.abspath(path)
    values: dict[str, Any] = {"__file__": file, "__name__": "__returnn_config__"}
    source = read_text(path)
    try:
        tree = ast.parse(source, file)
        exec(compile(tree, file, "exec", dont_inherit=True), values)
    except Exception as error:
        raise ConfigError(_describe(error, file, path)) from error
    names = (node for node in ast.walk(tree) if isinstance(node, ast.Name))
    directives = (node for node in tree.body if isinstance(node, ast.ImportFrom) and node.module == "__future__")
    read_names = {name.id for name in names if isinstance(name.ctx, ast.Load)}
    return values, read_names | {alias.name for node in directives for alias in node.names}


def _describe(error: Exception, file: str, path: FilePath) -> str:
    if isinstance(error, SyntaxError) and error.filename == file:
        return f"{path}, line {error.lineno}: SyntaxError: {error.msg}"
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
    place = f"{path}, line {lines[-1]}" if lines else path
    return f"{place}: {error}" if isinstance(error, BoulderError) else f"{place}: {type(error).__name__}: {error}"
