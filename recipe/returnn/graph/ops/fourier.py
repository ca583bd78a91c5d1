"""The Fourier transform."""

from dataclasses import dataclass

from recipe.returnn.dims import Dim
from recipe.returnn.graph.core import Op
from recipe.returnn.graph.ops.contractions import require_float
from recipe.returnn.graph.types import TensorType


@dataclass(eq=False)
class Rfft(Op):
    """The spectrum of the static dim `samples`, padded with zeros to `size`. The feature dim is then `bins`."""

    samples: Dim
    bins: Dim
    size: int

    def infer(self, x: TensorType) -> TensorType:
        require_float(x)
        return TensorType((*x.replacing(self.samples).dims, self.bins), "complex64")
