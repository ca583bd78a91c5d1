"""Each primitive as ONNX nodes. docs/architecture.md has the rules about dims and padding that they keep."""

import math
from collections.abc import Sequence
from functools import singledispatch

import numpy as np

from recipe.base.errors import NetworkError
from recipe.returnn.dims import Dim, batch_dim
from recipe.returnn.graph.core import Op
from recipe.returnn.graph.ops.attention import DotByDistance
from recipe.returnn.graph.ops.contractions import Conv, Cumsum, Dot, Normalize, Pool, Reduce, Softmax, Window
from recipe.returnn.graph.ops.pointwise import Cast, Elementwise, IfTraining, ScaleGradient, Where
from recipe.returnn.graph.ops.sequences import Lstm
from recipe.returnn.graph.ops.shape import Broadcast, Concat, Gather, Rename, Reshape, Slice
from recipe.returnn.graph.ops.sources import Constant, Length, Range
from recipe.returnn.graph.scores import LOG_ZERO
from recipe.returnn.graph.types import union
from recipe.returnn.onnx.pointwise import elementwise
from recipe.returnn.onnx.values import Graph, Value

_REDUCTIONS = {"sum": "ReduceSum", "max": "ReduceMax", "min": "ReduceMin", "logsumexp": "ReduceLogSumExp"}
_ONNX_GATES = "iofj"


@singledispatch
def lower(op: Op, graph: Graph, *inputs: Value) -> Value:
    """The value of an op's first output."""
    raise NetworkError(f"it needs the primitive {type(op).__name__}, which can't be exported to ONNX", graph.layer)


@lower.register
def _constant(op: Constant, graph: Graph) -> Value:
    return graph.constant(np.asarray(op.value).astype(op.type.dtype), op.type.dtype, op.type.dims)


@lower.register
def _range(op: Range, graph: Graph, *like: Value) -> Value:
    return graph.range(op.dim)


@lower.register
def _length(op: Length, graph: Graph, like: Value) -> Value:
    return graph.expand(graph.lengths(op.dim), [batch_dim])


@lower.register
def _elementwise(op: Elementwise, graph: Graph, *operands: Value) -> Value:
    return elementwise(graph, op.function, *operands)


@lower.register
def _where(op: Where, graph: Graph, condition: Value, true: Value, false: Value) -> Value:
    return graph.select(condition, true, false)


@lower.register
def _cast(op: Cast, graph: Graph, x: Value) -> Value:
    return x.cast(op.dtype)


@lower.register
def _if_training(op: IfTraining, graph: Graph, training: Value, otherwise: Value) -> Value:
    return otherwise


@lower.register
def _scale_gradient(op: ScaleGradient, graph: Graph, x: Value, *factors: Value) -> Value:
    return x


@lower.register
def _broadcast(op: Broadcast, graph: Graph, x: Value, *like: Value) -> Value:
    return graph.expand(x, op.dims)


@lower.register
def _rename(op: Rename, graph: Graph, x: Value, *like: Value) -> Value:
    graph.bind(op.new, graph.lengths(op.old))
    return graph.expand(x, [op.old]).renamed(op.old, op.new)


@lower.register
def _reshape(op: Reshape, graph: Graph, x: Value) -> Value:
    x = graph.expand(x, op.old)
    place = min(map(x.dims.index, op.old), default=len(x.dims))
    before, after = x.dims[:place], x.others(*op.old)[place:]
    return graph.reshaped(x.aligned((*before, *op.old, *after)), (*before, *op.new, *after))


@lower.register
def _slice(op: Slice, graph: Graph, x: Value) -> Value:
    x = graph.expand(x, [op.dim])
    if (
        None in (op.dim.size, op.out.size)
        or not 0 <= op.start <= op.dim.fixed_size - 1 - (op.out.fixed_size - 1) * op.step
    ):
        return _gathered(graph, x, op.dim, graph.range(op.out) * op.step + op.start, op.fill)
    bounds = op.start, op.start + op.out.fixed_size * op.step, x.dims.index(op.dim), op.step
    return graph.op("Slice", x, *(graph.constant([each]) for each in bounds), dims=x.dims).renamed(op.dim, op.out)


@lower.register
def _gather(op: Gather, graph: Graph, x: Value, index: Value) -> Value:
    return _gathered(graph, x, op.dim, index.cast("int32"), None if op.in_range else 0)


def _gathered(graph: Graph, x: Value, dim: Dim, index: Value, fill: float | None) -> Value:
    """`x[index]` along `dim`, and `fill` outside the sequence. Without `fill` only an index's padding lies outside."""
    x = graph.expand(x, [dim])
    clipped = graph.pointwise("Max", graph.pointwise("Min", index, graph.size(dim) + -1), 0)
    shared = [other for other in x.others(dim) if other in index.dims]
    own, rest = index.others(*shared), x.others(dim, *shared)
    if shared:
        places = graph.op("Unsqueeze", clipped.aligned((*shared, *own)).cast("int64"), graph.constant([-1]))
        data = x.aligned((*shared, dim, *rest))
        result = graph.op("GatherND", data, places, dims=(*shared, *own, *rest), batch_dims=len(shared))
    else:
        axis = x.dims.index(dim)
        result = graph.op("Gather", x, clipped, dims=(*x.dims[:axis], *own, *x.dims[axis + 1 :]), axis=axis)
    if fill is None:
        return result
    inside = graph.pointwise("GreaterOrEqual", index, 0), graph.pointwise("Less", index, graph.lengths(dim))
    return graph.select(graph.conjunction(inside), result, fill)


