"""Writes a config as readable Python. The text depends on nothing but the values and the names of their dims."""

import ast
import keyword
import math
import re
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from hashlib import sha256
from typing import Any

import numpy as np

from recipe.base.scripts import Script
from recipe.returnn.dims import Dim, batch_dim
from recipe.returnn.dims.expression import Atom, Expression, Symbol
from recipe.returnn.identity import rebuilding
from recipe.returnn.identity.canonical import dim_numbers
from recipe.returnn.identity.nodes import (
    Call,
    Class,
    CodeWrapper,
    Definition,
    Function,
    Import,
    Instance,
    UnsupportedValue,
    is_layer,
    is_net_dict,
    walk,
)
from recipe.returnn.identity.user_code.annotations import SUBSCRIPT
from recipe.returnn.identity.writing.layout import INDENT, Group, Text, flat, lay_out, quote

_LAST_KEYS = ("train", "dev", "extern_data", "network")


def config_source(values: Mapping[str, Any], *, prolog: str = "") -> str:
    """Source that assigns a snapshot's values to its keys. The dims and functions it defines start with `_`."""
    for key in values:
        check_key(key)
    writer = _Writer(values)
    body = "\n".join(lay_out(writer.text(values[key]), f"{key} = ") for key in keys_in_order(values))
    # The annotations in the user's functions may name what the config does not import.
    future = "from __future__ import annotations" if writer.definitions else ""
    engine = [f"from recipe.returnn import {', '.join(sorted(writer.engine_names))}"] if writer.engine_names else []
    imports = "\n".join(sorted(writer.imports) + engine)
    sections = [future, imports, prolog.strip(), "\n".join(writer.dim_lines), *writer.definitions, body]
    return "\n\n".join(filter(None, sections)) + "\n"


def keys_in_order(values: Mapping[str, Any]) -> list[str]:
    """Sorted, with the long ones last, and each after the keys that its `CodeWrapper`s name."""
    keys = sorted(values, key=lambda key: (_LAST_KEYS.index(key) if key in _LAST_KEYS else -1, key))
    return _dependencies_first(keys, lambda key: _names_in_code(values[key]))


def run_source(source: str, variables: dict[str, Any]) -> dict[str, Any]:
    """Runs what `config_source` wrote, with `variables` as its globals, and returns them."""
    return Script.in_memory(source, f"config {sha256(source.encode()).hexdigest()[:8]}").run(variables)


def check_key(key: Any) -> None:
    """Raises unless a config key can be a variable of the written file."""
    if not (isinstance(key, str) and key.isidentifier() and not keyword.iskeyword(key)):
        raise UnsupportedValue(f"the config key {key!r} is not a Python name")


def _names_in_code(value: Any) -> list[str]:
    trees = (part.parse() for part in walk(value) if isinstance(part, CodeWrapper))
    return sorted({node.id for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Name)})


def _sources(layer: Any) -> list[str]:
    sources = layer.get("from") if is_layer(layer) else None
    return [name for name in (sources if isinstance(sources, list | tuple) else [sources]) if isinstance(name, str)]


def _dependencies_first(keys: list[Any], dependencies: Callable[[Any], list[str]]) -> list[Any]:
    """The keys in their order, but each after those that it depends on, as far as cycles allow."""
    ordered, unseen = [], set(keys)
    pending = [(key, False) for key in reversed(keys)]
    while pending:
        key, is_ready = pending.pop()
        if is_ready:
            ordered.append(key)
        elif key in unseen:
            unseen.remove(key)
            pending += [(key, True), *((other, False) for other in reversed(dependencies(key)))]
    return ordered


def _natural(text: str) -> tuple[list[Any], str]:
    """Sorts `block2` before `block10`."""
    return [(len(part), part) if index % 2 else part for index, part in enumerate(re.split("([0-9]+)", text))], text


