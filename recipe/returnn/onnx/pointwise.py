"""Elementwise functions as ONNX ops."""

import math
from collections.abc import Callable

from recipe.returnn.onnx.values import Graph, Value

_OPS = {
    **{name: name.capitalize() for name in ("abs", "add", "ceil", "cos", "elu", "equal", "exp", "floor", "greater")},
    **{name: name.capitalize() for name in ("less", "log", "mul", "pow", "relu", "round", "selu", "sigmoid", "sign")},
    **{name: name.capitalize() for name in ("sin", "softplus", "softsign", "sqrt", "sub", "tanh")},
    "greater_equal": "GreaterOrEqual",
    "less_equal": "LessOrEqual",
    "logical_and": "And",
    "logical_not": "Not",
    "logical_or": "Or",
    "maximum": "Max",
    "minimum": "Min",
    "negative": "Neg",
    "stop_gradient": "Identity",
    "truediv": "Div",
}


def elementwise(graph: Graph, function: str, *operands: Value) -> Value:
    """One of the functions of the primitive `Elementwise`."""
    if function in _OPS:
        return graph.pointwise(_OPS[function], *operands)
    return _COMPOSED[function](graph.pointwise, *operands)


def _gelu(op: Callable[..., Value], x: Value) -> Value:
    """In the order in which ONNX Runtime recognises it."""
    return op("Mul", op("Mul", x, op("Add", op("Erf", op("Div", x, math.sqrt(2))), 1.0)), 0.5)


def _floordiv(op: Callable[..., Value], x: Value, y: Value) -> Value:
    return op("Floor", op("Div", x, y)) if "float" in x.dtype else op("Div", op("Sub", x, op("Mod", x, y)), y)


_COMPOSED: dict[str, Callable[..., Value]] = {
    "floordiv": _floordiv,
    "gelu": _gelu,
    "leaky_relu": lambda op, x: op("LeakyRelu", x, alpha=0.2),
    "log1p": lambda op, x: op("Log", op("Add", x, 1)),
    "log_sigmoid": lambda op, x: op("Neg", op("Softplus", op("Neg", x))),
    "mod": lambda op, x, y: op("Sub", x, op("Mul", _floordiv(op, x, y), y)),
    "not_equal": lambda op, x, y: op("Not", op("Equal", x, y)),
    "relu6": lambda op, x: op("Min", op("Relu", x), 6),
    "rsqrt": lambda op, x: op("Reciprocal", op("Sqrt", x)),
    "safe_log": lambda op, x: op("Log", op("Max", x, 1e-20)),
    "square": lambda op, x: op("Mul", x, x),
    "squared_difference": lambda op, x, y: op("Mul", difference := op("Sub", x, y), difference),
    "swish": lambda op, x: op("Mul", x, op("Sigmoid", x)),
}
