"""The option checker. Options are declared once, as annotated arguments of a function or fields of a dataclass.

`Signature` checks given values against those annotations. `parse_options` does so for a dataclass of config options.
"""

import dataclasses
import inspect
import math
import numbers
import os
import reprlib
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from recipe.base.errors import ConfigError, near_match

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Rule:
    """A condition on an option's value, for use in `Annotated`. `description` completes "it must be ..."."""

    description: str
    holds: Callable[[Any], bool]


def between(least: float, most: float) -> Rule:
    return Rule(f"a number from {least} to {most}", lambda value: least <= value <= most)


Count = Annotated[int, Rule("a whole number above 0", lambda value: value > 0)]
Natural = Annotated[int, Rule("a whole number from 0", lambda value: value >= 0)]
NonNegative = Annotated[float, Rule("a number from 0", lambda value: 0 <= value < math.inf)]
Positive = Annotated[float, Rule("a number above 0", lambda value: 0 < value < math.inf)]
Fraction = Annotated[float, Rule("a number from 0 to below 1", lambda value: 0 <= value < 1)]

REQUIRED = inspect.Parameter.empty


class _Mismatch(Exception):
    """The value is not of the option's type. The caller knows the option's name, and words the error."""


@dataclasses.dataclass(frozen=True)
class OptionType:
    """What an annotation accepts.

    Args:
        description: Completes "it must be ...".
        convert: Takes a value and its place in the config, and gives the value to use or raises `_Mismatch`.
        choices: The words that it accepts, from which a near match for a typo is suggested.
        rank: In a union, types of a higher rank are tried later.
    """

    description: str
    convert: Callable[[Any, str], Any]
    choices: tuple[str, ...] = ()
    rank: int = 0


def scalar(
    description: str, accepts: Callable[[Any], bool], convert: Callable[[Any], Any] = lambda x: x, rank: int = 0
) -> OptionType:
    """The type of the values for which `accepts` holds. They are passed through `convert`."""

    def checked(value: Any, where: str) -> Any:
        if not accepts(value):
            raise _Mismatch
        return convert(value)

    return OptionType(description, checked, rank=rank)


def is_number(value: object, kind: type = numbers.Real) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)


@dataclasses.dataclass(frozen=True, eq=False)
class Dialect:
    """How annotations are read. Config keys and layer options differ in how strictly they take a value's type.

    Args:
        scalars: The types of the annotations that have no parts to check.
        choice_key: A value matches a choice of a `Literal` if this function gives the same for both.
        max_count: The largest whole number that an option with a `Rule` may have.
    """

    scalars: Mapping[Any, OptionType]
    choice_key: Callable[[Any], Any] = lambda choice: choice
    max_count: float = math.inf

    def option_type(self, annotation: Any) -> OptionType:
        origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
        if origin is Annotated:
            inner = self.option_type(arguments[0])
            return self._bounded(inner, arguments[1]) if isinstance(arguments[1], Rule) else inner
        if origin is Literal:
            return self._one_of(arguments)
        if origin in (Union, UnionType):
            return _union(sorted(map(self.option_type, arguments), key=lambda type_: type_.rank))
        if origin in (list, Sequence):
            return _list(self.option_type(arguments[0] if arguments else Any), any_collection=origin is list)
        if origin is tuple:
            return self._tuple(arguments or (Any, ...))
        if origin is dict:
            return _dict(*map(self.option_type, arguments or (Any, Any)))
        if origin in self.scalars:
            return self.scalars[origin]
        if not isinstance(origin, type):
            return self.scalars[Any]
        if dataclasses.is_dataclass(origin):
            return _nested(origin)
        return scalar(f"a {origin.__name__}", lambda value: isinstance(value, origin))

    def _bounded(self, inner: OptionType, rule: Rule) -> OptionType:
        def convert(value: Any, where: str) -> Any:
            value = inner.convert(value, where)
            if not rule.holds(value) or (isinstance(value, int) and value > self.max_count):
                raise _Mismatch
            return value

        return OptionType(rule.description, convert, inner.choices)

    def _one_of(self, choices: Sequence[Any]) -> OptionType:
        known = {self.choice_key(choice): choice for choice in choices}
        type_ = scalar(
            " or ".join(map(repr, choices)),
            lambda value: isinstance(value, str | int | None) and self.choice_key(value) in known,
            lambda value: known[self.choice_key(value)],
        )
        return dataclasses.replace(type_, choices=tuple(choice for choice in choices if isinstance(choice, str)))

    def _tuple(self, arguments: Sequence[Any]) -> OptionType:
        any_length = arguments[-1] is Ellipsis
        items = [self.option_type(argument) for argument in arguments if argument is not Ellipsis]

        def convert(values: Any, where: str) -> tuple[Any, ...]:
            if not isinstance(values, list | tuple) or not (any_length or len(values) == len(items)):
                raise _Mismatch
            types = items * len(values) if any_length else items
            return tuple(type_.convert(value, where) for type_, value in zip(types, values, strict=True))

        parts = ", ".join(item.description for item in items)
        return OptionType(f"a tuple ({'each item ' if any_length else ''}{parts})", convert)


