"""Amounts of memory and time, as requirements and settings spell them."""

import math
from contextlib import suppress

from recipe.base.errors import BoulderError
from recipe.workflow import gs

_GIGABYTES = {"K": 2**-20, "M": 2**-10, "G": 1, "T": 2**10}


def gigabytes(amount: float | str) -> float:
    with suppress(ValueError, TypeError):
        if isinstance(amount, str) and amount[-1:] in _GIGABYTES:
            return _amount(amount[:-1]) * _GIGABYTES[amount[-1]]
        return _amount(amount)
    raise BoulderError(f"mem is {amount!r}, but must be a number of GB, or end in K, M, G or T")


def hours(amount: float | str) -> float:
    with suppress(ValueError, TypeError):
        if isinstance(amount, str) and ":" in amount:
            whole, minutes, seconds = map(_amount, amount.split(":"))
            return whole + minutes / 60 + seconds / 3600
        return _amount(amount)
    raise BoulderError(f"time is {amount!r}, but must be a number of hours, or hours:minutes:seconds")


def positive_setting(name: str, default: float) -> float:
    value = getattr(gs, name, None)
    if value is not None and not (isinstance(value, int | float) and value > 0):
        raise BoulderError(f"the setting {name} must be a positive number, not {value!r}")
    return value or default


def _amount(text: float | str) -> float:
    if not 0 <= (number := float(text)) < math.inf:
        raise ValueError(text)
    return number
