"""A config's values as plain data that can be hashed, written and pickled. Anything else is refused here, by name."""

import ast
import functools
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from recipe.base.errors import BoulderError
from recipe.returnn.dims import Dim
from recipe.returnn.identity.libraries import import_path, is_library
from recipe.returnn.identity.syntax import FunctionCode, UnsupportedCode, function_code

MAX_DEPTH = 180  # Python's parser stops at 200 brackets


class UnsupportedValue(BoulderError):
    """A value in a config that can't be hashed or written."""


@dataclass(frozen=True)
class CodeWrapper:
    """A Python expression that goes into the written config unquoted."""

    code: str

    def __post_init__(self) -> None:
        if not isinstance(self.code, str):
            raise UnsupportedValue(f"CodeWrapper takes text, not a {type(self.code).__name__}")
        try:
            self.parse()
        except (SyntaxError, ValueError) as error:
            raise UnsupportedValue(f"CodeWrapper({self.code!r}) is not a Python expression: {error.args[0]}") from None

    def parse(self) -> ast.expr:
        return ast.parse(self.code.strip(), mode="eval").body


@dataclass(frozen=True)
class Import:
    """A library's module, or with `name` its function or class."""

    module: str
    name: str | None = None
    submodules: tuple[str, ...] = ()  # those that importing `module` alone may not load


@dataclass(frozen=True, eq=False)
class Call:
    """An object that a library's class makes from these arguments."""

    maker: Import
    args: tuple[Any, ...] = ()
    keywords: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Function:
    """The user's function, with the values of everything that it names."""

    code: FunctionCode
    defaults: dict[str, Any]
    references: dict[str, Any]
    own_names: tuple[str, ...]  # by which it calls itself


@dataclass(frozen=True)
class External:
    """Stands in the hash for what only the caller can identify, such as another job's output or a subclass's code."""

    identity: str


def snapshot(value: Any, name: str, *, foreign: tuple[type, Callable[[Any], Any]] | None = None) -> Any:
    """An independent copy of `value`, which errors call `name`. A snapshot of a snapshot is equal to it.

    `foreign` is a further type to accept, and a function that gives what takes the place of each such object.
    """
    return _Snapshot(name, foreign).take(value)


def walk(value: Any) -> Iterator[Any]:
    """Every part of a snapshot, in no fixed order."""
    pending, seen = [value], set()
    while pending:
        value = pending.pop()
        yield value
        if isinstance(value, dict):
            pending += [*value, *value.values()]
        elif isinstance(value, list | tuple | set | frozenset):
            pending += value
        elif isinstance(value, Call):
            pending += [value.args, value.keywords]
        elif isinstance(value, Function) and value not in seen:
            seen.add(value)
            pending += [value.defaults, value.references]


def is_layer(value: Any) -> bool:
    return isinstance(value, Mapping) and isinstance(value.get("class"), str)


def is_net_dict(value: Any) -> bool:
    return isinstance(value, Mapping) and any(map(is_layer, value.values()))


def refuse_own_imports(modules: tuple[str, ...]) -> None:
    for module in modules:
        if is_library(module) is False:
            raise UnsupportedCode(
                f"imports your module {module!r}, whose edits would not change the hash. "
                "Import it at the top of the experiment's file, and name its functions."
            )


_SCALARS = {type(None), bool, int, float, complex, str, bytes, Dim, CodeWrapper, Import, External}


