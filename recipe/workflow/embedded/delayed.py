"""Values that are computed by `get()`, once the jobs they come from have run.

Class and attribute names are hashed, so they must stay the same as Sisyphus's.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from typing import Any

from recipe.workflow.embedded.hashing import sis_hash_helper


def try_get(value: Any) -> Any:
    return value.get() if isinstance(value, DelayedBase) else value


def _all_set(*values: object) -> bool:
    return all(value.is_set() for value in values if isinstance(value, DelayedBase))


def _operators(class_name: str) -> tuple[Callable[[Any, Any], DelayedBase], Callable[[Any, Any], DelayedBase]]:
    """An operator method and its reflection. Their class is looked up late, since it derives from DelayedBase."""
    return (lambda a, b: globals()[class_name](a, b)), (lambda b, a: globals()[class_name](a, b))


class DelayedBase:
    """A value that is known only once some jobs have run. Operators on it give further delayed values.

    Args:
        a: The first operand, from which a subclass's `get()` computes the value. It may be delayed itself.
        b: The second operand, if there is one.
    """

    def __init__(self, a: Any, b: Any = None) -> None:
        self.a = a
        self.b = b

    def get(self) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define get()")

    def is_set(self) -> bool:
        return _all_set(self.a, self.b)

    def __str__(self) -> str:
        return str(self.get())

    __add__, __radd__ = _operators("DelayedAdd")
    __sub__, __rsub__ = _operators("DelayedSub")
    __mul__, __rmul__ = _operators("DelayedMul")
    __truediv__, __rtruediv__ = _operators("DelayedTrueDiv")
    __floordiv__, __rfloordiv__ = _operators("DelayedFloorDiv")
    __pow__, __rpow__ = _operators("DelayedPow")

    def __mod__(self, other: Any) -> DelayedBase:
        return DelayedMod(self, other)

    def __round__(self, digits: Any = None) -> DelayedBase:
        return DelayedRound(self, digits)

    def __getitem__(self, key: Any) -> DelayedBase:
        return DelayedGetItem(self, key)

    def format(self, *args: Any, **kwargs: Any) -> DelayedBase:
        return DelayedFormat(self, *args, **kwargs)

    def rformat(self, template: str, *args: Any, **kwargs: Any) -> DelayedBase:
        return DelayedFormat(template, self, *args, **kwargs)

    def replace(self, *args: Any, **kwargs: Any) -> DelayedBase:
        return DelayedReplace(self, *args, **kwargs)

    def function(self, func: Callable[..., Any], *args: Any, **kwargs: Any) -> DelayedBase:
        """The delayed result of `func(value, *args, **kwargs)`. `func` counts in job ids by its name."""
        return DelayedFunction(self, func, *args, **kwargs)

    def fallback(self, fallback: Any) -> DelayedBase:
        return DelayedFallback(self, fallback)


def _binary(name: str, operation: Callable[[Any, Any], Any]) -> type[DelayedBase]:
    def get(self: DelayedBase) -> Any:
        return operation(try_get(self.a), try_get(self.b))

    return type(name, (DelayedBase,), {"get": get, "__module__": __name__})


DelayedAdd = _binary("DelayedAdd", operator.add)
DelayedSub = _binary("DelayedSub", operator.sub)
DelayedMul = _binary("DelayedMul", operator.mul)
DelayedTrueDiv = _binary("DelayedTrueDiv", operator.truediv)
DelayedFloorDiv = _binary("DelayedFloorDiv", operator.floordiv)
DelayedMod = _binary("DelayedMod", operator.mod)
DelayedPow = _binary("DelayedPow", operator.pow)
DelayedRound = _binary("DelayedRound", round)
DelayedGetItem = _binary("DelayedGetItem", operator.getitem)


class Delayed(DelayedBase):
    def get(self) -> Any:
        return try_get(self.a)

    def _sis_hash(self) -> bytes:
        return sis_hash_helper(self.a)


class DelayedFallback(DelayedBase):
    def get(self) -> Any:
        return try_get(self.a if self.a.is_set() else self.b)


class _DelayedCall(DelayedBase):
    def __init__(self, string: Any, *args: Any, **kwargs: Any) -> None:
        self.string, self.args, self.kwargs = string, args, kwargs

    def is_set(self) -> bool:
        return _all_set(self.string, *self.args, *self.kwargs.values())


class DelayedFormat(_DelayedCall):
    def get(self) -> str:
        return try_get(self.string).format(*map(try_get, self.args), **self.kwargs)


class DelayedReplace(_DelayedCall):
    def get(self) -> str:
        return try_get(self.string).replace(*self.args, **self.kwargs)


class DelayedFunction(_DelayedCall):
    def __init__(self, string: Any, func: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
        super().__init__(string, *args, **kwargs)
        self.func = func

    def get(self) -> Any:
        return self.func(try_get(self.string), *self.args, **self.kwargs)


class DelayedJoin(DelayedBase):
    def __init__(self, iterable: Iterable[Any], separator: str) -> None:
        self.iterable, self.separator = iterable, separator

    def get(self) -> str:
        return self.separator.join(map(try_get, self.iterable))

    def is_set(self) -> bool:
        return _all_set(*self.iterable)
