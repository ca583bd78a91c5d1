"""Gathering the mistakes of a config, so that one message names them all."""

from contextlib import AbstractContextManager

from recipe.returnn.data.schema import ConfigError
from recipe.returnn.errors import BoulderError


class Mistakes(AbstractContextManager[None, bool]):
    """Keeps the `BoulderError` that ends a `with` block, and goes on after the block."""

    def __init__(self) -> None:
        self._errors: dict[str, BoulderError] = {}

    def __enter__(self) -> None:
        return None

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if isinstance(error, BoulderError):
            self._errors.setdefault(str(error), error)
        return isinstance(error, BoulderError)

    def report(self) -> None:
        """Raises a single mistake as it is, and several as a list."""
        if len(self._errors) == 1:
            raise next(iter(self._errors.values())) from None
        if self._errors:
            lines = ("\n- " + message.replace("\n", "\n  ") for message in self._errors)
            raise ConfigError(f"{len(self._errors)} problems:{''.join(lines)}") from None