class _Snapshot:
    def __init__(self, name: str, foreign: tuple[type, Callable[[Any], Any]] | None) -> None:
        self.foreign = foreign
        self.name = name
        self.path: list[Any] = []
        self.functions: dict[Any, Function] = {}
        self.open_functions: list[Any] = []

    def refusal(self, cause: str, path: list[Any] | None = None) -> UnsupportedValue:
        steps = (f"[{key!r}]" for key in (self.path if path is None else path))
        return UnsupportedValue(f"{self.name}{''.join(steps)} {cause}")

    def at(self, key: Any, value: Any) -> Any:
        if type(value) in _SCALARS:
            return value
        self.path.append(key)
        if len(self.path) > MAX_DEPTH:
            raise self.refusal(f"contains itself, or is nested more than {MAX_DEPTH} deep.", self.path[:3])
        value = self.take(value)
        self.path.pop()
        return value

    def take(self, value: Any) -> Any:
        kind = type(value)
        if kind in _SCALARS:
            return value
        if self.foreign and isinstance(value, self.foreign[0]):
            return self.foreign[1](value)
        if kind in (list, tuple, set, frozenset):
            return kind([self.at(index, item) for index, item in enumerate(value)])
        if kind in (dict, OrderedDict) or (isinstance(value, Mapping) and not self.open_functions):
            items = {self.take(key): self.at(key, item) for key, item in value.items()}
            # In a snapshot, an OrderedDict is one whose order counts: a function might loop over it.
            order_counts = self.open_functions and not is_layer(items) and not is_net_dict(items)
            return OrderedDict(items) if order_counts else items
        if isinstance(value, np.ndarray | np.generic):
            return self.take_numpy(value)
        if isinstance(value, PurePath) and not self.open_functions:
            return str(value)
        if kind in (FunctionType, Function) and not _is_library_function(value):
            return self.take_function(value)
        return self.take_object(value)

    def take_numpy(self, value: np.ndarray | np.generic) -> Any:
        kind, size = value.dtype.kind, value.dtype.itemsize
        if kind not in "biufU" or (kind == "f" and size > 8) or isinstance(value, np.ma.MaskedArray):
            raise self.refusal(f"is a NumPy {type(value).__name__} of {value.dtype}, which can't be hashed or written.")
        return value.item() if isinstance(value, np.generic) else np.array(value, value.dtype.newbyteorder("<"))

    def take_object(self, value: Any) -> Any:
        if isinstance(value, External):
            return External(value.identity)
        if isinstance(value, Call):
            self.open_functions.append(value)  # a function will see these
            call = Call(value.maker, self.take(value.args), self.take_named(value.keywords))
            self.open_functions.pop()
            return call
        if type(value) is functools.partial:
            return self.take(Call(Import("functools", "partial"), (value.func, *value.args), value.keywords))
        if type(value) in (range, slice):
            return self.take(Call(Import("builtins", type(value).__name__), (value.start, value.stop, value.step)))
        if isinstance(value, ModuleType) and is_library(value.__name__):
            return Import(value.__name__)
        if path := import_path(value):
            return Import(*path)
        what = f"the class {value.__name__}" if isinstance(value, type) else f"of type {type(value).__name__}"
        raise self.refusal(
            f"is {what}, which can't be hashed or written. Use plain values, dims, NumPy arrays or functions."
        )

    def take_named(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self.at(name, value) for name, value in sorted(values.items(), key=lambda item: item[0])}

    def take_function(self, function: FunctionType | Function) -> Function:
        if function not in self.functions:
            try:
                if function in self.open_functions:
                    raise UnsupportedCode("calls itself through another function, which is not supported.")
                found = function if isinstance(function, Function) else _inspect(function)
            except UnsupportedCode as error:
                raise self.refusal(f"is the function {getattr(function, '__name__', '')}, which {error}") from None
            self.open_functions.append(function)
            defaults, references = self.take_named(found.defaults), self.take_named(found.references)
            self.open_functions.pop()
            self.functions[function] = replace(found, defaults=defaults, references=references)
        return self.functions[function]


def _is_library_function(function: Any) -> bool:
    if not isinstance(function, FunctionType):
        return False
    module = function.__globals__.get("__name__")
    return "__spec__" in function.__globals__ and isinstance(module, str) and bool(is_library(module))


def _inspect(function: FunctionType) -> Function:
    code, compiled = function_code(function), function.__code__
    refuse_own_imports(code.imports)
    scope = {name: function.__globals__[name] for name in code.outer_names if name in function.__globals__}
    for name, cell in zip(compiled.co_freevars, function.__closure__ or (), strict=True):
        try:
            scope[name] = cell.cell_contents
        except ValueError:
            raise UnsupportedCode(f"names {name!r} before it has a value.") from None
    references = {
        name: _used_part(scope[name], {path[1:] for path in code.attribute_paths if path[0] == name})
        for name in code.outer_names
        if name in scope and scope[name] is not function
    }
    positional = reversed(compiled.co_varnames[: compiled.co_argcount])
    defaults = dict(zip(positional, reversed(function.__defaults__ or ()), strict=False))
    own_names = tuple(name for name in code.outer_names if scope.get(name) is function)
    return Function(code, defaults | (function.__kwdefaults__ or {}), references, own_names)


def _used_part(value: Any, paths: set[tuple[str, ...]]) -> Any:
    """Of a module of the user's, only the attributes that the function names count."""
    if not isinstance(value, ModuleType | SimpleNamespace):
        return value
    used = {path[0] for path in paths if path and hasattr(value, path[0])}
    parts = {name: _used_part(getattr(value, name), {p[1:] for p in paths if p[:1] == (name,)}) for name in used}
    if isinstance(value, ModuleType) and is_library(value.__name__):
        inner = (part for name, part in parts.items() if isinstance(part, Import))
        below = {m for part in inner for m in (part.module, *part.submodules) if m.startswith(f"{value.__name__}.")}
        return Import(value.__name__, submodules=tuple(sorted(below)))
    return value if () in paths else Call(Import("types", "SimpleNamespace"), (), parts)
