"""Lowerings of inputs, constants, lengths and random numbers."""

from zlib import crc32

import numpy as np
import tensorflow as tf

from recipe.returnn.backend.context import Context, lowers
from recipe.returnn.backend.named import Named, pointwise
from recipe.returnn.dims import batch_dim
from recipe.returnn.graph.ops.sources import Constant, Drawn, Input, Length, Param, Random, Range, RangeUpTo, TrainStep
from recipe.returnn.graph.parameters import Parameter
from recipe.returnn.netdict.initializers import parse_initializer


@lowers(Input)
def _input(op: Input, context: Context) -> Named:
    return context.fill_padding(context.inputs[op.key], op.type.dynamic_dims)


@lowers(Param)
def _param(op: Param, context: Context) -> Named:
    values = context.params[op.name]
    return Named(values if op.axes is None else tf.transpose(values, op.axes), op.type.dims)


@lowers(Constant)
def _constant(op: Constant, context: Context) -> Named:
    return Named(tf.constant(np.asarray(op.value).astype(op.type.dtype)), op.type.dims)


@lowers(Drawn)
def _drawn(op: Drawn, context: Context) -> Named:
    shape = tuple(dim.fixed_size for dim in op.type.dims)
    values = Parameter(op.key, shape, parse_initializer(op.initializer, shape), op.key).initial_value(context.seed)
    return Named(tf.constant(values), op.type.dims)


@lowers(TrainStep)
def _train_step(op: TrainStep, context: Context) -> Named:
    return Named(context.step)


@lowers(Range)
def _range(op: Range, context: Context, *like: Named) -> Named:
    return context.range(op.dim)


@lowers(RangeUpTo)
def _range_up_to(op: RangeUpTo, context: Context, counts: Named) -> Named:
    context.bind(op.out, counts)
    return context.expand(context.range(op.out), counts.dims)


@lowers(Length)
def _length(op: Length, context: Context, like: Named) -> Named:
    return context.expand(context.lengths(op.dim), [batch_dim])


@lowers(Random)
def _random(op: Random, context: Context, *counters_and_like: Named) -> Named:
    """Tabulation hashing: each coordinate is hashed alone, so the full-size work is one xor and one multiply."""
    step = 0 if op.static else context.step
    key = _mix(_mix(tf.cast(step, tf.uint32)) ^ _word(crc32(f"{context.seed}/{op.key}".encode())))
    rows = context.range(batch_dim).map(lambda rows: context.share.rows if context.share else rows + context.first_row)
    positions = [rows if dim == batch_dim else context.positions(dim) for dim in op.dims]
    hashes = _hashed([*counters_and_like[: op.counters], *positions], key)
    order = tuple(dict.fromkeys((*op.layout, *(dim for x in hashes for dim in x.dims))))
    bits = Named(key)
    # With the innermost coordinate last, only one xor has the full size.
    for hashed in sorted(hashes, key=lambda x: max(map(order.index, x.dims), default=-1)):
        dims = tuple(dim for dim in order if dim in (*bits.dims, *hashed.dims))
        bits = Named(bits.aligned(dims) ^ hashed.aligned(dims), dims)
    bits = pointwise(tf.multiply, bits, _word(0x2C1B3C6D))
    if op.below is not None:
        return pointwise(tf.less, bits, _word(min(int(op.below * 2**32), 2**32 - 1)))
    return Named(tf.cast(_shift(bits.tensor, 8), tf.float32) * 2.0**-24, bits.dims)


def _hashed(coordinates: list[Named], key: tf.Tensor) -> list[Named]:
    """A hash of each coordinate. They are hashed as one vector, since each of these small ops is a launch on a GPU."""
    if not coordinates:
        return []
    sizes = [tf.size(x.tensor) for x in coordinates]
    flat = tf.concat([tf.reshape(tf.cast(x.tensor, tf.int32), [-1]) for x in coordinates], 0)
    places = tf.concat([tf.fill([size], place) for place, size in enumerate(sizes, start=1)], 0)
    hashes = _mix(_mix(tf.cast(flat, tf.uint32) + key) ^ tf.cast(places, tf.uint32) * _word(0x9E3779B9))
    parts = zip(tf.split(hashes, tf.stack(sizes), num=len(sizes)), coordinates, strict=True)
    return [Named(tf.reshape(part, tf.shape(x.tensor)), x.dims) for part, x in parts]


def _mix(x: tf.Tensor) -> tf.Tensor:
    """MurmurHash3's finaliser."""
    x = (x ^ _shift(x, 16)) * _word(0x85EBCA6B)
    x = (x ^ _shift(x, 13)) * _word(0xC2B2AE35)
    return x ^ _shift(x, 16)


def _shift(x: tf.Tensor, bits: int) -> tf.Tensor:
    return tf.bitwise.right_shift(x, _word(bits))


def _word(value: int) -> tf.Tensor:
    return tf.constant(value % 2**32, tf.uint32)
