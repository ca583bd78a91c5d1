"""Random numbers, and what training does with them: SpecAugment, weight noise and weight dropout."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

from recipe.returnn.dims import Dim
from recipe.returnn.netdict.axes import time_of
from recipe.returnn.nn.arithmetic import constant, dropout, train_flag, where
from recipe.returnn.nn.dims import listed
from recipe.returnn.nn.errors import nn_error
from recipe.returnn.nn.module import Module
from recipe.returnn.nn.recording import recorder
from recipe.returnn.nn.shapes import as_feature
from recipe.returnn.nn.tensor import Operand, Parameter, PerturbedWeight, Tensor, layer


def random_uniform(
    dims: Sequence[Dim], *, low: Operand = 0, high: Operand = 1, dtype: Literal["float32", "int32", "int64"] = "float32"
) -> Tensor:
    """Uniform random numbers. They follow from the seed, and are new in each training step and each step of a loop.

    Args:
        dims: The dims of the result.
        low: The smallest value.
        high: The bound that all values stay below.
        dtype: With an integer type, the values are whole numbers.
    """
    return _random(dims, distribution="uniform", minval=low, maxval=high, dtype=dtype)


def random_normal(dims: Sequence[Dim], *, mean: Operand = 0, stddev: Operand = 1, truncated: bool = False) -> Tensor:
    """Gaussian random numbers, which are drawn like those of `random_uniform`.

    Args:
        dims: The dims of the result.
        mean: The mean.
        stddev: The standard deviation, before any truncation.
        truncated: Whether to cut the distribution off at two standard deviations.
    """
    return _random(dims, distribution="truncated_normal" if truncated else "normal", mean=mean, stddev=stddev)


def _random(dims: Sequence[Dim], **options: object) -> Tensor:
    # Without an explicit state, the layer would add RETURNN's generator state to the model's parameters.
    state = {"explicit_state": constant(0), "auto_update_state": True}
    return layer("random", shape=listed(dims), **options, **state, **recorder().shape_deps(listed(dims)))


def specaugment(x: Tensor, *, spatial_dim: Dim, feature_dim: Dim | None = None, **options: float) -> Tensor:
    """SpecAugment: in training, zeroes random stretches of time and bands of features.

    Args:
        x: The features.
        spatial_dim: Their time dim.
        feature_dim: The dim of the bands, by default the feature dim of `x`.
        **options: Those of the layer class `spec_augment`, such as `time_masks`.
    """
    x = x if feature_dim is None else as_feature(x, feature_dim)
    if time_of(x.type) != spatial_dim:
        raise nn_error(f"{spatial_dim} must be the first spatial dim of {x.type}")
    return layer("spec_augment", x, **options)


def weight_noise(module: Module, name: str, stddev: float) -> None:
    """Variational weight noise: each training step sees a parameter with new Gaussian noise added.

    The parameter keeps its name in checkpoints, and its place in `module.parameters()`.

    Args:
        module: The module that has the parameter.
        name: The parameter's attribute, such as "weight".
        stddev: The standard deviation of the noise.
    """
    _perturb(module, name, partial(_with_noise, stddev=stddev))


def _with_noise(weight: Tensor, stddev: float) -> Tensor:
    return where(train_flag(), weight + random_normal(weight.dims, stddev=stddev), weight)


def weight_dropout(module: Module, name: str, rate: float, *, axis: Dim | Sequence[Dim] | None = None) -> None:
    """DropConnect: each training step sees a parameter with dropout. One mask serves all calls and steps of loops.

    The parameter keeps its name in checkpoints, and its place in `module.parameters()`.

    Args:
        module: The module that has the parameter.
        name: The parameter's attribute.
        rate: The probability of dropping a weight.
        axis: The dims along which the mask varies, by default all.

    Example:
        >>> nn.weight_dropout(model.lstm, "recurrent_weight", 0.3)
    """
    _perturb(module, name, partial(dropout, rate=rate, axis=axis))


def _perturb(module: Module, name: str, perturb: Callable[[Tensor], Tensor]) -> None:
    if not isinstance(weight := getattr(module, name, None), Parameter | PerturbedWeight):
        raise nn_error(f"the {type(module).__name__} has no parameter {name!r}")
    setattr(module, name, PerturbedWeight(weight, perturb))
