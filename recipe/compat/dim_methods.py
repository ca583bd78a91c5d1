"""RETURNN's spellings of what a `Dim` can do. Importing this module adds them to the class.

A subclass would not serve, since arithmetic and the types of tensors give plain dims. RETURNN tells left from right
in sums and products, which our arithmetic has no need of.
"""

from recipe.base.errors import NetworkError
from recipe.returnn.dims import Dim, batch_dim


def _without_remainder(dim: Dim, divisor: Dim | int) -> Dim:
    quotient = dim // divisor
    if dim.size is not None and (quotient * divisor).size != dim.size:
        raise NetworkError(f"dim {dim} is not divisible by {divisor}")
    return quotient


_METHODS = {
    "dimension": property(lambda dim: dim.size),
    "description": property(lambda dim: dim.name),
    "is_batch_dim": lambda dim: dim == batch_dim,
    **dict.fromkeys(("div_left", "div_right"), _without_remainder),
    **dict.fromkeys(("floordiv_left", "floordiv_right"), Dim.__floordiv__),
    **dict.fromkeys(("ceildiv_left", "ceildiv_right"), Dim.ceildiv),
    **dict.fromkeys(("sub_left", "sub_right"), Dim.__sub__),
}
for _name, _method in _METHODS.items():
    setattr(Dim, _name, _method)
