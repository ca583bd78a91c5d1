"""Running a config file as RETURNN would: with `config`, overrides and, if it is an old one, RETURNN's modules."""

import ast
import inspect
from collections.abc import Collection, Mapping
from typing import Any

from recipe.base.files import FilePath
from recipe.base.scripts import Script
from recipe.compat.configs.imports import OLD_MODULES, Importer
from recipe.compat.configs.injected import InjectedConfig
from recipe.compat.configs.translation import set_aside, translate
from recipe.returnn.identity.syntax import imported_modules
from recipe.returnn.run.config.check import READ_NAMES
from recipe.returnn.run.config.keys import RETURNN_KEYS, typo_of
from recipe.returnn.run.config.load import check_file, run_config, running, with_read_names
from recipe.returnn.run.config.options import KEY_TYPES, Config

OLD_KEYS = frozenset({"use_tensorflow", "num_outputs", "pretrain"})
LOOKUP = "network.get_config()"


def load_config(path: FilePath, overrides: Mapping[str, Any] | None = None) -> Config:
    """Runs and checks a config file, written for Boulder or for RETURNN. `overrides` act like `++key value`."""
    script = Script.read(path)
    return check_file(path, run_source(script.source, script.file, path, overrides or {}))


def include(
    variables: dict[str, Any], name: str, source: str, *, overrides: Collection[str] = (), without: Collection[str] = ()
) -> None:
    """For a job's config file: runs `source` with some of its `variables` as overrides, and adds what that leaves."""
    file = Script.in_memory(source, name).file
    values = run_source(source, file, name, {key: variables[key] for key in overrides}, without)
    variables.update({key: value for key, value in values.items() if key == READ_NAMES or not key.startswith("_")})
    for key in set(overrides) - values.keys():
        del variables[key]


def run_source(
    source: str, file: str, path: FilePath, overrides: Mapping[str, Any], without: Collection[str] = ()
) -> dict[str, Any]:
    """Runs a config's text, and translates old keys. Tracebacks call it `file`, and error messages `path`."""
    script = Script(source, file)
    with running(file, path):
        is_old = is_old_style(script.tree) or not OLD_KEYS.isdisjoint(overrides)
        config = _run(script, overrides, is_old)
        variables = config.typed_dict
        config.apply_overrides()
        for key in without:
            variables.pop(key, None)
        values = with_read_names(translate(config) if is_old else variables, script)
    read = values[READ_NAMES]
    read |= {"config", *config.asked}
    if is_old:
        # Unused imports and functions of an old config are not worth a note in the log.
        read |= {name for name, value in values.items() if callable(value) or inspect.ismodule(value)} - RETURNN_KEYS
        # RETURNN passes over a misspelt key, so the config has always run without it.
        for name in values.keys() - read - overrides.keys() - {READ_NAMES}:
            if meant := typo_of(name, KEY_TYPES):
                set_aside(values, name, f"did you mean {meant}?")
    return values


def variables_of(path: FilePath) -> dict[str, Any]:
    """The variables that a config file defines, with RETURNN's old keys untranslated."""
    script = Script.read(path)
    with running(script.file, path):
        return _run(script, {}, is_old_style(script.tree)).typed_dict


def _run(script: Script, overrides: Mapping[str, Any], is_old: bool) -> InjectedConfig:
    variables: dict[str, Any] = {}
    variables["config"] = config = InjectedConfig(variables, overrides)
    if is_old:
        variables["__builtins__"] = Importer(config).builtins
    run_config(script, variables)
    return config


def is_old_style(tree: ast.Module) -> bool:
    modules = imported_modules(tree)
    # A job's file leaves the translation to `include`, which the first release imported under the second name.
    if __package__ in modules or "recipe.returnn.legacy" in modules:
        return False
    return any(module.partition(".")[0] in OLD_MODULES for module in modules) or any(map(_is_old, ast.walk(tree)))


def _is_old(node: ast.AST) -> bool:
    match node:
        case ast.Name(id=name, ctx=ast.Store()):
            return name in OLD_KEYS
        case ast.Call(func=ast.Attribute(attr="get_config")):
            return LOOKUP in ast.unparse(node)
        case ast.Constant(value=str(text)):
            return LOOKUP in text
    return False
