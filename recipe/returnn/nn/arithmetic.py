"""Functions of the values of tensors."""

from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from recipe.returnn.dims import Dim
from recipe.returnn.graph.ops.contractions import Reduction
from recipe.returnn.netdict.extern_data import Dtype
from recipe.returnn.nn.dims import SpatialDim, listed
from recipe.returnn.nn.errors import nn_error, require
from recipe.returnn.nn.recording import recorder
from recipe.returnn.nn.tensor import Operand, Tensor, as_number, combine, elementwise, layer, make_layer

Activation = Callable[[Tensor], Tensor]


def _activation(name: str) -> Activation:
    def function(x: Tensor) -> Tensor:
        options = {"class": "activation", "from": require(x, Tensor, "the input"), "activation": name}
        return make_layer(options, name=name)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"The activation function {name}, element by element.\n\nArgs:\n    x: The input."
    return function


relu, elu, gelu, swish, tanh, sigmoid = map(_activation, ("relu", "elu", "gelu", "swish", "tanh", "sigmoid"))
log_sigmoid, softplus, exp, log, safe_log = map(_activation, ("log_sigmoid", "softplus", "exp", "log", "safe_log"))
square, sqrt, rsqrt, sin, cos = map(_activation, ("square", "sqrt", "rsqrt", "sin", "cos"))


def stop_gradient(x: Tensor) -> Tensor:
    """`x`, through which no gradient flows.

    Args:
        x: The input.
    """
    return make_layer({"class": "eval", "from": x, "eval": "tf.stop_gradient(source(0))"}, name="stop_gradient")


def floor(x: Tensor) -> Tensor:
    """The largest whole number that is not above `x`, as a float.

    Args:
        x: The input.
    """
    return elementwise("floor", x)


def ceil(x: Tensor) -> Tensor:
    """The smallest whole number that is not below `x`, as a float.

    Args:
        x: The input.
    """
    return elementwise("ceil", x)


def maximum(a: Operand, b: Operand) -> Tensor:
    """The larger of two values, element by element.

    Args:
        a: A tensor or a number.
        b: A tensor or a number.
    """
    return combine(a, "maximum", b)


def minimum(a: Operand, b: Operand) -> Tensor:
    """The smaller of two values, element by element.

    Args:
        a: A tensor or a number.
        b: A tensor or a number.
    """
    return combine(a, "minimum", b)


def where(condition: Tensor, true: Operand, false: Operand) -> Tensor:
    """Chooses between two values, element by element.

    Args:
        condition: A boolean for each element.
        true: The value where the condition holds: a tensor or a number.
        false: The value elsewhere.
    """
    true, false = (x if isinstance(x, Tensor) else as_number(x) for x in (true, false))
    return layer("switch", condition=require(condition, Tensor, "the condition"), true_from=true, false_from=false)


def cast(x: Tensor, dtype: Dtype) -> Tensor:
    """`x` in another dtype. Labels stay labels if that is an integer type.

    Args:
        x: The input.
        dtype: The dtype of the result.
    """
    return layer("cast", x, dtype=dtype)


def constant(
    value: ArrayLike, dims: Sequence[Dim] = (), *, dtype: Dtype | None = None, sparse_dim: Dim | None = None
) -> Tensor:
    """A tensor of fixed values.

    Args:
        value: A number, which is repeated along `dims`, or an array of their shape.
        dims: The dims of the result. Those of an array are static.
        dtype: By default "bool", "int32" or "float32", as the value is.
        sparse_dim: Makes the values labels of this dim.
    """
    value = np.array(value) if np.ndim(value) else as_number(value)
    dims = listed(dims)
    return layer("constant", value=value, shape=dims, dtype=dtype, sparse_dim=sparse_dim, **recorder().shape_deps(dims))


def zeros(dims: Sequence[Dim], *, dtype: Dtype = "float32") -> Tensor:
    """A tensor of zeros.

    Args:
        dims: Its dims, which may be dynamic.
        dtype: Its dtype.
    """
    return constant(0, dims, dtype=dtype)


def ones(dims: Sequence[Dim], *, dtype: Dtype = "float32") -> Tensor:
    """A tensor of ones.

    Args:
        dims: Its dims, which may be dynamic.
        dtype: Its dtype.
    """
    return constant(1, dims, dtype=dtype)


def train_flag() -> Tensor:
    """A boolean without dims: whether the network is being trained."""
    return layer("train_flag")


def reduce(x: Tensor, *, mode: Reduction, axis: Dim | Sequence[Dim]) -> Tensor:
    """Reduces `x` along dims. Padding never counts.

    Args:
        x: The input.
        mode: How to reduce. "argmax" and "argmin" take one dim, and give positions along it.
        axis: The dim or dims to remove.
    """
    return make_layer({"class": "reduce", "from": x, "mode": mode, "axes": listed(axis)}, name=str(mode))


