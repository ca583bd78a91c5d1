"""Numbers the dims of a config by first use, so that a hash ignores their names and the order of their creation.

A *tree* is JSON data that may also hold `Dim` and `Unordered`.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

from recipe.returnn.dims import Dim
from recipe.returnn.dims.expression import Atom, Expression, Symbol

Label = Callable[[Symbol], str]


@dataclass(frozen=True, eq=False)
class Unordered:
    """The members of a set, or the items of a dict whose keys are not all text."""

    tag: str
    items: list[Any]


def number_dims(tree: Any) -> dict[Symbol, int]:
    """Dims that stand alone in a list or under a key come first. Those in sets and sums follow, sorted by use."""
    numbers: dict[Symbol, int] = {}
    unordered, numbered = [], set[Dim | Unordered]()
    for place in _places(tree):
        if place in numbered:
            continue
        symbols = _user_symbols(place)
        if isinstance(place, Dim) and len(symbols) == 1:
            numbers.setdefault(symbols.pop(), len(numbers))
            numbered.add(place)
        elif symbols:
            unordered.append((place, symbols))

    uses: dict[Symbol, list[int]] = defaultdict(list)
    for index, (_, symbols) in enumerate(unordered):
        for symbol in symbols:
            uses[symbol].append(index)
    outline = {symbol: f"?{symbol.size}{indices}" for symbol, indices in uses.items()}

    def role(symbol: Symbol) -> list[str]:
        def label(other: Symbol) -> str:
            return "*" if other == symbol else f"#{numbers[other]}" if other in numbers else outline[other]

        return [outline[symbol], *(as_text(render(unordered[index][0], label)) for index in uses[symbol])]

    for _, symbols in unordered:
        while waiting := [symbol for symbol in symbols if symbol not in numbers]:
            first = min(waiting, key=lambda symbol: outline[symbol])
            alike = [symbol for symbol in waiting if outline[symbol] == outline[first]]
            if len(alike) > 1:  # where even the roles tie, either choice gives the same form
                first = min(alike, key=lambda symbol: (role(symbol), symbol.name))
            numbers[first] = len(numbers)
    return numbers


def render(tree: Any, label: Label) -> Any:
    """The tree as JSON data, with `label` for each of the user's dims."""
    text_of = cache(lambda dim: _polynomial(dim.expression, label))

    def rendered(tree: Any) -> Any:
        if isinstance(tree, dict):
            return {key: value if type(value) is str else rendered(value) for key, value in tree.items()}
        if isinstance(tree, Dim):
            return {"$dim": text_of(tree)}
        if isinstance(tree, list):
            return [rendered(item) for item in tree]
        if isinstance(tree, Unordered):
            return {tree.tag: sorted([rendered(item) for item in tree.items], key=as_text)}
        return tree

    return rendered(tree)


def as_text(form: Any) -> str:
    """The one JSON text of a form, which is what gets hashed."""
    return json.dumps(form, sort_keys=True, separators=(",", ":"))


def _polynomial(expression: Expression, label: Label) -> str:
    """Job ids depend on this text, so it is not the one that messages show."""

    def atom_text(atom: Atom) -> str:
        if not isinstance(atom, Symbol):
            return f"floor({_polynomial(atom.numerator, label)},{atom.divisor})"
        if not atom.automatic:
            return label(atom)
        size = atom.size if atom.definition is None else _polynomial(atom.definition, label)
        return f"{json.dumps(atom.name)}[{size}]"

    terms = []
    for monomial, factor in expression.terms:
        atoms = sorted(atom_text(atom) for atom, power in monomial for _ in range(power))
        terms.append("*".join(atoms if atoms and factor == 1 else [str(factor), *atoms]))
    return "+".join(sorted(terms)) or "0"


def _places(tree: Any) -> Iterator[Dim | Unordered]:
    pending = [tree]
    while pending:
        tree = pending.pop()
        if isinstance(tree, dict):
            pending += [tree[key] for key in sorted(tree, reverse=True) if type(tree[key]) is not str]
        elif isinstance(tree, list):
            pending += reversed(tree)
        elif isinstance(tree, Dim | Unordered):
            yield tree


def _user_symbols(place: Dim | Unordered) -> set[Symbol]:
    if isinstance(place, Dim):
        return set(user_symbols(place.expression))
    return set().union(*map(_user_symbols, _places(place.items)))


def user_symbols(expression: Expression) -> Iterator[Symbol]:
    """The dims of the user's own that an expression is made of, also through those that layers derived from them."""
    for symbol in expression.symbols():
        if not symbol.automatic:
            yield symbol
        elif symbol.definition is not None:
            yield from user_symbols(symbol.definition)
