"""Lowerings of the parts of a graph that the backward pass computes again."""

from collections.abc import Callable, Sequence
from copy import copy
from math import prod

import tensorflow as tf

from recipe.returnn.backend.context import Context, lowers
from recipe.returnn.backend.devices import on_gpu
from recipe.returnn.backend.kernels.scan import scan
from recipe.returnn.backend.named import Named
from recipe.returnn.backend.scopes import custom_gradient
from recipe.returnn.backend.xla import step_failures
from recipe.returnn.graph.ops.subgraphs import InPieces, Recomputed

Tensors = list[tf.Tensor]

# The elements of a piece's largest tensor. A CPU wants it in its cache, and a GPU wants few launches.
PIECE_ELEMENTS = {"CPU": 2**22, "GPU": 2**27}


@lowers(Recomputed)
def _recomputed(op: Recomputed, context: Context, *inputs: Named) -> tuple[Named, ...]:
    # No inner context, since later nodes may need the lengths that the body gives to its dims.
    results = _run(op, copy(context), [x.map(tf.stop_gradient) for x in inputs])

    def gradient(*upstream: tf.Tensor) -> Tensors:
        again = context.inner()
        again.step, *tensors = _after(upstream, [context.step, *(x.tensor for x in inputs)])
        delayed = [Named(tensor, x.dims) for tensor, x in zip(tensors, inputs, strict=True)]
        return _gradients(op, again, delayed, _with_floats(results, upstream))

    attach = custom_gradient(lambda *_: (_floats(results), gradient))
    if not _floats(inputs) or not _floats(results):
        return tuple(results)
    return tuple(_with_floats(results, attach(*_floats(inputs))))


def _after(first: Sequence[tf.Tensor], tensors: Tensors) -> Tensors:
    """The tensors, held back until `first` is there, so that no optimiser merges work on them with earlier work."""
    with tf.control_dependencies(first):
        return [tf.identity(x) for x in tensors]


@lowers(InPieces)
def _in_pieces(op: InPieces, context: Context, *inputs: Named) -> Named:
    length, dims = context.size(op.dim), (op.dim, *(dim for dim in op.results[0].dims if dim != op.dim))
    count, size = _pieces(op, context)
    varying = [place for place, x in enumerate(inputs) if op.dim in x.dims]
    # With the dim outermost, a piece is a view of its input.
    orders = [(op.dim, *x.others(op.dim)) if op.dim in x.dims else x.dims for x in inputs]
    values = [Named(x.aligned(order), order) for x, order in zip(inputs, orders, strict=True)]
    fixed = [x.map(tf.stop_gradient) for x in values]

    def split(x: Named) -> tf.Tensor:
        padded = tf.pad(x.tensor, [[0, count * size - length], *[[0, 0]] * (len(x.dims) - 1)])
        return tf.reshape(padded, [count, size, *context.shape(x.dims[1:])])

    def joined(pieces: tf.Tensor, order: Sequence) -> tf.Tensor:
        return tf.reshape(pieces, [count * size, *context.shape(order[1:])])[:length]

    def piece(start: tf.Tensor, parts: Tensors) -> tuple[Context, list[Named]]:
        given = dict(zip(varying, parts, strict=True))
        operands = [Named(given.get(place, x.tensor), x.dims) for place, x in enumerate(fixed)]
        return context.of_piece(op.dim, start, size), operands

    def forward(state: Tensors, parts: Tensors) -> tuple[Tensors, Tensors]:
        start, failure = state
        with step_failures() as failures:
            part, operands = piece(start, parts[1:])
            result = part.laid_out(_run(op, part, operands)[0], dims)
        return [start + size, tf.reduce_max([failure, *failures])], [result]

    def backward(state: Tensors, parts: Tensors) -> tuple[Tensors, Tensors]:
        start, *totals = state
        with step_failures():  # The forward pass has made the same checks.
            found = _gradients(op, *piece(start, parts[1:]), [Named(parts[0], dims)])
        gradients = dict(zip(floats, found, strict=True))
        totals = [total + gradients[place] for total, place in zip(totals, summed, strict=True)]
        return [start + size, *totals], [gradients[place] for place in stacked]

    def gradient(upstream: tf.Tensor) -> Tensors:
        start = [tf.constant(0), *(tf.zeros_like(fixed[place].tensor) for place in summed)]
        likes = [sequences[varying.index(place)] for place in stacked]
        (_, *totals), stacks = scan(backward, start, [split(Named(upstream, dims)), *sequences], likes, unroll=False)
        gradients = dict(zip(summed, totals, strict=True))
        gradients |= {place: joined(stack, orders[place]) for place, stack in zip(stacked, stacks, strict=True)}
        return [gradients[place] for place in floats]

    floats = [place for place, x in enumerate(values) if _is_float(x)]
    summed, stacked = ([place for place in floats if (place in varying) == flag] for flag in (False, True))
    sequences = [split(fixed[place]) for place in varying]
    zeros = tf.zeros([count, size, *context.shape(dims[1:])])
    (_, failure), (pieces,) = scan(forward, [tf.constant(0)] * 2, [zeros, *sequences], [zeros], unroll=False)
    if context.xla:
        context.xla.failures.append(failure)
    return Named(custom_gradient(lambda *_: (joined(pieces, dims), gradient))(*_floats(values)), dims)


def _pieces(op: InPieces, context: Context) -> tuple[tf.Tensor | int, tf.Tensor | int]:
    """The number of pieces and their size along the dim. Both are at least one."""
    widest = max((node.outputs[0] for node in op.body), key=lambda x: prod(dim.size or 1 for dim in x.dims))
    length, volume = context.size(op.dim), context.volume([dim for dim in widest.dims if dim != op.dim])
    larger: Callable = max if isinstance(length, int) and isinstance(volume, int) else tf.maximum
    most = larger(PIECE_ELEMENTS["GPU" if on_gpu() else "CPU"] // larger(volume, 1), 1)
    count = larger(-(-length // most), 1)
    return count, larger(-(-length // count), 1)


def _run(op: Recomputed, context: Context, inputs: Sequence[Named]) -> list[Named]:
    context.values = dict(zip(op.captured, inputs, strict=True))
    context.run(op.body)
    return [context.values[x] for x in op.results]


def _gradients(op: Recomputed, context: Context, inputs: Sequence[Named], upstream: Sequence[Named]) -> Tensors:
    """Runs the body, and gives the gradients of those inputs that can have one, from those of the results."""
    inputs = [x.map(tf.identity) for x in inputs]  # Two inputs may be one tensor, and each needs its own gradient.
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(_floats(inputs))
        results = zip(_run(op, context, inputs), upstream, strict=True)
        targets = [context.laid_out(x, like.dims) for x, like in results if _is_float(x)]
    gradients = tape.gradient(targets, _floats(inputs), _floats(upstream), unconnected_gradients="zero")
    return [tf.convert_to_tensor(gradient) for gradient in gradients]


def _is_float(x: Named) -> bool:
    return bool(x.tensor.dtype.is_floating or x.tensor.dtype.is_complex)


def _floats(values: Sequence[Named]) -> Tensors:
    return [x.tensor for x in values if _is_float(x)]


def _with_floats(values: Sequence[Named], tensors: Sequence[tf.Tensor]) -> list[Named]:
    """The values, with these tensors in place of those that `_floats` gives."""
    remaining = iter(tensors)
    return [Named(next(remaining), x.dims) if _is_float(x) else x for x in values]
