"""Functions of the values of tensors."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from recipe.returnn.dims import Dim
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
    return function


relu, elu, gelu, swish, tanh, sigmoid = map(_activation, ("relu", "elu", "gelu", "swish", "tanh", "sigmoid"))
log_sigmoid, softplus, exp, log, safe_log = map(_activation, ("log_sigmoid", "softplus", "exp", "log", "safe_log"))
square, sqrt, rsqrt, sin, cos = map(_activation, ("square", "sqrt", "rsqrt", "sin", "cos"))


def stop_gradient(x: Tensor) -> Tensor:
    return make_layer({"class": "eval", "from": x, "eval": "tf.stop_gradient(source(0))"}, name="stop_gradient")


def floor(x: Tensor) -> Tensor:
    return elementwise("floor", x)


def ceil(x: Tensor) -> Tensor:
    return elementwise("ceil", x)


def maximum(a: Operand, b: Operand) -> Tensor:
    return combine(a, "maximum", b)


def minimum(a: Operand, b: Operand) -> Tensor:
    return combine(a, "minimum", b)


def where(condition: Tensor, true: Operand, false: Operand) -> Tensor:
    true, false = (x if isinstance(x, Tensor) else as_number(x) for x in (true, false))
    return layer("switch", condition=require(condition, Tensor, "the condition"), true_from=true, false_from=false)


def cast(x: Tensor, dtype: str) -> Tensor:
    return layer("cast", x, dtype=dtype)


def constant(
    value: Any, dims: Sequence[Dim] = (), *, dtype: str | None = None, sparse_dim: Dim | None = None
) -> Tensor:
    """A number repeated along any dims, or an array with static ones."""
    value = np.array(value) if np.ndim(value) else as_number(value)
    dims = listed(dims)
    return layer("constant", value=value, shape=dims, dtype=dtype, sparse_dim=sparse_dim, **recorder().shape_deps(dims))


def zeros(dims: Sequence[Dim], *, dtype: str = "float32") -> Tensor:
    return constant(0, dims, dtype=dtype)


def ones(dims: Sequence[Dim], *, dtype: str = "float32") -> Tensor:
    return constant(1, dims, dtype=dtype)


def train_flag() -> Tensor:
    return layer("train_flag")


def reduce(x: Tensor, *, mode: str, axis: Dim | Sequence[Dim]) -> Tensor:
    """`mode` is sum, mean, max, min, logsumexp, any, all, argmax or argmin. Padding never counts."""
    return make_layer({"class": "reduce", "from": x, "mode": mode, "axes": listed(axis)}, name=str(mode))


def cumsum(x: Tensor, *, axis: Dim) -> Tensor:
    return layer("cumsum", x, axis=axis)


def dot(a: Tensor, b: Tensor, *, reduce: Dim | Sequence[Dim]) -> Tensor:
    """The sum of products over `reduce`. Other dims go in step if both have them."""
    return layer("dot", [a, b], reduce=listed(reduce))


def softmax(x: Tensor, *, axis: Dim) -> Tensor:
    require(axis, Dim, "axis")
    return make_layer({"class": "softmax_over_spatial", "from": x, "axis": axis}, name="softmax")


def log_softmax(x: Tensor, *, axis: Dim) -> Tensor:
    require(axis, Dim, "axis")
    return make_layer({"class": "softmax_over_spatial", "from": x, "axis": axis, "log_space": True}, name="log_softmax")


def dropout(x: Tensor, rate: float, *, axis: Dim | Sequence[Dim] | None = None) -> Tensor:
    """In training, zeroes values at random. The mask varies along `axis`: by default along all, and between steps."""
    if as_number(rate) == 0:
        return x
    if axis is None:
        return layer("dropout", x, dropout=rate, dropout_noise_shape={"*": None})
    return layer("dropout", x, dropout=rate, dropout_axis=listed(axis))


def cross_entropy(*, target: Tensor, estimated: Tensor, estimated_type: str, axis: Dim | None = None) -> Tensor:
    """For each frame. `estimated_type` is logits, log-probs or probs; `axis` defaults to the target's classes."""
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
