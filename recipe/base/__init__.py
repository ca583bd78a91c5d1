"""What every other package needs: errors, files, literals and the option checker."""

from recipe.base import former_names

__all__ = ["former_names"]  # Importing it makes the former names importable, whichever package of ours comes first.