@lower.register
def _concat(op: Concat, graph: Graph, *inputs: Value) -> Value:
    others = union([x.others(dim) for x, dim in zip(inputs, op.dims, strict=True)])
    parts = [graph.expand(x, (*others, dim)).aligned((*others, dim)) for x, dim in zip(inputs, op.dims, strict=True)]
    return graph.op("Concat", *parts, dims=(*others, op.out), axis=-1)


@lower.register
def _reduce(op: Reduce, graph: Graph, x: Value) -> Value:
    if batch_dim in op.dims:
        raise NetworkError("it combines the sequences of a batch, which an exported model must not", graph.layer)
    if op.mode in ("any", "all"):
        hits = x if op.mode == "any" else graph.pointwise("Not", x)
        count = _reduce(Reduce("sum", op.dims), graph, hits.cast("float32"))
        return graph.pointwise("Greater" if op.mode == "any" else "Equal", count, 0)
    if op.mode == "mean":
        counts = [graph.lengths(dim).cast(x.dtype) for dim in op.dims]
        total = _reduce(Reduce("sum", op.dims), graph, x)
        return graph.pointwise("Div", total, graph.pointwise("Max", math.prod(counts[1:], start=counts[0]), 1))
    limits = np.finfo(x.dtype) if "float" in x.dtype else np.iinfo(x.dtype)
    neutral = 0 if op.mode == "sum" else float(limits.max if op.mode.endswith("min") else limits.min)
    x = graph.select(graph.mask(*op.dims), graph.expand(x, op.dims), neutral)
    axes, kept = [x.dims.index(dim) for dim in op.dims], x.others(*op.dims)
    if op.mode.startswith("arg"):
        kind = "ArgMax" if op.mode == "argmax" else "ArgMin"
        return graph.op(kind, x, dims=kept, dtype="int64", axis=axes[0], keepdims=0).cast("int32")
    return graph.op(_REDUCTIONS[op.mode], x, graph.constant(axes), dims=kept, keepdims=0, noop_with_empty_axes=1)


@lower.register
def _softmax(op: Softmax, graph: Graph, x: Value, keep: Value | None = None) -> Value:
    x = graph.select(graph.conjunction([graph.mask(op.dim), keep]), graph.expand(x, [op.dim]), LOG_ZERO)
    dims = (*x.others(op.dim), op.dim)
    result = graph.op("LogSoftmax" if op.log else "Softmax", x.aligned(dims), dims=dims, axis=-1)
    return graph.select(keep, result, LOG_ZERO if op.log else 0)


@lower.register
def _cumsum(op: Cumsum, graph: Graph, x: Value) -> Value:
    x = graph.expand(x, [op.dim])
    return graph.op("CumSum", x, graph.constant(x.dims.index(op.dim)), dims=x.dims)


@lower.register
def _normalize(op: Normalize, graph: Graph, x: Value) -> Value:
    dims, ones = (*x.others(op.dim), op.dim), graph.constant(np.ones(op.dim.fixed_size), x.dtype)
    return graph.op("LayerNormalization", graph.expand(x, dims).aligned(dims), ones, dims=dims, epsilon=op.epsilon)


@lower.register
def _dot(op: Dot, graph: Graph, a: Value, b: Value) -> Value:
    if a.constant is not None:  # Weights come second, where they can be quantised.
        a, b = b, a
    a, b = (graph.select(graph.mask(*op.dims), graph.expand(x, op.dims), 0) for x in (a, b))
    stack = [dim for dim in a.others(*op.dims) if dim in b.dims]
    rows, columns = a.others(*op.dims, *stack), b.others(*op.dims, *stack)
    leading, row_groups = [[dim] for dim in stack], [rows] if stack or not rows else [[dim] for dim in rows]
    product = graph.op(
        "MatMul", graph.grouped(a, *leading, *row_groups, op.dims), graph.grouped(b, *leading, op.dims, columns)
    )
    return graph.ungrouped(product, *leading, *row_groups, columns)


@lower.register
def _dot_by_distance(op: DotByDistance, graph: Graph, queries: Value, table: Value) -> Value:
    scores = _dot(Dot(op.dims), graph, graph.expand(queries, [op.queries]), table)
    last = graph.pointwise("Max", graph.lengths(op.distances) + -1, 0)
    index = graph.range(op.keys) + graph.range(op.queries) * -1 + last // 2
    return _gathered(graph, scores, op.distances, graph.pointwise("Min", index, last), None)


