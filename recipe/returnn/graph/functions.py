"""Small compositions of primitives. Layers and passes are written in these."""

from collections.abc import Sequence
from functools import partial
from reprlib import repr as short_repr
from typing import Any

import numpy as np

from recipe.base.errors import NetworkError
from recipe.returnn.dims import Dim
from recipe.returnn.graph.core import Tensor
from recipe.returnn.graph.ops.contractions import Cumsum, Reduce, Reduction, Softmax
from recipe.returnn.graph.ops.pointwise import FLOAT_FUNCTIONS, Cast, Elementwise, Where
from recipe.returnn.graph.ops.shape import Broadcast, Gather, Rename, Truncate
from recipe.returnn.graph.ops.sources import Constant, Length, Range
from recipe.returnn.graph.types import DTYPES, TensorType

Operand = Tensor | float


def constant(value: Any, dtype: str | None = None, dims: Sequence[Dim] = ()) -> Tensor:
    return Constant(TensorType(tuple(dims), dtype or dtype_of(value)), value)()


def dtype_of(value: Any) -> str:
    try:
        return {"b": "bool", "i": "int32", "u": "int32", "f": "float32"}[np.asarray(value).dtype.kind]
    except (KeyError, ValueError):
        raise NetworkError(f"{short_repr(value)} is not a number, nor an array of numbers") from None


def cast(x: Operand, dtype: str) -> Tensor:
    if not isinstance(x, Tensor):
        return constant(x, dtype)
    return x if x.type.dtype == dtype else Cast(dtype)(x)


def retype(x: Operand, like: TensorType) -> Tensor:
    """`x` with the dtype and the sparse dim of `like`."""
    x = cast(x, like.dtype)
    return x if x.type.sparse_dim == like.sparse_dim else Cast(like.dtype, like.sparse_dim)(x)


def promote(*operands: Operand, at_least: str = "bool") -> list[Tensor]:
    """The operands as tensors of the narrowest dtype that holds all of them."""
    dtypes = [x.type.dtype if isinstance(x, Tensor) else dtype_of(x) for x in operands]
    dtype = max(at_least, *dtypes, key=DTYPES.index)
    return [cast(x, dtype) for x in operands]


def apply(function: str, *operands: Operand) -> Tensor:
    needs_float = function == "truediv" or function in FLOAT_FUNCTIONS
    return Elementwise(function)(*promote(*operands, at_least="float32" if needs_float else "bool"))


add, sub, mul, div = (partial(apply, name) for name in ("add", "sub", "mul", "truediv"))
less, equal, both, either = (partial(apply, name) for name in ("less", "equal", "logical_and", "logical_or"))
negation = partial(apply, "logical_not")


def where(condition: Tensor, true: Operand, false: Operand) -> Tensor:
    return Where()(condition, *promote(true, false))


def clip(x: Operand, low: Operand, high: Operand) -> Tensor:
    return apply("minimum", apply("maximum", x, low), high)


def safe_log(x: Tensor) -> Tensor:
    """The logarithm, taken before the function that made `x` where that is more exact."""
    op = x.node.op
    if isinstance(op, Softmax) and not op.log:
        return Softmax(op.dim, log=True)(*x.node.inputs)
    if isinstance(op, Elementwise) and op.function in ("exp", "sigmoid"):
        return x.node.inputs[0] if op.function == "exp" else apply("log_sigmoid", x.node.inputs[0])
    return apply("safe_log", x)


def reduce(mode: Reduction, x: Tensor, *dims: Dim) -> Tensor:
    return Reduce(mode, dims)(x) if dims else x


def positions(dim: Dim, like: Tensor) -> Tensor:
    return Range(dim)(like) if dim.is_dynamic else Range(dim)()


def length(dim: Dim, like: Tensor) -> Tensor:
    return Length(dim)(like) if dim.size is None else constant(dim.size)


def one_hot(labels: Tensor, dim: Dim) -> Tensor:
    return Broadcast((dim,))(cast(equal(labels, Range(dim)()), "float32"))


def broadcast(x: Tensor, dims: Sequence[Dim], *like: Tensor) -> Tensor:
    """`x` with all of `dims`, in that order."""
    if x.dims == tuple(dims):
        return x
    return Broadcast(tuple(dims))(x, *(like if any(dim.is_dynamic and dim not in x.dims for dim in dims) else ()))


def rename(x: Tensor, old: Dim, new: Dim, *like: Tensor) -> Tensor:
    return x if old == new else Rename(old, new)(x, *like)


def take(x: Tensor, dim: Dim, index: Operand) -> Tensor:
    return Gather(dim)(x, index if isinstance(index, Tensor) else constant(index))


def last(x: Tensor, dim: Dim, otherwise: Operand = 0) -> Tensor:
    """Each sequence's last element, or `otherwise` if it is empty."""
    size = length(dim, x)
    return where(less(0, size), take(x, dim, sub(size, 1)), otherwise)


def reverse(x: Tensor, dim: Dim) -> Tensor:
    return take(x, dim, sub(sub(length(dim, x), 1), positions(dim, x)))


def count_so_far(mask: Tensor, dim: Dim) -> Tensor:
    return Cumsum(dim)(cast(mask, "int32"))


def compress(x: Tensor, mask: Tensor, dim: Dim, out: Dim) -> Tensor:
    """The elements along `dim` where `mask` holds. This makes the dim `out`."""
    counts = count_so_far(mask, dim)
    ranks = Truncate(dim, out)(positions(dim, mask), reduce("sum", cast(mask, "int32"), dim))
    # The n-th kept element stands after all the places where at most n have been kept.
    return take(x, dim, reduce("sum", cast(apply("less_equal", counts, ranks), "int32"), dim))
