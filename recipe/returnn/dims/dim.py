"""`Dim`: an immutable named axis."""

from __future__ import annotations

from numbers import Integral
from typing import Any, NoReturn
from uuid import uuid4

from recipe.base.errors import NetworkError
from recipe.returnn.dims.expression import Expression, Symbol

_LONGEST_PERIOD = 10_000  # bounds the work of comparing two dims


class Dim:
    """A named axis of a tensor: static, with a fixed size, or dynamic, with a length for each sequence.

    Each call makes a new axis, whatever its size and name. Copies and pickles equal their original. Arithmetic gives
    derived dims, which are equal where the arithmetic is.

    Args:
        size: A positive integer, or None for a dynamic dim.
        name: What error messages call it. It doesn't count for equality or for a job's id.

    Example:
        >>> time, features = Dim(None, name="time"), Dim(40, name="features")
        >>> 2 * time - time == time
        True
        >>> features.ceildiv(3).size
        14
    """

    __slots__ = ("_hash", "expression", "size")
    expression: Expression
    size: int | None
    _hash: int

    def __init__(self, size: int | None, name: str = "dim") -> None:
        if size is not None and (not _is_integer(size) or size < 1):
            raise NetworkError(f"the size of dim {name!r} must be a positive integer or None, not {size!r}")
        if not isinstance(name, str):
            raise NetworkError(f"the name of a dim must be text, not {name!r}")
        size = None if size is None else int(size)
        self._initialise(Expression.of(Symbol(uuid4().hex, size, name)), size)

    def _initialise(self, expression: Expression, size: int | None) -> Dim:
        object.__setattr__(self, "expression", expression)
        object.__setattr__(self, "size", size)
        object.__setattr__(self, "_hash", hash(expression))
        return self

    @staticmethod
    def from_expression(expression: Expression) -> Dim:
        resolved = expression.resolved()
        if resolved.is_constant and resolved.constant < 0:
            raise NetworkError(f"dim {expression.render()} would have the size {resolved.constant}")
        return Dim.__new__(Dim)._initialise(expression, resolved.constant if resolved.is_constant else None)

    @staticmethod
    def automatic(name: str, size: Dim | int | None) -> Dim:
        """A dim that the engine makes, identified by its name. With a dim as `size`, it is as long as that dim."""
        definition = size.expression if isinstance(size, Dim) and size.is_dynamic else None
        size = size.size if isinstance(size, Dim) else size
        return Dim.__new__(Dim)._initialise(Expression.of(Symbol(name, size, name, True, definition)), size)

    @property
    def name(self) -> str:
        return self.expression.render()

    @property
    def fixed_size(self) -> int:
        """The size of a static dim. A dynamic dim and the batch dim have none, and raise a `NetworkError`."""
        if self.size is None:
            raise NetworkError(f"needs a dim of a fixed size, unlike {self}")
        return self.size

    @property
    def is_dynamic(self) -> bool:
        """Whether each sequence has a length of its own. The batch dim has no fixed size, but is not dynamic."""
        return self.size is None and self._hash != batch_dim._hash

    @property
    def is_automatic(self) -> bool:
        """Whether the engine named it, wholly or in part, rather than the user."""
        return self.expression.is_constant or any(symbol.automatic for symbol in self.expression.symbols())

    def __add__(self, other: Dim | int) -> Dim:
        return Dim.from_expression(self.expression + _operand(other))

    def __sub__(self, other: Dim | int) -> Dim:
        return Dim.from_expression(self.expression - _operand(other))

    def __rsub__(self, other: int) -> Dim:
        return Dim.from_expression(_operand(other) - self.expression)

    def __mul__(self, other: Dim | int) -> Dim:
        return Dim.from_expression(self.expression * _operand(other))

    __radd__ = __add__
    __rmul__ = __mul__

    def __floordiv__(self, other: Dim | int) -> Dim:
        return self._divide(other, round_up=False)

    def ceildiv(self, other: Dim | int) -> Dim:
        """Division that rounds up, as `same` padding with a stride does to a length.

        Args:
            other: A positive integer or a static dim.
        """
        return self._divide(other, round_up=True)

    def copy(self, *, match_priority: int = 0) -> Dim:
        """The dim itself, or with a `match_priority` its twin, as for the rows of a square matrix.

        The twin is another axis of the same size. Where a tensor has it, an option that names the dim means the twin.

        Args:
            match_priority: 0 or 1.
        """
        if match_priority not in (0, 1):
            raise NetworkError(f"match_priority must be 0 or 1, not {match_priority!r}")
        if match_priority and self.size is None:
            raise NetworkError(f"match_priority needs a dim of a fixed size, unlike {self}")
        return self * _PRIORITY if match_priority and self.without_priority() == self else self

    def without_priority(self) -> Dim:
        """The dim of which this one is the twin, or else this one."""
        assert _PRIORITY.expression.atom is not None
        original = self.expression.without_factor(_PRIORITY.expression.atom)
        return self if original is None else Dim.from_expression(original)

    def _divide(self, other: Dim | int, round_up: bool) -> Dim:
        divisor = _operand(other)
        if divisor.atom is not None and (exact := self.expression.without_factor(divisor.atom)) is not None:
            return Dim.from_expression(exact)
        size = divisor.resolved()
        if not size.is_constant or size.constant < 1:
            raise NetworkError(f"cannot divide dim {self} by {other}: the divisor must be a fixed, positive size")
        return Dim.from_expression((self.expression + (size.constant - 1 if round_up else 0)) // size.constant)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Dim) and self._hash == other._hash and self.expression == other.expression

    def __hash__(self) -> int:
        return self._hash

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("a Dim is immutable")

    def __reduce__(self) -> tuple[Any, ...]:
        return Dim.from_expression, (self.expression,)

    def __deepcopy__(self, memo: object) -> Dim:
        return self

    def __str__(self) -> str:
        if self.size is None or self.expression.is_constant:
            return self.name
        return f"{self.name}({self.size})" if self.expression.atom else f"({self.name})({self.size})"

    def __repr__(self) -> str:
        return f"Dim({self.size}, name={self.name!r})"


class BeamDim(Dim):
    """The axis of the hypotheses in a beam search. Layers treat it as they do the batch dim."""

    __slots__ = ()

    def __init__(self, size: int, name: str) -> None:
        self._initialise(Dim.automatic(name, size).expression, size)

    def __reduce__(self) -> tuple[Any, ...]:
        return BeamDim, (self.size, self.name)


batch_dim = Dim.automatic("batch", None)
# As the `axis` of a recurrent layer, it asks for one step in place of a run along an axis. No tensor has it.
single_step_dim = Dim.automatic("single_step", 1)
_PRIORITY = Dim.automatic("match_priority", 1)


def provably_equal(a: Dim, b: Dim) -> bool:
    """Whether two dims have the same size for every sequence."""
    return a == b or not (a.expression - b.expression).resolved().terms


def provably_unequal(a: Dim, b: Dim) -> bool:
    """Whether two dims cannot be one axis.

    That is so if their sizes differ for every sequence that is not empty. It is also so if both are computed from
    the same length and agree only for a few short sequences, as `time` and `time.ceildiv(2)` do.
    """
    difference = (a.expression - b.expression).resolved()
    if difference.is_never_zero:
        return True
    if not (a.is_dynamic and b.is_dynamic and difference.terms):
        return False
    symbols = {symbol for dim in (a, b) for symbol in dim.expression.resolved().symbols()}
    if len(symbols) > 1 or difference.period > _LONGEST_PERIOD:
        return False
    # For each remainder by the period the difference is a polynomial, which is zero far out only if it is everywhere.
    return all(difference.evaluate(lambda _, n=n: 10**12 + n) for n in range(difference.period))  # type: ignore[misc]


def _is_integer(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _operand(value: Dim | int) -> Expression:
    if isinstance(value, Dim):
        return value.expression
    if not _is_integer(value):
        raise NetworkError(f"dim arithmetic takes dims and integers, not {value!r}")
    return Expression.of(int(value))
