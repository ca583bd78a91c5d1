"""Turning the text of an `eval` layer into primitives, where it is made of arithmetic and known functions."""

import ast
import builtins
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any

from recipe.base.errors import NetworkError, near_match
from recipe.returnn.graph import functions as F
from recipe.returnn.graph.core import Tensor
from recipe.returnn.graph.ops.pointwise import BINARY, UNARY
from recipe.returnn.graph.types import DTYPES

MAX_DEPTH = 200

_OPERATORS: dict[type, str] = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv", ast.Mod: "mod",
    ast.Pow: "pow", ast.BitAnd: "logical_and", ast.BitOr: "logical_or", ast.USub: "negative", ast.Invert: "logical_not",
    ast.Eq: "equal", ast.NotEq: "not_equal", ast.Lt: "less", ast.LtE: "less_equal", ast.Gt: "greater",
    ast.GtE: "greater_equal",
}  # fmt: skip
_SYNONYMS = {"subtract": "sub", "multiply": "mul", "divide": "truediv", "floormod": "mod", "silu": "swish"}
# By name and number of arguments.
_FUNCTIONS: dict[tuple[str, int], Callable[..., Tensor]] = {
    **{(name, 1): partial(F.apply, name) for name in UNARY},
    **{(name, 2): partial(F.apply, name) for name in BINARY},
    ("safe_log", 1): lambda x: F.safe_log(F.cast(x, "float32")),
    ("identity", 1): lambda x: x,
    ("to_float", 1): lambda x: F.cast(x, "float32"),
    ("cast", 2): F.cast,
    ("clip_by_value", 3): F.clip,
    ("where", 3): F.where,
    ("where_bc", 3): F.where,
}
_MODULES = ("", "tf", "tf.math", "tf.nn", "tf.compat.v1")
_OPAQUE_NAMES = ("source", "self", "tf", "safe_log", "where_bc")


def parse_expression(text: str, names: Mapping[str, Any], sources: int) -> ast.expr | None:
    """The parsed expression, or None if it must run as TensorFlow code. Unknown names and sources are errors."""
    tree = _parse(text)
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and _name(node.func) == "source" and node.args:
            index = node.args[0]
            if isinstance(index, ast.Constant) and (type(index.value) is not int or index.value >= sources):
                raise NetworkError(f"its eval code reads source({index.value!r}), but it has {sources} in 'from'")
    if _traceable(tree, names, 0):
        return tree
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}
    bound = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    bound |= {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)}
    if unknown := sorted(used - bound - {*names, *_OPAQUE_NAMES, *dir(builtins)}):
        raise NetworkError(
            f"its eval code uses the unknown name {unknown[0]!r}.{near_match(unknown[0], [*names, *_OPAQUE_NAMES])}"
        )
    return None


def is_traceable(text: str, names: Mapping[str, Any]) -> bool:
    try:
        return _traceable(_parse(text), names, 0)
    except NetworkError:
        return False


def trace(tree: ast.expr, sources: Sequence[Tensor], names: Mapping[str, Any]) -> Tensor:
    """Builds the graph of an expression from `parse_expression`."""

    def value(node: ast.expr) -> Any:
        if isinstance(node, ast.Call):
            if _name(node.func) == "source":
                return sources[value(node.args[0])]
            return _FUNCTIONS[_function(node)](*map(value, node.args))
        if isinstance(node, ast.Constant):
            return node.value
        if isinstance(node, ast.Name):
            return names[node.id]
        if isinstance(node, ast.Attribute):
            return node.attr
        operator, operands = _operation(node)
        return F.apply(_OPERATORS[type(operator)], *map(value, operands))

    return F.promote(value(tree))[0]


@cache
def _parse(text: str) -> ast.expr:
    try:
        return ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, RecursionError, MemoryError) as error:
        raise NetworkError(f"its eval code is not a Python expression: {error}") from None


def _traceable(node: ast.expr, names: Mapping[str, Any], depth: int) -> bool:
    operands: Sequence[ast.expr]
    if isinstance(node, ast.Constant | ast.Name):
        return isinstance(node.value if isinstance(node, ast.Constant) else names.get(node.id), int | float)
    if isinstance(node, ast.Call):
        if node.keywords or _name(node.func) in names:
            return False
        if _name(node.func) == "source":
            return len(node.args) == 1 and isinstance(node.args[0], ast.Constant)
        operands = node.args
        if _function(node) not in _FUNCTIONS:
            return False
        if _function(node) == ("cast", 2):
            if ast.unparse(operands[1]).removeprefix("tf.").strip("'") not in DTYPES:
                return False
            operands = operands[:1]
    elif isinstance(node, ast.BinOp | ast.UnaryOp) or (isinstance(node, ast.Compare) and len(node.ops) == 1):
        operator, operands = _operation(node)
        if type(operator) not in _OPERATORS:
            return False
    else:
        return False
    return depth < MAX_DEPTH and all(_traceable(operand, names, depth + 1) for operand in operands)


def _operation(node: ast.expr) -> tuple[ast.AST, Sequence[ast.expr]]:
    if isinstance(node, ast.BinOp):
        return node.op, (node.left, node.right)
    if isinstance(node, ast.UnaryOp):
        return node.op, (node.operand,)
    assert isinstance(node, ast.Compare)
    return node.ops[0], (node.left, *node.comparators)


def _name(node: ast.expr) -> str:
    return node.id if isinstance(node, ast.Name) else ast.unparse(node)


def _function(call: ast.Call) -> tuple[str, int]:
    module, _, name = _name(call.func).rpartition(".")
    return _SYNONYMS.get(name, name) if module in _MODULES else "", len(call.args)
