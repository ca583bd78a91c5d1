"""Layers that compare or align two sequences."""

from collections.abc import Callable, Sequence
from math import log
from typing import Any, Literal

from recipe.base.errors import NetworkError
from recipe.base.options import Fraction, Natural, NonNegative
from recipe.returnn.dims import Dim, batch_dim
from recipe.returnn.graph import functions as F
from recipe.returnn.graph.core import Tensor
from recipe.returnn.graph.hoisting import Hoisting
from recipe.returnn.graph.ops.automata import FullSum
from recipe.returnn.graph.ops.sequences import Ctc, CtcPosteriors, EditDistance
from recipe.returnn.graph.ops.shape import Slice
from recipe.returnn.graph.recurrence import Recurrence
from recipe.returnn.graph.scores import LOG_ZERO, floored, is_log_zero
from recipe.returnn.graph.types import TensorType
from recipe.returnn.layers.classes.axes import non_batch_axis, zeros_along
from recipe.returnn.layers.losses.automata import path_dims, sprint_automata, with_scaled_arcs
from recipe.returnn.layers.losses.sequences import unnormalized_ctc
from recipe.returnn.netdict.axes import feature_of
from recipe.returnn.netdict.layer import Layer
from recipe.returnn.netdict.options import Axis
from recipe.returnn.netdict.outputs import Output
from recipe.returnn.netdict.registry import layer_class
from recipe.returnn.netdict.spec import TARGET

_FAR = 2**30  # more than any edit distance


@layer_class("edit_distance", sources="none")
def edit_distance(
    layer: Layer, *, a: Tensor, b: Tensor, a_spatial_dim: Axis = "T", b_spatial_dim: Axis = "T"
) -> Tensor:
    """The Levenshtein distance between two sequences of labels."""
    if "int" not in a.type.dtype or "int" not in b.type.dtype:
        raise NetworkError(f"needs two sequences of labels, not {a.type} and {b.type}")
    return F.cast(
        EditDistance(non_batch_axis(layer, a, a_spatial_dim), non_batch_axis(layer, b, b_spatial_dim))(a, b), "int32"
    )


def _whole_target(layer: Layer, key: str | None = None) -> Tensor:
    """All labels of the layer's `target`, or of the input `key`, also in a step of a loop."""
    if key is None and TARGET in layer.reads:
        target = layer.reads[TARGET].tensor
    elif (key := key or layer.common.target) in layer.builder.inputs:
        target = layer.builder.inputs[key]
    else:
        raise NetworkError("needs an input or a layer as its 'target'")
    if target.type.sparse_dim is None or len(target.dims) != len(target.type.batch_dims) + 1 or not target.type.time:
        raise NetworkError(f"its target must be a sequence of labels, not {target.type}")
    return target


def _first_row(layer: Layer, like: TensorType) -> Tensor:
    if not like.dynamic_dims:
        raise NetworkError("its out_dim has one entry for each prefix of the target, and so must be dynamic")
    dim = like.dynamic_dims[-1]
    return layer.broadcast(F.positions(dim, zeros_along(layer, dim)), list(dict.fromkeys((batch_dim, *like.dims))))


@layer_class("edit_distance_table", sources="one", start=_first_row)
def edit_distance_table(layer: Layer, *, blank_idx: Natural | None = None) -> Tensor:
    """In a loop: the edit distances between the source's labels so far and each prefix of the `target`.

    The prefixes begin with the empty one. A label `blank_idx` is skipped.
    """
    label, target = layer.sources[0], _whole_target(layer)
    if "int" not in label.type.dtype or label.dims != label.type.batch_dims:
        raise NetworkError(f"needs one label for each step, not {label.type}")
    if layer.common.size_target is not None:
        raise NetworkError("takes no size_target, since its target gives its size")
    positions = non_batch_axis(layer, target, "T")
    prefixes = positions + 1
    earlier, at = layer.dim("earlier", prefixes), F.positions(prefixes, target)

    def next_row(row: Tensor) -> list[Tensor]:
        differs = F.apply("not_equal", Slice(positions, prefixes, -1, fill=-1)(target), label)
        substituted = F.add(Slice(prefixes, prefixes, -1, fill=_FAR)(row), differs)
        best = F.rename(F.apply("minimum", F.add(row, 1), substituted), prefixes, earlier)
        # From there, each further label of the target is one more error.
        skipped = F.sub(at, F.positions(earlier, best))
        new = F.reduce("min", F.where(F.less(skipped, 0), _FAR, F.add(best, skipped)), earlier)
        return [new if blank_idx is None else F.where(F.equal(label, blank_idx), row, new)]

    (row,) = layer.recur([F.broadcast(at, [batch_dim, prefixes])], next_row)
    return layer.declare_same(row, prefixes, layer.common.out_dim)


