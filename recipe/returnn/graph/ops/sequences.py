"""Costly primitives over whole sequences."""

from dataclasses import dataclass
from typing import Literal

from recipe.returnn.dims import Dim, batch_dim
from recipe.returnn.graph.core import Op
from recipe.returnn.graph.ops.contractions import Dot, require_float
from recipe.returnn.graph.types import TensorType, union


@dataclass(eq=False)
class Lstm(Op):
    """From projected inputs, recurrent weights and the states `h` and `c` to the new `h` and `c`.

    It runs along `axis`, or takes a single step if that is None. `order` is that of the gates, with `j`
    for the cell's input.
    """

    gates: Dim
    hidden: Dim
    order: Literal["jifo", "ijfo"]
    axis: Dim | None = None

    def infer(self, x: TensorType, weights: TensorType, h: TensorType, c: TensorType) -> tuple[TensorType, ...]:
        require_float(x, h, c)
        weights.require(self.hidden, self.gates)
        state = TensorType(union([x.replacing(self.gates, self.hidden).dims, h.dims, c.dims]))
        return state, state


@dataclass(eq=False)
class Ctc(Op):
    """From logits and labels to each sequence's loss, and whether it has an alignment at all.

    The blank is the last class. Without an alignment, loss and gradient are zero.
    """

    frames: Dim
    classes: Dim
    positions: Dim

    def infer(self, logits: TensorType, labels: TensorType) -> tuple[TensorType, ...]:
        require_float(logits)
        dims = _sequences(logits, labels, self.frames, self.classes, self.positions)
        return TensorType(dims), TensorType(dims, "bool")


@dataclass(eq=False)
class CtcPosteriors(Op):
    """From the inputs of `Ctc` to each frame's distribution over the classes, given the labels. It has no gradient.

    Without an alignment it is the softmax of the logits.
    """

    frames: Dim
    classes: Dim
    positions: Dim

    def infer(self, logits: TensorType, labels: TensorType) -> TensorType:
        require_float(logits)
        dims = _sequences(logits, labels, self.frames, self.classes, self.positions)
        return TensorType(union([logits.dims, dims]))


@dataclass(eq=False)
class Transducer(Op):
    """Like `Ctc`, from the log-probabilities of the blank and of the next label, which lie along `ways`.

    They depend on the frame and on how many labels are out, which `contexts` counts from 0. If `monotonic`, a label
    takes up a frame as the blank does. Otherwise only the blank moves on in time.
    """

    frames: Dim
    contexts: Dim
    ways: Dim
    positions: Dim
    monotonic: bool

    def infer(self, scores: TensorType, labels: TensorType) -> tuple[TensorType, ...]:
        require_float(scores)
        dims = _sequences(scores, labels, self.frames, self.contexts, self.ways, self.positions)
        return TensorType(dims), TensorType(dims, "bool")


@dataclass(eq=False)
class LogScan(Op):
    """`y[t] = logaddexp(y[t - 1], entering[t]) + staying[t]` along `dim`: the paths through one looping state."""

    dim: Dim

    def infer(self, entering: TensorType, staying: TensorType) -> TensorType:
        require_float(entering, staying)
        entering.require(self.dim)
        return TensorType(union([entering.dims, staying.dims])).per_sequence_if_reading(self.dim)


@dataclass(eq=False)
class LogDot(Op):
    """`log(sum(exp(a + b)))` over `dim`, at the cost of a matmul."""

    dim: Dim

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        return Dot((self.dim,)).infer(a, b)


@dataclass(eq=False)
class EditDistance(Op):
    """The Levenshtein distance between two label sequences."""

    first: Dim
    second: Dim

    def infer(self, first: TensorType, second: TensorType) -> TensorType:
        return TensorType(_sequences(first, second, self.first, self.second))


def _sequences(a: TensorType, b: TensorType, *read: Dim) -> tuple[Dim, ...]:
    return tuple(dim for dim in union([a.dims, b.dims, (batch_dim,)]) if dim not in read)
