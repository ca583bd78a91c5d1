"""Sizes as integer polynomials in a normal form, so that `==` is arithmetic equality.

The unknowns are symbols and floor quotients. All are at least zero.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from math import gcd, lcm
from typing import Any


@dataclass(frozen=True, slots=True)
class Symbol:
    """The size of a base dim."""

    token: str
    size: int | None
    name: str = field(compare=False)
    automatic: bool = field(default=False, compare=False)
    # Set for a second axis that is as long as another one, such as the keys of self-attention.
    definition: Expression | None = None


@dataclass(frozen=True, slots=True)
class Quotient:
    """`numerator // divisor`, where each coefficient of the numerator lies in `range(divisor)`."""

    numerator: Expression
    divisor: int


Atom = Symbol | Quotient
Monomial = frozenset[tuple[Atom, int]]  # atoms and their powers
_ONE: Monomial = frozenset()


@dataclass(frozen=True, slots=True)
class Expression:
    """A sum of monomials, each with a coefficient other than zero."""

    terms: frozenset[tuple[Monomial, int]]

    @staticmethod
    def of(value: Expression | Atom | int) -> Expression:
        if isinstance(value, Expression):
            return value
        if isinstance(value, int):
            return _collect([(_ONE, value)])
        return Expression(frozenset({(frozenset({(value, 1)}), 1)}))

    def __add__(self, other: Expression | int) -> Expression:
        return _collect([*self.terms, *Expression.of(other).terms])

    def __sub__(self, other: Expression | int) -> Expression:
        return self + other * -1

    def __mul__(self, other: Expression | int) -> Expression:
        terms = Expression.of(other).terms
        return _collect([(_product(left, right), a * b) for left, a in self.terms for right, b in terms])

    __radd__ = __add__
    __rmul__ = __mul__

    def __floordiv__(self, divisor: int) -> Expression:
        whole = _collect((monomial, factor // divisor) for monomial, factor in self.terms)
        rest = _collect((monomial, factor % divisor) for monomial, factor in self.terms)
        if rest.is_constant:
            return whole
        common = gcd(divisor, *(factor for monomial, factor in rest.terms if monomial))
        if common > 1:
            return whole + _collect((monomial, n // common) for monomial, n in rest.terms) // (divisor // common)
        inner = (rest - rest.constant).atom
        if isinstance(inner, Quotient):  # (x // a + c) // b == (x + a*c) // (a*b)
            return whole + (inner.numerator + inner.divisor * rest.constant) // (inner.divisor * divisor)
        return whole + Expression.of(Quotient(rest, divisor))

    def without_factor(self, atom: Atom) -> Expression | None:
        """The exact quotient by `atom`, if every term has it."""
        if not all(atom in dict(monomial) for monomial, _ in self.terms):
            return None
        return _collect((frozenset((Counter(dict(m)) - Counter([atom])).items()), n) for m, n in self.terms)

    @property
    def constant(self) -> int:
        return dict(self.terms).get(_ONE, 0)

    @property
    def is_constant(self) -> bool:
        return not any(monomial for monomial, _ in self.terms)

    @property
    def is_never_zero(self) -> bool:
        """Whether signs or remainders rule out zero, given that every symbol is positive."""
        common = gcd(*(factor for monomial, factor in self.terms if monomial))
        if common and self.constant % common:
            return True
        one_sign = len({factor > 0 for _, factor in self.terms}) == 1
        return one_sign and any(all(isinstance(atom, Symbol) for atom, _ in monomial) for monomial, _ in self.terms)

    @property
    def period(self) -> int:
        """A step in the symbols' values after which all quotients have the same remainders again."""
        atoms = (atom for monomial, _ in self.terms for atom, _ in monomial)
        return lcm(*(atom.divisor * atom.numerator.period for atom in atoms if isinstance(atom, Quotient)))

    @property
    def atom(self) -> Atom | None:
        """The atom that is the whole expression, if there is one."""
        if len(self.terms) == 1:
            ((monomial, factor),) = self.terms
            if factor == 1 and len(monomial) == 1:
                ((atom, power),) = monomial
                return atom if power == 1 else None
        return None

    def symbols(self) -> Iterator[Symbol]:
        """The symbols that occur, in no fixed order, without looking into their definitions."""
        for monomial, _ in self.terms:
            for atom, _ in monomial:
                yield from [atom] if isinstance(atom, Symbol) else atom.numerator.symbols()

    def evaluate(self, value_of: Callable[[Symbol], Any], in_order: bool = False) -> Any:
        """The value in any number type that has `+`, `*` and `//`. `in_order` takes the same steps in any process."""
        total: Any = 0
        for monomial, term in sorted(self.terms, key=_rendered_term) if in_order else self.terms:
            for atom, power in sorted(monomial, key=_rendered_factor) if in_order else monomial:
                if isinstance(atom, Symbol):
                    value = value_of(atom)
                else:
                    value = atom.numerator.evaluate(value_of, in_order) // atom.divisor
                for _ in range(power):
                    term = value * term
            total = term + total
        return total

    def largest(self, limits: Mapping[Symbol, int]) -> int:
        """A value that it doesn't exceed while each symbol is at most its limit."""
        import numpy as np  # Small jobs import dims, and must start without NumPy.

        rising = _collect((monomial, factor) for monomial, factor in self.terms if factor > 0 or not monomial)
        symbols = set(self.symbols())
        if rising == self or len(symbols) > 1:
            return rising.evaluate(limits.__getitem__)
        return int(self.evaluate(lambda symbol: np.arange(limits[symbol] + 1)).max())

    @lru_cache(maxsize=4096)  # noqa: B019 (expressions are small and immutable)
    def resolved(self) -> Expression:
        """The same size in terms of independent dynamic symbols alone."""
        return Expression.of(self.evaluate(_resolve))

    def render(self, name_of: Callable[[Symbol], str] = lambda symbol: symbol.name) -> str:
        """Text such as `2*time-1`. It depends only on the arithmetic and on the names."""
        terms = sorted((factor < 0, _render_monomial(m, name_of), abs(factor)) for m, factor in self.terms if m)
        text = "".join(f"{'-' if minus else '+'}{'' if n == 1 else f'{n}*'}{product}" for minus, product, n in terms)
        if self.constant or not text:
            text += f"{self.constant:+}"
        return text.removeprefix("+")


