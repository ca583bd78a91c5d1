"""Networks with a late dim: one whose size only a job will tell, such as a vocabulary's."""

import sys
from collections.abc import Callable, Hashable, Mapping
from types import FunctionType
from typing import Any

from recipe.base.errors import BoulderError, ConfigError, NetworkError
from recipe.base.garbage_collection import without_full_collections
from recipe.returnn.dims import Dim
from recipe.returnn.dims.expression import Expression, Symbol
from recipe.returnn.identity import rebuilding
from recipe.returnn.identity.canonical import canonical_form, digest, dim_numbers
from recipe.returnn.identity.delayed import identify
from recipe.returnn.identity.memo import Memo, fingerprint
from recipe.returnn.identity.nodes import Call, CodeWrapper, Import
from recipe.returnn.identity.snapshot import snapshot
from recipe.returnn.identity.stand_ins import STAND_INS, without_stand_in
from recipe.returnn.identity.surroundings import Reads, reads_of
from recipe.workflow import DelayedBase

Build = Callable[[Dim], Mapping[str, Any]]
_MODELS = "recipe.models."
_READERS = "recipe.models.pretrained"  # It reads files, and no network is built by its code.
_BUILT = Memo[dict[str, Any]]()


def with_late_dim(build: Build, size: int | DelayedBase, *, name: str) -> dict[str, Any]:
    """Config keys for a network that uses a dim whose size is not known yet.

    The network may use the dim anywhere: twice in one table, and in sums, multiples and joined dims. It may not use
    the dim's `size` as a Python number; `nn.length` gives that inside the network. To make sure, `build` is called
    with two different sizes. It is not called again for the same code with the same values.

    Args:
        build: Makes the keys, such as `network` and `extern_data`, from the dim.
        size: The dim's size, usually a job's output variable.
        name: The dim's name. The key `_NAME` of the result defines the dim.

    Example:
        keys = with_late_dim(lambda labels: make_net(labels).config, vocabulary_job.out_vocab_size, name="labels")
    """
    keys = _BUILT.get(_identity(build, name), lambda: _built(build, name))
    return _replaced(keys, lambda dim: dim) | {
        f"_{name}": Call(Import("recipe.returnn", "Dim"), (size,), {"name": name})
    }


def _identity(build: Build, name: str) -> Hashable | None:
    """All that the result of `build` depends on, or None if that is not known."""
    code, data = _shipped_models()
    try:
        values = snapshot({"build": build, "data": data}, "build", foreign=(DelayedBase, identify), within_process=True)
        if reads_of(values) != Reads():
            return None
    except BoulderError:
        return None
    return name, code, digest(canonical_form(values)), tuple(dim_numbers(values))


def _shipped_models() -> tuple[Hashable, list[Any]]:
    """The present state of `recipe.models`, which a config may patch: its own code, and all other values in it.

    The snapshot in `_identity` only names that package's code, since parsing it would take a tenth of a second.
    """
    code: list[Hashable] = []
    data: list[Any] = []
    names = (name for name in sorted(sys.modules) if name.startswith(_MODELS) and not name.startswith(_READERS))
    owners: list[Any] = [sys.modules[name] for name in names]
    for owner in owners:
        for name, value in vars(owner).items():
            # A dataclass's `__repr__` has no source text, and so no snapshot.
            is_bookkeeping = name in ("_abc_impl", "__repr__") or (name.startswith("__") and not callable(value))
            if is_bookkeeping or type(value).__module__ in ("typing", "types", "collections.abc", "__future__"):
                continue
            while _home(value) == "recipe.returnn.nn.module" and hasattr(value, "__wrapped__"):
                value = value.__wrapped__
            code.append(name)
            if not _home(value).startswith(_MODELS):
                data.append(value)
            elif isinstance(value, FunctionType):
                code += [value, value.__code__]
                data += [value.__defaults__, value.__kwdefaults__]
            else:
                code += [value, value.__bases__]
                owners += [] if value in owners else [value]
    return tuple(code), data


