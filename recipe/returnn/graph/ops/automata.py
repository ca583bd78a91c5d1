"""Primitives over the paths through an automaton, such as the HMM of a transcript.

An automaton is a sequence of arcs, each with the four `FIELDS`. A path takes one arc in each frame, from the state
`START` to the state `END`. Its score is the sum of its arcs' scores and of the frames' scores for their labels.
States are numbered below the number of arcs plus two, so that every shape follows from those of the inputs.
"""

from dataclasses import dataclass

from recipe.returnn.dims import Dim, batch_dim
from recipe.returnn.graph.core import Op
from recipe.returnn.graph.ops.contractions import require_float
from recipe.returnn.graph.types import TensorType, union

FIELDS = ("source", "target", "label", "score")
START, END = 0, 1


@dataclass(eq=False)
class PathsOp(Op):
    """An op on scores along `frames` and `classes`, and automata along `arcs` and `fields`."""

    frames: Dim
    classes: Dim
    arcs: Dim
    fields: Dim

    def sequences(self, scores: TensorType, automata: TensorType) -> tuple[Dim, ...]:
        """The dims along which there are separate problems."""
        require_float(scores, automata)
        read = self.frames, self.classes, self.arcs, self.fields
        return tuple(dim for dim in union([scores.dims, automata.dims, (batch_dim,)]) if dim not in read)


@dataclass(eq=False)
class FullSum(PathsOp):
    """Minus the logarithm of the sum over all paths, whether there is a path, and the frames' posteriors of labels.

    The posteriors have no gradient. Without a path they are zero, as are the loss and its gradient.
    """

    def infer(self, scores: TensorType, automata: TensorType) -> tuple[TensorType, ...]:
        dims = self.sequences(scores, automata)
        return TensorType(dims), TensorType(dims, "bool"), TensorType(union([scores.dims, dims]))


@dataclass(eq=False)
class BestPath(PathsOp):
    """The arc of each frame on the best path, and that path's score. Without a path they are -1 and `LOG_ZERO`."""

    def infer(self, scores: TensorType, automata: TensorType) -> tuple[TensorType, ...]:
        dims = self.sequences(scores, automata)
        return TensorType(union([scores.replacing(self.classes).dims, dims]), "int32"), TensorType(dims)
