"""Functions on graph tensors, known as `F`. Layer classes and passes are written in these.

Operands are broadcast by their dims and not by position, and a Python number may stand for a tensor. Whatever works
along a dynamic dim ignores the padding. An argument called `like` is any tensor that has the dynamic dim in question:
only its lengths are used.
"""

from collections.abc import Sequence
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
    """A number or an array as a tensor.

    Args:
        value: The number or array.
        dtype: By default "bool", "int32" or "float32", as the value is.
        dims: A static dim for each axis of the array.
    """
    return Constant(TensorType(tuple(dims), dtype or dtype_of(value)), value)()


def dtype_of(value: Any) -> str:
    """The dtype that `constant` gives the value."""
    try:
        return {"b": "bool", "i": "int32", "u": "int32", "f": "float32"}[np.asarray(value).dtype.kind]
    except (KeyError, ValueError):
        raise NetworkError(f"{short_repr(value)} is not a number, nor an array of numbers") from None


def cast(x: Operand, dtype: str) -> Tensor:
    """`x` in another dtype, such as "float32". Labels become plain numbers, unless the dtype is theirs already."""
    if not isinstance(x, Tensor):
        return constant(x, dtype)
    return x if x.type.dtype == dtype else Cast(dtype)(x)


def retype(x: Operand, like: TensorType) -> Tensor:
    """`x` with the dtype and the sparse dim of `like`."""
    x = cast(x, like.dtype)
    return x if x.type.sparse_dim == like.sparse_dim else Cast(like.dtype, like.sparse_dim)(x)


def promote(*operands: Operand, at_least: str = "bool") -> list[Tensor]:
    """The operands in the narrowest dtype that holds all of them, and is no narrower than `at_least`."""
    dtypes = [x.type.dtype if isinstance(x, Tensor) else dtype_of(x) for x in operands]
    dtype = max(at_least, *dtypes, key=DTYPES.index)
    return [cast(x, dtype) for x in operands]


def apply(function: str, *operands: Operand) -> Tensor:
    """An elementwise function, after promoting the operands to one dtype.

    Args:
        function: A name from `graph.ops.pointwise.UNARY` or `BINARY`, such as "tanh", "maximum" or "less_equal".
        *operands: One or two tensors or numbers.

    Example:
        >>> clipped = F.apply("minimum", F.apply("relu", x), 20)
    """
    needs_float = function == "truediv" or function in FLOAT_FUNCTIONS
    return Elementwise(function)(*promote(*operands, at_least="float32" if needs_float else "bool"))


def add(a: Operand, b: Operand) -> Tensor:
    """`a + b`."""
    return apply("add", a, b)


def sub(a: Operand, b: Operand) -> Tensor:
    """`a - b`."""
    return apply("sub", a, b)


def mul(a: Operand, b: Operand) -> Tensor:
    """`a * b`, element by element."""
    return apply("mul", a, b)


def div(a: Operand, b: Operand) -> Tensor:
    """`a / b`, as floats."""
    return apply("truediv", a, b)


def less(a: Operand, b: Operand) -> Tensor:
    """`a < b`."""
    return apply("less", a, b)


def equal(a: Operand, b: Operand) -> Tensor:
    """`a == b`."""
    return apply("equal", a, b)


def both(a: Operand, b: Operand) -> Tensor:
    """`a and b`, for booleans."""
    return apply("logical_and", a, b)


def either(a: Operand, b: Operand) -> Tensor:
    """`a or b`, for booleans."""
    return apply("logical_or", a, b)


def negation(x: Operand) -> Tensor:
    """`not x`, for booleans."""
    return apply("logical_not", x)


def where(condition: Tensor, true: Operand, false: Operand) -> Tensor:
    """`true` where the boolean `condition` holds, and `false` elsewhere."""
    return Where()(condition, *promote(true, false))


def clip(x: Operand, low: Operand, high: Operand) -> Tensor:
    """`x`, but at least `low` and at most `high`."""
    return apply("minimum", apply("maximum", x, low), high)


