"""A dim whose lengths are computed."""

from dataclasses import dataclass

from recipe.returnn.dims import Dim
from recipe.returnn.graph.core import Op
from recipe.returnn.graph.types import TensorType


@dataclass(eq=False)
class RangeUpTo(Op):
    """0, 1, 2, ... below each sequence's count, which makes the dim `out`."""

    out: Dim
    stepwise = True

    def infer(self, counts: TensorType) -> TensorType:
        return TensorType((*counts.dims, self.out), "int32")

    def defines(self) -> tuple[Dim, ...]:
        return (self.out,)
