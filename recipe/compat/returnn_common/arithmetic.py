"""Functions of the values of tensors. Those without a docstring are as their names say."""

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any

from recipe.compat.returnn_common.root import function
from recipe.compat.returnn_common.tensor import convert_to_tensor
from recipe.returnn import nn
from recipe.returnn.nn import Dim, Tensor
from recipe.returnn.nn.dims import listed
from recipe.returnn.nn.errors import nn_error, require
from recipe.returnn.nn.tensor import Operand, Operation, elementwise, layer

Axes = Dim | Collection[Dim]


def feature_dim_of(x: Tensor) -> Dim:
    if (dim := require(x, Tensor, "the input").feature_dim) is None:
        raise nn_error(f"needs a feature dim, unlike {x.type}")
    return dim


def identity(x: Tensor) -> Tensor:
    return x


def abs(x: Tensor) -> Tensor:
    return elementwise("abs", x)


def neg(x: Tensor) -> Tensor:
    return elementwise("negative", x)


def logical_not(x: Tensor) -> Tensor:
    return elementwise("logical_not", x)


def rint(x: Tensor) -> Tensor:
    """The nearest whole number, and of two the even one."""
    return elementwise("round", x)


def log1p(x: Tensor) -> Tensor:
    return elementwise("log1p", x)


def selu(x: Tensor) -> Tensor:
    return layer("activation", x, activation="selu")


@function
def safe_log(x: Tensor, *, eps: float = 1e-7) -> Tensor:
    """The logarithm of `x`, or of `eps` where that is larger."""
    return layer("activation", x, activation="safe_log", opts={"eps": eps})


@function
def combine(*sources: Operand, kind: Operation, allow_broadcast_all_sources: bool = False) -> Tensor:
    """The sources, combined from left to right by an operator such as `"+"` or `"add"`."""
    first = sources[0] if any(isinstance(x, Tensor) for x in sources[:2]) else convert_to_tensor(sources[0])
    result: Any = functools.reduce(
        lambda a, b: nn.combine(a, kind, b, allow_broadcast_all_sources=allow_broadcast_all_sources), sources[1:], first
    )
    return convert_to_tensor(result)


@function
def compare(a: Operand, b: Operand, *, kind: str, allow_broadcast_all_sources: bool = False) -> Any:
    return combine(a, b, kind=kind, allow_broadcast_all_sources=allow_broadcast_all_sources)


def combine_bc(a: Operand, kind: str, b: Operand) -> Any:
    """`combine`, where each side may have dims that the other lacks."""
    return combine(a, b, kind=kind, allow_broadcast_all_sources=True)


def compare_bc(a: Operand, kind: str, b: Operand) -> Any:
    return combine_bc(a, kind, b)


@function
def maximum(a: Operand, b: Operand) -> Any:
    return combine(a, b, kind="maximum")


@function
def minimum(a: Operand, b: Operand) -> Any:
    return combine(a, b, kind="minimum")


@function
def squared_difference(a: Operand, b: Operand) -> Any:
    return combine(a, b, kind="squared_difference")


def clip_by_value(x: Operand, clip_value_min: Operand, clip_value_max: Operand) -> Any:
    return minimum(maximum(x, clip_value_min), clip_value_max)


@function
def where(cond: Tensor | bool, true_: Operand, false_: Operand) -> Tensor:
    return nn.where(convert_to_tensor(cond), true_, false_)


@function
def cast(source: Operand, *, dtype: str) -> Tensor:
    return nn.cast(convert_to_tensor(source), dtype)  # type: ignore[arg-type]


@function
def stop_gradient(source: Tensor) -> Tensor:
    return nn.stop_gradient(source)


@function
def scaled_gradient(
    source: Tensor, *, scale: Operand, shift: Operand | None = None, scale_shift_by_sum_over_axis: Dim | None = None
) -> Tensor:
    """The source, whose gradient is multiplied by `scale` and then shifted by `shift`."""
    return layer(
        "scaled_grad", source, scale=scale, shift=shift, scale_shift_by_sum_over_axis=scale_shift_by_sum_over_axis
    )


@function
def constant(
    value: Any, *, shape: Sequence[Dim] | None = None, dtype: Any = None, sparse_dim: Dim | None = None
) -> Tensor:
    return nn.constant(value, shape or (), dtype=dtype, sparse_dim=sparse_dim)


@function
def zeros(shape: Sequence[Dim], dtype: Any = None) -> Tensor:
    return nn.zeros(shape, dtype=dtype or "float32")


@function
def ones(shape: Sequence[Dim], dtype: Any = None) -> Tensor:
    return nn.ones(shape, dtype=dtype or "float32")


@function
def zeros_like(value: Tensor) -> Any:
    return zeros(value.dims, value.dtype)


@function
def ones_like(value: Tensor) -> Any:
    return ones(value.dims, value.dtype)


