"""Name scopes that tie TensorFlow's ops to layers, for the profile. Gradients and fused ops keep their scope."""

import re
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import tensorflow as tf


def layer_scope(layer: str | None) -> AbstractContextManager[object]:
    if layer is None:
        return nullcontext()
    return tf.name_scope(f"layer..{re.sub(r'[^A-Za-z0-9_.-]', '-', layer.replace('/', '..'))}..")


def layer_of(op_name: str) -> str | None:
    """The path of the innermost layer in an op's name, with `-` for characters that a scope can't hold."""
    layers = re.findall(r"layer\.\.([^/]*)\.\.", op_name)
    return layers[-1].replace("..", "/") if layers else None


def custom_gradient(function: Callable[..., tuple[Any, Callable[..., Any]]]) -> Callable[..., Any]:
    """Like `tf.custom_gradient`, but the backward pass keeps the scope too, and never gets sparse gradients."""

    def scoped(*inputs: tf.Tensor) -> tuple[Any, Callable[..., Any]]:
        layer = layer_of(tf.get_current_name_scope())
        outputs, backward = function(*inputs)

        def scoped_backward(*upstream: tf.Tensor) -> Any:
            with layer_scope(layer):
                return backward(*map(tf.convert_to_tensor, upstream))

        return outputs, scoped_backward

    return tf.custom_gradient(scoped)
