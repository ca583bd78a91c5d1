"""Choosing labels, reading the beam, and picking the best hypothesis."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, reduce
from math import prod
from typing import Any, Literal

from recipe.base.errors import NetworkError
from recipe.base.options import Count
from recipe.returnn.dims import BeamDim, Dim, batch_dim
from recipe.returnn.graph import functions as F
from recipe.returnn.graph.core import Tensor
from recipe.returnn.graph.ops.contractions import Softmax
from recipe.returnn.graph.ops.loops import BeamRead, Choice, CombineScores
from recipe.returnn.graph.ops.shape import Gather, Reshape, Slice, Truncate
from recipe.returnn.graph.ops.sources import RangeUpTo, Source
from recipe.returnn.graph.pruning import best_labels
from recipe.returnn.graph.types import TensorType
from recipe.returnn.netdict.axes import feature_of
from recipe.returnn.netdict.layer import Layer
from recipe.returnn.netdict.outputs import Output
from recipe.returnn.netdict.registry import layer_class
from recipe.returnn.netdict.spec import TARGET

Cheating = bool | Literal["exclusive"] | None

# By option of a choice, those that it cannot be combined with in a search.
_EXCLUSIONS = {
    "merge": {"cheating", "keep_beams", "custom_score_combine", "further_targets"},
    "scorer": {"cheating", "keep_beams", "further_targets"},
    "cheating": {"keep_beams", "further_targets"},
    "custom_score_combine": {"prob_scale", "base_beam_score_scale"},
}


def _respelled(given: Mapping[str, Any]) -> Mapping[str, Any]:
    """RETURNN's `explicit_search_source`, and its list as the `target`."""
    given = dict(given)
    if "explicit_search_source" in given and "explicit_search_sources" not in given:
        name = given.pop("explicit_search_source")
        given["explicit_search_sources"] = name and [name]
    if isinstance(targets := given.get("target"), list | tuple) and targets:
        given |= {"target": targets[0], "further_targets": targets[1:]}
    return given


def _search_errors(options: Mapping[str, Any], search: bool) -> Iterator[str]:
    if not (search if options.get("search") is None else options["search"]):
        return
    if options.get("random_sample_scale"):
        yield "option 'random_sample_scale' is not supported in a search"
    used = {name for name, value in options.items() if value != 1.0 if name.endswith("_scale")}
    used |= {name for name, value in options.items() if value and not name.endswith("_scale")}
    for option, others in _EXCLUSIONS.items():
        for other in sorted(used & others) if option in used else ():
            yield f"in a search, {option!r} cannot be combined with {other!r}"


