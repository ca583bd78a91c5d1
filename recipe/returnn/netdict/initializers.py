"""Initialisers as RETURNN's configs spell them. Text is parsed, and never run."""

import ast
import math
import operator
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from numbers import Real
from typing import Any, Literal

import numpy as np

from recipe.base.errors import NetworkError, near_match
from recipe.base.options import NonNegative
from recipe.returnn.graph.parameters import Draw, Initializer
from recipe.returnn.netdict.options import options_of


def _variance_scaling(
    *,
    scale: NonNegative = 1.0,
    mode: Literal["fan_in", "fan_out", "fan_avg"] = "fan_in",
    distribution: Literal["truncated_normal", "normal", "untruncated_normal", "uniform"] = "truncated_normal",
) -> Draw:
    if distribution == "uniform":
        return Draw("uniform", scale, fan=mode)
    return Draw("normal" if distribution == "untruncated_normal" else "truncated_normal", scale, fan=mode)


def _normal(*, mean: float = 0.0, stddev: NonNegative = 1.0) -> Draw:
    return Draw("normal", stddev, mean)


def _truncated_normal(*, mean: float = 0.0, stddev: NonNegative = 1.0) -> Draw:
    return Draw("truncated_normal", stddev, mean)


def _uniform(*, minval: float = 0.0, maxval: float = 1.0) -> Draw:
    return Draw("uniform", (maxval - minval) / 2, (maxval + minval) / 2)


def _orthogonal(*, gain: float = 1.0) -> Draw:
    return Draw("orthogonal", gain)


def _xavier(*, uniform: bool = True) -> Draw:
    return Draw("uniform" if uniform else "truncated_normal", fan="fan_avg")


def _constant(*, value: float = 0.0) -> float:
    return value


def _fixed(initializer: Initializer) -> Callable[[], Initializer]:
    return lambda: initializer


_MAKERS: dict[str, Callable[..., Initializer]] = {
    "variance_scaling": _variance_scaling,
    "random_normal": _normal,
    "truncated_normal": _truncated_normal,
    "random_uniform": _uniform,
    "orthogonal": _orthogonal,
    "xavier": _xavier,
    "constant": _constant,
    "zeros": _fixed(0.0),
    "ones": _fixed(1.0),
    "glorot_uniform": _fixed(_xavier()),
    "glorot_normal": _fixed(_xavier(uniform=False)),
    "he_uniform": _fixed(_variance_scaling(scale=2, distribution="uniform")),
    "he_normal": _fixed(_variance_scaling(scale=2)),
    "lecun_uniform": _fixed(_variance_scaling(distribution="uniform")),
    "lecun_normal": _fixed(_variance_scaling()),
}
_ARITHMETIC: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: math.pow,
    ast.USub: operator.neg,
}


def parse_initializer(given: Any, shape: tuple[int, ...]) -> Initializer:
    if isinstance(given, str):
        return _parse_text(given)
    if isinstance(given, Real):
        return float(given)
    if isinstance(given, Mapping) and isinstance(given.get("class"), str):
        return _make(given["class"], [], {key: value for key, value in given.items() if key != "class"})
    with suppress(ValueError):  # a ragged list
        if (array := np.array(given)).shape == shape and array.dtype.kind in "biuf":
            return array
    raise NetworkError(f"an initialiser is a number, a name, a call or an array of shape {shape}")


@cache
def _parse_text(text: str) -> Initializer:
    try:
        tree = ast.parse(text.strip(), mode="eval").body
        call = tree if isinstance(tree, ast.Call) else ast.Call(tree, [], [])
        arguments = [_number(argument) for argument in call.args]
        keywords = {str(keyword.arg): _number(keyword.value) for keyword in call.keywords}
    except (SyntaxError, ValueError, TypeError, ArithmeticError):
        raise NetworkError(f"cannot read the initialiser {text!r}") from None
    return _make(ast.unparse(call.func).rpartition(".")[2], arguments, keywords)


def _number(tree: ast.expr) -> Any:
    if isinstance(tree, ast.BinOp) and type(tree.op) in _ARITHMETIC:
        return _ARITHMETIC[type(tree.op)](float(_number(tree.left)), float(_number(tree.right)))
    if isinstance(tree, ast.UnaryOp) and type(tree.op) in _ARITHMETIC:
        return _ARITHMETIC[type(tree.op)](_number(tree.operand))
    if isinstance(tree, ast.Call) and ast.unparse(tree.func).rpartition(".")[2] == "sqrt":
        return math.sqrt(*map(_number, tree.args))
    return ast.literal_eval(tree)


def _make(name: str, arguments: list[Any], keywords: dict[str, Any]) -> Initializer:
    makers = {key.replace("_", ""): maker for key, maker in _MAKERS.items()}
    if (maker := makers.get(name.lower().replace("_", "").removesuffix("initializer"))) is None:
        raise NetworkError(f"there is no initialiser {name!r}.{near_match(name.removesuffix('_initializer'), _MAKERS)}")
    options = options_of(maker)
    if len(arguments) > len(options.types):
        raise NetworkError(f"the initialiser {name!r} takes at most {len(options.types)} arguments")
    return maker(**options.check(dict(zip(options.types, arguments, strict=False)) | keywords, f"initialiser {name!r}"))
