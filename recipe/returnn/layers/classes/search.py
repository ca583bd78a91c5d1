"""Choosing labels, and picking the best hypothesis."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal

from recipe.base.errors import NetworkError
from recipe.base.options import Count
from recipe.returnn.dims import BeamDim, Dim, batch_dim
from recipe.returnn.graph import functions as F
from recipe.returnn.graph.core import Tensor
from recipe.returnn.graph.ops.contractions import Softmax
from recipe.returnn.graph.ops.loops import Choice
from recipe.returnn.graph.ops.shape import Gather, Slice, Truncate
from recipe.returnn.graph.ops.sources import Source
from recipe.returnn.graph.types import TensorType
from recipe.returnn.netdict.axes import feature_of
from recipe.returnn.netdict.layer import Layer
from recipe.returnn.netdict.registry import layer_class
from recipe.returnn.netdict.spec import TARGET

Cheating = bool | Literal["exclusive"] | None

_NOT_IN_A_SEARCH = {
    "cheating": "",
    "keep_beams": "",
    "random_sample_scale": "",
    "custom_score_combine": " To sum alignments of the same labels, use 'merge'.",
}


def search_errors(options: Mapping[str, Any], search: bool) -> Iterator[str]:
    for option, hint in _NOT_IN_A_SEARCH.items() if options.get("search", search) else ():
        if options.get(option):
            yield f"option {option!r} is not supported in a search.{hint}"


@layer_class("choice", sources="apart", type_from="options", check=search_errors, chooses_labels=True)
def choice(
    layer: Layer,
    *,
    beam_size: Count,
    input_type: Literal["prob", "log_prob", "logits", "regression"] = "prob",
    search: bool | None = None,
    length_normalization: bool | None = None,
    length_normalization_exponent: float = 1.0,
    prob_scale: float = 1.0,
    base_beam_score_scale: float = 1.0,
    merge: Literal["transducer", "ctc"] | None = None,
    cheating: Cheating = False,
    keep_beams: bool = False,
    random_sample_scale: float = 0.0,
    custom_score_combine: Callable[..., Any] | None = None,
    explicit_search_sources: Sequence[str] | None = None,
) -> Tensor:
    """In a search, the next label of each hypothesis of the beam. Otherwise, the target's label (teacher forcing).

    `search` overrides the network's mode. Ended hypotheses are compared by their score per label, unless
    `length_normalization` is off. With `input_type` `regression`, a search feeds back the source itself.

    `merge` is for a time-synchronous search, in which the loop runs along frames and the last class is the blank.
    Alignments of the same labels are summed before pruning, so the loop's state must depend on those labels alone. The
    result is the new label, or the blank where there is none, as for a repeat under `ctc`. A second source gives a
    score for appending each label, such as a language model's.

    `cheating`, `keep_beams`, `random_sample_scale` and `custom_score_combine` have no effect in training, and are
    refused in a search. `explicit_search_sources` only names layers for `custom_score_combine`.
    """
    if not (layer.searches if search is None else search):
        if merge:
            raise NetworkError("'merge' works only in a search")
        return layer.reads[TARGET].tensor
    if input_type == "regression":
        if beam_size != 1:
            raise NetworkError("with input_type 'regression' the beam_size must be 1")
        return layer.input
    loop = layer.require_loop()
    if len(layer.spec.sources) not in (1, 2 if merge else 1) or len(layer.spec.loops()) > 1 or layer.spec.scope.guards:
        raise NetworkError("a search needs one source, and no mask, condition or second loop around it")
    if merge and length_normalization:
        raise NetworkError("with 'merge' all hypotheses have the same number of steps, so drop 'length_normalization'")
    result = _label_type(layer, with_blank=merge is not None)
    if result is not None and layer.provisional:
        return Source(result)()
    x, *label_scores = layer.sources
    classes = _scored_dim(x)
    if result is not None and result.sparse_dim is not None and result.sparse_dim.size != classes.size:
        blank = " and the blank" if merge else ""
        raise NetworkError(f"the scores {x.type} do not have the {result.sparse_dim.size} classes of the target{blank}")
    if input_type != "log_prob":
        x = F.safe_log(x) if input_type == "prob" else Softmax(classes, log=True)(x)
    exponent = 0 if merge or length_normalization is False else length_normalization_exponent
    op = Choice(loop.id, classes, BeamDim(beam_size, f"{layer.path}:beam"), exponent, base_beam_score_scale, merge)
    chosen = op(x if prob_scale == 1 else F.mul(x, prob_scale), *(_with_blank(y, classes) for y in label_scores))
    return chosen if result is None else F.retype(chosen, result)


def _label_type(layer: Layer, with_blank: bool) -> TensorType | None:
    """The type of a choice, if its options say it. A loop needs it before the scores exist."""
    target = layer.target_type
    if layer.common.out_dim is not None:
        return TensorType((batch_dim,), "int32", layer.common.out_dim)
    if target is None or target.sparse_dim is None:
        return None
    return TensorType((batch_dim,), target.dtype, target.sparse_dim + 1 if with_blank else target.sparse_dim)


def _scored_dim(x: Tensor) -> Dim:
    classes = feature_of(x.type)
    if len(x.dims) - len(x.type.batch_dims) != 1 or x.type.beam is not None:
        raise NetworkError(f"needs one score for each label and no beam from an earlier search, but gets {x.type}")
    return classes


def _with_blank(label_scores: Tensor, classes: Dim) -> Tensor:
    labels = _scored_dim(label_scores)
    if (labels + 1).size != classes.size:
        raise NetworkError(f"the second source must score the classes {classes} but the blank, not {label_scores.type}")
    return Slice(labels, classes)(label_scores)


@layer_class("decide", sources="one")
def decide(layer: Layer, *, length_normalization: bool = False) -> Tensor:
    """The best hypothesis: with `length_normalization`, by its score per label. Without a beam, the source."""
    x = layer.sources[0]
    if (beam := x.type.beam) is None:
        return x
    scores = layer.beam_scores(x)
    if length_normalization:
        scores = F.div(scores, F.apply("maximum", F.length(layer.axis(x, "T"), x), 1))
    best = F.reduce("argmax", scores, beam)
    pick = Gather(beam, in_range=True)
    result = pick(x, best)
    # The lengths of a dim that the search made, or that was made from its results, differ between hypotheses.
    for number, dim in enumerate(x.type.dynamic_dims):
        if any(carrier.type.beam is not None for carrier in layer.carriers([dim])):
            result = Truncate(dim, layer.dim(f"time{number or ''}", None))(result, pick(F.length(dim, x), best))
    return result


@layer_class("choice_get_beam_scores", sources="one")
def choice_get_beam_scores(layer: Layer) -> Tensor:
    """The score of each hypothesis of a finished search."""
    return layer.beam_scores(layer.sources[0])
