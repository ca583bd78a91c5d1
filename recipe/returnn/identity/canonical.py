"""The canonical form of a config, and its hash.

Job ids come from here and are promised forever: a value that has a form today must keep it.
The form is JSON data with the shape of the config, so two forms can be compared key by key.
A value that JSON lacks is a dict with one key that starts with `$`. The user's classes, and instances that can
change, may refer to each other, so they stand once under the key `$definitions` and elsewhere by their labels.
"""

import ast
import re
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Mapping
from functools import cached_property, lru_cache
from hashlib import sha256
from typing import Any

import numpy as np

from recipe.returnn.dims import Dim
from recipe.returnn.dims.expression import Expression, Symbol
from recipe.returnn.identity.nodes import Call, Class, CodeWrapper, External, Function, Import, Instance, is_layer, walk
from recipe.returnn.identity.numbering import Unordered, as_text, number_dims, render, user_symbols
from recipe.returnn.identity.snapshot import snapshot
from recipe.returnn.identity.syntax import (
    FunctionCode,
    config_keys,
    function_tree,
    parse_expression,
    plain_source,
    syntax_digest,
)

_AXIS_BY_NAME = re.compile(r"(?:s?tag|stag-single:(?P<index>-?\d+)):(?P<name>.+)", re.IGNORECASE)


def network_hash(
    net_dict: Mapping[str, Any],
    extern_data: Mapping[str, Any],
    target: str | None = "classes",
    behavior_version: int = 0,
    *,
    config: Mapping[str, Any] | None = None,
) -> str:
    """The identity of a network. Of `config`, the keys count that its code looks up with `typed_value`."""
    values = network_values(net_dict, extern_data)
    values |= {"target": snapshot(target, "target"), "behavior_version": snapshot(behavior_version, "behavior_version")}
    return digest(canonical_form(with_looked_up_keys(values, config or {})))


def network_values(net_dict: Mapping[str, Any], extern_data: Mapping[str, Any]) -> dict[str, Any]:
    """A snapshot of a network and of what it reads of its inputs."""
    inputs = {key: _without_vocab(entry) for key, entry in extern_data.items()}
    return {"network": snapshot(net_dict, "network"), "extern_data": snapshot(inputs, "extern_data")}


def with_looked_up_keys(values: dict[str, Any], config: Mapping[str, Any]) -> dict[str, Any]:
    """A snapshot, joined by the keys of `config` that its code looks up with `typed_value`."""
    while config and (keys := (_looked_up_keys(values) & config.keys()) - values.keys()):
        values = values | {key: snapshot(config[key], key) for key in sorted(keys)}
    return values


def canonical_form(values: Mapping[str, Any]) -> dict[str, Any]:
    """The form of a snapshot of config keys."""
    return _form(_Trees(values).whole())


def readable_form(values: Mapping[str, Any]) -> dict[str, Any]:
    """The canonical form with `{"$source": text}` for each digest of code. It is for comparing, never for ids."""
    return _form(_ReadableTrees(values).whole())


def _form(tree: Any) -> dict[str, Any]:
    numbers = number_dims(tree)
    return render(tree, lambda symbol: f"dim{numbers[symbol]}[{symbol.size}]")


def dim_numbers(values: Mapping[str, Any]) -> dict[Symbol, int]:
    """The number that each of the user's dims has in the canonical form."""
    return number_dims(_Trees(values).whole())


def digest(form: Any) -> str:
    """The SHA-256 of a canonical form."""
    return sha256(as_text(form).encode()).hexdigest()


def _without_vocab(entry: Any) -> Any:
    """The network never reads `vocab`, whose file name changes when a setup moves."""
    return {key: value for key, value in entry.items() if key != "vocab"} if isinstance(entry, Mapping) else entry


def _looked_up_keys(values: Any) -> set[str]:
    keys: set[str] = set()
    for part in walk(values):
        if isinstance(part, Function):
            keys.update(part.code.config_keys)
        elif isinstance(part, str) and "typed_value" in part and (tree := parse_expression(part)):
            keys.update(config_keys(tree))
    return keys


def names_an_axis(value: Any) -> bool:
    """Whether the value is a string such as `"stag:time"`, whose form depends on the dims of the whole config."""
    return isinstance(value, str) and _AXIS_BY_NAME.fullmatch(value) is not None


@lru_cache(maxsize=1024)
def _eval_form(code: str) -> Any:
    tree = parse_expression(code)
    return code if tree is None else {"$eval": syntax_digest(tree)}


