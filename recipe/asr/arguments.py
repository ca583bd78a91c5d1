"""Checks of the steps' arguments, so that a slip in an experiment gets a sentence and not a traceback."""

from collections.abc import Collection, Mapping
from reprlib import repr as short_repr

from recipe.base.errors import ConfigError


def require(name: str, value: object, kind: type, such_as: str) -> None:
    """Raises unless the argument `name` is an instance of `kind`. `such_as` says what would be."""
    if isinstance(value, type):
        raise ConfigError(f"{name} must be {such_as}, but is the class {value.__name__} itself. Call it.")
    if not isinstance(value, kind):
        raise ConfigError(f"{name} must be {such_as}, not {short_repr(value)}")


def refuse_settings(settings: Mapping[str, object], keys: Collection[str], reason: str) -> None:
    """Raises if the user's further config keys have one of `keys`, whose value the step would replace."""
    if taken := sorted(settings.keys() & set(keys)):
        raise ConfigError(f"settings cannot have {taken[0]!r}, which {reason}")
