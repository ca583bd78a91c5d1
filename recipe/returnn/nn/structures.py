"""Tensors nested in tuples, lists and dicts, as states and results are."""

from collections.abc import Callable
from copy import copy
from reprlib import repr as short_repr
from typing import Any

from recipe.returnn.nn.errors import nn_error


def map_structure(function: Callable[..., Any], first: Any, *others: Any, path: str = "") -> Any:
    """`function(path, leaf, *other leaves)` for each leaf of `first`. The others must be nested alike."""
    keys = _keys(first)
    for other in others:
        if _keys(other) != keys:
            raise nn_error(f"{path or 'the value'} must be nested like {short_repr(first)}, unlike {short_repr(other)}")
    if keys is None:
        return function(path, first, *others)
    names = getattr(first, "_fields", keys)
    items = [
        map_structure(function, first[key], *(other[key] for other in others), path=f"{path}.{name}")
        for key, name in zip(keys, names, strict=True)
    ]
    if isinstance(first, dict):
        result = copy(first)  # keeps a subclass
        result.clear()
        result.update(zip(keys, items, strict=True))
        return result
    return type(first)(*items) if hasattr(first, "_fields") else type(first)(items)


def _keys(value: Any) -> list[Any] | None:
    if isinstance(value, dict):
        return sorted(value, key=str)
    return list(range(len(value))) if isinstance(value, list | tuple) else None