@lower.register
def _conv(op: Conv, graph: Graph, x: Value, filters: Value) -> Value:
    *taps, inputs, _ = op.filter_dims
    if inputs.size == op.channels.size:
        # As a matmul it needs no transposes, and ONNX Runtime has fast kernels for it in int8.
        own = [Dim(window.size, name="taps") for window in op.windows]
        for window, dim in zip(op.windows, own, strict=True):
            x = _windows_of(graph, x, window, dim, 0)
        weights = filters.aligned(op.filter_dims).with_dims((*own, op.channels, out := Dim(op.out.size, name="out")))
        return _dot(Dot((*own, op.channels)), graph, x, weights).renamed(out, op.out)
    spatial, counts = [], []
    for window in op.windows:
        x, padded, count = _padded(graph, x, window, 0)
        spatial.append(padded)
        counts.append(count)
    outer = x.others(op.channels, *spatial)
    result = graph.op(
        "Conv",
        graph.grouped(x, outer, [op.channels], *([dim] for dim in spatial)),
        filters.aligned((op.filter_dims[-1], inputs, *taps)),
        group=op.channels.fixed_size // inputs.fixed_size,
        strides=[window.stride for window in op.windows],
        dilations=[window.dilation for window in op.windows],
    )
    result = graph.ungrouped(result, outer, [op.out], *([dim] for dim in counts))
    for window, count in zip(op.windows, counts, strict=True):
        result = _gathered(graph, result, count, graph.range(window.out), None)
    return result


@lower.register
def _pool(op: Pool, graph: Graph, x: Value) -> Value:
    def pooled(values: Value, reduction: Reduce, fill: float) -> Value:
        for window, dim in zip(op.windows, reduction.dims, strict=True):
            values = _windows_of(graph, values, window, dim, fill)
        return _reduce(reduction, graph, values)

    taps = tuple(Dim(window.size, name="taps") for window in op.windows)
    if op.mode == "max":
        return pooled(x, Reduce("max", taps), LOG_ZERO)
    total, count = (pooled(values, Reduce("sum", taps), 0) for values in (x, graph.constant(1, x.dtype)))
    return graph.pointwise("Div", total, graph.pointwise("Max", count, 1))


def _windows_of(graph: Graph, x: Value, window: Window, taps: Dim, fill: float) -> Value:
    """The elements under each window: `window.out` and `taps` take the place of the window's dim."""
    dim = window.dim
    if window.same:
        x, dim, _ = _padded(graph, x, window, fill)
    index = graph.range(window.out) * window.stride + graph.range(taps) * window.dilation
    return _gathered(graph, x, dim, index.aligned((window.out, taps)), None)


def _padded(graph: Graph, x: Value, window: Window, fill: float) -> tuple[Value, Dim, Dim]:
    """`x` with each sequence padded as if it were alone, the dim of that, and a dim for its windows, at least one."""
    padded, windows = Dim(None, name="padded"), Dim(None, name="windows")
    graph.bind(windows, count := graph.pointwise("Max", graph.size(window.out), 1))
    graph.bind(padded, count * window.stride + (window.span - window.stride))
    # The padding that `same` needs depends on the remainder of the length by the stride.
    lefts = [max(window.span - (rest or window.stride), 0) // 2 * window.same for rest in range(window.stride)]
    shift: Value | int = -lefts[0]
    if len(set(lefts)) > 1:
        rests = graph.pointwise("Mod", graph.lengths(window.dim), window.stride)
        shift = graph.op("Gather", graph.constant(lefts, "int32"), rests, dims=rests.dims) * -1
    return _gathered(graph, x, window.dim, graph.range(padded) + shift, fill), padded, windows


def lstm(
    op: Lstm, graph: Graph, x: Value, projection: np.ndarray, bias: np.ndarray, features: Dim, *rest: Value
) -> Value:
    """The `h` of an LSTM whose gates' input is `x @ projection + bias`. `rest` are the op's other inputs."""
    weights, h, c = rest
    if op.axis is None or (recurrent := weights.aligned((op.hidden, op.gates)).constant) is None:
        raise NetworkError("only an LSTM with plain weights that runs along an axis can be exported", graph.layer)
    batch = union([x.others(features, op.axis), h.others(op.hidden), c.others(op.hidden)])

    def in_onnx_order(*arrays: np.ndarray) -> Value:
        gates = [dict(zip(op.order, np.split(array.T, 4), strict=True)) for array in arrays]
        return graph.constant([np.concatenate([each[gate] for each in gates for gate in _ONNX_GATES])], "float32")

    states: Sequence[Value] = [graph.grouped(state, [], batch, [op.hidden]) for state in (h, c)]
    inputs = graph.grouped(x, [op.axis], batch, [features]), in_onnx_order(projection), in_onnx_order(recurrent)
    result = graph.op("LSTM", *inputs, in_onnx_order(bias, 0 * bias), None, *states, hidden_size=op.hidden.fixed_size)
    return graph.ungrouped(result, [op.axis], [], batch, [op.hidden])
