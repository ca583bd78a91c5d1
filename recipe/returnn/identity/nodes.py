"""The parts of a snapshot that stand for what is not plain data: imports, calls, functions, classes and instances.

Pickled jobs in work folders hold these, so a new field needs a default.
"""

import ast
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from recipe.base.errors import BoulderError
from recipe.returnn.dims import Dim
from recipe.returnn.identity.syntax import FunctionCode


class UnsupportedValue(BoulderError):
    """A value in a config that can't be hashed or written."""


@dataclass(frozen=True)
class CodeWrapper:
    """A Python expression that goes into the written config unquoted. It counts by its syntax tree.

    Args:
        code: The expression. It may use the config's other keys, and what `python_prolog` defines.

    Example:
        ReturnnConfig({"learning_rate": CodeWrapper("math.exp(-7)")}, python_prolog="import math")
    """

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


@dataclass(frozen=True)
class External:
    """Stands in the hash for what only the caller can identify, such as another job's output."""

    identity: str


@dataclass(frozen=True, eq=False)
class Call:
    """The object that `maker(*args, **keywords)` returns."""

    maker: Any
    args: tuple[Any, ...] = ()
    keywords: dict[str, Any] = field(default_factory=dict)


# Definitions may refer to each other in cycles, so each is made first and filled in afterwards.


@dataclass(eq=False, repr=False)
class Function:
    """The user's function, with the values of the globals and closure variables that it names."""

    code: FunctionCode
    defaults: dict[str, Any]
    references: dict[str, Any]
    own_names: tuple[str, ...]  # by which it calls itself
    name: str | None = None  # its `__name__`, which is not hashed
    annotations: dict[str, Any] | None = None  # of the arguments that could be a layer's or a loss's options
    declares_options: bool = False  # it is known to be a layer class or a loss, so its annotations are hashed


@dataclass(eq=False, repr=False)
class Class:
    """The user's class, without the attributes that Python generates. The order of an Enum's attributes counts."""

    name: str
    bases: tuple[Any, ...] = ()
    attributes: dict[str, Any] = field(default_factory=dict)
    keywords: dict[str, Any] = field(default_factory=dict)  # of `rebuilding.define_class`


@dataclass(eq=False, repr=False)
class Instance:
    """An object as pickle sees it: `call` makes it, and then it gets its `state`."""

    class_name: str
    is_value: bool  # it is immutable, so it doesn't matter whether two places share it
    call: Any = None
    state: Any = None


Definition = Function | Class | Instance
_LEAVES = frozenset({str, int, float, bool, Dim})


def walk(value: Any, *, eager_only: bool = False) -> Iterator[Any]:
    """Every part of a snapshot, in no fixed order.

    With `eager_only`, leaves out what can be filled in later: a function's references and an instance's state.
    """
    pending, seen = [value], set()
    while pending:
        value = pending.pop()
        yield value
        if type(value) in _LEAVES:
            continue
        if isinstance(value, dict):
            pending += [*value, *value.values()]
        elif isinstance(value, list | tuple | set | frozenset):
            pending += value
        elif isinstance(value, Call):
            pending += [value.maker, value.args, value.keywords]
        elif isinstance(value, Definition) and value not in seen:
            seen.add(value)
            if isinstance(value, Function):
                pending += [value.defaults, value.annotations, None if eager_only else value.references]
            elif isinstance(value, Class):
                pending += [value.bases, value.attributes, value.keywords]
            else:
                pending += [value.call, None if eager_only else value.state]


def is_layer(value: Any) -> bool:
    """Whether the value is a layer's dict. Its "class" is a name, or the user's function."""
    if not isinstance(value, Mapping):
        return False
    layer_class = value.get("class")
    return isinstance(layer_class, str | Function | Call | Instance) or callable(layer_class)


def is_net_dict(value: Any) -> bool:
    """Whether the value is a dict with at least one layer."""
    return isinstance(value, Mapping) and any(map(is_layer, value.values()))