def _collect(terms: Iterable[tuple[Monomial, int]]) -> Expression:
    factors: dict[Monomial, int] = {}
    for monomial, factor in terms:
        factors[monomial] = factors.get(monomial, 0) + factor
    return Expression(frozenset(term for term in factors.items() if term[1]))


def _product(left: Monomial, right: Monomial) -> Monomial:
    if not (left and right):
        return left or right
    powers = dict(left)
    for atom, power in right:
        powers[atom] = powers.get(atom, 0) + power
    return frozenset(powers.items())


def _resolve(symbol: Symbol) -> Expression:
    if symbol.size is not None:
        return Expression.of(symbol.size)
    return Expression.of(symbol) if symbol.definition is None else symbol.definition.resolved()


def _rendered_term(term: tuple[Monomial, int]) -> str:
    return Expression(frozenset([term])).render()


def _rendered_factor(factor: tuple[Atom, int]) -> str:
    return Expression.of(factor[0]).render()


def _render_monomial(monomial: Monomial, name_of: Callable[[Symbol], str]) -> str:
    return "*".join(sorted(_render_atom(atom, name_of) for atom, power in monomial for _ in range(power)))


def _render_atom(atom: Atom, name_of: Callable[[Symbol], str]) -> str:
    if isinstance(atom, Symbol):
        return name_of(atom)
    rounds_up = atom.numerator.constant == atom.divisor - 1
    numerator = atom.numerator - (atom.divisor - 1) if rounds_up else atom.numerator
    text = numerator.render(name_of) if len(numerator.terms) == 1 else f"({numerator.render(name_of)})"
    return f"{'ceil' if rounds_up else 'floor'}({text}/{atom.divisor})"
