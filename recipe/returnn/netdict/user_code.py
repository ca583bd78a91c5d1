"""Calling a user's own layer class or loss, so that its errors show the user's line."""

import inspect
import traceback
from collections.abc import Callable
from functools import partial
from types import CodeType
from typing import Any

from recipe.base.errors import NetworkError

_AT = "\n  at "


def name_of(given: object) -> str:
    """What to call the value of a `class` or a `loss`, which is a name or a function."""
    if not callable(given):
        return str(given)
    function = _unwrapped(given)
    return getattr(function, "__name__", type(function).__name__).strip("<>")


def place_of(function: Callable[..., Any]) -> str:
    """A line to append to an error, which says where the function is defined."""
    code = _code_of(function)
    return f"{_AT}{code.co_filename}:{code.co_firstlineno}" if code else ""


def positional_arguments(function: Callable[..., Any], first: str) -> list[inspect.Parameter]:
    """The arguments that can be given by position. There must be one, and `first` says in the error what for."""
    try:
        arguments = list(inspect.signature(function).parameters.values())
    except ValueError:  # as for some of Python's own functions
        arguments = []
    positional = [p for p in arguments if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    if not positional:
        raise NetworkError(f"{name_of(function)} must take {first} as its first argument{place_of(function)}")
    return positional


def call(function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
    """The function's result. Any exception in it becomes a `NetworkError` that ends with the user's line."""
    try:
        return function(*arguments, **options)
    except NetworkError as error:
        if _AT not in error.cause:
            error.cause += _failing_line(function, error)
            error.args = (error.cause,)
        raise
    except Exception as error:
        cause = f"{name_of(function)} failed with {type(error).__name__}: {error}"
        if isinstance(error, TypeError) and "operand type" in cause and "'Tensor'" in cause:
            cause += ". Use F.add, F.mul and the like."
        raise NetworkError(cause + _failing_line(function, error)) from error


def _failing_line(function: Callable[..., Any], error: Exception) -> str:
    code = _code_of(function)
    frames = [
        frame for frame in traceback.extract_tb(error.__traceback__) if code and frame.filename == code.co_filename
    ]
    if not frames:
        return place_of(function)
    return f"{_AT}{frames[-1].filename}:{frames[-1].lineno}" + (f": {frames[-1].line}" if frames[-1].line else "")


def _unwrapped(function: Callable[..., Any]) -> Callable[..., Any]:
    while isinstance(function, partial):
        function = function.func
    return inspect.unwrap(function)


def _code_of(function: Callable[..., Any]) -> CodeType | None:
    function = _unwrapped(function)
    return getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