@layer_class("optimal_completions", sources="one", type_from="options")
def optimal_completions(layer: Layer, *, blank_idx: Natural | None = None) -> Tensor:
    """For each next label, the least edit distance to the `target` that a hypothesis can still reach.

    The source is `prev:` of an `edit_distance_table`. It serves optimal completion distillation.
    """
    row, target = layer.sources[0], _whole_target(layer)
    positions, labels = non_batch_axis(layer, target, "T"), target.type.sparse_dim
    assert labels is not None
    prefixes = non_batch_axis(layer, row, "T")
    size = labels.fixed_size if blank_idx is None else max(labels.fixed_size, blank_idx + 1)
    classes, least = layer.out_dim(layer.dim("classes", size)), F.reduce("min", row, prefixes)
    label = F.positions(classes, row)
    # A label costs nothing if it follows one of the best prefixes in the target.
    is_best = F.equal(F.take(row, prefixes, F.positions(positions, target)), least)
    is_free = F.reduce("any", F.both(is_best, F.equal(target, label)), positions)
    return F.add(least, F.negation(is_free if blank_idx is None else F.either(is_free, F.equal(label, blank_idx))))


@layer_class("fast_bw")
def fast_bw(
    layer: Layer,
    *,
    align_target: Literal["ctc", "sprint"],
    align_target_key: str | None = None,
    sprint_opts: dict[str, Any] | None = None,
    input_type: Literal["prob", "log_prob"] = "log_prob",
    am_scale: float = 1.0,
    tdp_scale: NonNegative = 1.0,
    min_prob: Fraction = 0.0,
) -> Output:
    """The soft alignment by Baum-Welch, without a gradient.

    With "ctc" it is that with the `target`, and the blank is the last class. With "sprint" it is that with the HMM from
    the Bliss corpus and lexicon in `sprint_opts`, whose transitions' scores are multiplied by `tdp_scale`.
    `LAYER/loss` is minus the logarithm of the sum over all paths, for the loss `via_layer`. The scores are at least
    `min_prob`, and are then raised to the power `am_scale`.
    """
    x = layer.input
    scores = F.apply("stop_gradient", F.safe_log(x) if input_type == "prob" else x)
    scores = F.mul(F.apply("maximum", scores, log(min_prob)) if min_prob else scores, am_scale)
    if align_target == "sprint":
        if sprint_opts is None or align_target_key is not None:
            raise NetworkError("align_target 'sprint' needs 'sprint_opts', and takes no 'align_target_key'")
        op = FullSum(*path_dims(x, automata := sprint_automata(layer)))
        losses, _, posteriors = op.outputs(scores, with_scaled_arcs(automata, op.fields, tdp_scale))
        return Output(posteriors, {"loss": losses})
    if sprint_opts is not None or tdp_scale != 1:
        raise NetworkError("'sprint_opts' and 'tdp_scale' are for align_target 'sprint'")
    target = _whole_target(layer, align_target_key)
    dims = non_batch_axis(layer, x, "T"), feature_of(x.type), non_batch_axis(layer, target, "T")
    assert target.type.sparse_dim is not None
    if dims[1].size != (target.type.sparse_dim + 1).size:
        raise NetworkError(f"the scores {x.type} must have the blank and the classes of {target.type}")
    return Output(CtcPosteriors(*dims)(scores, target), {"loss": unnormalized_ctc(scores, target, *dims)[0]})


@layer_class("ctc_loss", sources="none")
def ctc_loss(
    layer: Layer,
    *,
    logits: Tensor,
    targets: Tensor,
    logits_normalized: bool = False,
    blank_index: int = -1,
    max_approx: Literal[False] = False,
    label_loop: Literal[True] = True,
) -> Tensor:
    """Each sequence's CTC loss, or zero if it has too few frames for its targets.

    With `logits_normalized`, the scores are taken as log-probabilities as they are.
    """
    frames, positions = non_batch_axis(layer, logits, "T"), non_batch_axis(layer, targets, "T")
    classes, labels = feature_of(logits.type), targets.type.sparse_dim
    size = classes.fixed_size
    if labels is None or labels.size not in (size, size - 1) or not -size <= blank_index < size:
        raise NetworkError(f"the logits {logits.type} must have the blank and the classes of {targets.type}")
    if (blank := blank_index % size) != size - 1:  # the primitive has the blank last
        logits = F.take(logits, classes, F.constant([*range(blank), *range(blank + 1, size), blank], dims=[classes]))
        targets = F.sub(targets, F.less(blank, targets))
    if logits_normalized:
        return unnormalized_ctc(logits, targets, frames, classes, positions)[0]
    return Ctc(frames, classes, positions)(logits, targets)


