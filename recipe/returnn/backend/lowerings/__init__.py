"""One lowering for each primitive, in files that mirror `graph.ops`. Importing them registers them.

A lowering works on the dims that its inputs have when it runs. These may include dims that the op doesn't name, such
as a beam or the steps of a hoisted loop.
"""

from recipe.returnn.backend.lowerings import (
    automata,
    contractions,
    loops,
    opaque,
    pointwise,
    sequences,
    shape,
    sources,
    windows,
)

__all__ = ["automata", "contractions", "loops", "opaque", "pointwise", "sequences", "shape", "sources", "windows"]
