"""Choosing labels, and picking the best hypothesis."""

from typing import Literal

from recipe.returnn.dims import BeamDim
from recipe.returnn.errors import NetworkError
from recipe.returnn.graph import functions as F
from recipe.returnn.graph.core import Tensor
from recipe.returnn.graph.ops.contractions import Softmax
from recipe.returnn.graph.ops.loops import Choice
from recipe.returnn.graph.ops.shape import Gather, Truncate
from recipe.returnn.layers.axes import feature_of
from recipe.returnn.layers.layer import Layer
from recipe.returnn.layers.options import Positive
from recipe.returnn.layers.registry import layer_class
from recipe.returnn.layers.spec import TARGET


@layer_class("choice", sources="apart", foresight="options")
def choice(
    layer: Layer,
    *,
    beam_size: Positive,
    input_type: Literal["prob", "log_prob", "logits"] = "prob",
    search: bool | None = None,
    length_normalization: bool = True,
    length_normalization_exponent: float = 1.0,
    prob_scale: float = 1.0,
    base_beam_score_scale: float = 1.0,
    cheating: Literal[False] = False,
) -> Tensor:
    """In a search, the label that each hypothesis of the beam goes on with. Otherwise, the target's label.

    `search` overrides the network's mode. An ended hypothesis is compared by its score per label, unless
    `length_normalization` is off.
    """
    if not (layer.builder.plan.settings.search if search is None else search):
        return layer.reads[TARGET].tensor
    loop = layer.require_loop()
    if len(layer.spec.sources) != 1 or len(layer.spec.loops()) > 1 or layer.spec.scope.guards:
        raise NetworkError("a search needs one source, and no mask, condition or second loop around it")
    (x,) = layer.sources
    classes = feature_of(x.type)
    if len(x.dims) - len(x.type.batch_dims) != 1 or x.type.beam is not None:
        raise NetworkError(f"needs one score for each label and no beam from an earlier search, but gets {x.type}")
    labels = layer.target_type.sparse_dim if layer.target_type else None
    if labels is not None and labels.size != classes.size:
        raise NetworkError(f"the scores {x.type} do not have the {labels.size} classes of the target")
    if input_type != "log_prob":
        x = F.safe_log(x) if input_type == "prob" else Softmax(classes, log=True)(x)
    exponent = length_normalization_exponent if length_normalization else 0
    op = Choice(loop.id, classes, BeamDim(beam_size, f"{layer.path}:beam"), exponent, base_beam_score_scale)
    chosen = op(x if prob_scale == 1 else F.mul(x, prob_scale))
    return chosen if labels is None else F.retype(chosen, layer.target_type or chosen.type)


@layer_class("decide", sources="apart")
def decide(layer: Layer, *, length_normalization: bool = False) -> Tensor:
    """The best hypothesis: with `length_normalization`, by its score per label. Without a beam, the source."""
    x = layer.sources[0]
    if (beam := x.type.beam) is None:
        return x
    scores, time = layer.builder.scores[beam], x.type.time
    if length_normalization:
        scores = F.div(scores, F.apply("maximum", F.length(layer.axis(x, "T"), x), 1))
    best = F.reduce("argmax", scores, beam)
    pick = Gather(beam, in_range=True)
    # The lengths of a dim that the search made, or that was made from its results, differ between hypotheses.
    if time is None or all(carrier.type.beam is None for carrier in layer.builder.lengths.carriers([time])):
        return pick(x, best)
    return Truncate(time, layer.dim("time", None))(pick(x, best), pick(F.length(time, x), best))
