"""Turns configs that were written for RETURNN into the engine's keys. The engine never imports this package.

docs/migrating.md says what is supported.
"""

from recipe.compat.configs.load import include, load_config
from recipe.compat.configs.overrides import parse_overrides

__all__ = ["include", "load_config", "parse_overrides"]