@layer_class(
    "choice", sources="apart", type_from="options", rewrite=_respelled, check=_search_errors, chooses_labels=True
)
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
    explicit_search_sources: Sequence[str] | Mapping[str, str] | None = None,
    further_targets: Sequence[str] = (),
    source_beam_sizes: Sequence[Count] | None = None,
    scorer: Callable[..., Any] | None = None,
    scorer_scales: Sequence[Tensor] = (),
) -> Output:
    """In a search, the next label of each hypothesis of the beam. Otherwise, the target's label (teacher forcing).

    `search` overrides the network's mode. Ended hypotheses are compared by their score per label, unless
    `length_normalization` is off. With `input_type` `regression`, a search feeds back the source itself. The source's
    one axis may be dynamic, to choose a position.

    `merge` is for a time-synchronous search, in which the loop runs along frames and the last class is the blank.
    Alignments of the same labels are summed before pruning, so the loop's state must depend on those labels alone. The
    result is the new label, or the blank where there is none, as for a repeat under `ctc`. A second source gives a
    score for appending each label, such as a language model's.

    Without `merge`, several sources choose several labels at once, which are `LAYER/out_0`, `LAYER/out_1` and so on.
    Each source is first pruned to its entry of `source_beam_sizes`. `target` is then a list, whose later entries may
    also stand in `further_targets`.

    `cheating`, `keep_beams`, and `custom_score_combine` with `explicit_search_sources` [change how a search
    prunes](loops.md#other-ways-to-prune). `scorer` and `scorer_scales` [add scores from plain
    Python](loops.md#scores-from-python). `random_sample_scale` is refused in a search. Outside one, none of these has
    an effect.
    """
    if not (layer.searches if search is None else search):
        if merge:
            raise NetworkError("'merge' works only in a search")
        return _labels([layer.reads[key].tensor for key in (TARGET, *(f"data:{key}" for key in further_targets))])
    if input_type == "regression":
        if beam_size != 1:
            raise NetworkError("with input_type 'regression' the beam_size must be 1")
        return Output(layer.input)
    loop = layer.require_loop()
    if len(layer.spec.loops()) > 1 or layer.spec.scope.guards:
        raise NetworkError("a search can have no mask, condition or second loop around it")
    types = _label_types(layer, further_targets, with_blank=merge is not None)
    if merge and length_normalization:
        raise NetworkError("with 'merge' all hypotheses have the same number of steps, so drop 'length_normalization'")
    if layer.provisional and None not in types:
        return _labels([Source(each)() for each in filter(None, types)])
    sources = layer.sources
    scores = [_log_probs(x, input_type, each, merge is not None) for x, each in zip(sources, types, strict=False)]
    product = _Product(layer, scores, source_beam_sizes or [beam_size] * len(scores)) if scores[1:] else None
    x = product.scores if product else scores[0]
    classes = _scored_dim(x)

    exponent = 0 if merge or length_normalization is False else length_normalization_exponent
    op = Choice(loop.id, classes, BeamDim(beam_size, f"{layer.path}:beam"), exponent, base_beam_score_scale, merge)
    op.keep_beams, op.cheating = keep_beams, cheating or False
    others = [_with_blank(y, classes) for y in sources[1:]] if merge else []
    if cheating:
        others.append(_target_label(layer))
    if custom_score_combine and not layer.provisional:
        named = explicit_search_sources or ()
        op.combine = CombineScores(custom_score_combine, classes, list(named) if isinstance(named, Mapping) else None)
        others += [layer.reads[name].tensor for name in (named.values() if isinstance(named, Mapping) else named)]
    if scorer_scales and (scorer is None or any(y.dims or y.node.loop is not None for y in scorer_scales)):
        raise NetworkError("'scorer_scales' must be scalars from outside the loop, and need a 'scorer'")
    if scorer is not None:
        if classes.is_dynamic:
            raise NetworkError(f"a 'scorer' scores labels, and not the positions along {classes}")
        op.scorer, op.scorer_scales = cache(lambda: scorer()), len(scorer_scales)
        others += scorer_scales
    chosen = op(x if prob_scale == 1 else F.mul(x, prob_scale), *others)
    labels = product.labels(chosen) if product else [chosen]
    return _labels([F.retype(x, each) if each else x for x, each in zip(labels, types, strict=False)])


def _labels(labels: Sequence[Tensor]) -> Output:
    return Output(labels[0], {f"out_{index}": x for index, x in enumerate(labels)})


class _Product:
    """All combinations of the best labels of several sources, as the classes of one choice.

    Attributes:
        scores: The sum of each combination's log-probabilities.
    """

    def __init__(self, layer: Layer, log_probs: Sequence[Tensor], counts: Sequence[int]) -> None:
        if len(counts) != len(log_probs):
            raise NetworkError(f"'source_beam_sizes' needs one size for each of the {len(log_probs)} sources")
        classes = [feature_of(x.type) for x in log_probs]
        counts = [min(count, dim.fixed_size) for count, dim in zip(counts, classes, strict=True)]
        self._dims = tuple(layer.dim(f"best{index}", count) for index, count in enumerate(counts))
        self._all = layer.dim("combinations", prod(counts))
        scores, self._labels = zip(*map(best_labels, log_probs, classes, self._dims), strict=True)
        self.scores = Reshape(self._dims, (self._all,))(reduce(F.add, scores))

    def labels(self, combination: Tensor) -> list[Tensor]:
        """Each source's label in that combination."""
        labels = (Reshape(self._dims, (self._all,))(F.broadcast(x, self._dims)) for x in self._labels)
        return [Gather(self._all, in_range=True)(x, combination) for x in labels]


def _label_types(layer: Layer, further_targets: Sequence[str], with_blank: bool) -> list[TensorType | None]:
    """The type of each label that a choice gives, if its options say it. A loop needs them before the scores exist."""
    count, plan = len(layer.spec.sources), layer.builder.plan
    if with_blank and count not in (1, 2):
        raise NetworkError("with 'merge' it takes one source, or two with the scores for appending a label")
    if not with_blank and count != 1 + len(further_targets):
        raise NetworkError(f"a search needs one source for each target, here {1 + len(further_targets)}, not {count}")
    types: list[TensorType | None] = []
    for key in further_targets:
        plan.names.input(key)
    for target in (layer.target_type, *map(plan.inputs.get, further_targets)):
        if target is None or target.sparse_dim is None:
            types.append(None)
        else:
            types.append(
                TensorType((batch_dim,), target.dtype, target.sparse_dim + 1 if with_blank else target.sparse_dim)
            )
    if layer.common.out_dim is not None:
        types[0] = TensorType((batch_dim,), "int32", layer.common.out_dim)
    return types


