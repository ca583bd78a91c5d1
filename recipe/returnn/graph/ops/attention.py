"""Attention over whole sequences, and relative positions."""

from dataclasses import dataclass

from recipe.returnn.dims import Dim, batch_dim
from recipe.returnn.graph.core import Op
from recipe.returnn.graph.ops.contractions import Dot
from recipe.returnn.graph.ops.shape import Gather
from recipe.returnn.graph.types import TensorType


@dataclass(eq=False)
class Attention(Op):
    """`softmax(queries . keys + biases) . values`. A pass makes it from the primitives that layers compose.

    The inputs are the queries, keys and values, any number of biases, if `masked` which keys each query may see, and
    if `dropout` which weights are kept. A query that may see no key gives zeros.
    """

    key_dims: tuple[Dim, ...]
    axis: Dim
    masked: bool
    dropout: bool

    def infer(self, *inputs: TensorType) -> TensorType:
        stack, rows, columns = self.layout(*inputs)
        return TensorType((*stack, *rows, *columns))

    def layout(self, *inputs: TensorType) -> tuple[tuple[Dim, ...], tuple[Dim, ...], tuple[Dim, ...]]:
        """The dims in which the keys or values differ, those that only the queries have, and the values' features."""
        queries, keys, values, *others = inputs
        multiplied = [dim for x in (queries, keys) for dim in x.dims if dim not in self.key_dims]
        dims = dict.fromkeys((*multiplied, *(dim for x in others for dim in x.dims)))
        pairs = TensorType(tuple(dims)).per_sequence_if_reading(self.axis).replacing(self.axis).dims
        stack = tuple(dim for dim in pairs if dim == batch_dim or dim in keys.dims or dim in values.dims)
        rows = sorted((dim for dim in pairs if dim not in stack), key=lambda dim: dim.is_dynamic)
        return stack, tuple(rows), tuple(dim for dim in values.dims if dim != self.axis and dim not in stack)


@dataclass(eq=False)
class DotByDistance(Op):
    """For each query along `queries` and key along `keys`, the query times the table's entry for their distance.

    The middle of the table's dim `distances` is for a key at the query's position, and its two ends are also for all
    keys that are further away. The product sums over `dims`. `keys` is as long as `queries`.
    """

    dims: tuple[Dim, ...]
    queries: Dim
    keys: Dim
    distances: Dim

    def infer(self, queries: TensorType, table: TensorType) -> TensorType:
        scores = Dot(self.dims).infer(queries, table).per_sequence_if_reading(self.distances)
        return scores.replacing(self.distances, self.keys)


@dataclass(eq=False, kw_only=True)
class GatherByDistance(Gather):
    """A `Gather` from a table as in `DotByDistance`, for all pairs along `queries`. Attention looks through it."""

    queries: Dim
