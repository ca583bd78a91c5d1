"""One lowering for each primitive, in files that mirror `graph.ops`. Importing them registers them.

A lowering works on the dims that its inputs have when it runs. These may include dims that the op doesn't name, such
as a beam or the steps of a hoisted loop.
"""

from recipe.returnn.backend.lowerings import (
    attention,
    automata,
    contractions,
    loops,
    opaque,
    pointwise,
    sequences,
    shape,
    sources,
    subgraphs,
    windows,
)

__all__ = [
    "attention",
    "automata",
    "contractions",
    "loops",
    "opaque",
    "pointwise",
    "sequences",
    "shape",
    "sources",
    "subgraphs",
    "windows",
]
