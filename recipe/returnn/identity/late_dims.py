"""Networks with a dim whose size only a job will tell, such as that of a vocabulary."""

from collections.abc import Callable, Mapping
from typing import Any

from recipe.base.errors import ConfigError
from recipe.returnn.dims import Dim
from recipe.returnn.identity.canonical import canonical_form
from recipe.returnn.identity.delayed import STAND_INS
from recipe.returnn.identity.snapshot import Call, CodeWrapper, Import, snapshot
from recipe.workflow import DelayedBase


def with_late_dim(build: Callable[[Dim], Mapping[str, Any]], size: int | DelayedBase, *, name: str) -> dict[str, Any]:
    """The config keys that `build` makes from a dim of that size, and the key `_NAME`, which defines the dim.

    The keys may use the dim, also with a number added, but not its size: `nn.length` gives that in the network.
    """
    key = f"_{name}"
    dims = [Dim(stand_in, name=name) for stand_in in STAND_INS]
    first, second = (_spelled(dict(build(dim)), dim, key) for dim in dims)
    if canonical_form(snapshot(first, "config")) != canonical_form(snapshot(second, "config")):
        raise ConfigError(
            f"the size of dim {name!r} is not known until its job has run, but the network depends on it. "
            "Use the dim itself, or the dim plus a number, and nn.length for its size."
        )
    return first | {key: Call(Import("recipe.returnn", "Dim"), (size,), {"name": name})}


def _spelled(value: Any, dim: Dim, key: str) -> Any:
    if isinstance(value, Dim) and (offset := value.expression - dim.expression).is_constant:
        return CodeWrapper(f"{key} + {offset.constant}" if offset.constant else key)
    if isinstance(value, dict):
        return {_spelled(name, dim, key): _spelled(item, dim, key) for name, item in value.items()}
    if type(value) in (list, tuple, set, frozenset):
        return type(value)(_spelled(item, dim, key) for item in value)
    return value
