"""Layer and batch normalisation, and running means."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from recipe.base.errors import NetworkError
from recipe.base.options import NonNegative, Rule
from recipe.returnn.dims import Dim, batch_dim
from recipe.returnn.graph import functions as F
from recipe.returnn.graph.core import Tensor
from recipe.returnn.graph.ops.contractions import Normalize
from recipe.returnn.graph.ops.pointwise import IfTraining
from recipe.returnn.layers.classes.axes import input_with_features, non_batch_axes, non_batch_axis
from recipe.returnn.layers.classes.basic import add_bias
from recipe.returnn.netdict.axes import feature_of
from recipe.returnn.netdict.layer import Layer
from recipe.returnn.netdict.matching import conform, squeeze
from recipe.returnn.netdict.options import Axes, Axis
from recipe.returnn.netdict.registry import layer_class
from recipe.returnn.netdict.sharing import OWN_NAME

Share = Annotated[float, Rule("a number from 0 to 1", lambda x: 0 <= x <= 1)]


@layer_class("layer_norm")
def layer_norm(layer: Layer, *, epsilon: NonNegative = 1e-6, in_dim: Dim | None = None) -> Tensor:
    """Layer normalisation of each frame's features, or along `in_dim`. Parameters: `scale`, `bias`."""
    x = input_with_features(layer, in_dim)
    features = feature_of(x.type)
    scale, bias = layer.param("scale", (features,), 1.0), layer.param("bias", (features,), 0.0)
    return _normalized(layer.input if features in layer.input.dims else x, features, epsilon, scale, bias)


@layer_class("normalize")
def normalize(
    layer: Layer,
    *,
    axis: Axis = "F",
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    epsilon: NonNegative = 1e-6,
) -> Tensor:
    """`layer_norm` along any static axis, with `scale` and `bias` from other layers. `nn` writes this class."""
    dim = non_batch_axis(layer, layer.input, axis)
    if dim.size is None:
        raise NetworkError(f"needs a static axis, unlike {dim}")
    return _normalized(layer.input, dim, epsilon, scale, bias)


@layer_class("norm")
def norm(
    layer: Layer,
    *,
    axis: Axes | None = None,
    axes: Axes | None = None,
    param_shape: Axes | None = "F",
    scale: bool = True,
    bias: bool = True,
    epsilon: NonNegative = 1e-6,
) -> Tensor:
    """Normalises each sequence along any axes, as instance and group normalisation do. Padding doesn't count.

    The parameters `scale` and `bias` have the axes in `param_shape`.
    """
    if (axis is None) == (axes is None):
        raise NetworkError("needs either 'axes' or 'axis'")
    x = layer.input
    mean, variance = _moments(x, non_batch_axes(layer, x, axes if axis is None else axis), None)
    y = F.mul(F.sub(x, mean), F.apply("rsqrt", F.add(variance, epsilon)))
    if scale:
        y = F.mul(y, layer.param("scale", layer.axes(x, param_shape), 1.0))
    return F.add(y, layer.param("bias", layer.axes(x, param_shape), 0.0)) if bias else y


def _normalized(x: Tensor, dim: Dim, epsilon: float, scale: Tensor | None, bias: Tensor | None) -> Tensor:
    x = Normalize(dim, epsilon)(x)
    return add_bias(x if scale is None else F.mul(x, conform(scale, x.type, "the scale")), bias)


