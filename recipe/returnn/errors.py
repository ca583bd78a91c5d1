"""Errors that are meant for users: short, and printed without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class BoulderError(Exception):
    """A mistake in what the user gave us. The message says where it is."""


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
