"""Parsing and running Python text, such as a config's."""

import ast
import linecache
import os
import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from recipe.base.files import FilePath, read_text


def parse(source: str, file: str) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):  # about what Python once took silently, such as "\d"
        return ast.parse(source, file)


@dataclass(frozen=True)
class Script:
    """Python text, and the name of its `file` in tracebacks."""

    source: str
    file: str

    @classmethod
    def read(cls, path: FilePath) -> Self:
        return cls(read_text(path), os.path.abspath(path))

    @classmethod
    def in_memory(cls, source: str, name: str) -> Self:
        """Text that is in no file. It is registered, since tracebacks and the hashes of functions need their lines."""
        file = f"<{name}>"
        linecache.cache[file] = (len(source), None, [f"{line}\n" for line in source.split("\n")], file)
        return cls(source, file)

    @cached_property
    def tree(self) -> ast.Module:
        return parse(self.source, self.file)

    def run(self, variables: dict[str, Any]) -> dict[str, Any]:
        """Runs the text with `variables` as its globals, and returns them."""
        with warnings.catch_warnings(action="ignore"):
            code = compile(self.source, self.file, "exec", dont_inherit=True)
        exec(code, variables)
        return variables