def _union(types: Sequence[OptionType]) -> OptionType:
    def convert(value: Any, where: str) -> Any:
        for type_ in types:
            try:
                return type_.convert(value, where)
            except _Mismatch:
                continue
        raise _Mismatch

    choices = tuple(choice for type_ in types for choice in type_.choices)
    return OptionType(" or ".join(type_.description for type_ in types), convert, choices)


def _list(item: OptionType, any_collection: bool) -> OptionType:
    """A `Sequence` takes a list or a tuple. A `list` also takes a set, a range or a NumPy vector."""

    def convert(values: Any, where: str) -> list[Any]:
        is_collection = isinstance(values, set | range) or getattr(values, "ndim", None) == 1
        if not (isinstance(values, list | tuple) or (any_collection and is_collection)):
            raise _Mismatch
        return [item.convert(value, where) for value in values]

    return OptionType(f"a list (each item {item.description})", convert, item.choices)


def _dict(key: OptionType, item: OptionType) -> OptionType:
    def convert(values: Any, where: str) -> dict[Any, Any]:
        if not isinstance(values, Mapping):
            raise _Mismatch
        return {key.convert(name, where): item.convert(value, f"{where}[{name!r}]") for name, value in values.items()}

    description = "a dict" if item is ANYTHING else f"a dict (each value {item.description})"
    return OptionType(description, convert, item.choices)


def _nested(declaration: type) -> OptionType:
    def convert(value: Any, where: str) -> Any:
        if isinstance(value, Mapping):
            return parse_options(declaration, value, where)
        if not isinstance(value, declaration):
            raise _Mismatch
        return value

    return OptionType("a dict", convert)


ANYTHING = scalar("anything", lambda value: True)

# Configs write `1e4` for a whole number and `1` for True, and hold paths of any kind.
CONFIG = Dialect(
    {
        Any: ANYTHING,
        NoneType: scalar("None", lambda value: value is None),
        bool: scalar("True or False", lambda value: isinstance(value, int) and value in (0, 1), bool),
        int: scalar("a whole number", lambda value: is_number(value) and value % 1 == 0, int),
        float: scalar("a number", is_number, float),
        str: scalar("a string", lambda value: isinstance(value, str | os.PathLike), os.fspath),
        Path: scalar("a path", lambda value: isinstance(value, str | os.PathLike), Path),
        Callable: scalar("a function", callable),
    }
)

_short = reprlib.Repr()
_short.maxstring = _short.maxother = 80


@dataclasses.dataclass
class CheckedOptions:
    """The converted `values` of the options that fit, and what is wrong with the others."""

    values: dict[str, Any]
    unknown: list[str]
    missing: list[str]
    invalid: dict[str, str]  # By name, the end of a sentence: "must be a number, not 'x'."


