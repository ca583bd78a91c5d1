"""Random numbers, dropout and its kin. Numbers follow from the seed and the training step, and keep no state."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from recipe.compat.returnn_common.arithmetic import Axes, feature_dim_of
from recipe.compat.returnn_common.dims import any_feature_dim
from recipe.compat.returnn_common.module import Module
from recipe.compat.returnn_common.root import function
from recipe.compat.returnn_common.shapes import boolean_mask
from recipe.compat.returnn_common.tensor import PerturbedWeight
from recipe.returnn import nn
from recipe.returnn.nn import Dim, Tensor
from recipe.returnn.nn.dims import listed
from recipe.returnn.nn.errors import nn_error
from recipe.returnn.nn.tensor import Operand, layer

M = TypeVar("M", bound=nn.Module)


@function
def random_uniform(shape: Axes, dtype: Any = None, *, minval: Operand = 0, maxval: Operand) -> Tensor:
    return nn.random_uniform(listed(shape), low=minval, high=maxval, dtype=dtype or "float32")


@function
def random_normal(shape: Axes, dtype: Any = None, *, mean: Operand = 0.0, stddev: Operand = 1.0) -> Tensor:
    return _as(nn.random_normal(listed(shape), mean=mean, stddev=stddev), dtype)


@function
def random_truncated_normal(shape: Axes, dtype: Any = None, *, mean: Operand = 0.0, stddev: Operand = 1.0) -> Tensor:
    return _as(nn.random_normal(listed(shape), mean=mean, stddev=stddev, truncated=True), dtype)


@function
def random_bernoulli(shape: Axes, dtype: Any = None, *, p: Operand) -> Tensor:
    """One with the probability `p`, and otherwise zero."""
    return _as(nn.random_uniform(listed(shape)) < p, dtype)


@function
def random_label(shape: Axes, sparse_dim: Dim, dtype: Any = "int32") -> Tensor:
    return nn.set_sparse_dim(random_uniform(shape, dtype, maxval=sparse_dim.size), sparse_dim)


def _as(x: Tensor, dtype: Any) -> Tensor:
    return x if x.dtype == (dtype or "float32") else nn.cast(x, dtype or "float32")


class Random(Module):
    """The random functions as methods. Each call draws other numbers."""

    uniform, normal = staticmethod(random_uniform), staticmethod(random_normal)
    truncated_normal, bernoulli = staticmethod(random_truncated_normal), staticmethod(random_bernoulli)


@function
def dropout(source: Tensor, dropout: float, *, axis: Axes, on_forward: bool = False) -> Tensor:
    """In training, or with `on_forward` always, zeroes values at random. The mask varies only along `axis`."""
    if not dropout:
        return source
    axes = [feature_dim_of(source) if dim == any_feature_dim else dim for dim in listed(axis)]
    return layer("dropout", source, dropout=dropout, dropout_axis=axes, dropout_on_forward=on_forward or None)


def weight_dropout(module: M, name: str, dropout: float, *, axis: Axes | None = None) -> M:
    """Gives the parameter `name` dropout. As in the library, the parameter itself becomes `NAME_raw`."""
    nn.weight_dropout(module, name, dropout, axis=listed(axis) if axis else None)
    return _with_raw(module, name)


def variational_weight_noise(module: M, name: str, weight_noise_std: float) -> M:
    """Gives the parameter `name` Gaussian noise. As in the library, the parameter itself becomes `NAME_raw`."""
    nn.weight_noise(module, name, weight_noise_std)
    return _with_raw(module, name)


def _with_raw(module: M, name: str) -> M:
    perturbed = vars(module).pop(name)  # The first attribute that leads to a parameter names it.
    vars(module).setdefault(f"{name}_raw", perturbed.original)
    setattr(module, name, PerturbedWeight(perturbed.original, perturbed._perturb))
    return module


def switchout(source: Tensor, switchout_prob: float, *, on_forward: bool = False) -> Tensor:
    """In training, or with `on_forward` always, replaces each label by a random one with this probability."""
    if source.sparse_dim is None:
        raise nn_error(f"switchout needs labels, unlike {source.type}")
    switches = nn.random_uniform(source.dims) < switchout_prob
    others = random_label(source.dims, source.sparse_dim, source.dtype)
    return nn.where(switches if on_forward else switches & nn.train_flag(), others, source)


def stochastic_depth(func: Callable[[], Tensor], p: float, noise_dims: Sequence[Dim] = ()) -> Tensor:
    """The result of `func`, which training drops with the probability `p`: as a whole, or along `noise_dims`."""
    if not 0 <= p <= 1:
        raise nn_error(f"the probability p must be from 0 to 1, not {p!r}")
    if p == 0:
        return func()
    kept = nn.where(nn.random_uniform(noise_dims) >= p, 1 / (1 - p) if p < 1 else 0.0, 0.0)
    return func() * nn.where(nn.train_flag(), kept, 1.0)


def random_frame_drop(source: Tensor, in_spatial_dim: Dim, drop_prob: Operand, min_keep_num: int = 1) -> Any:
    """Leaves each frame out with the probability `drop_prob`, also outside training. Returns the new dim too."""
    draws = nn.random_uniform([nn.batch_dim, in_spatial_dim])
    highest, _, k_dim = nn.top_k(draws, axis=in_spatial_dim, k=min_keep_num)
    bar = nn.minimum(nn.reduce(highest, mode="min", axis=k_dim), drop_prob)
    return boolean_mask(source, mask=draws >= bar, in_spatial_dim=in_spatial_dim)
