"""Errors that show the line of the user's own code."""

import traceback
from collections.abc import Iterable
from pathlib import Path
from reprlib import repr as short_repr
from typing import TypeVar

from recipe.base.errors import NetworkError

T = TypeVar("T")
_ENGINE = Path(__file__).parent.parent
_MARK = "\n  at "


def locate(error: NetworkError, frames: Iterable[traceback.FrameSummary] | None = None) -> NetworkError:
    """Add the innermost line outside the engine to the error, once."""
    if _MARK not in error.cause:
        own = [f for f in frames or traceback.extract_stack() if not Path(f.filename).is_relative_to(_ENGINE)]
        if own:
            error.cause += f"{_MARK}{own[-1].filename}:{own[-1].lineno}" + (f": {own[-1].line}" if own[-1].line else "")
            error.args = (error.cause,)
    return error


def mistake(cause: str) -> NetworkError:
    return locate(NetworkError(cause))


def require(value: object, kind: type[T], what: str) -> T:
    if not isinstance(value, kind):
        raise mistake(f"{what} must be a {kind.__name__}, not {short_repr(value)}")
    return value
