"""Arithmetic on log-probabilities that stays finite."""

from recipe.returnn.graph import functions as F
from recipe.returnn.graph.core import Tensor

# The score of what is impossible, such as a place in the beam that holds no hypothesis.
EMPTY = -1e30


def is_empty(scores: Tensor) -> Tensor:
    return F.less(scores, EMPTY / 10)


def floored(scores: Tensor) -> Tensor:
    return F.apply("maximum", scores, EMPTY)


def log_add(a: Tensor, b: Tensor) -> Tensor:
    high, low = F.apply("maximum", a, b), F.apply("minimum", a, b)
    return F.add(high, F.apply("softplus", F.sub(low, high)))