def _log_probs(x: Tensor, input_type: str, label: TensorType | None, with_blank: bool) -> Tensor:
    classes = _scored_dim(x)
    if label is not None and label.sparse_dim is not None and label.sparse_dim.size != classes.size:
        blank = " and the blank" if with_blank else ""
        raise NetworkError(f"the scores {x.type} do not have the {label.sparse_dim.size} classes of the target{blank}")
    if input_type == "log_prob":
        return x
    return F.safe_log(x) if input_type == "prob" else Softmax(classes, log=True)(x)


def _target_label(layer: Layer) -> Tensor:
    target = layer.reads[TARGET].tensor
    if target.dims != (batch_dim,) or "int" not in target.type.dtype:
        raise NetworkError(f"with 'cheating', its target must be one label for each sequence, not {target.type}")
    return target


def _scored_dim(x: Tensor) -> Dim:
    classes = x.type.time if x.type.time and not x.type.static_dims and x.type.is_float else feature_of(x.type)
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
    for dim in _dims_by_hypothesis(layer, x):
        time = layer.dim(f"time{x.type.dynamic_dims.index(dim) or ''}", None)
        result = Truncate(dim, time)(result, pick(F.length(dim, x), best))
    return result


@layer_class("choice_get_beam_scores", sources="one")
def choice_get_beam_scores(layer: Layer) -> Tensor:
    """The score of each hypothesis of a finished search, or in a search after the last choice that the source reads."""
    x = layer.sources[0]
    return BeamRead(layer.require_loop().id, "scores")(x) if _in_search(layer) else layer.beam_scores(x)


@layer_class("choice_get_src_beams", sources="one")
def choice_get_src_beams(layer: Layer) -> Tensor:
    """In a search: the place of each hypothesis's parent in the beam, at the last choice that the source reads."""
    if not _in_search(layer):
        raise NetworkError("works only in a loop that searches")
    return BeamRead(layer.require_loop().id, "parents")(layer.sources[0])


@layer_class("decide_keep_beam", sources="one")
def decide_keep_beam(layer: Layer) -> Tensor:
    """In a search: the source in the order of each step's own beam, to inspect the search. Elsewhere, the source.

    The steps are not traced back from the final hypotheses, so the result has no scores, and is as long as the longest
    of those. No other layer of the loop can read it.
    """
    x = layer.sources[0]
    return BeamRead(layer.require_loop().id, "raw")(x) if _in_search(layer) else x


def _in_search(layer: Layer) -> bool:
    """Whether the layer stands in a loop that searches with a beam."""
    plan, loop = layer.builder.plan, layer.spec.scope.loop
    choices = (spec for spec in plan.blocks[loop] if spec.layer_class.chooses_labels) if loop else ()
    return any(plan.choice_searches(spec) and spec.options.get("input_type") != "regression" for spec in choices)


@layer_class("split_batch_beam", sources="one")
def split_batch_beam(layer: Layer, *, beam_dim: Dim | None = None) -> Tensor:
    """The hypotheses of a finished search along an ordinary static axis, `beam_dim`, which layers can reduce.

    Where their lengths differ, they are padded with zeros to the sequence's longest.
    """
    x = layer.sources[0]
    if (beam := x.type.beam) is None:
        raise NetworkError(f"needs the hypotheses of a finished search, unlike {x.type}")
    for number, dim in enumerate(_dims_by_hypothesis(layer, x)):
        longest = RangeUpTo(layer.dim(f"time{number or ''}", None))(F.reduce("max", F.length(dim, x), beam))
        x = F.take(x, dim, longest)
    return F.rename(x, beam, beam_dim or layer.dim("beam", beam.size))


def _dims_by_hypothesis(layer: Layer, x: Tensor) -> list[Dim]:
    """The dims whose lengths differ between hypotheses: those made by a search or from its results."""
    return [dim for dim in x.type.dynamic_dims if any(carrier.type.beam for carrier in layer.carriers([dim]))]
