"""What written configs call to rebuild classes, instances and late dims. Job ids hold these names."""

import dataclasses
import os
import types
from collections.abc import Mapping
from typing import Any

from recipe.returnn.dims import Dim
from recipe.returnn.dims.expression import Expression


def define_class(
    name: str,
    bases: tuple[type, ...],
    attributes: Mapping[str, Any],
    *,
    dataclass: Mapping[str, bool] | None = None,
    **keywords: Any,
) -> type:
    """Does what a `class` statement does. `dataclass` holds the arguments of that decorator, if the class has it."""

    def run_body(namespace: dict[str, Any]) -> None:
        for key, value in {"__module__": "__returnn_config__", **attributes}.items():
            namespace[key] = value  # one by one, for the sake of an Enum's namespace

    made = types.new_class(name, bases, keywords, run_body)
    return made if dataclass is None else dataclasses.dataclass(**dataclass)(made)


def bind(function: types.FunctionType, /, **values: Any) -> None:
    """Sets closure variables whose values are defined after the function, such as a method's own class."""
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        if name in values:
            cell.cell_contents = values[name]


def set_state(instance: Any, state: Any) -> None:
    """Gives an instance its attributes, as pickle does."""
    if hasattr(instance, "__setstate__"):
        instance.__setstate__(state)
        return
    attributes, slots = state if isinstance(state, tuple) else (state, {})
    if attributes:
        vars(instance).update(attributes)
    for name, value in slots.items():
        object.__setattr__(instance, name, value)


def set_environment(variables: Mapping[str, str | None]) -> None:
    """Gives environment variables the values that they had when the job was hashed. None unsets a variable."""
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def substitute(formula: Dim, *pairs: tuple[Dim, Dim]) -> Dim:
    """The dim `formula`, with the second dim of each pair in place of the first."""
    values = {old.expression.atom: new.expression for old, new in pairs}
    result = formula.expression.evaluate(lambda symbol: values.get(symbol) or Expression.of(symbol))
    return Dim.from_expression(Expression.of(result))


def dim_of_size(dim: Dim, name: str) -> Dim:
    """A separate axis of the size that `dim` has."""
    return Dim(dim.size, name=name)
