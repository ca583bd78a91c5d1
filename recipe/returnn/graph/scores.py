"""Arithmetic on log-probabilities that stays finite."""

from recipe.returnn.graph import functions as F
from recipe.returnn.graph.core import Tensor

# The log-probability of what is impossible, such as an empty place in a beam. Unlike minus infinity, it can be scaled
# and subtracted without giving NaN.
LOG_ZERO = -1e30


def is_log_zero(scores: Tensor) -> Tensor:
    """Whether a score stands for a probability of zero, even after ordinary scores were added to it."""
    return F.less(scores, LOG_ZERO / 10)


def floored(scores: Tensor) -> Tensor:
    """The scores, but at least `LOG_ZERO`, so that sums of impossible ones don't overflow."""
    return F.apply("maximum", scores, LOG_ZERO)


def log_add(a: Tensor, b: Tensor) -> Tensor:
    """`log(exp(a) + exp(b))`."""
    high, low = F.apply("maximum", a, b), F.apply("minimum", a, b)
    return F.add(high, F.apply("softplus", F.sub(low, high)))
