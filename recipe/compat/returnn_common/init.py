"""`nn.init`: the starting values of parameters."""

from collections.abc import Sequence
from typing import Any, Literal

from recipe.returnn import nn

__all__ = ["Glorot", "He", "HeNormal", "HeUniform", "ParamInit", "VarianceScaling"]

Mode = Literal["fan_in", "fan_out", "fan_avg"]
Distribution = Literal["normal", "uniform", "truncated_normal", "untruncated_normal"]

_TRUNCATED_STDDEV = 0.87962566  # of a standard normal distribution that is cut off at -2 and 2


class ParamInit:
    """The base of initialisers. One of your own returns a number, an array or a tensor when it is called."""

    def __call__(self, shape: Sequence[nn.Dim], dtype: str) -> Any:
        raise NotImplementedError


class VarianceScaling(ParamInit):
    """Random values whose variance is `scale` over the number of inputs or outputs, or over their mean."""

    scale = 1.0
    mode: Mode = "fan_in"
    distribution: Distribution = "truncated_normal"

    def __init__(
        self, scale: float | None = None, mode: Mode | None = None, distribution: Distribution | None = None
    ) -> None:
        given = {"scale": scale, "mode": mode, "distribution": distribution}
        vars(self).update({key: value for key, value in given.items() if value is not None})

    def __call__(self, shape: Sequence[nn.Dim], dtype: str = "float32") -> dict[str, Any]:
        options = {"class": "variance_scaling", "scale": self.scale, "mode": self.mode}
        if self.distribution == "normal":  # The library widens it as if it were truncated, but doesn't truncate it.
            return options | {"scale": self.scale / _TRUNCATED_STDDEV**2, "distribution": "untruncated_normal"}
        return options | {"distribution": self.distribution}


class Glorot(VarianceScaling):
    mode, distribution = "fan_avg", "uniform"


class He(VarianceScaling):
    scale = 2.0
    distribution: Distribution = "normal"


class HeUniform(He):
    distribution = "uniform"


HeNormal = He
