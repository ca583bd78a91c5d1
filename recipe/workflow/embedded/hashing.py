"""Sisyphus's hash format. Every byte of it is fixed, since job ids come from it."""

import enum
import hashlib
import pathlib
import string
import types
from functools import cache
from typing import Any

from recipe.base.errors import BoulderError

SCALARS = (int, float, bool, str, complex)
COLLECTIONS = (list, tuple, set, frozenset)
_DIGITS = string.digits + string.ascii_uppercase + string.ascii_lowercase
_LONGEST_ENCODING = 4096


class UnhashableError(BoulderError, TypeError):
    """A value has no hash that would be the same in another process."""


def short_hash(value: object) -> str:
    number = int.from_bytes(hashlib.sha256(sis_hash_helper(value)).digest(), "big")
    digits = []
    for _ in range(12):
        number, digit = divmod(number, len(_DIGITS))
        digits.append(_DIGITS[digit])
    return "".join(digits)


def sis_hash_helper(value: Any) -> bytes:
    """The bytes that stand for `value` in a job's hash. A class can choose its own with a method `_sis_hash()`."""
    kind = type(value)
    if isinstance(value, bytes):
        parts = [value]
    elif value is None:
        parts = []
    elif kind in SCALARS:
        parts = [repr(value).encode()]
    elif kind in (list, tuple):
        parts = [sis_hash_helper(item) for item in value]
    elif kind in (set, frozenset):
        parts = sorted(map(sis_hash_helper, value))
    elif isinstance(value, dict):
        parts = sorted(map(sis_hash_helper, value.items()))
    elif isinstance(value, types.FunctionType | type):
        if value.__name__ == "<lambda>" or value.__module__ == "__main__":
            raise UnhashableError(f"cannot hash {value.__qualname__}: define it by name in an importable module")
        parts = [sis_hash_helper((value.__module__, value.__qualname__))]
    elif hasattr(value, "_sis_hash"):
        return value._sis_hash()
    else:
        parts = [sis_hash_helper(object_state(value))]
    name = "EnumMeta" if kind is enum.EnumType else kind.__qualname__
    encoding = b"(%b)" % b", ".join([name.encode(), *parts])
    return encoding if len(encoding) <= _LONGEST_ENCODING else hashlib.sha256(encoding).digest()


def object_state(value: Any) -> object:
    """The state by which an object is hashed, if it isn't a plain value, a collection, a function or a class."""
    if isinstance(value, pathlib.PurePath):
        return str(value)
    if isinstance(value, types.ModuleType):
        return value.__name__
    if isinstance(value, types.MethodDescriptorType | types.WrapperDescriptorType):
        return value.__qualname__

    new_arguments = getattr(value, "__getnewargs_ex__", None) or getattr(value, "__getnewargs__", None)
    if new_arguments is None and isinstance(value, SCALARS + COLLECTIONS):
        raise _refusal(value)
    if hasattr(value, "__sis_state__"):
        state = value.__sis_state__()
    elif type(value).__getstate__ is not object.__getstate__:
        state = value.__getstate__()
    else:
        state = _attributes(value)
        if not (state or hasattr(value, "__dict__") or hasattr(value, "__slots__")):
            if new_arguments is None:
                raise _refusal(value)
            state = None
    if isinstance(value, enum.Enum):
        state = {name: item for name, item in state.items() if name != "_sort_order_"}
    return state if new_arguments is None else (new_arguments(), state)


def _refusal(value: object) -> UnhashableError:
    return UnhashableError(f"cannot hash a value of type {type(value).__qualname__}: pass plain Python values instead")


def _attributes(value: object) -> dict[str, object]:
    if isinstance(value, types.BuiltinMethodType | types.MethodWrapperType):
        return {"__self__": value.__self__, "__name__": value.__name__}
    kind: type = type(value)
    members = {name: getattr(value, name) for name in _member_names(kind) if hasattr(value, name)}
    return {**getattr(value, "__dict__", {}), **members}


@cache
def _member_names(kind: type) -> list[str]:
    """Slots, and the fields of native types."""
    namespace = {name: item for base in reversed(kind.__mro__) for name, item in vars(base).items()}
    members = [
        name
        for name, item in namespace.items()
        if isinstance(item, types.MemberDescriptorType) and (name[:2] != "__" or name in ("__self__", "__func__"))
    ]
    return [*getattr(kind, "__slots__", ()), *members]
