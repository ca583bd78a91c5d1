"""Remembering work on large net dicts within a process, so that a sweep over one model pays for that model once.

Every key is taken from the present content of a value, so editing a dict in place never gives a stale result.
"""

import io
import itertools
import pickle
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Generic, TypeVar

from recipe.returnn.dims import Dim
from recipe.returnn.dims.expression import Expression, Symbol
from recipe.returnn.identity.nodes import Call, CodeWrapper, Import
from recipe.workflow import DelayedBase

T = TypeVar("T")


class Memo(Generic[T]):
    """Keeps the results for the `size` keys that were used last."""

    def __init__(self, size: int = 16) -> None:
        self._size = size
        self._results: dict[Hashable, T] = {}

    def get(self, key: Hashable | None, compute: Callable[[], T]) -> T:
        """The result for `key`. With None for the key it is computed and not kept."""
        if key is None:
            return compute()
        result = self._results[key] = self._results.pop(key) if key in self._results else compute()
        if len(self._results) > self._size:
            del self._results[next(iter(self._results))]
        return result


@dataclass(frozen=True)
class Fingerprint:
    """Two values are equal if all of these are. `content` has numbered gaps for the dims and the delayed values."""

    content: bytes
    dims: tuple[Dim, ...]
    delayed: tuple[DelayedBase, ...]
    code: frozenset[CodeWrapper]


def fingerprint(value: Any) -> Fingerprint | None:
    """Takes about a millisecond for a thousand layers. None if the value has functions, arrays or other objects."""
    pickler = _Pickler(content := io.BytesIO())
    try:
        pickler.dump(value)
    except (_NotPlain, ValueError, RecursionError):  # The last two are for a value that contains itself.
        return None
    return Fingerprint(content.getvalue(), tuple(pickler.dims), tuple(pickler.delayed), frozenset(pickler.code))


class _NotPlain(Exception):
    pass


class _Gap:
    pass


class _Pickler(pickle.Pickler):
    """Pickle is only the fastest way to go through plain containers. Nothing ever loads these bytes."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, protocol=5)
        self.dump(_Gap)  # Pickle now knows the class, and doesn't look it up for each gap.
        self.fast = True  # The bytes then don't depend on which equal strings are one object.
        self.dims: dict[Dim, int] = {}
        self.delayed: list[DelayedBase] = []
        self.code: set[CodeWrapper] = set()

    def reducer_override(self, value: Any) -> Any:
        if type(value) is Dim:
            return _Gap, (self.dims.setdefault(value, len(self.dims)),)
        if value is _Gap:
            return NotImplemented
        if isinstance(value, DelayedBase):
            self.delayed.append(value)
            return _Gap, ("delayed",)
        if isinstance(value, CodeWrapper):
            self.code.add(value)
        if isinstance(value, CodeWrapper | Import | Call):
            return _Gap, (type(value).__name__, vars(value))
        raise _NotPlain


def dims_pattern(dims: Iterable[Dim]) -> Hashable:
    """A key that two lists of dims share if they differ only in having other dims of the same names and sizes.

    The same dims recur at the same places in both, also within sums and multiples. So no check can tell them apart.
    """
    texts: list[str] = []
    tokens: list[str] = []
    for text, own_tokens in map(_pattern, dims):
        texts.append(text)
        tokens += own_tokens
    numbers = dict(zip(tokens, itertools.count()))  # for each symbol, the last place where it occurs
    return tuple(texts), tuple(map(numbers.get, tokens))


@lru_cache(maxsize=4096, typed=True)
def _pattern(dim: Dim) -> tuple[str, tuple[str, ...]]:
    """A description of the dim that leaves out the identities of its symbols, and those identities."""
    if isinstance(atom := dim.expression.atom, Symbol) and atom.definition is None:  # Most dims are like this.
        return f"{type(dim).__name__} {atom.size} {atom.automatic} {atom.name}", (atom.token,)
    symbols = sorted(_symbols_in(dim.expression), key=lambda symbol: (symbol.name, symbol.token))

    def formula(expression: Expression | None) -> str | None:
        return None if expression is None else expression.render(lambda symbol: f"s{symbols.index(symbol)}")

    descriptions = [(symbol.name, symbol.size, symbol.automatic, formula(symbol.definition)) for symbol in symbols]
    return repr((type(dim), formula(dim.expression), descriptions)), tuple(symbol.token for symbol in symbols)


def _symbols_in(expression: Expression) -> set[Symbol]:
    symbols = set(expression.symbols())
    return symbols.union(*(_symbols_in(symbol.definition) for symbol in symbols if symbol.definition))
