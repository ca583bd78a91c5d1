"""Errors that show the line of the user's own code."""

import traceback
from collections.abc import Iterable
from pathlib import Path
from reprlib import repr as short_repr
from typing import TypeVar

from recipe.base.errors import NetworkError

T = TypeVar("T")
_RECIPE = Path(__file__).parents[2]
_OUR_FOLDERS = (_RECIPE / "returnn", _RECIPE / "compat" / "returnn_common")
_MARK = "\n  at "


def locate(error: NetworkError, frames: Iterable[traceback.FrameSummary] | None = None) -> NetworkError:
    """Add the innermost line outside the engine to the error, once."""
    if _MARK not in error.cause:
        own = [frame for frame in frames or traceback.extract_stack() if _is_users(Path(frame.filename))]
        if own:
            error.cause += f"{_MARK}{own[-1].filename}:{own[-1].lineno}" + (f": {own[-1].line}" if own[-1].line else "")
            error.args = (error.cause,)
    return error


def _is_users(file: Path) -> bool:
    return not any(map(file.is_relative_to, _OUR_FOLDERS))


def nn_error(cause: str) -> NetworkError:
    """An error that ends with the line of the user's call."""
    return locate(NetworkError(cause))


def require(value: object, kind: type[T], what: str) -> T:
    """`value`, which must be of the class `kind`. The error calls it `what`."""
    if not isinstance(value, kind):
        raise nn_error(f"{what} must be a {kind.__name__}, not {short_repr(value)}")
    return value
