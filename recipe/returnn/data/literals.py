"""Reading files that RETURNN reads with `eval` or `pickle`, without running anything in them."""

import ast
import io
import math
import pickle
import warnings
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from recipe.returnn.data.files import DataError, FilePath, read_bytes, read_text, reason

_NAMED_NUMBERS = {"nan": math.nan, "inf": math.inf}
# How nan and NumPy's scalars come out of the `repr` that wrote the file.
_NUMBER_CALLS = ("float", "np.float32", "np.float64", "numpy.float32", "numpy.float64")

Constructors = Mapping[str, Callable[..., Any]]


def read_literal(path: FilePath, *, constructors: Constructors | None = None) -> Any:
    """The Python literal in a file. `nan` and `inf` are numbers, and a repeated dict key is an error.

    `constructors` gives the only names that the file may call, such as `EpochData`.
    """
    return parse_literal(read_text(path), path, constructors=constructors)


def parse_literal(text: str, path: FilePath, *, constructors: Constructors | None = None) -> Any:
    """Like `read_literal`, for text that has been read from `path` already."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text.lstrip(" \t").rstrip(), mode="eval")
        return _Literal(path, constructors or {}).value(tree.body)
    except SyntaxError as error:
        raise DataError(f"{path}, line {error.lineno or 1}: is not a Python literal: {error.msg}") from None
    except (RecursionError, MemoryError):
        raise DataError(f"{path}: is nested too deeply") from None


class _Literal:
    def __init__(self, path: FilePath, constructors: Constructors) -> None:
        self._path = path
        self._constructors = {**dict.fromkeys(_NUMBER_CALLS, float), **constructors}

    def value(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name) if name in _NAMED_NUMBERS:
                return _NAMED_NUMBERS[name]
            case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
                number = self.value(operand)
                if isinstance(number, int | float):
                    return -number if isinstance(sign, ast.USub) else number
            case ast.List(items):
                return [self.value(item) for item in items]
            case ast.Tuple(items):
                return tuple(self.value(item) for item in items)
            case ast.Dict():
                return self._dict(node)
            case ast.Call(ast.Name(name)) if name in self._constructors:
                return self._call(name, node)
            case ast.Call(ast.Attribute(ast.Name(module), name)) if f"{module}.{name}" in self._constructors:
                return self._call(f"{module}.{name}", node)
        self._fail(node, f"{ast.unparse(node)[:60]} is not a literal, and code in a data file is never run")

    def _dict(self, node: ast.Dict) -> dict[Any, Any]:
        result = {}
        for key_node, value_node in zip(node.keys, node.values, strict=True):
            if key_node is None:
                self._fail(value_node, "** is not allowed in a literal")
            key = self.value(key_node)
            if not isinstance(key, str | bytes | int | float):
                self._fail(key_node, "a dict key must be a string or a number")
            if key in result:
                self._fail(key_node, f"the key {key!r} is repeated")
            result[key] = self.value(value_node)
        return result

    def _call(self, name: str, node: ast.Call) -> Any:
        arguments = [self.value(argument) for argument in node.args]
        keywords = {str(keyword.arg): self.value(keyword.value) for keyword in node.keywords}
        try:
            return self._constructors[name](*arguments, **keywords)
        except (TypeError, ValueError, OverflowError) as error:
            self._fail(node, f"bad {name}: {error}")

    def _fail(self, node: ast.expr, cause: str) -> NoReturn:
        raise DataError(f"{self._path}, line {node.lineno}: {cause}")


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it refers to {module}.{name}, and only plain data is loaded from a pickle")


def read_plain_pickle(path: FilePath) -> Any:
    """A pickle of dicts, lists, strings and numbers. One that names any class or function is refused."""
    content = read_bytes(path)
    try:
        return _PlainUnpickler(io.BytesIO(content), encoding="utf-8").load()
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise DataError(f"{path}: can't be read: {reason(error)}") from None
