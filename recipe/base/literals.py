"""Reading Python literals and pickles, which RETURNN reads with `eval` and `pickle.load`, without running code."""

import ast
import io
import math
import pickle
import re
import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NoReturn

from recipe.base.errors import DataError
from recipe.base.files import FilePath, read_bytes, read_text, reason

MAX_ITEM_CHARACTERS = 2**22
_PIECE_CHARACTERS = 2**14
# Strings and comments, or in group 1 a bracket, a comma, or the quote of a string that doesn't end.
_TOKENS = re.compile(
    "|".join(
        [
            *(rf"{q * 3}(?:[^\\{q}]++|\\.|{q}(?!{q * 2}))*+{q * 3}|{q}(?:[^\\{q}\n]++|\\.)*+{q}" for q in "'\""),
            r"#[^\n]*+",
            r"""([][{}(),'"])""",
        ]
    ),
    re.DOTALL,
)
_NAMED_NUMBERS = {"nan": math.nan, "inf": math.inf}
# Files that were written with `repr` hold calls such as float('nan') and np.float32(1.5).
_NUMBER_CALLS = ("float", "np.float32", "np.float64", "numpy.float32", "numpy.float64")

Constructors = Mapping[str, Callable[..., Any]]


def read_literal(path: FilePath, *, constructors: Constructors | None = None) -> Any:
    """The Python literal in a file. `nan` and `inf` are numbers, and a repeated dict key is an error.

    `constructors` gives the only names that the file may call, such as `EpochData`.
    """
    return parse_literal(read_text(path), path, constructors=constructors)


def parse_literal(text: str, path: FilePath, *, constructors: Constructors | None = None, limited: bool = True) -> Any:
    """Like `read_literal`, for text that has been read from `path` already. `limited` refuses very long items."""
    whole: Any = None
    for number, (reader, node) in enumerate(_parse_pieces(text, path, constructors or {}, limited)):
        if not number:
            whole = reader.value(node)
        elif isinstance(whole, dict):
            reader.fill(whole, node)
        elif isinstance(whole, set):
            whole |= reader.members(node)
        else:
            whole += reader.items(node)
    return whole


def list_items(text: str, path: FilePath) -> Iterator[tuple[int, Any]]:
    """The line and the value of each item of a list, without holding them all."""
    for reader, node in _parse_pieces(text, path, {}):
        values = reader.items(node)
        yield from zip(map(reader.line, getattr(node, "elts", ())), values, strict=True)


def dict_items(text: str, path: FilePath) -> Iterator[tuple[int, Any, Any]]:
    """The line, the key and the value of each item of a dict, without holding them all. A key may be repeated."""
    for reader, node in _parse_pieces(text, path, {}):
        yield from ((reader.line(key_node), key, value) for key_node, key, value in reader.pairs(node))


def _parse_pieces(
    text: str, path: FilePath, constructors: Constructors, limited: bool = True
) -> Iterator[tuple["_Literal", ast.expr]]:
    if not text or text.isspace():
        raise DataError(f"{path}: is empty")
    for lines_before, piece in _pieces(text.lstrip(" \t").rstrip()):
        if limited and len(piece) > MAX_ITEM_CHARACTERS + _PIECE_CHARACTERS:
            raise DataError(f"{path}, line {lines_before + 1}: has an item of over {MAX_ITEM_CHARACTERS} characters")
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(piece, mode="eval")
        except SyntaxError as error:
            line = lines_before + (error.lineno or 1)
            raise DataError(f"{path}, line {line}: is not a Python literal: {error.msg}") from None
        except (RecursionError, MemoryError):
            raise DataError(f"{path}: is nested too deeply") from None
        yield _Literal(path, constructors, lines_before), tree.body


def _pieces(text: str) -> Iterator[tuple[int, str]]:
    """Cuts a long list or dict into short ones, since a syntax tree takes a hundred times the memory of its text."""
    start, lines, depth, brackets = 0, 0, 0, ""
    for token in _TOKENS.finditer(text) if len(text) > _PIECE_CHARACTERS else ():
        mark = token[1]
        if mark is None:
            continue
        if mark in "[{(":
            depth += 1
            brackets = brackets or {"[": "[]", "{": "{}"}.get(mark, "")
        elif mark in "]})":
            depth -= 1
        elif mark == "," and depth == 1 and token.end() - start > _PIECE_CHARACTERS:
            yield lines, brackets[: bool(start)] + text[start : token.end()] + brackets[1]
            start, lines = token.end(), lines + text.count("\n", start, token.end())
        if depth <= 0 or not brackets or mark in "'\"" or token.end() - start > 2 * MAX_ITEM_CHARACTERS:
            break
    yield lines, brackets[: bool(start)] + text[start:]