class Signature:
    """A set of declared options.

    Args:
        annotations: Each option's type, by name.
        defaults: Each option's default, or `REQUIRED`.
        dialect: How the annotations are read.
    """

    def __init__(self, annotations: Mapping[str, Any], defaults: Mapping[str, Any], dialect: Dialect = CONFIG) -> None:
        self.types = {name: dialect.option_type(annotation) for name, annotation in annotations.items()}
        self.defaults, self._dialect = defaults, dialect
        self._required = [name for name, default in defaults.items() if default is REQUIRED]

    def check(self, given: Mapping[str, Any], where: str = "") -> CheckedOptions:
        """`where` is the place of these options in the config, for errors in dataclasses that are nested in them."""
        checked = CheckedOptions({}, [], [name for name in self._required if name not in given], {})
        for name, value in given.items():
            if name not in self.types:
                checked.unknown.append(name)
                continue
            try:
                checked.values[name] = self.types[name].convert(value, f"{where}.{name}" if where else name)
            except _Mismatch:
                checked.invalid[name] = self._mismatch(self.types[name], value)
        return checked

    def _mismatch(self, type_: OptionType, value: Any) -> str:
        hint = near_match(value, type_.choices) if isinstance(value, str) else ""
        if isinstance(value, int) and value > self._dialect.max_count:
            hint = f" Sizes and counts go up to {self._dialect.max_count:,}."
        return f"must be {type_.description}, not {_short.repr(value)}.{hint}"


def option_types(declaration: type) -> dict[str, Any]:
    """The annotations of a dataclass's fields."""
    return get_type_hints(declaration, include_extras=True)


def _signature_of(declaration: type) -> Signature:
    defaults = {name: argument.default for name, argument in inspect.signature(declaration).parameters.items()}
    return Signature(option_types(declaration), defaults)


_signature: Callable[[type], Signature] = cache(_signature_of)


def _values(signature: Signature, options: Mapping[str, Any], where: str, *, complete: bool) -> dict[str, Any]:
    prefix = f"{where}: " if where else ""
    checked = signature.check(options, where)
    if unknown := checked.unknown:
        names, hints = ", ".join(map(repr, unknown)), "".join(near_match(name, signature.types) for name in unknown)
        subject = f"the option {names} is" if len(unknown) == 1 else f"the options {names} are"
        raise ConfigError(f"{prefix}{subject} not supported.{hints}")
    for name, cause in checked.invalid.items():
        raise ConfigError(f"{prefix}{name} {cause}")
    if complete and checked.missing:
        raise ConfigError(f"{prefix}the option {checked.missing[0]!r} is missing")
    return checked.values


def parse_options(declaration: type[T], options: Mapping[str, Any], where: str = "") -> T:
    """An instance of the dataclass `declaration`. An unknown, missing or ill-typed option is a `ConfigError`.

    `where` is the place of the options in the config, with which errors begin.
    """
    values = _values(_signature(declaration), options, where, complete=True)
    try:
        return declaration(**values)
    except ConfigError as error:  # From a __post_init__, which doesn't know where its options stand.
        raise ConfigError(f"{where}: {error}" if where else str(error)) from None


def check_option(name: str, value: Any, annotation: Any, where: str = "") -> Any:
    """One option's value, converted to its annotated type. A value that doesn't fit is a `ConfigError`."""
    return _values(Signature({name: annotation}, {}), {name: value}, where, complete=False)[name]


def replace_options(options: Any, changes: Mapping[str, Any]) -> Any:
    """Like `dataclasses.replace`, with the new values checked."""
    return dataclasses.replace(options, **_values(_signature(type(options)), changes, "", complete=False))


def parse_class(
    classes: Mapping[str, type[T]], options: Mapping[str, Any], where: str, *, default: str | None = None
) -> T:
    """Like `parse_options`, for a dict whose "class" picks the declaration."""
    rest = dict(options)
    name = rest.pop("class", default)
    if not isinstance(name, str) or name not in classes:
        cause = "'class' is missing" if name is None else f"the class {name!r} is not supported"
        raise ConfigError(f"{where}: {cause}.{near_match(name, classes)} The classes are {', '.join(classes)}.")
    return parse_options(classes[name], rest, where)
