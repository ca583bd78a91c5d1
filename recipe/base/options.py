"""Options that are declared once, as a dataclass, and checked against that declaration."""

import dataclasses
import math
import numbers
import os
import types
import typing
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, TypeVar

from recipe.base.errors import ConfigError, near_match

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Rule:
    """A condition on a value, and the words for a value that meets it."""

    description: str
    holds: Callable[[Any], bool]


Count = Annotated[int, Rule("a whole number above 0", lambda value: value > 0)]
Natural = Annotated[int, Rule("a whole number from 0", lambda value: value >= 0)]
NonNegative = Annotated[float, Rule("a number from 0", lambda value: 0 <= value < math.inf)]
Positive = Annotated[float, Rule("a number above 0", lambda value: 0 < value < math.inf)]
Fraction = Annotated[float, Rule("a number from 0 to below 1", lambda value: 0 <= value < 1)]

_WORDS = {
    bool: "True or False",
    int: "a whole number",
    float: "a number",
    str: "a string",
    type(None): "None",
    Any: "anything",
}


class _Mismatch(Exception):
    """The value is not of the type. The caller knows which key to blame."""


def option_types(declaration: type) -> dict[str, Any]:
    return typing.get_type_hints(declaration, include_extras=True)


def parse_options(declaration: type[T], options: Mapping[str, Any], where: str = "") -> T:
    """An instance of the dataclass `declaration`. An unknown, missing or ill-typed option is an error."""
    known = option_types(declaration)
    prefix = f"{where}: " if where else ""
    if unknown := [name for name in options if name not in known]:
        names = ", ".join(map(repr, unknown))
        subject = f"the option {names} is" if len(unknown) == 1 else f"the options {names} are"
        raise ConfigError(f"{prefix}{subject} not supported.{''.join(near_match(name, known) for name in unknown)}")
    values = {name: _checked(name, value, known[name], where) for name, value in options.items()}
    for field in dataclasses.fields(declaration):  # type: ignore[arg-type]
        if field.name not in values and field.default is field.default_factory is dataclasses.MISSING:
            raise ConfigError(f"{prefix}the option {field.name!r} is missing")
    try:
        return declaration(**values)
    except ConfigError as error:  # From a __post_init__, which doesn't know where its options stand.
        raise ConfigError(f"{prefix}{error}") from None


def replace_options(options: Any, changes: Mapping[str, Any]) -> Any:
    """Like `dataclasses.replace`, with the new values checked."""
    known = option_types(type(options))
    return dataclasses.replace(options, **{name: _checked(name, new, known[name], "") for name, new in changes.items()})


def _checked(name: str, value: Any, wanted: Any, where: str) -> Any:
    try:
        return _convert(value, wanted, f"{where}.{name}" if where else name)
    except _Mismatch:
        hint = near_match(value, _choices(wanted)) if isinstance(value, str) else ""
        prefix = f"{where}: " if where else ""
        raise ConfigError(f"{prefix}{name} must be {_describe(wanted)}, not {value!r:.80}.{hint}") from None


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


def _convert(value: Any, wanted: Any, where: str) -> Any:
    origin, arguments = typing.get_origin(wanted), typing.get_args(wanted)
    if wanted is Any:
        return value
    if origin is Annotated:
        converted = _convert(value, arguments[0], where)
        if arguments[1].holds(converted):
            return converted
    elif origin in (typing.Union, types.UnionType):
        for alternative in arguments:
            try:
                return _convert(value, alternative, where)
            except _Mismatch:
                continue
    elif origin is Literal:
        if isinstance(value, str | int) and value in arguments:
            return value
    elif origin is list:
        if isinstance(value, list | tuple | set | range) or getattr(value, "ndim", None) == 1:
            return [_convert(item, arguments[0], where) for item in value]
    elif origin is dict:
        if isinstance(value, Mapping):
            return {
                _convert(key, arguments[0], where): _convert(item, arguments[1], f"{where}[{key!r}]")
                for key, item in value.items()
            }
    elif dataclasses.is_dataclass(wanted):
        if isinstance(value, Mapping):
            return parse_options(typing.cast(type, wanted), value, where)
    else:
        return _convert_scalar(value, wanted)
    raise _Mismatch


def _convert_scalar(value: Any, wanted: type) -> Any:
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if wanted is str and isinstance(value, str | os.PathLike):
        return os.fspath(value)
    if wanted is float and is_number:
        return float(value)
    if wanted is int and is_number and value % 1 == 0:
        return int(value)
    if wanted is bool and isinstance(value, int) and value in (0, 1):
        return bool(value)
    if wanted is type(None) and value is None:
        return None
    raise _Mismatch


def _choices(wanted: Any) -> list[str]:
    if typing.get_origin(wanted) is Literal:
        return [str(choice) for choice in typing.get_args(wanted)]
    return [choice for argument in typing.get_args(wanted) for choice in _choices(argument)]


def _describe(wanted: Any) -> str:
    origin, arguments = typing.get_origin(wanted), typing.get_args(wanted)
    if origin is Annotated:
        return arguments[1].description
    if origin in (typing.Union, types.UnionType):
        return " or ".join(map(_describe, arguments))
    if origin is Literal:
        return " or ".join(map(repr, arguments))
    if origin is list:
        return f"a list (each item {_describe(arguments[0])})"
    if origin is dict and arguments[1] is not Any:
        return f"a dict (each value {_describe(arguments[1])})"
    return _WORDS.get(wanted, "a dict")