def safe_log(x: Tensor) -> Tensor:
    """The logarithm, with a floor of 1e-20 on `x`. That of a softmax, sigmoid or exp is computed from its input."""
    op = x.node.op
    if isinstance(op, Softmax) and not op.log:
        return Softmax(op.dim, log=True)(*x.node.inputs)
    if isinstance(op, Elementwise) and op.function in ("exp", "sigmoid"):
        return x.node.inputs[0] if op.function == "exp" else apply("log_sigmoid", x.node.inputs[0])
    return apply("safe_log", x)


def reduce(mode: Reduction, x: Tensor, *dims: Dim) -> Tensor:
    """Reduce `x` along dims, leaving out the padding.

    Args:
        mode: "sum", "mean", "max", "min", "logsumexp", "any", "all", or along one dim "argmax" or "argmin".
        x: The tensor.
        *dims: The dims to remove. Without any, the result is `x`.

    Example:
        >>> centred = F.sub(x, F.reduce("mean", x, x.type.time))
    """
    return Reduce(mode, dims)(x) if dims else x


def positions(dim: Dim, like: Tensor) -> Tensor:
    """0, 1, 2, ... along `dim`, as int32."""
    return Range(dim)(like) if dim.is_dynamic else Range(dim)()


def length(dim: Dim, like: Tensor) -> Tensor:
    """Each sequence's length along `dim`, or the size of a static dim, as int32."""
    return Length(dim)(like) if dim.size is None else constant(dim.size)


def one_hot(labels: Tensor, dim: Dim) -> Tensor:
    """Floats along the new static `dim`: one at each label's index, and zero elsewhere."""
    return Broadcast((dim,))(cast(equal(labels, Range(dim)()), "float32"))


def broadcast(x: Tensor, dims: Sequence[Dim], *like: Tensor) -> Tensor:
    """`x`, repeated along those of `dims` that it lacks. `dims` come in the given order, after its other dims."""
    if x.dims == tuple(dims):
        return x
    return Broadcast(tuple(dims))(x, *(like if any(dim.is_dynamic and dim not in x.dims for dim in dims) else ()))


def rename(x: Tensor, old: Dim, new: Dim, *like: Tensor) -> Tensor:
    """`x` with the dim `new` in place of `old`. Their sizes must agree, which is checked at run time if need be."""
    return x if old == new else Rename(old, new)(x, *like)


def take(x: Tensor, dim: Dim, index: Operand) -> Tensor:
    """The elements of `x` at `index` along `dim`, and zero for an index outside the sequence."""
    return Gather(dim)(x, index if isinstance(index, Tensor) else constant(index))


def last(x: Tensor, dim: Dim, otherwise: Operand = 0) -> Tensor:
    """Each sequence's last element along `dim`, or `otherwise` if the sequence is empty."""
    size = length(dim, x)
    return where(less(0, size), take(x, dim, sub(size, 1)), otherwise)


def reverse(x: Tensor, dim: Dim) -> Tensor:
    """Each sequence reversed along `dim`. The padding stays at the end."""
    return take(x, dim, sub(sub(length(dim, x), 1), positions(dim, x)))


def count_so_far(mask: Tensor, dim: Dim) -> Tensor:
    """For each position along `dim`, how often `mask` holds up to and including it."""
    return Cumsum(dim)(cast(mask, "int32"))


def compress(x: Tensor, mask: Tensor, dim: Dim, out: Dim) -> Tensor:
    """The elements along `dim` where `mask` holds. They lie along `out`, a new dim that gets its lengths here."""
    counts = count_so_far(mask, dim)
    ranks = Truncate(dim, out)(positions(dim, mask), reduce("sum", cast(mask, "int32"), dim))
    # The n-th kept element stands after all the places where at most n have been kept.
    return take(x, dim, reduce("sum", cast(apply("less_equal", counts, ranks), "int32"), dim))
