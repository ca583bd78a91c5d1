"""The state of one trace: the values so far, and the lengths and masks of dims."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from math import prod
from typing import Any, TypeVar

import tensorflow as tf

from recipe.base.errors import NetworkError
from recipe.returnn.backend.checks import require_same_lengths
from recipe.returnn.backend.named import Named, conjunction, pointwise, select
from recipe.returnn.backend.scopes import layer_scope
from recipe.returnn.backend.usage import Usage
from recipe.returnn.backend.xla import NotCompilable, xla_trace
from recipe.returnn.dims import Dim, batch_dim
from recipe.returnn.dims.expression import Symbol
from recipe.returnn.graph.core import Node, Op, Tensor
from recipe.returnn.graph.passes import optimized
from recipe.returnn.graph.types import union

Lowering = TypeVar("Lowering", bound=Callable[..., Any])
_LOWERINGS: dict[type[Op], Callable[..., Any]] = {}


def lowers(op_class: type[Op]) -> Callable[[Lowering], Lowering]:
    """Register a function from the op, the context and the inputs' values to the outputs' values."""

    def register(lowering: Lowering) -> Lowering:
        _LOWERINGS[op_class] = lowering
        return lowering

    return register


@dataclass(frozen=True)
class Share:
    """One core's part of a batch, within a trace.

    Attributes:
        index: The share's number.
        rows: The row that each of its sequences has in the whole batch.
        sums: The ops that add over the whole batch.
        total: Gives the sums of some tensors over all shares. It waits for the others.
    """

    index: tf.Tensor
    rows: tf.Tensor
    sums: frozenset[Op]
    total: Callable[..., Sequence[tf.Tensor]]


class Context:
    """What a lowering needs besides its inputs: parameters, the train flag, and the lengths and masks of dims.

    Along a dynamic dim, every tensor is exactly as long as the batch's longest sequence. In a trace for XLA it has
    the dim's capacity instead, which is fixed and may be larger, and the batch may end in rows that are padding.
    """

    def __init__(
        self,
        params: Mapping[str, tf.Tensor],
        batch_size: tf.Tensor,
        train: bool,
        seed: int,
        step: tf.Tensor,
        precision: tf.DType = tf.float32,
    ) -> None:
        self.params, self.train, self.seed, self.step = params, train, seed, step
        self.precision = precision  # of matmuls and convolutions
        self.first_row: tf.Tensor | int = 0  # where these sequences stand in a batch that several devices share
        self.share: Share | None = None  # where several cores share the batch
        self.inputs: dict[str, Named] = {}
        self.values: dict[Tensor, Named] = {}
        self.usage = Usage(())
        self.optimized: dict[Tensor, Tensor] = {}  # what stands for the network's tensors after the passes
        self.node: Node  # the one being lowered
        self.layer: str | None = None
        self.active: Named | None = None  # in a loop, the sequences that have not ended
        self.guard: Named | None = None  # in a branch, where the node being lowered may fail
        self.xla = xla_trace()
        self._symbols: ChainMap[Symbol, Named] = ChainMap()
        self._capacities: dict[Symbol, int] = {}
        self._lengths: ChainMap[Dim, Named] = ChainMap()
        self._sizes: ChainMap[Dim, tf.Tensor] = ChainMap({batch_dim: batch_size})
        self._masks: ChainMap[Dim, Named | None] = ChainMap()
        self._starts: dict[Dim, tf.Tensor] = {}

    def inner(self) -> Context:
        """A context for a loop's body, whose tensors must not leak out of it."""
        inner = copy(self)
        inner.values = {}
        inner._symbols, inner._lengths = self._symbols.new_child(), self._lengths.new_child()
        inner._sizes, inner._masks = self._sizes.new_child(), self._masks.new_child()
        return inner

    def of_rows(self, rows: tf.Tensor, dims: Iterable[Dim]) -> Context:
        """An inner context for some of the batch's sequences. Tensors stay as long along `dims` as they are here."""
        part = self.inner()
        part._sizes = ChainMap({dim: part.size(dim) for dim in dims if self.knows(dim)} | {batch_dim: tf.size(rows)})
        part._symbols = ChainMap({symbol: x.picked(batch_dim, rows) for symbol, x in self._symbols.items()})
        part._lengths, part._masks = ChainMap(), ChainMap()
        part.active = self.active and self.active.picked(batch_dim, rows)
        return part

    def of_piece(self, dim: Dim, start: tf.Tensor, size: tf.Tensor | int) -> Context:
        """An inner context in which `dim` has only `size` elements, from `start` on."""
        part = self.inner()
        part._starts = {**self._starts, dim: start}
        part._lengths[dim], part._sizes[dim] = part.lengths(dim).map(lambda lengths: lengths - start), size
        part._masks[dim] = pointwise(tf.greater, part.lengths(dim), part.range(dim))
        return part

    def prepare(self, tensors: Iterable[Tensor], recompute: Sequence[str] = ()) -> None:
        """Run the passes on the graph of all the tensors that this trace computes."""
        self.optimized = optimized(tensors, train=self.train, recompute=recompute)
        self.usage = Usage(self.optimized.values())

    def knows(self, dim: Dim) -> bool:
        """Whether a dynamic dim has its lengths yet."""
        return all(symbol in self._symbols for symbol in dim.expression.resolved().symbols())

    def run(self, nodes: Iterable[Node]) -> None:
        """Lower those of the nodes that have no value yet. Each must come after its inputs."""
        for node in nodes:
            if node.outputs[0] not in self.values:
                self.lower(node, [self.values[x] for x in node.inputs])

    def lower(self, node: Node, inputs: Sequence[Named]) -> None:
        self.node, self.layer = node, node.layer
        count = len(inputs) - node.op.guards
        if self.xla:
            self.xla.nodes += 1
        with layer_scope(node.layer):
            self.guard = conjunction([self.active, *inputs[count:]]) if node.op.guards else None
            result = _LOWERINGS[type(node.op)](node.op, self, *inputs[:count])
        # A lowering may leave out trailing outputs that nothing reads.
        self.values.update(zip(node.outputs, result if isinstance(result, tuple) else (result,), strict=False))

    def total_over_shares(self) -> Callable[..., Sequence[tf.Tensor]]:
        """A function that turns sums over these sequences into those over the whole batch, for the current node."""
        return self.share.total if self.share and self.node.op in self.share.sums else lambda *sums: sums

    def require_op_by_op(self, condition: bool, reason: str) -> None:
        """If `condition` holds, give up a trace for XLA. `reason` continues a sentence that begins with the layer."""
        if condition and self.xla:
            raise NotCompilable(self.layer, reason)

    def expect(self, condition: Callable[[], Named], cause: str) -> None:
        """Check, outside padding, what an op checks by itself unless XLA compiles it."""
        if self.xla:
            holds = condition()
            self.xla.require(select(self.valid(holds), holds, True).tensor, NetworkError(cause, self.layer))

    def expect_labels(self, labels: Named, classes: Dim) -> None:
        size = classes.fixed_size
        self.expect(lambda: labels.map(lambda x: (x >= 0) & (x < size)), f"has a label outside dim {classes}")

    def bind(self, dim: Dim, lengths: Named, capacity: tf.Tensor | int | None = None) -> None:
        """Give a base dim its lengths. Unless they are an int, XLA needs a `capacity` that none exceeds."""
        assert isinstance(dim.expression.atom, Symbol)
        self._symbols[dim.expression.atom] = lengths
        if self.xla:
            capacity = lengths.tensor if capacity is None else capacity
            self.require_op_by_op(not isinstance(capacity, int), "makes an axis whose size depends on values")
            self._capacities[dim.expression.atom] = capacity

    def declare(self, dim: Dim, lengths: Named, origin: object, capacity: int | None = None) -> list[tf.Operation]:
        """Give `dim` these lengths if it has none yet, and otherwise check that they agree.

        Returns the checks, for the caller to depend on. `origin` names the other side in their error message.
        """
        atom = dim.expression.atom
        if isinstance(atom, Symbol) and dim.is_dynamic and atom not in self._symbols:
            if atom.definition is None:
                self.bind(dim, lengths, capacity)
                return []
            return self.declare(Dim.from_expression(atom.definition), lengths, origin, capacity)
        expected = self.lengths(dim)
        where = self.guard_along(union([lengths.dims, expected.dims]))
        return [require_same_lengths(self.layer, origin, lengths, dim, expected, where)]

    def guard_along(self, dims: Sequence[Dim]) -> Named | None:
        """The node's guard, without dims other than `dims`: true where it holds for any step or hypothesis."""
        if self.guard is None or not (others := self.guard.others(*dims)):
            return self.guard
        guard = self.fill_padding(self.guard, others)
        others = guard.others(*dims)
        return Named(tf.reduce_any(guard.tensor, [guard.axis(dim) for dim in others]), guard.others(*others))

    def lengths(self, dim: Dim) -> Named:
        """Each sequence's length along `dim`. A derived length below zero counts as zero."""
        if self.xla and dim == batch_dim:
            return Named(self.xla.rows)
        if not dim.is_dynamic:
            return Named(tf.convert_to_tensor(self.size(dim)))
        if dim not in self._lengths:
            expression = dim.expression.resolved()
            # A fixed order of the operands keeps the traced graph the same in every process.
            symbols = sorted(set(expression.symbols()), key=lambda symbol: symbol.name)
            for symbol in symbols:
                if symbol not in self._symbols:
                    raise NetworkError(f"nothing in this batch gives dim {symbol.name} its lengths", self.layer)
            dims = union([self._symbols[symbol].dims for symbol in symbols])
            value = expression.evaluate(lambda symbol: self._symbols[symbol].aligned(dims), in_order=True)
            self._lengths[dim] = Named(value if expression.atom in symbols else tf.maximum(value, 0), dims)
        return self._lengths[dim]

    def size(self, dim: Dim) -> tf.Tensor | int:
        """The size of the axis: the longest length, or for XLA the capacity."""
        if dim.size is not None:
            return dim.size
        if dim not in self._sizes:
            lengths = self.lengths(dim).tensor
            largest = dim.expression.resolved().largest
            self._sizes[dim] = max(largest(self._capacities), 0) if self.xla else tf.reduce_max(lengths)
        return self._sizes[dim]

    def shape(self, dims: Iterable[Dim]) -> list[tf.Tensor | int]:
        return [self.size(dim) for dim in dims]

    def range(self, dim: Dim) -> Named:
        return Named(tf.range(self.size(dim)), (dim,))

    def positions(self, dim: Dim) -> Named:
        """Like `range`, but within a piece of the dim they count from the start of the whole."""
        return (
            self.range(dim).map(lambda places: places + self._starts[dim]) if dim in self._starts else self.range(dim)
        )

    def mask(self, *dims: Dim) -> Named | None:
        """True within the sequences along all of `dims`. None if there is no padding."""
        for dim in dims:
            if dim not in self._masks:
                padded = dim.size is None if self.xla else dim.is_dynamic and self.lengths(dim).dims
                self._masks[dim] = pointwise(tf.greater, self.lengths(dim), self.range(dim)) if padded else None
        return conjunction(self._masks[dim] for dim in dims)

    def fill_padding(self, x: Named, dims: Iterable[Dim], value: float = 0) -> Named:
        return select(self.mask(*dims), x, value)

    def valid(self, x: Named) -> Named | None:
        """True where `x` holds real values: not in its padding, after a loop's end or in a branch not taken."""
        masks = [self.active, self.guard_along(x.dims), *(self.mask(dim) for dim in x.dims if dim.size is None)]
        return conjunction(mask for mask in masks if mask is not None and set(mask.dims) <= set(x.dims))

    def expand(self, x: Named, dims: Iterable[Dim]) -> Named:
        """`x` repeated along those of `dims` that it lacks."""
        order = (*(dim for dim in dict.fromkeys(dims) if dim not in x.dims), *x.dims)
        return x if order == x.dims else Named(tf.broadcast_to(x.tensor, self.shape(order)), order)

    def laid_out(self, x: Named, order: Sequence[Dim]) -> tf.Tensor:
        """`x` as a plain tensor with exactly the axes `order`."""
        return self.expand(x, order).aligned(order)

    def grouped(self, x: Named, *groups: Sequence[Dim]) -> tf.Tensor:
        """`x` with one axis for each group of dims."""
        tensor = self.laid_out(x, [dim for group in groups for dim in group])
        if all(len(group) == 1 for group in groups):
            return tensor
        return tf.reshape(tensor, [self.volume(group) for group in groups])

    def ungrouped(self, tensor: tf.Tensor, dims: Sequence[Dim]) -> Named:
        """The inverse of `grouped`: the tensor reshaped to one axis for each of `dims`."""
        sizes = [dim.size for dim in dims]
        if tensor.shape.rank == len(dims) and sizes.count(None) < 2 and tensor.shape.as_list() == sizes:
            return Named(tensor, tuple(dims))
        return Named(tf.reshape(tensor, self.shape(dims) or tf.constant([], tf.int32)), tuple(dims))

    def volume(self, dims: Sequence[Dim]) -> tf.Tensor | int:
        """The number of elements along `dims` together."""
        first, *rest = self.shape(dims) or [1]
        return prod(rest, start=first)