def _home(value: Any) -> str:
    """The module in which a class or function was written. It is empty for other values."""
    if isinstance(value, FunctionType):  # `functools.wraps` gives a wrapper the `__module__` of what it wraps.
        return str(value.__globals__.get("__name__"))
    return value.__module__ if isinstance(value, type) else ""


@without_full_collections()
def _built(build: Build, name: str) -> dict[str, Any]:
    results = []
    for stand_in in STAND_INS:
        late = _LateDims(Dim(stand_in, name=name))
        try:
            keys = dict(build(late.dim))
        except NetworkError as error:
            error.cause = without_stand_in(error.cause, stand_in)
            raise
        results.append(_replaced(keys, late.reference) | late.definitions)
    if not _are_alike(*results):
        raise ConfigError(
            f"the size of dim {name!r} is not known until its job has run, but the network depends on it as a number. "
            "Use the dim itself, also in sums and multiples, and nn.length for its size."
        )
    return results[0]


def _are_alike(first: dict[str, Any], second: dict[str, Any]) -> bool:
    def form(values: dict[str, Any]) -> Any:
        return canonical_form(snapshot(values, "config", foreign=(DelayedBase, identify)))

    a, b = fingerprint(first), fingerprint(second)
    if a and b and a.content == b.content:  # Then only what fills its gaps is left to compare.
        first, second = {"gaps": [a.dims, a.delayed]}, {"gaps": [b.dims, b.delayed]}
    return bool(form(first) == form(second))


def _replaced(value: Any, replace: Callable[[Dim], Any]) -> Any:
    """A copy of the containers in `value`, with `replace(dim)` for each dim."""
    if isinstance(value, Dim):
        return replace(value)
    if isinstance(value, dict):
        copy = {}
        for key, item in value.items():  # Most keys and items are strings, which need no call.
            new_key = key if type(key) is str else _replaced(key, replace)
            copy[new_key] = item if type(item) is str else _replaced(item, replace)
        return copy
    if type(value) in (list, tuple, set, frozenset):
        return type(value)([_replaced(item, replace) for item in value])
    return value


class _LateDims:
    """Writes the dims whose sizes follow from the late dim as code, which runs when that size is known.

    Besides arithmetic, those are the separate axes that `nn` makes in the size of another dim, as for a square table.
    `definitions` has a config key for each of them.
    """

    def __init__(self, dim: Dim) -> None:
        self.dim = dim
        self.definitions: dict[str, Call] = {}
        self._keys: dict[Symbol, str] = dict.fromkeys(dim.expression.symbols(), f"_{dim.name}")
        self._references: dict[Dim, Any] = {}

    def reference(self, dim: Dim) -> Any:
        if (reference := self._references.get(dim)) is None:
            reference = self._references[dim] = self._new_reference(dim)
        return reference

    def _new_reference(self, dim: Dim) -> Any:
        symbols = sorted(set(dim.expression.symbols()), key=lambda symbol: symbol.name)
        late = {key: symbol for symbol in symbols if (key := self._key(symbol))}
        if not late:
            return dim
        for key, symbol in late.items():
            if (offset := dim.expression - Expression.of(symbol)).is_constant:
                return CodeWrapper(f"{key} + {offset.constant}" if offset.constant else key)
        gaps = {key: Dim(None, name=late[key].name) for key in sorted(late)}
        formula = rebuilding.substitute(dim, *((_dim_of(late[key]), gap) for key, gap in gaps.items()))
        pairs = [(gap, CodeWrapper(key)) for key, gap in gaps.items()]
        return Call(Import(rebuilding.__name__, "substitute"), (formula, *pairs))

    def _key(self, symbol: Symbol) -> str | None:
        if symbol not in self._keys and symbol.definition is not None and not symbol.automatic:
            original = self.reference(Dim.from_expression(symbol.definition))
            if not isinstance(original, Dim):
                key = self._keys[symbol] = f"_{self.dim.name}_{len(self._keys) + 1}"
                self.definitions[key] = Call(Import(rebuilding.__name__, "dim_of_size"), (original, key[1:]))
        return self._keys.get(symbol)


def _dim_of(symbol: Symbol) -> Dim:
    return Dim.from_expression(Expression.of(symbol))
