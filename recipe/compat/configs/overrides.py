"""`++key value` on the command line."""

import ast
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from recipe.base.errors import ConfigError
from recipe.returnn.run.config.options import KEY_TYPES


class Typed(str):
    """The text of a value on the command line. It is parsed by the key's type, or by the value that it replaces."""

    def meaning(self, key: str, variables: dict[str, Any]) -> Any:
        text, before = str(self), variables.get(key)
        if KEY_TYPES.get(key) in (str, str | None) and text != "None":
            return text
        if isinstance(before, str) and key not in KEY_TYPES:
            return text
        if text.isdecimal():  # Epochs are often copied from a name such as network.080.
            return int(text)
        if text.lower() in ("true", "false"):
            return text.lower() == "true"
        with suppress(Exception):  # Text that doesn't parse stays text, for the option check to refuse.
            return ast.literal_eval(text) if before is None or isinstance(before, str) else eval(text, dict(variables))
        return text


def parse_overrides(arguments: Sequence[str]) -> dict[str, Typed]:
    overrides = {}
    for index in range(0, len(arguments), 2):
        key, *value = arguments[index : index + 2]
        if not (key.startswith("++") and key[2:].isidentifier()):
            raise ConfigError(f"after the config come pairs of ++key and value, not {key!r}")
        if not value or value[0].startswith("++"):
            raise ConfigError(f"{key} needs a value")
        overrides[key[2:]] = Typed(value[0][1:] if value[0].startswith("+-") else value[0])
    return overrides