class _Literal:
    """Evaluates the syntax tree of one piece. Unlike `ast.literal_eval`, it knows nan and gives errors a line."""

    def __init__(self, path: FilePath, constructors: Constructors, lines_before: int) -> None:
        self._path, self._lines_before = path, lines_before
        self._constructors = {**dict.fromkeys(_NUMBER_CALLS, float), **constructors}

    def line(self, node: ast.expr) -> int:
        return self._lines_before + node.lineno

    def items(self, node: ast.expr) -> list[Any]:
        if not isinstance(node, ast.List):
            self._fail(node, "expected a list")
        return [self.value(item) for item in node.elts]

    def members(self, node: ast.expr) -> set[Any]:
        if isinstance(node, ast.Dict) and not node.keys:  # The piece after a set's final comma.
            return set()
        if not isinstance(node, ast.Set):
            self._fail(node, "expected a set")
        return {self._hashable(item) for item in node.elts}

    def value(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name) if name in _NAMED_NUMBERS:
                return _NAMED_NUMBERS[name]
            case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand) if not isinstance(operand, ast.UnaryOp):
                number = self.value(operand)
                if isinstance(number, int | float | complex):
                    return -number if isinstance(sign, ast.USub) else number
            case ast.BinOp(ast.Constant() | ast.UnaryOp() as left, ast.Add() | ast.Sub() as sign, ast.Constant(right)):
                if isinstance(right, complex) and isinstance(real := self.value(left), int | float):
                    with suppress(OverflowError):
                        return real + right if isinstance(sign, ast.Add) else real - right
            case ast.List():
                return self.items(node)
            case ast.Tuple(items):
                return tuple(self.value(item) for item in items)
            case ast.Set():
                return self.members(node)
            case ast.Call(ast.Name("set"), [], []):
                return set()
            case ast.Dict():
                return self.fill({}, node)
            case ast.Call(ast.Name(name)) if name in self._constructors:
                return self._call(name, node)
            case ast.Call(ast.Attribute(ast.Name(module), name)) if f"{module}.{name}" in self._constructors:
                return self._call(f"{module}.{name}", node)
        self._fail(node, f"{_shown(node)} is not a literal, and code in a data file is never run")

    def pairs(self, node: ast.expr) -> Iterator[tuple[ast.expr, Any, Any]]:
        if not isinstance(node, ast.Dict):
            self._fail(node, "expected a dict")
        for key_node, value_node in zip(node.keys, node.values, strict=True):
            if key_node is None:
                self._fail(value_node, "** is not allowed in a literal")
            yield key_node, self._hashable(key_node), self.value(value_node)

    def fill(self, result: dict[Any, Any], node: ast.expr) -> dict[Any, Any]:
        for key_node, key, value in self.pairs(node):
            if key in result:
                self._fail(key_node, f"the key {key!r} is repeated")
            result[key] = value
        return result

    def _hashable(self, node: ast.expr) -> Any:
        value = self.value(node)
        try:
            hash(value)
        except TypeError:
            self._fail(node, f"{_shown(node)} can't be the key of a dict or a member of a set")
        return value

    def _call(self, name: str, node: ast.Call) -> Any:
        arguments = [self.value(argument) for argument in node.args]
        keywords = {str(keyword.arg): self.value(keyword.value) for keyword in node.keywords}
        try:
            return self._constructors[name](*arguments, **keywords)
        except (TypeError, ValueError, OverflowError) as error:
            self._fail(node, f"bad {name}: {error}")

    def _fail(self, node: ast.expr, cause: str) -> NoReturn:
        raise DataError(f"{self._path}, line {self.line(node)}: {cause}")


def _shown(node: ast.expr) -> str:
    try:
        return ast.unparse(node)[:60]
    except (RecursionError, ValueError):
        return "an expression"


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        if (module, name) == ("collections", "OrderedDict"):  # The vocabularies of Nematus and Blocks.
            return OrderedDict
        raise pickle.UnpicklingError(f"it refers to {module}.{name}, and only plain data is loaded from a pickle")


def is_pickle(path: FilePath) -> bool:
    return str(path).endswith((".pkl", ".pkl.gz"))


def read_plain_pickle(path: FilePath) -> Any:
    """A pickle of dicts, lists, strings and numbers. One that names any other class or a function is refused."""
    content = read_bytes(path)
    try:
        return _PlainUnpickler(io.BytesIO(content), encoding="utf-8").load()
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise DataError(f"{path}: can't be read: {reason(error)}") from None
