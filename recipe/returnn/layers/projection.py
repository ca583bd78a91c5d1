"""Multiplying a layer's input by a weight matrix, which for labels is an embedding look-up."""

from recipe.base.errors import NetworkError
from recipe.returnn.dims import Dim
from recipe.returnn.graph import functions as F
from recipe.returnn.graph.core import Tensor
from recipe.returnn.graph.ops.contractions import Dot
from recipe.returnn.graph.ops.shape import Gather
from recipe.returnn.netdict.axes import feature_of
from recipe.returnn.netdict.layer import Layer


def input_dim(x: Tensor) -> Dim:
    return x.type.sparse_dim or feature_of(x.type)


def project(x: Tensor, weights: Tensor, rows: Dim) -> Tensor:
    """`x` times the weights, whose dim `rows` meets its features. For labels that is a look-up."""
    if x.type.sparse_dim is not None:
        # Computed labels can be anything in the padding and under a mask, as a transducer's blank is.
        known = F.both(F.apply("less_equal", 0, x), F.less(x, F.length(rows, x)))
        return F.where(known, Gather(rows, in_range=True)(weights, F.where(known, x, 0)), 0)
    if x.type.dtype == "complex64":
        raise NetworkError(f"needs real values, but gets {x.type}. Take 'abs' first.")
    return Dot((rows,))(F.rename(F.cast(x, "float32"), feature_of(x.type), rows), weights)


def weight_rows(layer: Layer, x: Tensor, out: Dim) -> Dim:
    """The dim of a weight matrix that meets the input."""
    rows = input_dim(x)
    return layer.dim("rows", rows) if rows == out or (x.type.sparse_dim and rows in x.dims) else rows
