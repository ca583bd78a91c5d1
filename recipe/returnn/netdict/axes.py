"""From RETURNN's names for axes to dims."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from functools import cached_property

from recipe.base.errors import NetworkError, near_match
from recipe.returnn.dims import Dim, batch_dim
from recipe.returnn.dims.expression import Symbol
from recipe.returnn.graph.types import TensorType
from recipe.returnn.netdict.options import Axes, Axis

_SYNONYMS = {"batch": "b", "time": "t", "feature": "f", "s": "spatial", "d": "dynamic", "dyn": "dynamic"}
_SYNONYMS["non_spatial"] = "f"

# The names that RETURNN gives to the dims that layers make, and the roles that those dims have here.
_RETURNN_NAMES = {
    r"(?P<layer>.+)_split_dims(?P<number>\d+)(_rem)?": "split",
    r"(?P<layer>.+)_split(?P<number>\d+)": "",
    r"(?P<layer>.+)_expand_dims": "expanded",
    r"sliced-time:(?P<layer>.+)": "sliced",
    r"(?P<layer>.+):slice-end": "sliced",
    r"(?P<layer>.+):masked:time": "masked",
    r"dyn-time:(?P<layer>.+)": "time",
    r"repeated:(?P<layer>.+)": "repeated",
    r"(?P<layer>.+)_(resize|input_len|shift_axis)": "time",
    r"(?P<layer>.+)(:channel|:feature|:rnn_cell_feat|:hidden-out|_self_att_feat|_rel_pos_enc_feat)": "out",
    r"(?P<layer>.+):dot:dummy-var2": "var2",
}

FindTag = Callable[[list[Dim], str], list[Dim]]  # those of the dims that `stag:TEXT` names


class MissingAxis(NetworkError):
    """A layer's input lacks an axis or a hidden state. While a loop's types are inferred, it may still gain it."""


def resolve_axes(x: TensorType, axes: Axes | None, tagged: FindTag) -> list[Dim]:
    """The dims of `x` that the names in `axes` stand for, each once."""
    names = [] if axes is None else [axes] if isinstance(axes, Axis) else axes
    return list(dict.fromkeys(dim for name in names for dim in _resolve(x, name, tagged)))


def layer_and_role(tag: str) -> tuple[str, str] | None:
    """If `tag` is a name that RETURNN makes up for a dim: the layer that makes the dim, and the dim's role there."""
    for pattern, role in _RETURNN_NAMES.items():
        if match := re.fullmatch(pattern, tag):
            return match["layer"], role + match.groupdict().get("number", "")
    return None


def time_of(x: TensorType) -> Dim | None:
    """The first dynamic dim, or failing that a static one before the feature dim."""
    return x.time or next((dim for dim in x.static_dims if dim != x.feature), None)


def feature_of(x: TensorType) -> Dim:
    if x.feature is None:
        raise MissingAxis(f"needs a feature dim, but gets {x}")
    return x.feature


def _resolve(x: TensorType, name: Axis, tagged: FindTag) -> list[Dim]:
    beam = x.beam
    visible = [dim for dim in x.dims if beam is None or dim != beam]
    if isinstance(name, Dim):
        twins = [dim for dim in visible if dim != name and dim.without_priority() == name]
        found = twins or ([name] if name in visible else [])
    elif isinstance(name, int):
        found = _pick(visible, name)
    else:
        kind, _, argument = name.lower().partition(":")
        kind = _SYNONYMS.get(kind, kind)
        groups = _groups(x, visible)
        if kind in ("stag", "tag"):
            found = tagged(groups["except_batch"], name.partition(":")[2])
        elif match := re.fullmatch(r"stag-single:(-?\d+):(.*)", name, re.IGNORECASE):
            found = _pick(tagged(groups["except_batch"], match[2]), int(match[1]))
        elif kind == "dim" and argument.isdigit():
            found = [dim for dim in visible if dim.size == int(argument)]
        elif kind in groups and re.fullmatch(r"-?\d+", argument):
            found = _pick(groups[kind], int(argument))
        elif kind in groups and not argument:
            found = groups[kind]
            if kind not in ("b", "t", "f"):
                return found
        elif re.fullmatch("[btf]+", name.lower()):
            return [dim for letter in name for dim in _resolve(x, letter, tagged)]
        else:
            raise NetworkError(f"{name!r} is not a name for an axis.{near_match(name, groups)}")
        if kind in ("stag", "tag") and len(found) > 1:
            raise NetworkError(f"axis {name!r} is ambiguous in {x}")
    if not found:
        raise MissingAxis(f"there is no axis {str(name)!r} in {x}")
    return found


def _groups(x: TensorType, visible: list[Dim]) -> dict[str, list[Dim]]:
    own, time = [dim for dim in visible if dim != batch_dim], time_of(x)
    # As in RETURNN, values without a static dim have their features along the last of several dynamic ones.
    feature = x.feature or (x.dynamic_dims[-1] if x.dynamic_dims[1:] and x.sparse_dim is None else None)
    spatial = [dim for dim in own if dim != x.feature]
    return {
        "b": [dim for dim in visible if dim == batch_dim],
        "t": [time] if time else [],
        "t?": [x.time] if x.time else [],
        "f": [feature] if feature else [],
        "*": visible,
        "static": list(x.static_dims),
        "dynamic": list(x.dynamic_dims),
        "spatial": spatial,
        "spatial_except_time": [dim for dim in spatial if dim != time],
        "except_batch": own,
        "except_time": [dim for dim in own if dim != x.time],
    }


def _pick(dims: list[Dim], index: int) -> list[Dim]:
    return [dims[index]] if -len(dims) <= index < len(dims) else []


class Tags:
    """Resolves `stag:NAME`. The hash follows the same rule, so renaming a dim can't change a result but keep the id."""

    def __init__(self, inputs: Mapping[str, TensorType], net_dict: object) -> None:
        self._inputs, self._net_dict = inputs, net_dict

    @cached_property
    def _users_symbols(self) -> set[Symbol]:
        symbols: set[Symbol] = set()
        pending = [self._net_dict, *((*x.dims, x.sparse_dim) for x in self._inputs.values())]
        seen = set()
        while pending:
            value = pending.pop()
            if isinstance(value, Dim):
                symbols.update(symbol for symbol in value.expression.symbols() if not symbol.automatic)
            elif isinstance(value, Mapping | list | tuple | set | frozenset) and id(value) not in seen:
                seen.add(id(value))
                pending += [*value, *value.values()] if isinstance(value, Mapping) else value
        return symbols

    def find(self, dims: list[Dim], tag: str) -> list[Dim]:
        """Those of `dims` that have the tag in their name, or else those that are derived from such dims."""
        name = tag.lower()
        tagged = {symbol for symbol in self._users_symbols if symbol.name.lower() == name}
        tagged = tagged or {symbol for symbol in self._users_symbols if name in symbol.name.lower()}
        # RETURNN's name for an input's time ends in `extern_data:KEY`.
        if not tagged and (source := self._inputs.get(tag.partition("extern_data:")[2])) and source.time:
            tagged = set(source.time.expression.symbols())
        tagged = tagged or {
            symbol for dim in dims for symbol in dim.expression.symbols() if name in symbol.name.lower()
        }
        itself = [dim for dim in dims if dim.expression.atom in tagged]
        return itself or [dim for dim in dims if tagged & set(dim.expression.symbols())]
