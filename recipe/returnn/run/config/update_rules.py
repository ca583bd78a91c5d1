"""The optimisers that a config can name, with their options. `train/optimization/optimizer.py` applies them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from recipe.base.errors import ConfigError
from recipe.base.options import Fraction, NonNegative, Positive, parse_class


@dataclass(frozen=True, kw_only=True)
class Adam:
    """Adam, with TensorFlow's placement of `epsilon`."""

    beta1: Fraction = 0.9
    beta2: Fraction = 0.999
    epsilon: Positive = 1e-16


@dataclass(frozen=True, kw_only=True)
class AdamW(Adam):
    """Adam with decoupled weight decay, scaled by the learning rate."""

    weight_decay: NonNegative = 0.004


@dataclass(frozen=True, kw_only=True)
class Nadam(Adam):
    """Adam with Nesterov momentum."""


@dataclass(frozen=True, kw_only=True)
class Momentum:
    """SGD with momentum. The velocity sums gradients, and the learning rate scales the step."""

    momentum: Fraction = 0.0
    use_nesterov: bool = False


@dataclass(frozen=True, kw_only=True)
class SGD(Momentum):
    """Keras's SGD with momentum. The velocity sums gradients that the learning rate has scaled already."""


UpdateRule = Adam | Momentum

_CLASSES: dict[str, type[UpdateRule]] = {
    "adam": Adam,
    "adamw": AdamW,
    "nadam": Nadam,
    "sgd": SGD,
    "momentum": Momentum,
    "gradientdescent": Momentum,
}
# RETURNN takes TensorFlow 1's optimisers and Keras's, which spell these differently.
_SPELLINGS = {"beta_1": "beta1", "beta_2": "beta2", "nesterov": "use_nesterov"}


def parse_update_rule(optimizer: str | Mapping[str, Any], *, epsilon: float | None, momentum: float) -> UpdateRule:
    """Parses the key `optimizer`. The config's `optimizer_epsilon` and `momentum` are defaults for its options."""
    given = {"class": optimizer} if isinstance(optimizer, str) else optimizer
    options = {_SPELLINGS.get(name, name): value for name, value in given.items()}
    if len(options) < len(given):
        raise ConfigError("optimizer: an option is given twice, in two spellings")
    if isinstance(options.get("class"), str):
        options["class"] = options["class"].lower().removesuffix("optimizer")
        if epsilon is not None and issubclass(_CLASSES.get(options["class"], object), Adam):
            options.setdefault("epsilon", epsilon)
    if momentum:
        options.setdefault("momentum", momentum)
    return parse_class(_CLASSES, options, "optimizer")
