"""Looks into delayed values, such as `vocabulary.out_vocab_size + 1`, before their jobs have run."""

import copy
from collections.abc import Callable, Iterator
from types import BuiltinFunctionType, FunctionType
from typing import Any

from recipe.base.errors import ConfigError
from recipe.returnn.identity.canonical import digest
from recipe.returnn.identity.nodes import CodeWrapper, External, walk
from recipe.returnn.identity.snapshot import snapshot
from recipe.workflow import DelayedBase, sis_hash_helper, tk


def evaluate_with(delayed: DelayedBase, number_for: Callable[[str], int], default: int) -> Any:
    """The value if each variable were `number_for(its path)`, or `default` if that gives no plain value."""
    variables = {id(part): number_for(part.get_path()) for part in _parts(delayed) if isinstance(part, tk.Variable)}
    try:
        # To deepcopy these look like copies that it has made already, so it puts them in the variables' places.
        substituted = copy.deepcopy(delayed, variables)
        value = substituted.get() if isinstance(substituted, DelayedBase) else substituted
    except Exception:  # It needs a real file, or a variable that is no number.
        return default
    return value if type(value) in (int, float, bool, str, CodeWrapper) else default


def variables_in(delayed: DelayedBase) -> list[str]:
    """The paths of the variables that the value is computed from."""
    return [part.get_path() for part in _parts(delayed) if isinstance(part, tk.Variable)]


def delayed_values(snapshot: Any) -> list[DelayedBase]:
    """The paths, variables and other delayed values anywhere in a snapshot."""
    return [part for part in walk(snapshot) if isinstance(part, DelayedBase)]


def resolve(delayed: DelayedBase) -> Any:
    """A snapshot of the value. Its jobs must have run."""
    return snapshot(delayed.get(), "the value of a variable", foreign=(DelayedBase, resolve))


def identify(delayed: DelayedBase) -> Any:
    """What stands for the value in a hash. The `f` of `variable.function(f)` counts by its code, unlike in Sisyphus."""
    rest, functions = _split_off_functions(delayed)
    for function in functions:
        if "<" in function.__qualname__:  # a lambda or an inner function
            raise ConfigError(f"a delayed value calls {function.__qualname__}. Define it at the top of a module.")
    identity = External(digest(sis_hash_helper(rest).hex()))
    if not functions:
        return identity
    return {identity: snapshot(functions, "the functions of a delayed value", foreign=(DelayedBase, identify))}


def _split_off_functions(delayed: DelayedBase) -> tuple[DelayedBase, list[Any]]:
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
