"""Checking a config before the jobs that it depends on have run, with numbers standing in for their outputs."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from recipe.base.errors import BoulderError, NetworkError
from recipe.returnn.identity.delayed import evaluate_with, variables_in
from recipe.returnn.identity.nodes import Call, Import, walk
from recipe.workflow import DelayedBase

# Sizes that any usual number of heads or groups divides.
STAND_INS = (55440, 110880)
_NUMBER = re.compile(r"(\d+)")

StandIn = Callable[[DelayedBase], Any]


def stand_in(number: int = STAND_INS[0], exceptions: Mapping[str, int] | None = None) -> StandIn:
    """Evaluates delayed values as if each variable were `number`. `exceptions` has other numbers, by path."""
    return lambda delayed: evaluate_with(delayed, lambda path: (exceptions or {}).get(path, number), default=number)


def without_stand_in(message: str, number: int) -> str:
    """The message with "?" for the stand-in, which would mean nothing to the user."""

    def unknown(match: re.Match[str]) -> str:
        offset = int(match[0]) - number
        return match[0] if abs(offset) > 9 else f"?{offset:+}" if offset else "?"

    return _NUMBER.sub(unknown, message)


def check_with_stand_ins(check: Callable[[StandIn], object], take_snapshot: Callable[[], Any]) -> None:
    """Raises the error that `check` raises, unless other outputs of the jobs might make it go away.

    An error that may go away shows when the job writes its config, which is still before the job waits in a queue.
    """

    def error_with(values: StandIn) -> BoulderError | None:
        try:
            check(values)
        except BoulderError as error:
            return error
        return None

    if not (first := error_with(stand_in())) or not (second := error_with(stand_in(STAND_INS[1]))):
        return
    if str(first) == str(second):
        raise first
    parts, other_parts = _NUMBER.split(str(first)), _NUMBER.split(str(second))
    if parts[::2] != other_parts[::2]:
        return

    # Only numbers differ. If they all come from one size, the error is real unless some value of that size mends it.
    for path in _size_variables(take_snapshot()):
        if str(error_with(stand_in(exceptions={path: STAND_INS[1]}))) == str(second):
            pairs = [(int(a), int(b)) for a, b in zip(parts[1::2], other_parts[1::2], strict=True)]
            errors = (error_with(stand_in(exceptions={path: size})) for size in _sizes_to_try(pairs))
            if all(errors):
                raise _worded_like(first, parts, other_parts) from None


def _size_variables(values: Any) -> list[str]:
    sizes: list[Any] = []
    for part in walk(values):
        if isinstance(part, Call) and part.maker == Import("recipe.returnn", "Dim"):
            sizes += part.args
        elif isinstance(part, dict):
            sizes += [part.get("dim"), part.get("n_out")]
    return sorted({path for size in sizes if isinstance(size, DelayedBase) for path in variables_in(size)})


def _sizes_to_try(pairs: list[tuple[int, int]]) -> list[int]:
    """The sizes at which a number in the message that grows with the size equals one that doesn't."""
    fixed = {1, 2} | {a for a, b in pairs if a == b}
    sizes = set(fixed)
    for a, b in pairs:
        if a != b:
            slope = (b - a) / (STAND_INS[1] - STAND_INS[0])
            sizes |= {round(STAND_INS[0] + (number - a) / slope) for number in fixed}
    # A relation such as "one more class for the blank" shows in no number, so the neighbours are tried too.
    return sorted({size + step for size in sizes for step in (-2, -1, 0, 1, 2) if size + step > 0})


def _worded_like(error: BoulderError, parts: list[str], other_parts: list[str]) -> BoulderError:
    """The error with "?" for the numbers that come from the stand-in."""
    unknown = {a for a, b in zip(parts, other_parts, strict=True) if a != b}

    def masked(text: str) -> str:
        return _NUMBER.sub(lambda match: "?" if match[0] in unknown else match[0], text)

    if isinstance(error, NetworkError):
        return NetworkError(masked(error.cause), error.layer)
    return type(error)(masked(str(error)))