class _Trees:
    """Turns the parts of one snapshot into trees for `number_dims` and `render`."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self.values = dict(values)
        self.functions: dict[Function, Any] = {}
        self.open_functions: list[Function] = []
        self.num_recursions = 0
        self.labels: dict[Class | Instance, str] = {}
        self.label_counts: Counter[str] = Counter()
        self.undescribed: deque[Class | Instance] = deque()
        self.axes: dict[str, Any] = {}

    @cached_property
    def dims_by_name(self) -> dict[str, list[Dim]]:
        by_name = defaultdict(list)
        dims = {part for part in walk(self.values) if isinstance(part, Dim)}
        for symbol in {symbol for dim in dims for symbol in user_symbols(dim.expression)}:
            by_name[symbol.name.lower()].append(Dim.from_expression(Expression.of(symbol)))
        return by_name

    def whole(self) -> Any:
        tree, definitions = self.of(self.values), {}
        while self.undescribed:
            definition = self.undescribed.popleft()
            definitions[self.labels[definition]] = self.of_definition(definition)
        if isinstance(tree, Unordered) and definitions:
            tree = {"$keys": tree}
        return tree | {"$definitions": definitions} if definitions else tree

    def of(self, value: Any) -> Any:
        if isinstance(value, str):
            return self.of_text(value) if ":" in value else value
        if value is None or isinstance(value, (Dim, int, float)):
            return value
        if isinstance(value, (list, tuple)):
            return [self.of(item) for item in value]
        if isinstance(value, dict):
            return self.of_dict(value)
        if isinstance(value, set | frozenset):
            return Unordered("$set", [self.of(item) for item in value])
        if isinstance(value, Function):
            return self.of_function(value)
        if isinstance(value, Instance) and value.is_value and not _is_in_itself(value):
            return self.of_definition(value)
        if isinstance(value, Class | Instance):
            return {"$defined": self.label(value)}
        if isinstance(value, Call):
            return {"$call": [self.of(value.maker), self.of(value.args), self.of(value.keywords)]}
        return self.of_wrapper(value) if isinstance(value, CodeWrapper) else _leaf(value)

    def of_dict(self, value: dict[Any, Any]) -> Any:
        if isinstance(value, OrderedDict):
            return {"$ordered": [[self.of(key), self.of(item)] for key, item in value.items()]}
        # Labels are given in this order, so it must not be the dict's own.
        items = [[self.of(key), self.of(value[key])] for key in sorted(value, key=_sort_key)]
        if not all(isinstance(key, str) and not key.startswith("$") for key, _ in items):
            return Unordered("$dict", items)
        tree = dict(items)
        if is_layer(value) and isinstance(value.get("eval"), str):
            tree["eval"] = self.of_eval(value["eval"])
        return tree

    def of_eval(self, code: str) -> Any:
        return _eval_form(code)

    def of_wrapper(self, wrapper: CodeWrapper) -> Any:
        return {"$code": syntax_digest(wrapper.parse())}

    def of_code(self, code: FunctionCode) -> Any:
        return code.digest

    def of_function(self, function: Function) -> Any:
        if function in self.functions:
            return self.functions[function]
        if function in self.open_functions:  # Functions call each other in a cycle.
            self.num_recursions += 1
            return {"$caller": len(self.open_functions) - self.open_functions.index(function)}
        parts = {"defaults": function.defaults, "names": function.references, "itself": function.own_names}
        options = {"options": function.annotations} if function.declares_options else {}
        num_recursions = self.num_recursions
        self.open_functions.append(function)
        tree = {"$function": {"code": self.of_code(function.code), **self.of(parts | options)}}
        self.open_functions.pop()
        if self.num_recursions == num_recursions:  # or else the tree depends on where the cycle was entered
            self.functions[function] = tree
        return tree

    def label(self, definition: Class | Instance) -> str:
        if definition not in self.labels:
            stem = f"class {definition.name}" if isinstance(definition, Class) else f"{definition.class_name} object"
            self.label_counts[stem] += 1
            self.labels[definition] = stem if self.label_counts[stem] == 1 else f"{stem} {self.label_counts[stem]}"
            self.undescribed.append(definition)
        return self.labels[definition]

    def of_definition(self, definition: Class | Instance) -> Any:
        if isinstance(definition, Instance):
            return {"$instance": self.of({"call": definition.call, "state": definition.state})}
        parts = {"bases": definition.bases, "attributes": definition.attributes, "keywords": definition.keywords}
        return {"$class": self.of(parts)}

    def of_text(self, text: str) -> Any:
        """`stag:NAME` stands for the user's dim of that name, or else for those whose name contains it."""
        match = _AXIS_BY_NAME.fullmatch(text)
        if match is None:
            return text
        if text not in self.axes:
            name, index = match["name"].lower(), match["index"]
            dims = self.dims_by_name.get(name) or [
                dim for other, dims in self.dims_by_name.items() if name in other for dim in dims
            ]
            axis: Any = dims[0] if len(dims) == 1 else Unordered("$stag", dims)
            self.axes[text] = text if not dims else axis if index is None else {"$stag-single": [int(index), axis]}
        return self.axes[text]


class _ReadableTrees(_Trees):
    def of_eval(self, code: str) -> Any:
        tree = parse_expression(code)
        return code if tree is None else {"$source": ast.unparse(tree)}

    def of_wrapper(self, wrapper: CodeWrapper) -> Any:
        return {"$source": ast.unparse(wrapper.parse())}

    def of_code(self, code: FunctionCode) -> Any:
        return {"$source": _function_source(code)}


@lru_cache(maxsize=1024)
def _function_source(code: FunctionCode) -> str:
    return plain_source(function_tree(code))


def _sort_key(key: Any) -> str:
    return key if isinstance(key, str) else repr(key) if isinstance(key, int | float) else ""


def _is_in_itself(instance: Instance) -> bool:
    return any(part is instance for part in walk([instance.call, instance.state]))


def _leaf(value: Any) -> Any:
    if isinstance(value, Import):
        return {"$import": value.module if value.name is None else f"{value.module}:{value.name}"}
    if isinstance(value, External):
        return {"$external": value.identity}
    if isinstance(value, np.ndarray):
        content = np.where(np.isnan(value), np.nan, value) if value.dtype.kind == "f" else value  # one NaN of many
        return {"$array": [value.dtype.str, list(value.shape), sha256(content.tobytes()).hexdigest()]}
    if isinstance(value, complex):
        return {"$complex": [value.real, value.imag]}
    return {"$bytes": value.hex()}
