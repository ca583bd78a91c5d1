"""Which layer a TensorFlow op belongs to. Gradients and fused ops keep the name scope of what they came from."""

import re
from contextlib import AbstractContextManager, nullcontext

import tensorflow as tf


def layer_scope(layer: str | None) -> AbstractContextManager[object]:
    if layer is None:
        return nullcontext()
    return tf.name_scope(f"layer>{re.sub(r'[^A-Za-z0-9_.>-]', '-', layer.replace('/', '>'))}>")


def layer_of(op_name: str) -> str | None:
    """The innermost layer. Unusual characters in its name are lost."""
    layers = re.findall(r"layer>([^/]*)>", op_name)
    return layers[-1].replace(">", "/") if layers else None