class _Writer:
    def __init__(self, values: Mapping[str, Any]) -> None:
        self.imports: set[str] = set()
        self.engine_names: set[str] = set()
        self.definitions: list[str] = []
        self.names: dict[Definition, str] = {}
        self.name_by_source: dict[str, str] = {}
        self.open: list[Definition] = []
        self.postponed: list[tuple[str, Any, str]] = []  # a statement's value, and the text before and after it
        found = [part for part in walk(values) if isinstance(part, Definition)]
        self.has_classes = any(isinstance(part, Class) for part in found)
        named = (name for part in found if isinstance(part, Function) for name in part.code.outer_names)
        self.taken = dict.fromkeys([*values, *named, "_bind", "_define_class", "_set_state"], 1)
        self.dim_names = {symbol: self.new_name(f"{symbol.name}_dim") for symbol in dim_numbers(values)}
        self.dim_lines = [
            f"{name} = {self.engine('Dim')}({symbol.size}, name={quote(symbol.name)})"
            for symbol, name in self.dim_names.items()
        ]

    def new_name(self, wish: str) -> str:
        name = stem = "_" + re.sub("[^0-9A-Za-z]+", "_", wish).strip("_")
        while name in self.taken:
            self.taken[stem] += 1
            name = f"{stem}_{self.taken[stem]}"
        self.taken[name] = 1
        return name

    def engine(self, name: str) -> str:
        self.engine_names.add(name)
        return name

    def text(self, value: Any) -> Text:
        if isinstance(value, str):
            return quote(value)
        if isinstance(value, dict):
            return self.dict_text(value)
        if isinstance(value, list):
            return Group("[", [("", self.text(item)) for item in value], "]")
        if isinstance(value, tuple):
            return Group("(", [("", self.text(item)) for item in value], ")", is_tuple=True)
        if isinstance(value, set | frozenset):
            items = [("", item) for item in sorted([self.text(item) for item in value], key=flat)]
            if not items:
                return f"{type(value).__name__}()"
            return Group("{", items, "}") if isinstance(value, set) else Group("frozenset({", items, "})")
        if isinstance(value, Call) and value.maker == SUBSCRIPT:  # a type, such as list[int]
            generic, arguments = value.args
            return Group(f"{flat(self.text(generic))}[", [("", self.text(item)) for item in arguments], "]")
        if isinstance(value, Call):
            keywords = {key: item for key, item in value.keywords.items() if key.isidentifier()}
            others = {key: item for key, item in value.keywords.items() if key not in keywords}
            items = [("", self.text(item)) for item in value.args] + self.keywords(keywords)
            return Group(
                f"{flat(self.text(value.maker))}(", items + ([("**", self.text(others))] if others else []), ")"
            )
        if isinstance(value, np.ndarray):
            self.imports.add("import numpy")
            dtype = value.dtype.str if value.dtype.kind == "U" else value.dtype.name
            maker, content = ("array", value.tolist()) if value.size else ("zeros", value.shape)
            return Group(f"numpy.{maker}(", [("", self.text(content)), ("dtype=", quote(dtype))], ")")
        return self.leaf_text(value)

    def keywords(self, values: Mapping[str, Any]) -> list[tuple[str, Text]]:
        return [(f"{name}=", self.text(value)) for name, value in values.items()]

    def dict_text(self, value: dict[Any, Any]) -> Text:
        texts = {key: flat(self.text(key)) for key in value}
        keys: Iterable[Any] = value
        if not isinstance(value, OrderedDict):
            keys = sorted(value, key=lambda key: (key not in ("class", "from"), _natural(texts[key])))
            if is_net_dict(value):
                keys = _dependencies_first(keys, lambda key: _sources(value[key]))
        return Group("{", [(f"{texts[key]}: ", self.text(value[key])) for key in keys], "}")

    def leaf_text(self, value: Any) -> str:
        if isinstance(value, Dim):
            return self.dim_text(value.expression)
        if isinstance(value, Definition):
            return self.name_of(value)
        if isinstance(value, Import):
            if value.module == "builtins" and value.name:
                return value.name
            self.imports |= {f"import {module}" for module in (value.module, *value.submodules)}
            return f"{value.module}.{value.name}" if value.name else value.module
        if isinstance(value, CodeWrapper):
            code = value.code.strip()
            return f"({code}\n)" if "#" in code else f"({code})" if isinstance(value.parse(), ast.Tuple) else code
        if isinstance(value, complex):
            return f"complex({self.text(value.real)}, {self.text(value.imag)})"
        if isinstance(value, float) and not math.isfinite(value):
            return f'float("{value}")'
        return repr(value)

    def dim_text(self, expression: Expression) -> str:
        if expression.is_constant:
            return f"0 * {self.engine('batch_dim')} + {expression.constant}"
        terms = []
        for monomial, factor in expression.terms:
            atoms = sorted(self.atom_text(atom) for atom, power in monomial for _ in range(power))
            product = " * ".join(atoms if atoms and abs(factor) == 1 else [str(abs(factor)), *atoms])
            terms.append((factor < 0, not atoms, product))
        # Subtractions come last, because no dim on the way may have a negative size.
        text = "".join(f" {'-' if minus else '+'} {product}" for minus, _, product in sorted(terms))
        return text.removeprefix(" + ") if text.startswith(" + ") else f"0{text}"

    def atom_text(self, atom: Atom) -> str:
        if not isinstance(atom, Symbol):
            rounds_up = atom.numerator.constant == atom.divisor - 1
            numerator = atom.numerator - (atom.divisor - 1) if rounds_up else atom.numerator
            text = self.dim_text(numerator) if numerator.atom else f"({self.dim_text(numerator)})"
            return f"{text}.ceildiv({atom.divisor})" if rounds_up else f"({text} // {atom.divisor})"
        if not atom.automatic:
            return self.dim_names[atom]
        if atom == batch_dim.expression.atom:
            return self.engine("batch_dim")
        size = atom.size if atom.definition is None else self.dim_text(atom.definition)
        return f"{self.engine('Dim')}.automatic({quote(atom.name)}, {size})"

    # Definitions are written before their first use. Where they refer to each other in a cycle, the statement that
    # closes the cycle waits in `postponed` until all that it needs is defined.

    def name_of(self, definition: Definition) -> str:
        if definition not in self.names:
            if definition in self.open:
                raise UnsupportedValue("a default argument or a base class depends on itself, which can't be written")
            self.open.append(definition)
            if isinstance(definition, Function):
                self.define_function(definition)
            elif isinstance(definition, Class):
                self.define_class(definition)
            else:
                self.define_instance(definition)
            self.open.pop()
            while ready := next((each for each in self.postponed if not self.needs_open(each[1])), None):
                self.postponed = [each for each in self.postponed if each is not ready]
                opening, value, closing = ready
                self.definitions.append(lay_out(self.text(value), opening) + closing)
        return self.names[definition]

    def needs_open(self, value: Any, *, eager_only: bool = False) -> bool:
        """Whether the value leads to a definition that is still being written."""
        parts = walk(value, eager_only=eager_only)
        return any(isinstance(part, Definition) and part in self.open for part in parts)

    def helper(self, name: str) -> str:
        self.imports.add(f"from {rebuilding.__name__} import {name} as _{name}")
        return f"_{name}"

    def define_function(self, function: Function) -> None:
        late = {name: value for name, value in function.references.items() if self.needs_open(value)}
        references = self.keywords(function.references | dict.fromkeys(late))
        defaults = {name: self.text(value) for name, value in function.defaults.items()}
        attributes: dict[str, Any] = {"__annotations__": function.annotations} if function.annotations else {}
        if function.name and (self.has_classes or function.annotations):  # nn and errors show the name
            attributes["__name__"] = function.name
        texts = [(key, self.text(value)) for key, value in attributes.items()]

        def source(name: str) -> str:
            assignments = (lay_out(text, f"{name}.{key} = ") for key, text in texts)
            return "\n".join([_function_source(function, name, references, defaults), *assignments])

        # Functions that read the same are written once.
        key = source(f"_{len(self.definitions)}" if late else "_")
        if key not in self.name_by_source:
            owner = [each.name for each in self.open[-2:-1] if isinstance(each, Class)]
            name = self.name_by_source[key] = self.new_name("_".join([*owner, function.code.name or "function"]))
            self.definitions.append(source(name))
        name = self.names[function] = self.name_by_source[key]
        self.postponed += [(f"{self.helper('bind')}({name}, {key}=", value, ")") for key, value in late.items()]

    def define_class(self, kind: Class) -> None:
        late = {key: value for key, value in kind.attributes.items() if self.needs_open(value, eager_only=True)}
        attributes = OrderedDict((key, value) for key, value in kind.attributes.items() if key not in late)
        items = [("", self.text(part)) for part in (kind.name, kind.bases, attributes)] + self.keywords(kind.keywords)
        name = self.names[kind] = self.new_name(kind.name)
        self.definitions.append(lay_out(Group(f"{self.helper('define_class')}(", items, ")"), f"{name} = "))
        self.postponed += [(f"{name}.{key} = ", value, "") for key, value in late.items()]

    def define_instance(self, instance: Instance) -> None:
        call = self.text(instance.call)
        name = self.names[instance] = self.new_name(f"{instance.class_name}_object")
        self.definitions.append(lay_out(call, f"{name} = "))
        if instance.state is not None:
            self.postponed.append((f"{self.helper('set_state')}({name}, ", instance.state, ")"))


def _function_source(
    function: Function, name: str, references: list[tuple[str, Text]], defaults: dict[str, Text]
) -> str:
    """An outer `def` binds the function's globals, since two functions may use one name for different values."""
    code = function.code
    is_enclosed = bool(references or function.own_names)
    margin = INDENT if is_enclosed else ""
    parameters = [(f"{p}=", defaults[p]) if p in defaults else ("", p) for p in code.parameters]
    body = (code.body if code.name else f"return {code.body}").split("\n")
    lines = [lay_out(Group(f"def {name}(", parameters, "):"), margin=margin)]
    lines += [line if i in code.verbatim_lines or not line else margin + INDENT + line for i, line in enumerate(body)]
    if is_enclosed:
        lines.insert(0, lay_out(Group(f"def {name}(", references, "):")))
        lines += ["", *(f"{INDENT}{alias} = {name}" for alias in function.own_names), f"{INDENT}return {name}"]
        lines += ["", f"{name} = {name}()"]
    return "\n".join(lines)
