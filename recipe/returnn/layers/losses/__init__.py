"""The built-in losses. Importing them registers them in `LOSSES`."""

from recipe.returnn.layers.losses import automata, framewise, sampling, sequences
from recipe.returnn.netdict.registry import LOSSES

__all__ = ["LOSSES", "automata", "framewise", "sampling", "sequences"]
