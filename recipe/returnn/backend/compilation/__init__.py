"""Running a model's steps through XLA, with one compilation for each padded shape."""

from recipe.returnn.backend.compilation.function import CompiledFunction, Launch
from recipe.returnn.backend.compilation.packing import Packing
from recipe.returnn.backend.compilation.update import compiled_update

__all__ = ["CompiledFunction", "Launch", "Packing", "compiled_update"]
