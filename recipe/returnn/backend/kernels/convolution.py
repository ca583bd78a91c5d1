"""Convolutions without padding, with a backward pass of their own where the CPU's is missing or slow."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import tensorflow as tf
from tensorflow.python.util._pywrap_util_port import IsMklEnabled

from recipe.returnn.backend.devices import on_gpu
from recipe.returnn.backend.scopes import custom_gradient
from recipe.returnn.backend.xla import xla_trace

# oneDNN computes the gradient of a wider filter with its reference code, which is a hundred times slower.
_WIDEST_FAST_FILTER = 14


def convolution(images: tf.Tensor, filters: tf.Tensor, strides: Sequence[int], dilations: Sequence[int]) -> tf.Tensor:
    """Images `[batch, *space, channels]` convolved with filters `[*window, channels of a group, outputs]`.

    The windows must cover the images exactly, and either all strides or all dilations must be 1.
    """
    groups = images.shape[-1] // filters.shape[-2]
    if on_gpu() or (groups == 1 and filters.shape[-3] <= _WIDEST_FAST_FILTER):
        return _plain(images, filters, strides, dilations)
    if len(strides) == 1:
        planes = tf.expand_dims(images, 1), tf.expand_dims(filters, 0)
        return tf.squeeze(_by_forward_kernel(*planes, groups, [1, *strides], [1, *dilations]), 1)
    if len(strides) == 2:
        return _by_forward_kernel(images, filters, groups, strides, dilations)
    # The CPU has no grouped kernel for three axes.
    pairs = zip(tf.split(images, groups, -1), tf.split(filters, groups, -1), strict=True)
    return tf.concat([_plain(*pair, strides, dilations) for pair in pairs], -1)


def _plain(images: tf.Tensor, filters: tf.Tensor, strides: Sequence[int], dilations: Sequence[int]) -> tf.Tensor:
    return _never_alone(partial(tf.nn.convolution, dilations=dilations), images, filters, strides)


def _never_alone(convolve: Callable[..., tf.Tensor], images: tf.Tensor, *arguments: Any, **options: Any) -> tf.Tensor:
    """For a batch of one image, oneDNN falls back on its reference code too. So that gets a second one, of zeros."""
    if on_gpu() or xla_trace() or not IsMklEnabled():
        return convolve(images, *arguments, **options)
    batch = tf.shape(images)[0]
    padding = [[0, tf.maximum(2 - batch, 0)], *[[0, 0]] * (images.shape.rank - 1)]
    return convolve(tf.ensure_shape(tf.pad(images, padding), [None, *images.shape[1:]]), *arguments, **options)[:batch]


def _by_forward_kernel(
    images: tf.Tensor, filters: tf.Tensor, groups: int, strides: Sequence[int], dilations: Sequence[int]
) -> tf.Tensor:
    """A convolution along two axes. Each of its two gradients is a grouped convolution too."""
    convolve = partial(tf.nn.conv2d, padding="VALID")
    convolve = convolve if groups > 1 else partial(_never_alone, convolve)
    *window, channels, outputs = filters.shape

    def of_images(filters: tf.Tensor, upstream: tf.Tensor) -> tf.Tensor:
        for axis, stride in enumerate(strides, start=1):
            upstream = _spread(upstream, axis, stride)
        margins = [[(size - 1) * dilation] * 2 for size, dilation in zip(window, dilations, strict=True)]
        by_group = tf.reshape(tf.reverse(filters, [0, 1]), [*window, channels, groups, outputs // groups])
        swapped = tf.reshape(tf.transpose(by_group, [0, 1, 4, 3, 2]), [*window, outputs // groups, groups * channels])
        return convolve(tf.pad(upstream, [[0, 0], *margins, [0, 0]]), swapped, 1, dilations=dilations)

    def of_filters(images: tf.Tensor, upstream: tf.Tensor) -> tf.Tensor:
        """The batch and a group's channels swap their roles, and the upstream gradient serves as the filter."""
        batch, height, width, _ = tf.unstack(tf.shape(images))
        by_group = tf.transpose(tf.reshape(images, [batch, height, width, groups, channels]), [4, 1, 2, 3, 0])
        swapped = tf.reshape(by_group, [channels, height, width, groups * batch])
        result = convolve(swapped, tf.transpose(upstream, [1, 2, 0, 3]), dilations, dilations=strides)
        return tf.transpose(result, [1, 2, 0, 3])

    @custom_gradient
    def run(images: tf.Tensor, filters: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tuple]]:
        result = convolve(images, filters, strides, dilations=dilations)
        return result, lambda upstream: (of_images(filters, upstream), of_filters(images, upstream))

    batch = tf.shape(images)[0]  # It becomes channels, of which the kernel needs at least one.
    return run(tf.pad(images, [[0, tf.maximum(1 - batch, 0)], [0, 0], [0, 0], [0, 0]]), filters)[:batch]


def _spread(x: tf.Tensor, axis: int, stride: int) -> tf.Tensor:
    """`x` with `stride - 1` zeros between neighbours along the axis."""
    if stride == 1:
        return x
    shape = tf.unstack(tf.shape(x))
    shape[axis] *= stride
    spread = tf.reshape(tf.stack([x, *[tf.zeros_like(x)] * (stride - 1)], axis + 1), shape)
    return spread[(slice(None),) * axis + (slice(1 - stride),)]
