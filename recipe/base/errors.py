"""Errors that are meant for users: short, and printed without a traceback."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from difflib import get_close_matches

SHOWN_PROBLEMS = 50


class BoulderError(Exception):
    """A mistake in what the user gave us. The message says where it is."""


class ConfigError(BoulderError):
    """A mistake in a config or in a job's arguments. The message names the key."""


class DataError(BoulderError):
    """A file or a corpus can't be read or written, or doesn't hold what it should. The message names the file."""


class NetworkError(BoulderError):
    """A mistake in a network. `layer` is the path of the layer at fault, where there is one."""

    def __init__(self, cause: str, layer: str | None = None) -> None:
        super().__init__(cause)
        self.cause = cause
        self.layer = layer

    def __str__(self) -> str:
        if self.layer is None:
            return self.cause
        path = self.layer if len(self.layer) <= 200 else f"{self.layer[:80]}...{self.layer[-80:]}"
        return f"layer {path!r}: {self.cause}"


def near_match(word: object, known: Iterable[str]) -> str:
    """A sentence to append to an error about `word`, or nothing if no known word is close."""
    by_lower_case = {name.lower(): name for name in known}
    matches = get_close_matches(str(word).lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[matches[0]]!r}?" if matches else ""


def first_few(items: Sequence[str], limit: int, separator: str = ", ") -> str:
    """The first `limit` items joined, and then how many are left out, as in "a, b and 3 more"."""
    shown = separator.join(items[:limit])
    if len(items) <= limit:
        return shown
    return f"{shown}{separator if separator.isspace() else ' '}and {len(items) - limit} more"


def raise_problems(heading: str, problems: Sequence[str], error: type[BoulderError] = DataError) -> None:
    """Raises one error that lists the problems under a heading, if there are any."""
    if problems:
        raise error(f"{heading}:\n  " + first_few(problems, SHOWN_PROBLEMS, "\n  "))


class Problems(AbstractContextManager[None, bool]):
    """Collects errors, so that one message names them all and the user can mend them in one go.

    A `BoulderError` that ends a `with problems:` block is kept, and the program goes on after the block.
    """

    def __init__(self) -> None:
        self._errors: dict[str, BoulderError] = {}

    def __enter__(self) -> None:
        return None

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if isinstance(error, BoulderError):
            self._errors.setdefault(str(error), error)
        return isinstance(error, BoulderError)

    def report(self) -> None:
        """Raises a single error as it is, and several as one `ConfigError`."""
        if len(self._errors) == 1:
            raise next(iter(self._errors.values())) from None
        if self._errors:
            lines = ("\n- " + message.replace("\n", "\n  ") for message in self._errors)
            raise ConfigError(f"{len(self._errors)} problems:{''.join(lines)}") from None
