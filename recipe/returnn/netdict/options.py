"""Options are declared once, as annotated keyword arguments. From that come the checks and the reference."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from numbers import Integral, Real
from reprlib import repr as short_repr
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from recipe.base.errors import NetworkError, near_match
from recipe.returnn.dims import Dim
from recipe.returnn.graph.core import Tensor


@dataclass(frozen=True)
class Bound:
    description: str
    holds: Callable[[Any], bool]


MAX_SIZE = 10_000_000
Positive = Annotated[int, Bound("a positive integer", lambda n: 0 < n <= MAX_SIZE)]
Count = Annotated[int, Bound("an integer from 0", lambda n: 0 <= n <= MAX_SIZE)]
NonNegative = Annotated[float, Bound("a number from 0", lambda x: x >= 0)]
Rate = Annotated[float, Bound("a number from 0 to below 1", lambda x: 0 <= x < 1)]
Axis = str | int | Dim
Axes = Axis | Sequence[Axis]


@dataclass(frozen=True)
class Ref:
    """A layer's name, given for an option that is declared as a `Tensor`."""

    name: str


@dataclass(frozen=True)
class Kind:
    """What an option takes. `convert` gives the value to use, or `_UNFIT`."""

    description: str
    convert: Callable[[Any], Any]


_UNFIT = object()
REQUIRED = inspect.Parameter.empty


class Options:
    """The keyword-only arguments of a function or dataclass. `from_` stands for `from`."""

    def __init__(self, declaration: Callable[..., Any]) -> None:
        hints = get_type_hints(declaration, include_extras=True)
        arguments = [p for p in inspect.signature(declaration).parameters.values() if p.kind is p.KEYWORD_ONLY]
        self.kinds = {p.name.removesuffix("_"): _kind(hints[p.name]) for p in arguments}
        self.defaults = {p.name.removesuffix("_"): p.default for p in arguments}
        self._arguments = {p.name.removesuffix("_"): p.name for p in arguments}
        self._required = [name for name, default in self.defaults.items() if default is REQUIRED]

    def check(self, given: Mapping[str, Any], owner: str, also_known: Sequence[str] = ()) -> dict[str, Any]:
        """The arguments to call the declaration with."""
        arguments, faults = self.sift(given, owner, also_known)
        if faults:
            raise NetworkError(faults[0])
        return arguments

    def sift(
        self, given: Mapping[str, Any], owner: str, also_known: Sequence[str] = ()
    ) -> tuple[dict[str, Any], list[str]]:
        """The arguments that fit, and what is wrong with the others."""
        arguments, faults = {}, []
        for name, value in given.items():
            if (kind := self.kinds.get(name)) is None:
                faults.append(f"{owner} has no option {name!r}.{near_match(name, [*self.kinds, *also_known])}")
            elif (converted := kind.convert(value)) is _UNFIT:
                hint = near_match(value, kind.description.split("'")[1::2]) if isinstance(value, str) else ""
                if isinstance(value, int) and value > MAX_SIZE:
                    hint = f" Sizes and counts go up to {MAX_SIZE:,}."
                faults.append(f"option {name!r} must be {kind.description}, not {short_repr(value)}.{hint}")
            else:
                arguments[self._arguments[name]] = converted
        missing = [name for name in self._required if name not in given]
        # A required option that is merely misspelt has been named already.
        faults += [f"{owner} needs the option {name!r}" for name in missing if repr(name) not in "".join(faults)]
        return arguments, faults


options_of = cache(Options)


def refs_in(value: Any) -> Iterator[Ref]:
    if isinstance(value, Ref):
        yield value
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from refs_in(item)


def with_tensors(value: Any, tensor_of: Callable[[str], Tensor]) -> Any:
    """`value` with each `Ref` replaced."""
    if isinstance(value, Ref):
        return tensor_of(value.name)
    if isinstance(value, list):
        return [with_tensors(item, tensor_of) for item in value]
    if isinstance(value, dict):
        return {key: with_tensors(item, tensor_of) for key, item in value.items()}
    return value


def _is_number(value: Any, of: type) -> bool:
    return isinstance(value, of) and not isinstance(value, bool)


_SIMPLE_KINDS = {
    Any: Kind("anything", lambda value: value),
    NoneType: Kind("None", lambda value: None if value is None else _UNFIT),
    bool: Kind("a bool", lambda value: value if isinstance(value, bool) else _UNFIT),
    int: Kind("an integer", lambda value: int(value) if _is_number(value, Integral) else _UNFIT),
    float: Kind("a number", lambda value: float(value) if _is_number(value, Real) else _UNFIT),
    str: Kind("text", lambda value: value if isinstance(value, str) else _UNFIT),
    Dim: Kind("a Dim", lambda value: value if isinstance(value, Dim) else _UNFIT),
    Tensor: Kind("a layer's name", lambda value: Ref(value) if isinstance(value, str) else _UNFIT),
    Callable: Kind("a function", lambda value: value if callable(value) else _UNFIT),
    Mapping: Kind("a dict", lambda value: _Verbatim(value) if isinstance(value, Mapping) else _UNFIT),
}


class _Verbatim(Mapping[Any, Any]):
    """A dict of the user's that the search for `Ref`s need not enter, such as a whole subnetwork."""

    def __init__(self, items: Mapping[Any, Any]) -> None:
        self._items = items

    def __getitem__(self, key: Any) -> Any:
        return self._items[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)


def _kind(annotation: Any) -> Kind:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        inner, bound = _kind(arguments[0]).convert, arguments[1]
        return Kind(bound.description, lambda v: x if (x := inner(v)) is not _UNFIT and bound.holds(x) else _UNFIT)
    if origin is Literal:
        known = {(type(choice), _folded(choice)): choice for choice in arguments}
        return Kind(
            ", ".join(map(repr, arguments)),
            lambda value: known.get((type(value), _folded(value)), _UNFIT) if isinstance(value, str | int) else _UNFIT,
        )
    if origin in (Union, UnionType):
        # A whole number stays whole, and text is a layer's name only if it is nothing else.
        kinds = [_kind(x) for x in sorted(arguments, key=lambda x: (x is NoneType, x is Tensor, x is float))]
        return Kind(" or ".join(kind.description for kind in kinds), lambda value: _first_fit(kinds, value))
    if origin is Sequence:
        item = _kind(arguments[0])
        return Kind(f"a list ({item.description})", lambda value: _each(item, value))
    if origin is dict:
        item = _kind(arguments[1])
        return Kind(f"a dict ({item.description})", lambda value: _each_value(item, value))
    return _SIMPLE_KINDS[origin or annotation]


def _folded(value: str | int) -> str | int:
    return value.lower() if isinstance(value, str) else value


def _first_fit(kinds: list[Kind], value: Any) -> Any:
    for kind in kinds:
        if (converted := kind.convert(value)) is not _UNFIT:
            return converted
    return _UNFIT


def _each(kind: Kind, values: Any) -> Any:
    if not isinstance(values, list | tuple):
        return _UNFIT
    converted = [kind.convert(value) for value in values]
    return _UNFIT if any(value is _UNFIT for value in converted) else converted


def _each_value(kind: Kind, values: Any) -> Any:
    if not isinstance(values, Mapping) or (converted := _each(kind, list(values.values()))) is _UNFIT:
        return _UNFIT
    return dict(zip(values, converted, strict=True))
