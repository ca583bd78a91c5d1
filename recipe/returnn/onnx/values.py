"""An ONNX graph under construction, whose values know which dim each of their axes is."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from recipe.base.errors import NetworkError
from recipe.returnn.dims import Dim, batch_dim
from recipe.returnn.dims.expression import Symbol
from recipe.returnn.graph.types import union

_PREDICATES = frozenset({"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"})


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor of the graph: a node's output by its name, or a constant. `dims` is empty where axes have no dims."""

    graph: Graph = field(repr=False)
    source: str | np.ndarray
    dtype: str
    dims: tuple[Dim, ...] = ()

    @property
    def constant(self) -> np.ndarray | None:
        return None if isinstance(self.source, str) else self.source

    def others(self, *dims: Dim) -> tuple[Dim, ...]:
        return tuple(dim for dim in self.dims if dim not in dims)

    def with_dims(self, dims: Iterable[Dim]) -> Value:
        return Value(self.graph, self.source, self.dtype, tuple(dims))

    def renamed(self, old: Dim, new: Dim) -> Value:
        return self.with_dims(new if dim == old else dim for dim in self.dims)

    def cast(self, dtype: str) -> Value:
        if dtype == self.dtype:
            return self
        if self.constant is not None:
            return self.graph.constant(self.constant, dtype, self.dims)
        return self.graph.op("Cast", self, dims=self.dims, dtype=dtype, to=onnx_type(dtype))

    def aligned(self, order: Sequence[Dim]) -> Value:
        """With its axes in the given order, and an axis of size 1 for each dim that it lacks.

        A constant stays one, since only constant weights can be quantised.
        """
        permutation = sorted(range(len(self.dims)), key=lambda axis: order.index(self.dims[axis]))
        missing = [axis for axis, dim in enumerate(order) if dim not in self.dims]
        if self.constant is not None:
            return self.graph.constant(np.expand_dims(self.constant.transpose(permutation), missing), self.dtype, order)
        x = self if permutation == sorted(permutation) else self.graph.op("Transpose", self, perm=permutation)
        return (self.graph.op("Unsqueeze", x, self.graph.constant(missing)) if missing else x).with_dims(order)

    # Enough arithmetic for lengths and positions, which are never negative where they are divided.

    def __add__(self, other: Value | int) -> Value:
        return self if isinstance(other, int) and not other else self.graph.pointwise("Add", self, other)

    def __mul__(self, other: Value | int) -> Value:
        return self if isinstance(other, int) and other == 1 else self.graph.pointwise("Mul", self, other)

    def __floordiv__(self, other: Value | int) -> Value:
        return self.graph.pointwise("Div", self, other)

    __radd__, __rmul__ = __add__, __mul__