def cumsum(x: Tensor, *, axis: Dim) -> Tensor:
    """The running sum, which includes each element itself.

    Args:
        x: The input.
        axis: The dim to sum along.
    """
    return layer("cumsum", x, axis=axis)


def dot(a: Tensor, b: Tensor, *, reduce: Dim | Sequence[Dim]) -> Tensor:
    """A matmul of two tensors. Dims that both have and that are not summed over are batch dims.

    Args:
        a: The first tensor.
        b: The second tensor.
        reduce: The dim or dims to sum over, which both must have.

    Example:
        >>> energies = nn.dot(queries, keys, reduce=key_dim)
    """
    return layer("dot", [a, b], reduce=listed(reduce))


def softmax(x: Tensor, *, axis: Dim) -> Tensor:
    """Probabilities from scores. Padding gets no weight.

    Args:
        x: The scores.
        axis: The dim along which the result sums to one.
    """
    require(axis, Dim, "axis")
    return make_layer({"class": "softmax_over_spatial", "from": x, "axis": axis}, name="softmax")


def log_softmax(x: Tensor, *, axis: Dim) -> Tensor:
    """The logarithm of `softmax`, computed without underflow.

    Args:
        x: The scores.
        axis: The dim along which the probabilities sum to one.
    """
    require(axis, Dim, "axis")
    return make_layer({"class": "softmax_over_spatial", "from": x, "axis": axis, "log_space": True}, name="log_softmax")


def dropout(x: Tensor, rate: float, *, axis: Dim | Sequence[Dim] | None = None) -> Tensor:
    """In training, zeroes values at random and scales the others up, so that their mean stays the same.

    Args:
        x: The input.
        rate: The probability of dropping a value.
        axis: The dims along which the mask varies. By default all, and in a loop the steps too.
    """
    if as_number(rate) == 0:
        return x
    if axis is None:
        return layer("dropout", x, dropout=rate, dropout_noise_shape={"*": None})
    return layer("dropout", x, dropout=rate, dropout_axis=listed(axis))


def cross_entropy(
    *,
    target: Tensor,
    estimated: Tensor,
    estimated_type: Literal["logits", "log-probs", "probs"],
    axis: Dim | None = None,
) -> Tensor:
    """The cross entropy of each frame, as a tensor.

    Args:
        target: Labels, or probabilities along `axis`.
        estimated: The model's scores.
        estimated_type: What those scores are.
        axis: The dim of the classes, by default that of the target.
    """
    axis = axis or target.sparse_dim or target.feature_dim
    if estimated_type not in ("logits", "log-probs", "probs") or axis is None:
        raise nn_error(
            f"needs a target with classes and logits, log-probs or probs, not {target} and {estimated_type!r}"
        )
    if estimated_type != "log-probs":
        estimated = log_softmax(estimated, axis=axis) if estimated_type == "logits" else safe_log(estimated)
    if stray := [dim for dim in target.dims if dim not in estimated.dims]:
        raise nn_error(f"the target has the dim {stray[0]}, which the estimate {estimated.type} lacks")
    if target.sparse_dim is None:
        return -dot(target, estimated, reduce=axis)
    return -layer("gather", estimated, axis=axis, position=target)


def ctc_loss(logits: Tensor, *, targets: Tensor, blank_index: int = -1) -> Tensor:
    """Each sequence's CTC loss as a tensor, or zero if it has too few frames for its targets.

    To train on it as it is, `mark_as_loss(loss="ctc")` is better, since that also counts labels and errors.

    Args:
        logits: For each frame, the scores of the labels and the blank along the feature dim.
        targets: The labels.
        blank_index: The blank's class. A negative one counts from the end.
    """
    return layer("ctc_loss", logits=logits, targets=targets, blank_index=blank_index)


def full_sum_loss(scores: Tensor, *, automaton: Tensor) -> Tensor:
    """Minus the logarithm of the sum over all paths through each sequence's HMM, or zero if it has no path.

    Args:
        scores: For each frame, the log scores of the labels along the feature dim. They are taken as they are.
        automaton: The HMM's arcs, each with a source, a target, a label and a score.
    """
    return layer("full_sum_loss", scores, automaton=automaton)


def top_k(x: Tensor, *, axis: Dim, k: int | Tensor, k_dim: Dim | None = None) -> tuple[Tensor, Tensor, Dim]:
    """The `k` largest values in descending order, their positions, and the dim of both.

    Args:
        x: The values.
        axis: The dim to choose along. Where a sequence has fewer than `k` elements, the rest is zero.
        k: How many to choose: a number, or a tensor with one for each sequence.
        k_dim: The dim for the result, by default a new one.
    """
    k_dim = k_dim or SpatialDim("top-k", k if isinstance(k, int) else None)
    values = layer("top_k", x, axis=require(axis, Dim, "axis"), k=k, k_dim=k_dim)
    return values, values.part("indices"), k_dim
