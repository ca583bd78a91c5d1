"""The options of layer classes, units and losses: what their annotations accept, and which of them name layers."""

import collections.abc
import inspect
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from numbers import Integral
from types import MappingProxyType, NoneType, SimpleNamespace
from typing import Any, get_type_hints

from recipe.base.errors import NetworkError, near_match
from recipe.base.options import CONFIG, Dialect, Signature, is_number, scalar
from recipe.returnn.dims import Dim
from recipe.returnn.graph.core import Tensor
from recipe.returnn.netdict import user_code

MAX_SIZE = 10_000_000
Axis = str | int | Dim
Axes = Axis | Sequence[Axis]


@dataclass(frozen=True)
class Ref:
    """A layer's name, given for an option that is declared as a `Tensor`."""

    name: str


# In a net dict, True, 1 and 1.0 can mean different dtypes, so none stands for another. In a union, a whole number
# stays whole, and a string is a layer's name only if it is nothing else. RETURNN ignores the case of choices.
_NET_DICT = Dialect(
    {
        **CONFIG.scalars,
        bool: scalar("True or False", lambda value: isinstance(value, bool)),
        int: scalar("a whole number", lambda value: is_number(value, Integral), int),
        str: scalar("a string", lambda value: isinstance(value, str)),
        Dim: scalar("a Dim", lambda value: isinstance(value, Dim)),
        # As a proxy, a dict such as a whole subnetwork isn't searched for `Ref`s.
        Mapping: scalar("a dict", lambda value: isinstance(value, Mapping), MappingProxyType),
        float: replace(CONFIG.scalars[float], rank=1),
        Tensor: scalar("a layer's name", lambda value: isinstance(value, str), Ref, rank=2),
        NoneType: replace(CONFIG.scalars[NoneType], rank=3),
    },
    choice_key=lambda choice: (type(choice), choice.lower() if isinstance(choice, str) else choice),
    max_count=MAX_SIZE,
)
# What an annotation in quotes may name although the function's module imports it only for type checkers.
_USUAL_NAMES = {**vars(typing), **vars(collections.abc), "Dim": Dim, "Tensor": Tensor}


class LayerOptions:
    """The options that a function or a dataclass declares as its arguments. `from_` declares the option `from`.

    Args:
        declaration: The function or dataclass.
        after: The number of leading arguments that are no options. By default, all but the keyword-only ones.
    """

    def __init__(self, declaration: Callable[..., Any], after: int | None = None) -> None:
        parameters = list(inspect.signature(declaration).parameters.values())
        kinds = [inspect.Parameter.KEYWORD_ONLY, *([] if after is None else [inspect.Parameter.POSITIONAL_OR_KEYWORD])]
        declared = {p.name.removesuffix("_"): p for p in parameters[after:] if p.kind in kinds}
        self._argument_names = {name: p.name for name, p in declared.items()}
        self._takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters)
        self.defaults = {name: p.default for name, p in declared.items()}
        annotations = {name: _annotation(declaration, p) for name, p in declared.items()}
        self._signature = Signature(annotations, self.defaults, _NET_DICT)
        self.types = self._signature.types

    def check(self, given: Mapping[str, Any], owner: str) -> dict[str, Any]:
        """The arguments to call the declaration with. `owner` says in an error whose options these are."""
        arguments, errors = self.parse(given, owner)
        if errors:
            raise NetworkError(errors[0])
        return arguments

    def errors(self, given: Mapping[str, Any], owner: str) -> list[str]:
        return self.parse(given, owner)[1]

    def parse(
        self, given: Mapping[str, Any], owner: str, also_known: Sequence[str] = ()
    ) -> tuple[dict[str, Any], list[str]]:
        """The arguments that fit, and all errors. A misspelt name is also compared with those `also_known`."""
        checked = self._signature.check(given)
        arguments = {self._argument_names[name]: value for name, value in checked.values.items()}
        errors = []
        for name in checked.unknown:
            if self._takes_any:
                arguments[name] = given[name]
            else:
                errors.append(f"{owner} has no option {name!r}.{near_match(name, [*self.types, *also_known])}")
        errors += [f"option {name!r} {cause}" for name, cause in checked.invalid.items()]
        # A required option that is merely misspelt has been named already.
        errors += [
            f"{owner} needs the option {name!r}" for name in checked.missing if repr(name) not in "".join(errors)
        ]
        return arguments, errors


options_of = cache(LayerOptions)


def _annotation(declaration: Callable[..., Any], parameter: inspect.Parameter) -> Any:
    """An argument's type. Each is evaluated by itself, since `layer` and the result may have any annotation."""
    if parameter.annotation is parameter.empty:
        return Any
    while isinstance(declaration, partial):
        declaration = declaration.func
    module = inspect.getmodule(declaration)
    names = getattr(inspect.unwrap(declaration), "__globals__", vars(module) if module else {})
    holder = SimpleNamespace(__annotations__={"type": parameter.annotation})
    try:
        annotation = get_type_hints(holder, _USUAL_NAMES | names, include_extras=True)["type"]
    except (NameError, AttributeError, SyntaxError, TypeError) as error:
        cause = f"cannot read the annotation of the argument {parameter.name!r}: {error}"
        raise NetworkError(cause + user_code.place_of(declaration)) from None
    return annotation | None if parameter.default is None and annotation is not Any else annotation


def refs_in(value: Any) -> Iterator[Ref]:
    if isinstance(value, Ref):
        yield value
    elif isinstance(value, dict) or type(value) in (list, tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from refs_in(item)


def with_tensors(value: Any, tensor_of: Callable[[str], Tensor]) -> Any:
    """`value` with each `Ref` replaced by the tensor of the layer that it names."""
    if isinstance(value, Ref):
        return tensor_of(value.name)
    if type(value) in (list, tuple):
        return type(value)(with_tensors(item, tensor_of) for item in value)
    if isinstance(value, dict):
        return {key: with_tensors(item, tensor_of) for key, item in value.items()}
    return value