@layer_class("batch_norm")
def batch_norm(
    layer: Layer,
    x: Tensor | None = None,
    *,
    momentum: Share | None = None,
    epsilon: NonNegative = 1e-3,
    use_shift: bool = True,
    use_std: bool = True,
    masked_time: bool | None = None,
    update_sample_only_in_training: bool | None = None,
    delay_sample_update: bool | None = None,
    param_version: Literal[0, 1, 2] | None = None,
    gamma_init: Any = 1.0,
    beta_init: Any = 0.0,
    in_dim: Dim | None = None,
) -> Tensor:
    """Batch normalisation: by each feature's statistics over the batch in training, and by running ones otherwise.

    `momentum` is the weight of the new batch in the running statistics, which only training changes. Padding never
    counts, whatever `masked_time` says. `use_std` and `use_shift` add the parameters `gamma` and `beta`.

    Unless `update_sample_only_in_training` or `delay_sample_update` is set, as both are from `behavior_version` 12,
    evaluation blends each sequence's own statistics into the running ones, by `momentum`, before it uses them.
    """
    modern = layer.behavior_version >= 12
    if modern and masked_time is None:
        raise NetworkError("needs the option 'masked_time'")
    momentum = (0.1 if modern else 0.99) if momentum is None else momentum
    version = (2 if modern else 0) if param_version is None else param_version
    blends = not any(modern if flag is None else flag for flag in (update_sample_only_in_training, delay_sample_update))
    prefix = "batch_norm/" + (f"{OWN_NAME}_{OWN_NAME}_output_", "", "v2_")[version]
    x = input_with_features(layer, in_dim) if x is None else x
    features = feature_of(x.type)
    frames = [dim for dim in x.dims if dim != features and dim not in x.type.batch_dims]
    ones = [layer.dim(f"one{axis}", 1) for axis in range(len(frames) + 1)] if version < 2 else []

    def param(name: str, initializer: Any, trainable: bool = True) -> Tensor:
        return layer.param(prefix + name, (*ones, features), initializer, trainable)

    stored = [param("mean", 0.0, trainable=False), param("variance", 1.0, trainable=False)]
    running = [squeeze(value, *ones) for value in stored]
    if blends:
        own = _moments(x, frames, None)
        running = [F.add(old, F.mul(F.sub(new, old), momentum)) for old, new in zip(running, own, strict=True)]
    mean, variance = batch_statistics(layer, x, stored, running, momentum)
    scale = F.apply("rsqrt", F.add(variance, epsilon))
    if use_std:
        scale = F.mul(scale, squeeze(param("gamma", gamma_init), *ones))
    x = F.mul(F.sub(x, mean), scale)
    return F.add(x, squeeze(param("beta", beta_init), *ones)) if use_shift else x


def batch_statistics(
    layer: Layer, x: Tensor, stored: list[Tensor], running: list[Tensor], momentum: float
) -> list[Tensor]:
    """The mean and variance of the batch in training, which the parameters `stored` follow, and else `running`."""
    # Batch statistics would tie the hypotheses of a search together, and a search is never trained.
    if layer.searches or layer.is_frozen(stored[0]):
        return running
    frames = [dim for dim in x.dims if dim != x.type.feature and dim not in x.type.batch_dims]
    batch = _moments(F.broadcast(x, [batch_dim]), [batch_dim, *frames], layer.guard)
    for statistic, value in zip(stored, batch, strict=True):
        layer.moving_average(statistic, value, momentum)
    return [IfTraining()(*pair) for pair in zip(batch, running, strict=True)]


@layer_class("accumulate_mean")
def accumulate_mean(
    layer: Layer,
    *,
    exp_average: Share,
    axes: Axes = "bt",
    initial_value: float | None = None,
    is_prob_distribution: bool | None = None,
) -> Tensor:
    """The parameter `mean_1`, which each training step moves by `exp_average` towards the batch's mean over `axes`.

    It starts at `initial_value`, or else at zero, or with `is_prob_distribution` as the uniform distribution.
    """
    x = layer.input
    dims = layer.axes(x, axes)
    kept = [dim for dim in x.dims if dim not in dims and dim != x.type.beam]
    if initial_value is None:
        initial_value = 1 / feature_of(x.type).fixed_size if is_prob_distribution else 0.0
    mean = layer.param("mean_1", kept, initial_value, trainable=False)
    layer.moving_average(mean, F.reduce("mean", x, *dims), exp_average)
    return mean


def _moments(x: Tensor, dims: list[Dim], counts: Tensor | None) -> tuple[Tensor, Tensor]:
    def mean(values: Tensor) -> Tensor:
        if counts is None:
            return F.reduce("mean", values, *dims)
        share = F.reduce("mean", F.broadcast(F.cast(counts, "float32"), dims, values), *dims)
        return F.div(F.reduce("mean", F.mul(values, counts), *dims), F.apply("maximum", share, 1e-9))

    centre = mean(x)
    return centre, mean(F.apply("squared_difference", x, centre))
