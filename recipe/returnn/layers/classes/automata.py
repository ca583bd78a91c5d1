"""Layers over the paths through an automaton, such as the HMM of a transcript."""

from recipe.returnn.graph import functions as F
from recipe.returnn.graph.core import Tensor
from recipe.returnn.graph.ops.automata import FIELDS, BestPath, FullSum
from recipe.returnn.graph.types import TensorType
from recipe.returnn.layers.losses.automata import path_dims
from recipe.returnn.netdict.layer import Layer
from recipe.returnn.netdict.outputs import Output
from recipe.returnn.netdict.registry import layer_class


@layer_class("full_sum_loss", sources="one")
def full_sum_loss(layer: Layer, *, automaton: Tensor) -> Output:
    """Minus the logarithm of the sum over all paths through each sequence's automaton, or zero if it has no path.

    The source has the frames' log scores, which are taken as they are. `LAYER/posteriors` is the soft alignment.
    """
    scores = layer.sources[0]
    losses, _, posteriors = FullSum(*path_dims(scores, automaton)).outputs(scores, automaton)
    return Output(losses, {"posteriors": posteriors})


@layer_class("best_path", sources="one")
def best_path(layer: Layer, *, automaton: Tensor) -> Output:
    """Forced alignment by Viterbi: each frame's label on the best path through the sequence's automaton.

    The source has the frames' log scores. `LAYER/arcs` has the path's arcs, and `LAYER/scores` its score, without a
    gradient. If there is no path, the labels are 0, the arcs -1 and the score -1e30.
    """
    scores = layer.sources[0]
    _, classes, arcs, fields = dims = path_dims(scores, automaton)
    path, score = BestPath(*dims).outputs(scores, automaton)
    labels = F.take(F.take(automaton, fields, FIELDS.index("label")), arcs, path)
    return Output(F.retype(labels, TensorType((), "int32", classes)), {"arcs": path, "scores": score})
