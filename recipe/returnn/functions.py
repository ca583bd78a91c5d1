"""`F`: the functions on tensors from which users write their own layer classes and losses.

Axes are named by their `Dim`s, and every function leaves padding out. An operand is a `Tensor` or a number. Functions
of several operands pair their axes as a `combine` layer does, and broadcast each operand to the axes that it lacks.

Job ids know this module by its name, so it must not move.
"""

from collections.abc import Callable, Sequence
from typing import get_args

from recipe.base.errors import NetworkError, near_match
from recipe.returnn.dims import Dim
from recipe.returnn.graph import functions as graph
from recipe.returnn.graph.core import Tensor
from recipe.returnn.graph.functions import (
    Operand,
    broadcast,
    cast,
    constant,
    last,
    length,
    one_hot,
    positions,
    rename,
    reverse,
    safe_log,
    take,
)
from recipe.returnn.graph.ops.contractions import Cumsum, Dot, Reduction, Softmax
from recipe.returnn.graph.ops.pointwise import BINARY, UNARY, IfTraining
from recipe.returnn.graph.ops.shape import Concat, Slice
from recipe.returnn.netdict import axes
from recipe.returnn.netdict.matching import unify

__all__ = [
    "abs", "add", "apply", "both", "broadcast", "cast", "clip", "concat", "constant", "cumsum", "div", "dot", "either",
    "equal", "exp", "feature_of", "if_training", "last", "length", "less", "log", "log_softmax", "maximum", "minimum",
    "mul", "negation", "one_hot", "positions", "pow", "reduce", "relu", "rename", "reverse", "safe_log", "sigmoid",
    "slice", "softmax", "softplus", "sqrt", "square", "stop_gradient", "sub", "take", "tanh", "time_of", "where",
]  # fmt: skip


def feature_of(x: Tensor) -> Dim:
    """The feature dim of `x`, which is its last static one."""
    return axes.feature_of(x.type)


def time_of(x: Tensor) -> Dim:
    """The time dim of `x`, which is its first dynamic one."""
    if x.type.time is None:
        raise axes.MissingAxis(f"needs a time dim, but gets {x.type}")
    return x.type.time


def apply(function: str, *operands: Operand) -> Tensor:
    """The elementwise function of that name, such as `apply("gelu", x)` or `apply("mod", x, 2)`."""
    if function not in (known := UNARY if len(operands) == 1 else BINARY if len(operands) == 2 else ()):
        hint = near_match(function, known)
        raise NetworkError(f"there is no elementwise function {function!r} of {len(operands)} operands.{hint}")
    return graph.apply(function, *_paired(operands))


def _unary(name: str) -> Callable[[Operand], Tensor]:
    return lambda x: apply(name, x)


def _binary(name: str) -> Callable[[Operand, Operand], Tensor]:
    return lambda a, b: apply(name, a, b)


add, sub, mul, div, pow = map(_binary, ("add", "sub", "mul", "truediv", "pow"))
maximum, minimum, less, equal = map(_binary, ("maximum", "minimum", "less", "equal"))
both, either, negation = _binary("logical_and"), _binary("logical_or"), _unary("logical_not")
abs, exp, log, sqrt, square = map(_unary, ("abs", "exp", "log", "sqrt", "square"))
relu, sigmoid, softplus, tanh, stop_gradient = map(_unary, ("relu", "sigmoid", "softplus", "tanh", "stop_gradient"))


def clip(x: Operand, low: Operand, high: Operand) -> Tensor:
    """`x`, limited to the range from `low` to `high`."""
    return minimum(maximum(x, low), high)


def where(condition: Tensor, true: Operand, false: Operand) -> Tensor:
    """`true` where the boolean `condition` holds, and `false` elsewhere."""
    test, *values = _paired([condition, true, false])
    return graph.where(cast(test, condition.type.dtype), *values)


def if_training(training: Operand, otherwise: Operand) -> Tensor:
    """`training` in a training step, and `otherwise` in evaluation and search."""
    return IfTraining()(*graph.promote(*_paired([training, otherwise])))


def reduce(mode: Reduction, x: Tensor, *dims: Dim) -> Tensor:
    """`x` reduced over `dims`, as in `reduce("mean", x, time_of(x))`. The modes are those of a `reduce` layer."""
    if mode not in (modes := get_args(Reduction)):
        raise NetworkError(f"the mode must be one of {', '.join(modes)}, not {mode!r}")
    return graph.reduce(mode, x, *dims)


def dot(a: Tensor, b: Tensor, *dims: Dim) -> Tensor:
    """A matmul that sums over `dims`, which both tensors have. Other dims that both have are batch dims."""
    return Dot(dims)(*graph.promote(a, b))


def softmax(x: Tensor, dim: Dim | None = None) -> Tensor:
    """The softmax over `dim`, by default over the features."""
    return Softmax(dim or feature_of(x))(x)


def log_softmax(x: Tensor, dim: Dim | None = None) -> Tensor:
    """The logarithm of the softmax over `dim`, by default over the features."""
    return Softmax(dim or feature_of(x), log=True)(x)


def cumsum(x: Tensor, dim: Dim) -> Tensor:
    """The running sum along `dim`."""
    return Cumsum(dim)(x)


def slice(x: Tensor, dim: Dim, out: Dim, start: int = 0, step: int = 1) -> Tensor:
    """`x[start + j * step]` along `dim`, for each `j` of the dim `out`. Outside the sequence it is zero.

    So `slice(x, time, time, start=-1)` delays a sequence by one frame.
    """
    return Slice(dim, out, start, step)(x)


def concat(tensors: Sequence[Tensor], out: Dim | None = None) -> Tensor:
    """The tensors joined along their feature dims. The joined dim is `out`, by default the sum of theirs."""
    features = [feature_of(x) for x in tensors]
    joined = sum(features[1:], features[0])
    result = Concat(tuple(features), joined)(*unify(graph.promote(*tensors), "none", apart=features))
    return rename(result, joined, out or joined)


def _paired(operands: Sequence[Operand]) -> list[Operand]:
    tensors = iter(unify([x for x in operands if isinstance(x, Tensor)], "unrelated"))
    return [next(tensors) if isinstance(x, Tensor) else x for x in operands]
