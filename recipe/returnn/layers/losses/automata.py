"""The full-sum loss of an HMM, whose target is an automaton for each sequence."""

from dataclasses import replace
from typing import Any, Literal

from recipe.base.errors import NetworkError
from recipe.base.options import NonNegative, Positive
from recipe.returnn.dims import Dim
from recipe.returnn.graph import functions as F
from recipe.returnn.graph.core import Tensor
from recipe.returnn.graph.ops.automata import FIELDS, FullSum
from recipe.returnn.graph.ops.contractions import Softmax
from recipe.returnn.layers.losses.framewise import frame_errors
from recipe.returnn.netdict.axes import feature_of
from recipe.returnn.netdict.layer import Layer
from recipe.returnn.netdict.losses import Loss, Prediction, total
from recipe.returnn.netdict.registry import loss_class

SPRINT_AUTOMATA = "sprint_automata"  # the input that recipe.compat adds to a config for `sprint_opts`


def path_dims(scores: Tensor, automaton: Tensor) -> tuple[Dim, Dim, Dim, Dim]:
    """The dims that an op on paths names: frames, classes, arcs and fields."""
    if len(scores.type.dynamic_dims) != 1 or not scores.type.is_float:
        raise NetworkError(f"needs scores with one time dim, unlike {scores.type}")
    fields = automaton.type.feature
    arcs = [dim for dim in automaton.dims if dim != fields and dim not in automaton.type.batch_dims]
    if len(arcs) != 1 or fields is None or fields.size != len(FIELDS) or not automaton.type.is_float:
        raise NetworkError(f"an automaton is a sequence of arcs with {', '.join(FIELDS)}, unlike {automaton.type}")
    (frames,), classes = scores.type.dynamic_dims, feature_of(scores.type)
    if frames == arcs[0] or classes == fields:
        raise NetworkError(
            f"the scores {scores.type} and the automaton {automaton.type} must not share a dim. "
            "Give the automaton a time dim of its own, and the scores an 'n_out'."
        )
    return frames, classes, arcs[0], fields


def with_scaled_arcs(automaton: Tensor, fields: Dim, scale: float) -> Tensor:
    """The automaton with its arcs' scores multiplied by `scale`."""
    factors = [scale if name == "score" else 1.0 for name in FIELDS]
    return automaton if scale == 1 else F.mul(automaton, F.constant(factors, dims=[fields]))


@loss_class("full_sum", on_logits=True)
def full_sum(
    prediction: Prediction,
    target: Tensor,
    *,
    input_type: Literal["prob", "logits"] = "prob",
    am_scale: Positive = 1.0,
    transition_scale: NonNegative = 1.0,
    prior_scale: NonNegative = 0.0,
) -> Loss:
    """The sum over all paths through an HMM. The target is its automaton, and the layer needs an `n_out`.

    A frame's score is `am_scale * log(posterior) - prior_scale * log(prior)`. The prior is the mean of the sequence's
    own posteriors, without a gradient. It keeps silence from taking all the frames that it can.
    """
    x = prediction.values.tensor
    frames, classes, arcs, fields = path_dims(x, target)
    log_probs = Softmax(classes, log=True)(x) if prediction.is_logits or input_type == "logits" else F.safe_log(x)
    scores = F.mul(log_probs, am_scale)
    if prior_scale:
        prior = F.reduce("mean", F.apply("exp", F.apply("stop_gradient", log_probs)), frames)
        scores = F.sub(scores, F.mul(F.safe_log(prior), prior_scale))
    automaton = with_scaled_arcs(target, fields, transition_scale)
    losses, feasible, _ = FullSum(frames, classes, arcs, fields).outputs(scores, automaton)
    return Loss(total(losses), None, total(F.length(frames, x)), total(F.negation(feasible)))


def sprint_automata(layer: Layer) -> Tensor:
    """The automata that `sprint_opts` describe."""
    if SPRINT_AUTOMATA not in layer.builder.inputs:
        raise NetworkError("'sprint_opts' work only in a config, whose datasets then supply the automata")
    return layer.builder.inputs[SPRINT_AUTOMATA]


@loss_class("fast_bw", needs_target=False, on_logits=True)
def fast_bw(
    prediction: Prediction, target: Tensor | None, *, sprint_opts: dict[str, Any], tdp_scale: NonNegative = 1.0
) -> Loss:
    """The loss `full_sum` on the automata from the Bliss corpus and lexicon in RASR's settings, with monophone tying.

    The error is that of the frames, if there is a target.
    """
    loss = full_sum(prediction, sprint_automata(prediction.layer), transition_scale=tdp_scale)
    return loss if target is None else replace(loss, error=frame_errors(prediction.values.tensor, target))