@layer_class("forced_align")
def forced_align(
    layer: Layer,
    *,
    align_target: Tensor,
    topology: Literal["ctc", "rna"],
    input_type: Literal["prob", "log_prob"],
    blank_idx: int = -1,
    blank_included: bool = False,
) -> Output:
    """Forced alignment by Viterbi: for each frame, the label of `align_target` or the blank on the best path.

    Under the topology `rna` a label takes one frame, and under `ctc` any number. `blank_included` says that the
    target's classes include the blank. `LAYER/scores` is the path's log-probability. If there is no path, that is -1e30
    and every frame is blank.
    """
    x, labels = layer.input, align_target.type.sparse_dim
    frames, classes, positions = (
        non_batch_axis(layer, x, "T"),
        feature_of(x.type),
        non_batch_axis(layer, align_target, "T"),
    )
    size = classes.fixed_size
    if labels is None or labels.size != size - (not blank_included) or not -size <= blank_idx < size:
        raise NetworkError(f"the scores {x.type} must have the blank and the classes of {align_target.type}")
    log_probs, blank = F.safe_log(x) if input_type == "prob" else x, blank_idx % size

    # The states are blank, first label, blank, ..., last label, blank.
    states = layer.dim("states", 2 * positions + 1)
    state = F.positions(states, align_target)
    is_label = F.equal(F.apply("mod", state, 2), 1)
    emitted = F.where(is_label, F.cast(F.take(align_target, positions, F.apply("floordiv", state, 2)), "int32"), blank)
    may_stay, may_skip = F.negation(is_label), is_label
    if topology == "ctc":
        may_stay = F.constant(True)
        may_skip = F.both(is_label, F.apply("not_equal", emitted, Slice(states, states, -2)(emitted)))

    def advance(scores: Tensor, emissions: Tensor) -> list[Tensor]:
        step, skip = (Slice(states, states, -distance, fill=LOG_ZERO)(scores) for distance in (1, 2))
        stay, skip = F.where(may_stay, scores, LOG_ZERO), F.where(may_skip, skip, LOG_ZERO)
        moved = F.apply("maximum", step, skip)
        distance = F.where(F.less(stay, moved), F.where(F.less(step, skip), 2, 1), 0)
        return [floored(F.add(F.apply("maximum", stay, moved), emissions)), distance]

    emissions = F.take(F.apply("stop_gradient", log_probs), classes, emitted)
    start = F.broadcast(F.where(F.equal(state, 0), 0.0, LOG_ZERO), emissions.type.replacing(frames).dims, emissions)
    scores, distances = _scan(layer, "forward", emissions, frames, start, advance)
    scores, last_blank = F.last(scores, frames, otherwise=start), F.mul(F.length(positions, align_target), 2)
    in_blank, in_label = (
        F.where(F.less(last_blank, n), LOG_ZERO, F.take(scores, states, F.sub(last_blank, n))) for n in (0, 1)
    )
    end, found = (
        F.sub(last_blank, F.less(in_blank, in_label)),
        F.negation(is_log_zero(F.apply("maximum", in_blank, in_label))),
    )

    def retreat(here: Tensor, distance: Tensor) -> list[Tensor]:
        return [F.sub(here, F.take(distance, states, here)), here]

    _, path = _scan(layer, "backward", F.reverse(distances, frames), frames, end, retreat)
    path = F.where(found, F.take(emitted, states, F.reverse(path, frames)), blank)
    score = F.where(found, F.reduce("sum", F.take(log_probs, classes, path), frames), LOG_ZERO)
    return Output(F.retype(path, TensorType((), "int32", classes)), {"scores": score})


def _scan(
    layer: Layer, name: str, x: Tensor, time: Dim, initial: Tensor, step: Callable[[Tensor, Tensor], list[Tensor]]
) -> Sequence[Tensor]:
    """The results of `step` for each frame of `x`. Its first result is the state that the next frame gets."""
    loop = Recurrence(f"{layer.path}:{name}", layer.loop, x, time)
    before = loop.carry(F.broadcast(initial, [batch_dim]))
    after = step(before, loop.step_of(x, time))
    loop.hand_on(before, after[0])
    return Hoisting(loop, after).sequences
