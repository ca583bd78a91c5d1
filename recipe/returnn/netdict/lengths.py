"""Tracks which dynamic dims have lengths, and which of them were declared the same."""

from __future__ import annotations

from collections.abc import Iterable, KeysView

from recipe.base.errors import NetworkError
from recipe.returnn.dims import Dim, provably_unequal
from recipe.returnn.dims.expression import Expression, Symbol
from recipe.returnn.graph.core import Tensor


class KnownLengths:
    """A dynamic dim has lengths once a tensor with that dim exists. The first such tensor is its carrier."""

    def __init__(self) -> None:
        self._carriers: dict[Symbol, Tensor] = {}
        self._definitions: dict[Symbol, Expression] = {}

    def copy(self) -> KnownLengths:
        other = KnownLengths()
        other._carriers, other._definitions = dict(self._carriers), dict(self._definitions)
        return other

    def keys(self) -> KeysView[Symbol]:
        return self._carriers.keys()

    def note(self, x: Tensor) -> None:
        """Records `x` as the carrier of those of its dims that have none yet."""
        for dim in x.type.dynamic_dims:
            for symbol in dim.expression.resolved().symbols():
                self._carriers.setdefault(symbol, x)

    def carriers(self, dims: Iterable[Dim]) -> list[Tensor]:
        """The tensors to give an op as `like`, so that the lengths of `dims` are computed before it runs."""
        symbols = {symbol for dim in dims if dim.is_dynamic for symbol in dim.expression.resolved().symbols()}
        if unknown := sorted(symbol.name for symbol in symbols - self._carriers.keys()):
            raise NetworkError(f"no input or earlier layer gives dim {unknown[0]} its lengths")
        return [self._carriers[symbol] for symbol in sorted(symbols, key=lambda symbol: symbol.name)]

    def define(self, new: Dim, same: Dim) -> None:
        """Records that the user's dim `new` takes the lengths of `same`."""
        assert isinstance(new.expression.atom, Symbol)
        self._definitions[new.expression.atom] = self._expanded(same).expression

    def require_possible(self, a: Dim, b: Dim) -> None:
        """Refuse a declaration that contradicts earlier ones."""
        first, second = self._expanded(a), self._expanded(b)
        if (first, second) != (a, b) and provably_unequal(first, second):
            raise NetworkError(f"dim {a} cannot be the same as {b}: that would be {first} = {second}")

    def _expanded(self, dim: Dim) -> Dim:
        value = dim.expression.evaluate(lambda symbol: self._definitions.get(symbol) or Expression.of(symbol))
        return Dim.from_expression(Expression.of(value))
