"""A loop over the first axis that records nothing for backpropagation, for kernels with their own gradient."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import tensorflow as tf

from recipe.returnn.backend import devices
from recipe.returnn.backend.xla import xla_trace

Step = Callable[[Any, list[tf.Tensor]], tuple[Any, list[tf.Tensor]]]

_ON_ONE_THREAD = ContextVar("on_one_thread", default=False)
# For XLA on a GPU, a loop's body becomes one CUDA graph, and so one launch serves this many steps.
_UNROLLED_STEPS = 16


@dataclass(frozen=True)
class StepList:
    """A list with one tensor for each step. Another scan can read it directly, which saves stacking and slicing."""

    handle: tf.Tensor
    like: tf.Tensor  # has the dtype and shape of an element

    def at(self, index: tf.Tensor) -> tf.Tensor:
        item = tf.raw_ops.TensorListGetItem(
            input_handle=self.handle, index=index, element_shape=-1, element_dtype=self.like.dtype
        )
        item.set_shape(self.like.shape)
        return item

    def stacked(self) -> tf.Tensor:
        stack = tf.raw_ops.TensorListStack(
            input_handle=self.handle, element_shape=tf.shape(self.like), element_dtype=self.like.dtype
        )
        stack.set_shape([None, *self.like.shape])
        return tf.stop_gradient(stack)


@contextmanager
def on_one_thread() -> Iterator[None]:
    """For tracing and calling a function whose ops run in turn on one thread, which saves scheduling them."""
    token = _ON_ONE_THREAD.set(True)
    try:
        with tf.experimental.function_executor_type("SINGLE_THREADED_EXECUTOR"):
            yield
    finally:
        _ON_ONE_THREAD.reset(token)


def call_traced(function: Callable[..., Any], *inputs: tf.Tensor, **options: Hashable) -> Any:
    """Call a function without a gradient. Loops are slow to trace, and this way all layers of a size share a trace."""
    if xla_trace():  # XLA takes the shapes of lists from where they are made, and so needs them in one function.
        return function(*map(tf.stop_gradient, inputs), **options)
    traced = _traced(function, _ON_ONE_THREAD.get(), *(tf.TensorSpec(x.shape, x.dtype) for x in inputs), **options)
    return traced(*map(tf.stop_gradient, inputs))


@cache
def _traced(
    function: Callable[..., Any], one_thread: bool, *specs: tf.TensorSpec, **options: Hashable
) -> Callable[..., Any]:
    """`one_thread` is only a key of the cache: TensorFlow traces loops differently for each executor."""
    return tf.function(partial(function, **options), autograph=False).get_concrete_function(*specs)


def scan(
    step: Step,
    state: Any,
    inputs: list[tf.Tensor],
    outputs_like: list[tf.Tensor],
    reverse: bool = False,
    unroll: bool = True,
) -> tuple[Any, list[tf.Tensor]]:
    """Thread `state` through `step`, and stack its outputs. Each has the dtype and shape of its `outputs_like`.

    `unroll` lets XLA on a GPU take the steps in blocks, and fill up the last one. That suits many small steps.
    """
    if unroll and xla_trace() and devices.on_gpu() and not reverse:
        return _unrolled_scan(step, state, inputs, outputs_like)
    return _plain_scan(step, state, inputs, outputs_like, reverse)


def _unrolled_scan(
    step: Step, state: Any, inputs: list[tf.Tensor], outputs_like: list[tf.Tensor]
) -> tuple[Any, list[tf.Tensor]]:
    """A scan over blocks of steps. Those that fill up the last block leave the state as it is."""
    count = tf.shape(inputs[0])[0]
    blocks = (count + _UNROLLED_STEPS - 1) // _UNROLLED_STEPS

    def in_blocks(x: tf.Tensor) -> tf.Tensor:
        x = tf.pad(x, [[0, blocks * _UNROLLED_STEPS - count]] + [[0, 0]] * (x.shape.rank - 1))
        return tf.reshape(x, [blocks, _UNROLLED_STEPS, *tf.unstack(tf.shape(x))[1:]])

    def block(state: Any, inputs: list[tf.Tensor]) -> tuple[Any, list[tf.Tensor]]:
        steps = []
        for is_real, *elements in zip(*(tf.unstack(x, _UNROLLED_STEPS) for x in inputs), strict=True):
            new_state, outputs = step(state, elements)
            state = tf.nest.map_structure(partial(tf.where, is_real), new_state, state)
            steps.append(outputs)
        return state, [tf.stack(each) for each in zip(*steps, strict=True)]

    blocked = [in_blocks(x) for x in (tf.ones([count], tf.bool), *inputs)]
    state, outputs = _plain_scan(block, state, blocked, list(map(in_blocks, outputs_like)), reverse=False)
    flat = (tf.reshape(x, [blocks * _UNROLLED_STEPS, *tf.unstack(tf.shape(x))[2:]])[:count] for x in outputs)
    return state, [tf.ensure_shape(x, like.shape) for x, like in zip(flat, outputs_like, strict=True)]


def _plain_scan(
    step: Step, state: Any, inputs: list[tf.Tensor], outputs_like: list[tf.Tensor], reverse: bool
) -> tuple[Any, list[tf.Tensor]]:
    elements = [tf.zeros(tf.shape(like)[1:], like.dtype) for like in outputs_like]
    state, records = recorded_scan(step, state, inputs, elements, reverse=reverse)
    outputs = [record.stacked() for record in records]
    for output, like in zip(outputs, outputs_like, strict=True):
        output.set_shape(like.shape)
    return state, outputs


def recorded_scan(
    step: Step,
    state: Any,
    inputs: list[tf.Tensor],
    elements_like: list[tf.Tensor],
    records: Sequence[StepList] = (),
    reverse: bool = False,
) -> tuple[Any, list[StepList]]:
    """Like `scan`, without stacking. A step gets its elements of `inputs`, and then those of `records`."""
    # Without this, an enclosing tape would make the loop keep all of its intermediate values.
    state, inputs = tf.nest.map_structure(tf.stop_gradient, (state, inputs))
    count = tf.shape(inputs[0])[0]
    for_xla = xla_trace() is not None
    handles = [
        tf.raw_ops.TensorListReserve(
            element_shape=tf.shape(like) if for_xla else -1, num_elements=count, element_dtype=like.dtype
        )
        for like in elements_like
    ]
    # XLA knows a loop's number of steps only if it counts upwards. Otherwise the host reads its condition each step.
    downwards = reverse and not for_xla

    def body(counter: tf.Tensor, state: Any, handles: list[tf.Tensor]) -> tuple[tf.Tensor, Any, list[tf.Tensor]]:
        index = count - 1 - counter if reverse and for_xla else counter
        place = tf.expand_dims(index, 0)
        # Unlike a gather, this slice shares the memory of its input.
        elements = [
            tf.gather(x, index) if for_xla else tf.strided_slice(x, place, place, [1], shrink_axis_mask=1)
            for x in inputs
        ]
        new_state, outputs = step(state, [*elements, *(record.at(index) for record in records)])
        tf.nest.map_structure(lambda new, old: new.set_shape(old.shape), new_state, state)
        handles = [
            tf.raw_ops.TensorListSetItem(input_handle=handle, index=index, item=output)
            for handle, output in zip(handles, outputs, strict=True)
        ]
        return counter + (-1 if downwards else 1), new_state, handles

    _, state, handles = tf.while_loop(
        lambda counter, *_: counter >= 0 if downwards else counter < count,
        body,
        (count - 1 if downwards else tf.constant(0), state, handles),
        parallel_iterations=1,
    )
    return tf.nest.map_structure(tf.stop_gradient, state), list(map(StepList, handles, elements_like))
