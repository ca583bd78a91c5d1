"""Compiling a function that changes variables, as an optimiser's update does."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from recipe.returnn.backend import devices
from recipe.returnn.backend.compilation.cache import StableFunction
from recipe.returnn.backend.compilation.comparison import difference
from recipe.returnn.backend.compilation.reporting import agrees, compiling, log_fallback
from recipe.returnn.backend.xla import NotCompilable


def compiled_update(
    title: str, function: Callable[..., Any], variables: list[tf.Variable], *arguments: tf.Tensor
) -> Callable[..., Any]:
    """A stand-in for `function` within a trace, which runs through XLA. It is tried on `arguments`, without effect.

    `variables` are all that it may change. If XLA refuses it, or on a GPU it changes them otherwise than op by op, the
    log says so and `function` itself serves.
    """
    try:
        with compiling(title):
            traced = tf.function(function, autograph=False, jit_compile=True).get_concrete_function(*arguments)
            compiled = StableFunction(traced)
            found = _changes(compiled, arguments, variables)
    except NotCompilable as reason:
        log_fallback(title, reason)
        return function
    if devices.on_gpu():
        expected = _changes(function, arguments, variables)
        return compiled if agrees(title, difference(found, expected, "float32") and "the weights") else function
    return compiled


def _changes(function: Callable[..., Any], arguments: tuple, variables: list[tf.Variable]) -> dict[str, tf.Tensor]:
    """What a call adds to each variable. They keep their values."""
    before = [tf.identity(variable) for variable in variables]
    try:
        tf.function(lambda *arguments: function(*arguments), autograph=False)(*arguments)
        return {str(place): variable - before[place] for place, variable in enumerate(variables)}
    finally:
        for variable, value in zip(variables, before, strict=True):
            variable.assign(value)
