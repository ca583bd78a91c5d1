"""Primitives that work on each element alone."""

from dataclasses import dataclass

from recipe.base.errors import NetworkError
from recipe.returnn.dims import Dim
from recipe.returnn.graph.core import Op
from recipe.returnn.graph.types import TensorType, union

FLOAT_FUNCTIONS = frozenset(
    {"ceil", "cos", "elu", "exp", "floor", "gelu", "log", "log1p", "log_sigmoid", "relu6", "round", "rsqrt"}
    | {"leaky_relu", "safe_log", "selu", "sigmoid", "sin", "softplus", "softsign", "sqrt", "swish", "tanh"}
)
UNARY = FLOAT_FUNCTIONS | {"abs", "negative", "relu", "sign", "square", "stop_gradient", "logical_not"}
COMPARISONS = frozenset({"equal", "not_equal", "less", "less_equal", "greater", "greater_equal"})
BINARY = COMPARISONS | {"add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "maximum", "minimum"}
BINARY |= {"squared_difference", "logical_and", "logical_or"}
# Functions whose value or gradient is undefined for some finite operands.
PARTIAL_FUNCTIONS = frozenset({"log", "log1p", "pow", "rsqrt", "sqrt", "truediv", "floordiv", "mod"})


@dataclass(eq=False)
class Elementwise(Op):
    """One of `UNARY` or `BINARY`, on inputs of one dtype. Each input is broadcast to the dims of all."""

    function: str

    def infer(self, *inputs: TensorType) -> TensorType:
        first, name = inputs[0], self.function
        if first.dtype == "complex64":
            if name == "abs":
                return TensorType(first.dims)
            if name not in ("add", "sub", "mul", "truediv", "negative", "stop_gradient"):
                raise NetworkError(f"{name} cannot be applied to {first}. Take 'abs' first.")
        if name.startswith("logical"):
            fits = first.dtype == "bool"
        elif name in FLOAT_FUNCTIONS:
            fits = first.is_float
        else:
            fits = first.dtype != "bool" or name in ("equal", "not_equal")
        if not fits or first.dtype != inputs[-1].dtype:
            raise NetworkError(f"{name} cannot be applied to {' and '.join(map(str, inputs))}")
        dims = union([x.dims for x in inputs])
        if name in COMPARISONS:
            return TensorType(dims, "bool")
        sparse_dim = first.sparse_dim or inputs[-1].sparse_dim
        return (
            first if (dims, sparse_dim) == (first.dims, first.sparse_dim) else TensorType(dims, first.dtype, sparse_dim)
        )


@dataclass(eq=False)
class Where(Op):
    """The second input where the first holds, and the third elsewhere."""

    def infer(self, condition: TensorType, true: TensorType, false: TensorType) -> TensorType:
        if condition.dtype != "bool":
            raise NetworkError(f"a condition must be boolean, not {condition}")
        return TensorType(
            union([true.dims, false.dims, condition.dims]), true.dtype, true.sparse_dim or false.sparse_dim
        )


@dataclass(eq=False)
class IfTraining(Op):
    """The first input with the train flag on, and the second with it off."""

    def infer(self, training: TensorType, otherwise: TensorType) -> TensorType:
        return training.with_dims(union([training.dims, otherwise.dims]))


@dataclass(eq=False)
class Cast(Op):
    """A change of dtype, which also sets or drops the sparse dim."""

    dtype: str
    sparse_dim: Dim | None = None

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(x.dims, self.dtype, self.sparse_dim)


@dataclass(eq=False)
class ScaleGradient(Op):
    """The first input, whose gradient is multiplied by the second and shifted by the third.

    The shift is relative to the sum of the gradient's magnitudes along `summed`, and the result is clipped to their
    maximum along `clipped`.
    """

    summed: Dim | None
    clipped: Dim | None

    def infer(self, x: TensorType, scale: TensorType, shift: TensorType) -> TensorType:
        if x.dtype != "float32":
            raise NetworkError(f"needs float32 values, but gets {x}")
        return x.with_dims(union([x.dims, scale.dims, shift.dims]))


@dataclass(eq=False)
class Print(Op):
    """Its input, which it prints between `label` and `notes`, with at most `count` entries from each end of an axis."""

    label: str
    notes: tuple[str, ...]
    count: int

    def infer(self, x: TensorType) -> TensorType:
        return x


@dataclass(eq=False)
class Opaque(Op):
    """A user's own TensorFlow code. Its type is declared, and checked when it is lowered."""

    code: object  # source text or a function
    names: dict[str, object]
    type: TensorType
    sources: int  # how many inputs the code can read; the others give it step indices and lengths
    sparse_dims: tuple[Dim | None, ...] = ()  # of the sources
    one_by_one: bool = False  # whether the code gives one result for all that it sees, and so must see one sequence
    stepwise = True

    def infer(self, *inputs: TensorType) -> TensorType:
        return self.type.with_dims(union([self.type.dims, *(x.batch_dims for x in inputs)]))