@function
def train_flag() -> Tensor:
    return nn.train_flag()


@function
def global_train_step() -> Tensor:
    return layer("global_train_step")


@function
def reduce(source: Tensor, *, mode: Any, axis: Axes, use_time_mask: bool | None = None) -> Tensor:
    """Padding never counts, whatever `use_time_mask` says."""
    return nn.reduce(source, mode=mode, axis=axes) if (axes := listed(axis)) else source


@function
def reduce_out(source: Tensor, *, mode: str, num_pieces: int, out_dim: Dim | None = None) -> Tensor:
    """Reduces each group of `num_pieces` neighbouring features. With `max` it is maxout."""
    out_dim = out_dim or feature_dim_of(source) // num_pieces
    return layer("reduce_out", source, mode=mode, num_pieces=num_pieces, out_dim=out_dim)


@function
def math_norm(source: Tensor, *, p: float, axis: Axes) -> Tensor:
    """The p-norm along `axis`."""
    if p == 1:
        return nn.reduce(abs(source), mode="sum", axis=listed(axis))
    return nn.reduce(abs(source) ** p, mode="sum", axis=listed(axis)) ** (1 / p)


def moments(x: Tensor, axis: Axes) -> tuple[Tensor, Tensor]:
    """The mean and the variance along `axis`."""
    mean = reduce(x, mode="mean", axis=axis)
    return mean, reduce(nn.square(x - mean), mode="mean", axis=axis)


def normalize(a: Tensor, *, axis: Axes, epsilon: float = 1e-6) -> Tensor:
    """Zero mean and unit variance along `axis`."""
    mean, variance = moments(a, axis)
    return (a - mean) * nn.rsqrt(variance + epsilon)


@function
def cumsum(x: Tensor, *, axis: Dim, reverse: bool = False) -> Tensor:
    if reverse:
        return nn.reverse_sequence(nn.cumsum(nn.reverse_sequence(x, axis=axis), axis=axis), axis=axis)
    return nn.cumsum(x, axis=axis)


@function
def dot(source1: Tensor, source2: Tensor, *, reduce: Axes) -> Tensor:
    return nn.dot(source1, source2, reduce=listed(reduce))


@function
def softmax(
    source: Tensor,
    *,
    axis: Dim,
    energy_factor: float | None = None,
    start: Tensor | None = None,
    window_start: Tensor | int | None = None,
    window_size: Tensor | int | None = None,
    use_time_mask: bool | None = None,
    log_space: bool | None = None,
) -> Tensor:
    """The options are those of the layer class `softmax_over_spatial`. Padding never counts."""
    window = {"start": start, "window_start": window_start, "window_size": window_size}
    return layer("softmax_over_spatial", source, axis=axis, energy_factor=energy_factor, log_space=log_space, **window)


def log_softmax(x: Tensor, *, axis: Dim, **options: Any) -> Any:
    return softmax(x, axis=axis, log_space=True, **options)


def gating(
    x: Tensor,
    *,
    axis: Dim | None = None,
    gate_func: Callable[[Tensor], Tensor] = nn.sigmoid,
    act_func: Callable[[Tensor], Tensor] = identity,
) -> Tensor:
    """`act_func` of the first half of `axis` times `gate_func` of the second."""
    axis = axis or feature_dim_of(x)
    values, gates = nn.split(x, axis=axis, out_dims=[axis // 2] * 2)
    return act_func(values) * gate_func(gates)


def glu(x: Tensor, axis: Dim | None = None) -> Tensor:
    """The earlier name of `gating`."""
    return gating(x, axis=axis)


@function
def top_k(source: Tensor, *, axis: Dim, k: int | Tensor, k_dim: Dim | None = None) -> tuple[Tensor, Tensor, Dim]:
    """The `k` largest values along `axis` in descending order, their positions, and the dim of both."""
    return nn.top_k(source, axis=axis, k=k, k_dim=k_dim)


def sparse_to_dense(source: Tensor, *, label_value: Operand, other_value: Operand) -> Tensor:
    """For each label a vector over the classes, with `label_value` at the label's place."""
    if (classes := require(source, Tensor, "the input").sparse_dim) is None:
        raise nn_error(f"needs labels, unlike {source.type}")
    is_label = nn.as_feature(combine_bc(source, "==", nn.range_over_dim(classes)), classes)
    return nn.where(is_label, label_value, other_value)


def one_hot(source: Tensor) -> Tensor:
    return sparse_to_dense(source, label_value=1.0, other_value=0.0)


@function
def hdf_dump(source: Tensor, *, filename: str, dump_per_run: bool | None = None) -> Tensor:
    """The source, which the tasks `eval` and `forward` also write to an HDF file."""
    return layer("hdf_dump", source, filename=filename, dump_per_run=dump_per_run)
