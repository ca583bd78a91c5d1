"""Convolution and pooling. Each sequence is padded as if it were alone, and then the window slides unpadded."""

from collections.abc import Sequence
from functools import partial

import tensorflow as tf

from recipe.returnn.backend.context import Context, lowers
from recipe.returnn.backend.kernels.convolution import convolution
from recipe.returnn.backend.kernels.precision import in_precision
from recipe.returnn.backend.lowerings.shape import gather, strided
from recipe.returnn.backend.named import Named, pointwise
from recipe.returnn.dims import Dim, batch_dim
from recipe.returnn.graph.ops.contractions import Conv, Pool, Window
from recipe.returnn.graph.scores import LOG_ZERO


@lowers(Conv)
def _conv(op: Conv, context: Context, x: Named, filters: Named) -> Named:
    x = context.expand(x, [batch_dim] if any(window.dim.is_dynamic for window in op.windows) else [])
    outer = x.others(op.channels, *(window.dim for window in op.windows))
    images = _padded(context, x, op.windows, outer, [op.channels], fill=0)
    weights = filters.aligned(op.filter_dims)
    strides, dilations = _kernel_strides(op.windows), [w.dilation for w in op.windows]
    convolve = partial(in_precision, convolution, dtype=context.precision, strides=strides, dilations=dilations)
    channels, per_group = op.channels.fixed_size, weights.shape[-2]
    if per_group == 1 < channels and len(op.windows) == 1 and strides == dilations == [1]:
        # The depthwise kernels are fastest with time as the height.
        weights = tf.reshape(weights, [op.windows[0].size, 1, channels, -1])
        result = tf.squeeze(tf.nn.depthwise_conv2d(tf.expand_dims(images, 2), weights, [1, 1, 1, 1], "VALID"), 2)
    else:
        result = convolve(images, weights)
    return _restored(context, result, op.windows, outer, [op.out])


@lowers(Pool)
def _pool(op: Pool, context: Context, x: Named) -> Named:
    windows = [w for w in op.windows if w.size > 1 or w.out != w.dim] or op.windows
    dims = [window.dim for window in windows]
    x = context.expand(x, dims)
    if op.mode == "max":
        result = _pooled(context, x, windows, "MAX", LOG_ZERO)
        return context.fill_padding(result, [window.out for window in windows])
    ones = context.expand(Named(tf.constant(1.0)), dims)
    total, count = (_pooled(context, values, windows, "AVG", 0) for values in (x, ones))
    return pointwise(tf.math.divide_no_nan, total, count)


def _pooled(context: Context, x: Named, windows: Sequence[Window], mode: str, fill: float) -> Named:
    # The static dims after the last dynamic or pooled one serve as channels, so that nothing is transposed.
    x = context.expand(x, [dim for window in windows for dim in context.lengths(window.dim).dims])
    place = max(axis for axis, dim in enumerate(x.dims) if dim.is_dynamic or any(dim == w.dim for w in windows))
    channels = x.dims[place + 1 :]
    outer = x.others(*channels, *(window.dim for window in windows))
    images = _padded(context, x, windows, outer, channels, fill)
    sizes, dilations = [w.size for w in windows], [w.dilation for w in windows]
    result = tf.nn.pool(images, sizes, mode, _kernel_strides(windows), "VALID", dilations=dilations)
    return _restored(context, result, windows, outer, channels)


def _kernel_strides(windows: Sequence[Window]) -> list[int]:
    """TensorFlow's kernels cannot both dilate and stride. `_restored` then drops the surplus windows."""
    return [1 if any(w.dilation > 1 for w in windows) else window.stride for window in windows]


def _padded(
    context: Context, x: Named, windows: Sequence[Window], outer: Sequence[Dim], channels: Sequence[Dim], fill: float
) -> tf.Tensor:
    """`[outer, one axis for each window, channels]`, with just the elements that the windows cover."""
    spatial = []
    for window in windows:
        dim, count = window.dim, context.size(window.out)
        # At least one window, since the kernels refuse empty images.
        size = ((max(count, 1) if isinstance(count, int) else tf.maximum(count, 1)) - 1) * window.stride + window.span
        padded = Dim(None, name="padded") if dim.is_dynamic else Dim(size, name="padded")
        if dim.is_dynamic:
            context.bind(padded, Named(size))
        # The padding that `same` needs depends on the remainder of the length by the stride.
        lefts = [max(window.span - (rest or window.stride), 0) // 2 * window.same for rest in range(window.stride)]
        if dim.size is not None or len(set(lefts)) == 1:
            start = -lefts[0 if dim.size is None else dim.size % window.stride]
            x = strided(context, x, dim, start, 1, size, fill).renamed(dim, padded)
        else:
            lengths = context.lengths(dim)
            left = Named(tf.gather(lefts, lengths.tensor % window.stride), lengths.dims)
            index = Named(tf.expand_dims(-left.tensor, -1) + tf.range(size), (*left.dims, padded))
            x = gather(context, x, dim, index, fill=fill)
        spatial.append([padded])
    return context.grouped(x, outer, *spatial, channels)


def _restored(
    context: Context, images: tf.Tensor, windows: Sequence[Window], outer: Sequence[Dim], channels: Sequence[Dim]
) -> Named:
    outs = [window.out for window in windows]
    if _kernel_strides(windows) != [window.stride for window in windows]:
        images = images[:, *(slice(None, None, window.stride) for window in windows)]
    images = tf.slice(images, [0] * (len(outs) + 2), [-1, *context.shape(outs), -1])
    return context.ungrouped(images, (*outer, *outs, *channels))
