"""Normalisation."""

from recipe.returnn.dims import Dim
from recipe.returnn.nn.arithmetic import reduce, rsqrt, square
from recipe.returnn.nn.dims import static
from recipe.returnn.nn.errors import nn_error
from recipe.returnn.nn.module import Module
from recipe.returnn.nn.recording import recorder
from recipe.returnn.nn.shapes import as_feature
from recipe.returnn.nn.tensor import Parameter, Tensor, layer


class LayerNorm(Module):
    """Layer normalisation: zero mean and unit variance within each frame, and then a learned scale and bias.

    Args:
        in_dim: The static dim to normalise along.
        eps: Added to the variance, which may be zero.
    """

    def __init__(self, in_dim: Dim, *, eps: float = 1e-6) -> None:
        static(in_dim, "in_dim")
        self.in_dim, self.eps = in_dim, eps
        self.scale, self.bias = Parameter((in_dim,), initial=1.0), Parameter((in_dim,))

    def __call__(self, x: Tensor) -> Tensor:
        return layer("normalize", x, axis=self.in_dim, scale=self.scale, bias=self.bias, epsilon=self.eps)


class RMSNorm(Module):
    """RMS normalisation: a root mean square of one within each frame, and then a learned scale.

    Args:
        in_dim: The static dim to normalise along.
        eps: Added to the mean square, which may be zero.
    """

    def __init__(self, in_dim: Dim, *, eps: float = 1e-6) -> None:
        static(in_dim, "in_dim")
        self.in_dim, self.eps = in_dim, eps
        self.scale = Parameter((in_dim,), initial=1.0)

    def __call__(self, x: Tensor) -> Tensor:
        return x * rsqrt(reduce(square(x), mode="mean", axis=self.in_dim) + self.eps) * self.scale


class BatchNorm(Module):
    """Batch normalisation: by the batch's statistics in training, and otherwise by running ones.

    Padding doesn't count. Freezing the scale `gamma` also freezes the running statistics.

    Args:
        in_dim: The dim of the features, each of which has its own statistics.
        momentum: The weight of each new batch in the running statistics.
        eps: Added to the variance, which may be zero.
    """

    def __init__(self, in_dim: Dim, *, momentum: float = 0.1, eps: float = 1e-3) -> None:
        static(in_dim, "in_dim")
        self.in_dim, self.momentum, self.eps = in_dim, momentum, eps
        self.gamma, self.beta = Parameter((in_dim,), initial=1.0), Parameter((in_dim,))

    def __call__(self, x: Tensor) -> Tensor:
        if (path := recorder().path_of(self)) is None:
            raise nn_error("this BatchNorm has no name, as no attribute of the model leads to it")
        x = layer(
            "batch_norm",
            as_feature(x, self.in_dim),
            name_scope=f"/{path}.running" if path else "/running",
            momentum=self.momentum,
            epsilon=self.eps,
            use_shift=False,
            use_std=False,
            masked_time=True,
            update_sample_only_in_training=True,
            delay_sample_update=True,
            param_version=2,
            trainable=self.gamma.trainable,
        )
        return x * self.gamma + self.beta
