"""One lowering for each primitive, in files that mirror `graph.ops`. Importing them registers them.

A lowering goes by the dims that its inputs really have, so it serves whatever further dims they bring.
"""

from recipe.returnn.backend.lowerings import contractions, loops, opaque, pointwise, sequences, shape, sources, windows

__all__ = ["contractions", "loops", "opaque", "pointwise", "sequences", "shape", "sources", "windows"]
