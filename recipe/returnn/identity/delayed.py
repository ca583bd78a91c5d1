"""Looks into delayed values, such as `vocabulary.out_vocab_size + 1`, before their jobs have run."""

import copy
from collections.abc import Iterator
from types import BuiltinFunctionType, FunctionType
from typing import Any

from recipe.workflow import DelayedBase, tk

# Sizes that any usual number of heads or groups divides.
STAND_INS = (55440, 110880)


def with_stand_in(delayed: DelayedBase, number: int) -> Any:
    """The value if each variable were `number`."""
    variables = {id(part): number for part in _parts(delayed) if isinstance(part, tk.Variable)}
    try:
        substituted = copy.deepcopy(delayed, variables)
        value = substituted.get() if isinstance(substituted, DelayedBase) else substituted
    except Exception:  # It needs a real file, or a variable that is no number.
        return number
    return value if type(value) in (int, float, bool, str) else number


def split_off_functions(delayed: DelayedBase) -> tuple[DelayedBase, list[Any]]:
    """The value with None for each function, as in `variable.function(f)`, and those functions."""
    functions = [part for part in _parts(delayed) if isinstance(part, FunctionType | BuiltinFunctionType)]
    if not functions:
        return delayed, []
    return copy.deepcopy(delayed, dict.fromkeys(map(id, functions))), functions


def paths_in(delayed: DelayedBase) -> list[str]:
    """The files that the value is, or is computed from."""
    return [part.get_path() for part in _parts(delayed) if isinstance(part, tk.Path | tk.Variable)]


def _parts(value: Any) -> Iterator[Any]:
    yield value
    if isinstance(value, DelayedBase) and not isinstance(value, tk.Path | tk.Variable):
        value = vars(value)
    if isinstance(value, dict):
        value = [value[key] for key in sorted(value, key=str)]
    if isinstance(value, list | tuple):
        for item in value:
            yield from _parts(item)
