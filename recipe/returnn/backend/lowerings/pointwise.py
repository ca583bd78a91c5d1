"""Lowerings of elementwise ops."""

import sys
from collections.abc import Callable

import tensorflow as tf

from recipe.returnn.backend.context import Context, lowers
from recipe.returnn.backend.named import Named, pointwise, select
from recipe.returnn.backend.scopes import custom_gradient
from recipe.returnn.graph.ops.pointwise import Cast, Elementwise, IfTraining, Print, ScaleGradient, Where
from recipe.returnn.graph.types import TensorType, union


def _safe_log(x: tf.Tensor) -> tf.Tensor:
    # The floor changes the value but lets the gradient through.
    return tf.math.log(tf.stop_gradient(tf.maximum(x, 1e-20)) + (x - tf.stop_gradient(x)))


# Functions that are not listed here have the same name in `tf.math`.
_FUNCTIONS: dict[str, Callable[..., tf.Tensor]] = {
    "sub": tf.subtract,
    "mul": tf.multiply,
    "mod": tf.math.floormod,
    "elu": tf.nn.elu,
    "gelu": tf.nn.gelu,
    "leaky_relu": tf.nn.leaky_relu,
    "relu": tf.nn.relu,
    "relu6": tf.nn.relu6,
    "safe_log": _safe_log,
    "selu": tf.nn.selu,
    "stop_gradient": tf.stop_gradient,
    "swish": lambda x: x * tf.sigmoid(x),
}
# Functions whose value or gradient can be infinite for a finite operand, and which operand that is.
_RISKY_OPERAND = dict.fromkeys(("exp", "log", "log1p", "pow", "rsqrt", "sqrt"), 0)
_RISKY_OPERAND |= dict.fromkeys(("truediv", "floordiv", "mod"), 1)


def elementwise_function(name: str) -> Callable[..., tf.Tensor]:
    return _FUNCTIONS.get(name) or getattr(tf.math, name)


@lowers(Elementwise)
def _elementwise(op: Elementwise, context: Context, *inputs: Named) -> Named:
    operands = list(inputs)
    if (risky := _RISKY_OPERAND.get(op.function)) is not None:
        operands[risky] = select(context.valid(operands[risky]), operands[risky], 1)
    if op.function == "pow" and operands[1].tensor.dtype.is_integer:  # TensorFlow refuses a negative exponent
        operands[1] = select(context.valid(operands[1]), operands[1], 1)
        context.expect(lambda: operands[1].map(lambda x: x >= 0), "raises an integer to a negative power")
    if op.function in ("floordiv", "mod") and operands[1].tensor.dtype.is_integer:
        context.expect(lambda: operands[1].map(lambda x: tf.not_equal(x, 0)), "divides an integer by zero")
    if op.function == "add" and (total := _fast_sum(*operands)):
        return total
    return pointwise(elementwise_function(op.function), *operands)


def _fast_sum(a: Named, b: Named) -> Named | None:
    """The sum by `bias_add` or `add_n`, whose gradients are much cheaper than `add`'s, or None if neither fits."""
    if a.tensor.dtype != tf.float32 or len(a.dims) < 2:
        return None
    if b.dims == a.dims[-1:]:
        return Named(tf.nn.bias_add(a.tensor, b.tensor), a.dims)
    return Named(tf.add_n([a.tensor, b.aligned(a.dims)]), a.dims) if set(a.dims) == set(b.dims) else None


@lowers(Where)
def _where(op: Where, context: Context, condition: Named, true: Named, false: Named) -> Named:
    return select(condition, true, false)


@lowers(IfTraining)
def _if_training(op: IfTraining, context: Context, training: Named, otherwise: Named) -> Named:
    return training if context.train else otherwise


@lowers(Cast)
def _cast(op: Cast, context: Context, x: Named) -> Named:
    return Named(tf.cast(x.tensor, op.dtype), x.dims)


@lowers(ScaleGradient)
def _scale_gradient(op: ScaleGradient, context: Context, x: Named, scale: Named, shift: Named) -> Named:
    x = context.expand(x, union([x.dims, scale.dims, shift.dims, [dim for dim in (op.summed, op.clipped) if dim]]))
    valid = context.valid(x)

    def changed(upstream: tf.Tensor) -> tf.Tensor:
        upstream = tf.convert_to_tensor(upstream)
        total = 1.0 if op.summed is None else tf.reduce_sum(tf.abs(upstream), x.axis(op.summed), keepdims=True)
        gradient = upstream * scale.aligned(x.dims) + total * shift.aligned(x.dims)
        if op.clipped is not None:
            limit = tf.reduce_max(tf.abs(upstream), x.axis(op.clipped), keepdims=True)
            gradient = tf.clip_by_value(gradient, -limit, limit)
        return select(valid, Named(gradient, x.dims), 0).aligned(x.dims)

    return x.map(custom_gradient(lambda tensor: (tf.identity(tensor), changed)))


@lowers(Print)
def _print(op: Print, context: Context, x: Named) -> Named:
    context.require_op_by_op(True, "prints")
    dims = TensorType(x.dims).dims
    values = select(context.valid(x), x, 0).aligned(dims)
    printed = tf.print(op.label, values, *op.notes, summarize=op.count, output_stream=sys.stdout)
    with tf.control_dependencies([printed]):
        return x.map(tf.identity)
