"""Embeds the text of a config file in a job's config, for `ReturnnConfig.from_file`."""

import ast
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from recipe.base.errors import ConfigError
from recipe.base.files import read_text
from recipe.base.scripts import parse
from recipe.compat.configs.imports import OLD_MODULES
from recipe.compat.configs.load import LOOKUP, OLD_KEYS, is_old_style
from recipe.returnn.identity.syntax import imported_modules
from recipe.returnn.identity.user_code.libraries import is_library
from recipe.returnn.run.config.load import names_read, running


@dataclass(frozen=True)
class ConfigFile:
    """A config file's name and text. `without` are the keys of the file that the job leaves out."""

    name: str
    source: str
    without: frozenset[str] = frozenset()

    @classmethod
    def read(cls, path: str) -> Self:
        source = read_text(path)
        with running(path, path):
            modules = imported_modules(parse(source, path))
        for module in modules:
            if module.partition(".")[0] not in OLD_MODULES and is_library(module) is False:
                raise ConfigError(
                    f"{path} imports your module {module!r}, whose edits would not change the hash. "
                    "Put its code into the file, or pass what it gives as overrides."
                )
        return cls(os.path.basename(path), source)

    def lacking(self, keys: Collection[str]) -> Self:
        return replace(self, without=self.without.union(keys))

    def tree(self, unhashed: Collection[str]) -> ast.Module:
        """What is hashed: the code, less its assignments of constants to `unhashed` keys that it never reads."""
        tree = parse(self.source, self.name)
        texts = {node.value for node in ast.walk(tree) if isinstance(node, ast.Constant)}
        idle = set(unhashed) - names_read(tree) - texts

        def counts(statement: ast.stmt) -> bool:
            match statement:
                case ast.Assign(targets=[ast.Name(id=key)], value=value) if key in idle:
                    return any(isinstance(node, ast.Call | ast.NamedExpr) for node in ast.walk(value))
            return True

        return ast.Module(list(filter(counts, tree.body)), [])

    def code_for_results(self, unhashed: Collection[str], keys: Collection[str]) -> ast.Module:
        """The code less what only serves `unhashed` keys. A variable that is none of the engine's `keys` may do so."""
        statements = parse(self.source, self.name).body
        texts = {node.value for each in statements for node in ast.walk(each) if isinstance(node, ast.Constant)}
        read_at_first = names_read(ast.Module(statements, []))
        while True:
            read = names_read(ast.Module(statements, []))
            idle = (set(unhashed) | read_at_first.difference(keys)) - read - texts
            kept = [statement for statement in statements if not _only_assigns(statement, idle)]
            if len(kept) == len(statements):
                return ast.Module(kept, [])
            statements = kept

    def inclusion(self, overrides: Collection[str]) -> str:
        """Source text that runs the file, after the lines that give the variables `overrides` their values."""
        text = self.source.replace("\\", "\\\\").replace("'''", "\\'\\'\\'").rstrip("\n")
        options = f"overrides={sorted(overrides)}, without={sorted(self.without.difference(overrides))}"
        return (
            "\nfrom recipe.compat.configs import include as _include\n\n"
            f"_include(globals(), {self.name!r}, {options}, source='''\\\n{text}\n''')\n"
        )


def _only_assigns(statement: ast.stmt, names: Collection[str]) -> bool:
    match statement:
        case ast.Assign(targets=[ast.Name(id=name)]):
            return name in names
        case ast.If(body=body, orelse=orelse):
            return all(_only_assigns(inner, names) for inner in (*body, *orelse))
    return False


def needs_translation(values: Mapping[str, Any], source: str) -> bool:
    """Whether a written config uses RETURNN's old keys or modules, which the engine itself doesn't take."""
    if not OLD_KEYS.isdisjoint(values):
        return True
    return any(word in source for word in (LOOKUP, *OLD_MODULES)) and is_old_style(parse(source, "config"))
