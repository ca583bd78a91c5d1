"""A lean loop over the first axis, for kernels that bring their own gradient."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf


def scan(
    step: Callable[[Any, list[tf.Tensor]], tuple[Any, list[tf.Tensor]]],
    state: Any,
    inputs: list[tf.Tensor],
    outputs_like: list[tf.Tensor],
    reverse: bool = False,
) -> tuple[Any, list[tf.Tensor]]:
    """Thread `state` through `step`, and stack its outputs. Each has the dtype and shape of its `outputs_like`."""
    # Without this, an enclosing tape would make the loop keep all of its intermediate values.
    state, inputs = tf.nest.map_structure(tf.stop_gradient, (state, inputs))
    count = tf.shape(inputs[0])[0]
    shapes = [tf.shape(like)[1:] for like in outputs_like]
    stacks = [
        tf.raw_ops.TensorListReserve(element_shape=shape, num_elements=count, element_dtype=like.dtype)
        for like, shape in zip(outputs_like, shapes, strict=True)
    ]

    def body(index: tf.Tensor, state: Any, stacks: list[tf.Tensor]) -> tuple[tf.Tensor, Any, list[tf.Tensor]]:
        new_state, outputs = step(state, [tf.gather(x, index) for x in inputs])
        tf.nest.map_structure(lambda new, old: new.set_shape(old.shape), new_state, state)
        stacks = [
            tf.raw_ops.TensorListSetItem(input_handle=stack, index=index, item=output)
            for stack, output in zip(stacks, outputs, strict=True)
        ]
        return index + (-1 if reverse else 1), new_state, stacks

    _, state, stacks = tf.while_loop(
        lambda index, *_: index >= 0 if reverse else index < count,
        body,
        (count - 1 if reverse else tf.constant(0), state, stacks),
        parallel_iterations=1,
    )
    outputs = [
        tf.raw_ops.TensorListStack(input_handle=stack, element_shape=shape, element_dtype=like.dtype)
        for stack, shape, like in zip(stacks, shapes, outputs_like, strict=True)
    ]
    for output, like in zip(outputs, outputs_like, strict=True):
        output.set_shape(like.shape)
    return tf.nest.map_structure(tf.stop_gradient, (state, outputs))
