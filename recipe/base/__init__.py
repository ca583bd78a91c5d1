"""What every other package needs: errors, files, literals and the option checker."""

from recipe.base import former_names, stand_ins

# Importing these makes the former names and returnn_common importable, whichever package of ours comes first.
__all__ = ["former_names", "stand_ins"]