def onnx_type(dtype: str) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Graph:
    """Collects nodes, and knows the lengths and masks of dims. Along a dynamic dim, values are as long as the longest.

    Unlike in the TensorFlow backend, padding may hold anything, as there is no gradient that it could spoil.
    """

    def __init__(self) -> None:
        self.layer: str | None = None  # the one being lowered, after which its nodes are named
        self._nodes: list[NodeProto] = []
        self._constants: dict[str, np.ndarray] = {}
        self._names: dict[object, str] = {}
        self._symbols: dict[Symbol, Value] = {}
        self._lengths: dict[Dim, Value] = {}
        self._sizes: dict[Dim, Value] = {}

    def constant(self, values: Any, dtype: str = "int64", dims: Iterable[Dim] = ()) -> Value:
        return Value(self, np.asarray(values, dtype), dtype, tuple(dims))

    def op(
        self,
        kind: str,
        *inputs: Value | None,
        dims: Iterable[Dim] = (),
        dtype: str | None = None,
        name: str | None = None,
        **attributes: Any,
    ) -> Value:
        """Adds a node, and gives its first output. That has the dtype of the first input, unless `dtype` is given."""
        name = name or f"{self.layer or 'graph'}/{kind}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(kind, [self._name(x) for x in inputs], [name], name, **attributes))
        return Value(self, name, dtype or next(x.dtype for x in inputs if x), tuple(dims))

    def pointwise(self, kind: str, *operands: Value | float, **attributes: Any) -> Value:
        """A broadcasting op, in the layout of the operand with the most dims. Numbers take the others' dtype."""
        tensors = [x for x in operands if isinstance(x, Value)]
        dims, dtype = union([x.dims for x in tensors]), tensors[-1].dtype

        def broadcastable(x: Value | float) -> Value:
            if not isinstance(x, Value):
                return self.constant(x, dtype)
            return x.aligned(dims[min(map(dims.index, x.dims), default=len(dims)) :])

        result = "bool" if kind in _PREDICATES else dtype
        return self.op(kind, *map(broadcastable, operands), dims=dims, dtype=result, **attributes)

    def select(self, condition: Value | None, true: Value, false: Value | float) -> Value:
        """`true` where the condition holds or there is none, and `false` elsewhere."""
        if condition is None:
            return true
        if true.dtype == "bool":  # ONNX Runtime has no `Where` for these.
            false = false.cast("int32") if isinstance(false, Value) else int(false)
            return self.select(condition, true.cast("int32"), false).cast("bool")
        return self.pointwise("Where", condition, true, false)

    def bind(self, dim: Dim, lengths: Value) -> None:
        """Gives a dynamic dim its lengths, unless it has them."""
        atom = dim.expression.atom
        while isinstance(atom, Symbol) and atom.definition is not None:
            atom = atom.definition.atom
        if isinstance(atom, Symbol) and dim.is_dynamic:
            self._symbols.setdefault(atom, lengths)

    def bind_batch(self, size: Value) -> None:
        self._sizes[batch_dim] = size

    def lengths(self, dim: Dim) -> Value:
        """Each sequence's length along `dim`, as int32."""
        if not dim.is_dynamic:
            return self.size(dim)
        if dim not in self._lengths:
            expression = dim.expression.resolved()
            if unknown := [symbol.name for symbol in expression.symbols() if symbol not in self._symbols]:
                raise NetworkError(f"the input doesn't give dim {unknown[0]} its lengths", self.layer)
            self._lengths[dim] = self.pointwise("Max", expression.evaluate(self._symbols.get, in_order=True), 0)
        return self._lengths[dim]

    def size(self, dim: Dim) -> Value:
        """The size of the axis, as an int32 scalar."""
        if dim.size is not None:
            return self.constant(dim.size, "int32")
        if dim not in self._sizes:
            lengths = self.lengths(dim)
            self._sizes[dim] = self.op("ReduceMax", lengths, keepdims=0) if lengths.dims else lengths
        return self._sizes[dim]

    def shape(self, *groups: Sequence[Dim]) -> Value:
        """A shape with one axis for each group of dims."""

        def volume(group: Sequence[Dim]) -> Value:
            static = self.constant([np.prod([dim.size for dim in group if dim.size is not None])])
            sizes = [self.size(dim).cast("int64") for dim in group if dim.size is None]
            return reduce(lambda total, size: self.op("Mul", total, size), sizes, static)

        volumes = [volume(group) for group in groups]
        if all(each.constant is not None for each in volumes):
            return self.constant([each.source[0] for each in volumes])
        return self.op("Concat", *volumes, axis=0)

    def range(self, dim: Dim) -> Value:
        if dim.size is not None:
            return self.constant(np.arange(dim.size), "int32", [dim])
        return self.op("Range", self.constant(0, "int32"), self.size(dim), self.constant(1, "int32"), dims=[dim])

    def mask(self, *dims: Dim) -> Value | None:
        """True within the sequences along all of `dims`. None if there is no padding."""
        padded = [dim for dim in dims if dim.is_dynamic and self.lengths(dim).dims]
        return self.conjunction(self.pointwise("Less", self.range(dim), self.lengths(dim)) for dim in padded)

    def conjunction(self, masks: Iterable[Value | None]) -> Value | None:
        given = [mask for mask in masks if mask is not None]
        return reduce(lambda first, second: self.pointwise("And", first, second), given) if given else None

    def expand(self, x: Value, dims: Iterable[Dim]) -> Value:
        """`x` repeated along those of `dims` that it lacks."""
        order = (*(dim for dim in dict.fromkeys(dims) if dim not in x.dims), *x.dims)
        return x if order == x.dims else self.op("Expand", x, self.shape(*([dim] for dim in order)), dims=order)

    def grouped(self, x: Value, *groups: Sequence[Dim]) -> Value:
        """`x` with one axis for each group of dims."""
        order = [dim for group in groups for dim in group]
        x = self.expand(x, order).aligned(order)
        return x if all(len(group) == 1 for group in groups) else self._reshaped(x, self.shape(*groups))

    def ungrouped(self, x: Value, *groups: Sequence[Dim]) -> Value:
        """The inverse of `grouped`."""
        dims = [dim for group in groups for dim in group]
        return x.with_dims(dims) if all(len(group) == 1 for group in groups) else self.reshaped(x, dims)

    def reshaped(self, x: Value, dims: Sequence[Dim]) -> Value:
        """The elements of `x`, in their order, with one axis for each of `dims`."""
        return self._reshaped(x, self.shape(*([dim] for dim in dims))).with_dims(dims)

    def parts(self, outputs: Iterable[Value]) -> tuple[list[NodeProto], list[TensorProto]]:
        """The nodes and the constants that the outputs need."""
        needed, nodes = {self._name(x) for x in outputs}, []
        for node in reversed(self._nodes):
            if node.output[0] in needed:
                nodes.append(node)
                needed.update(node.input)
        return nodes[::-1], [numpy_helper.from_array(x, name) for name, x in self._constants.items() if name in needed]

    def _reshaped(self, x: Value, shape: Value) -> Value:
        if x.constant is not None and shape.constant is not None:
            return self.constant(x.constant.reshape(shape.constant), x.dtype)
        return self.op("Reshape", x, shape, allowzero=1)

    def _name(self, x: Value | None) -> str:
        if x is None or isinstance(x.source, str):
            return "" if x is None else str(x.source)
        # Small constants are shared by their content.
        key = (x.dtype, x.source.shape, x.source.tobytes()) if x.source.size <= 8 else id(x.source)
        name = self._names.setdefault(key, f"constant_{len(self._names)}")
        self._constants.setdefault(name, x.source)
        return name
