"""Losses on whole sequences: sums over alignments, edit distances, and the scores of a search."""

from collections.abc import Mapping
from typing import Any, Literal

from recipe.base.errors import NetworkError
from recipe.returnn.dims import Dim, provably_equal
from recipe.returnn.graph import functions as F
from recipe.returnn.graph.core import Tensor
from recipe.returnn.graph.ops.contractions import LogProbs, Softmax
from recipe.returnn.graph.ops.pointwise import Elementwise, Print
from recipe.returnn.graph.ops.sequences import Ctc, EditDistance, Transducer
from recipe.returnn.graph.ops.shape import Slice
from recipe.returnn.layers.losses.framewise import frame_errors
from recipe.returnn.netdict.axes import feature_of
from recipe.returnn.netdict.layer import Layer
from recipe.returnn.netdict.losses import Loss, Prediction, total
from recipe.returnn.netdict.matching import conform
from recipe.returnn.netdict.options import options_of
from recipe.returnn.netdict.registry import loss_class


def _ctc_options(
    *,
    ignore_longer_outputs_than_inputs: Literal[True] = True,
    logits_normalize: bool = True,
    grad_wrt_softmax_in: bool = True,
) -> bool:
    return logits_normalize


def _ctc_errors(options: Mapping[str, Any]) -> list[str]:
    return options_of(_ctc_options).errors(options.get("ctc_opts") or {}, "ctc_opts")


@loss_class("ctc", on_logits=True, adds_blank=True, check=_ctc_errors)
def ctc(
    prediction: Prediction,
    target: Tensor,
    *,
    output_in_log_space: bool = False,
    beam_width: Literal[1] = 1,
    use_native: bool = False,
    ctc_opts: dict[str, bool] | None = None,
) -> Loss:
    """The blank is the last class. The error is that of greedy decoding. `use_native` picks between equal kernels.

    In `ctc_opts`, `ignore_longer_outputs_than_inputs` always holds. `logits_normalize` off takes the scores as given.
    The gradient is always that of the loss, whatever `grad_wrt_softmax_in` says.
    """
    normalizes = _ctc_options(**options_of(_ctc_options).check(ctc_opts or {}, "ctc_opts"))
    x = prediction.values.tensor
    classes, frames, positions = feature_of(x.type), _time(x, "the layer"), _time(target, "the target")
    labels = _labels_before_blank(x, target, "CTC")
    logits = x if prediction.is_logits or output_in_log_space else F.safe_log(x)
    if normalizes or prediction.is_logits:
        losses, feasible = Ctc(frames, classes, positions).outputs(logits, target)
    else:
        losses, feasible = unnormalized_ctc(logits, target, frames, classes, positions)
    decoded = _collapse(prediction.layer, F.reduce("argmax", x, classes), frames, labels)
    errors = EditDistance(_time(decoded, ""), positions)(decoded, target)
    return Loss(total(losses), total(errors), total(F.length(positions, target)), total(F.negation(feasible)))


def unnormalized_ctc(
    scores: Tensor, labels: Tensor, frames: Dim, classes: Dim, positions: Dim
) -> tuple[Tensor, Tensor]:
    """The outputs of `Ctc` for scores that count as log-probabilities as they are."""
    losses, feasible = Ctc(frames, classes, positions).outputs(scores, labels)
    norms = F.reduce("sum", F.reduce("logsumexp", scores, classes), frames)
    return F.sub(losses, F.where(feasible, norms, 0)), feasible


def transducer_losses(
    layer: Layer, logits: Tensor, target: Tensor, frames: Dim, contexts: Dim, positions: Dim, monotonic: bool
) -> tuple[Tensor, ...]:
    """Each sequence's loss, and whether it has an alignment. `contexts` counts the labels so far."""
    classes, ways = feature_of(logits.type), layer.dim("blank-or-label", 2)
    following = F.cast(F.take(target, positions, F.positions(contexts, target)), "int32")
    labels = F.where(F.equal(F.positions(ways, logits), 0), classes.fixed_size - 1, following)
    return Transducer(frames, contexts, ways, positions, monotonic).outputs(LogProbs(classes)(logits, labels), target)


@loss_class("transducer", on_logits=True, adds_blank=True)
def transducer(
    prediction: Prediction,
    target: Tensor,
    *,
    topology: Literal["monotonic", "rnnt"] = "monotonic",
    output_in_log_space: bool = False,
) -> Loss:
    """The sum over all alignments. The blank is the last class.

    The layer has two time dims: the frames, and the labels so far, which is one longer than the target.
    `monotonic` takes one label or blank a frame, and `rnnt` any number of labels and then a blank.
    """
    x, positions = prediction.values.tensor, _time(target, "the target")
    _labels_before_blank(x, target, "a transducer")
    times = sorted(x.type.dynamic_dims, key=lambda dim: provably_equal(dim, positions + 1))
    if len(times) != 2 or not provably_equal(times[1], positions + 1):
        raise NetworkError(f"a transducer needs a dim of frames and the dim {positions + 1}, unlike {x.type}")
    logits = x if prediction.is_logits or output_in_log_space else F.safe_log(x)
    (frames, contexts), monotonic = times, topology == "monotonic"
    losses, feasible = transducer_losses(prediction.layer, logits, target, frames, contexts, positions, monotonic)
    return Loss(total(losses), None, total(F.length(positions, target)), total(F.negation(feasible)))


@loss_class("via_layer", needs_target=False, on_logits=True)
def via_layer(
    prediction: Prediction,
    target: Tensor | None,
    *,
    align_layer: Tensor | None = None,
    error_signal_layer: Tensor | None = None,
    loss_wrt_to_act_in: bool | str = False,
) -> Loss:
    """The loss that another layer computes as its part `loss`, as `fast_bw` does, with a gradient that is given.

    The gradient is `error_signal_layer`, or the output minus the soft alignment in `align_layer`. With
    `loss_wrt_to_act_in`, which may name the activation, it is that of the activation's input.
    """
    given = align_layer or error_signal_layer
    if given is None or None not in (align_layer, error_signal_layer):
        raise NetworkError("the loss 'via_layer' needs either 'align_layer' or 'error_signal_layer'")
    losses = next(read.parts.get("loss") for read in prediction.reads.values() if read.tensor is given)
    if losses is None:
        raise NetworkError("the loss 'via_layer' needs a layer that computes a loss, such as 'fast_bw'")
    x = prediction.values.tensor
    x = output = Softmax(feature_of(x.type))(x) if prediction.is_logits else x
    if loss_wrt_to_act_in:
        name = _last_activation(output)
        if name is None or loss_wrt_to_act_in not in (True, name):
            raise NetworkError(
                f"loss_wrt_to_act_in is {loss_wrt_to_act_in!r}, but the layer ends in no such activation"
            )
        x = output.node.inputs[0]
    signal = conform(given, x.type, "the layer of its loss")
    signal = F.apply("stop_gradient", signal if align_layer is None else F.sub(output, signal))
    # This term is zero, and its gradient is the signal.
    zero = total(F.mul(signal, F.sub(x, F.apply("stop_gradient", x))))
    errors = None if target is None else frame_errors(output, target)
    return Loss(F.add(total(losses), zero), errors, total(F.length(_time(x, "the layer"), x)))


def _last_activation(x: Tensor) -> str | None:
    """The name of the activation function that gave `x`, or None if something else did."""
    op = x.node.op
    if len(x.node.inputs) != 1:
        return None
    if isinstance(op, Softmax):
        return "log_softmax" if op.log else "softmax"
    return op.function if isinstance(op, Elementwise) else None


@loss_class("edit_distance")
def edit_distance(
    prediction: Prediction, target: Tensor, *, ctc_decode: bool = False, debug_print: bool = False
) -> Loss:
    """An error count without a gradient, for label sequences or the best label of each frame.

    `debug_print` prints the labels and the target.
    """
    x = prediction.values.tensor
    time, positions = _time(x, "the layer"), _time(target, "the target")
    if target.type.sparse_dim is None:
        raise NetworkError(f"the target must be sparse, unlike {target.type}")
    if x.type.is_float:
        x = F.reduce("argmax", x, feature_of(x.type))
    if ctc_decode:
        x = _collapse(prediction.layer, x, time, target.type.sparse_dim)
    if debug_print:
        x, target = (
            Print(f"{prediction.layer.path}, {role}:", (), -1)(y) for role, y in (("labels", x), ("target", target))
        )
    errors = EditDistance(_time(x, "the layer"), positions)(x, target)
    return Loss(None, total(errors), total(F.length(positions, target)))


@loss_class("expected_loss")
def expected_loss(
    prediction: Prediction,
    target: Tensor,
    *,
    loss: dict[str, Literal["edit_distance"]],
    loss_kind: Literal["error"],
    norm_scores: bool = True,
    norm_scores_stop_gradient: bool = True,
    divide_beam_size: bool = True,
    subtract_average_loss: bool = True,
) -> Loss:
    """The edit distances of a search's hypotheses, weighted by their probabilities: minimum error rate training.

    The layer reads `extra.search:LOOP`, and `loss` is `{"class": "edit_distance"}`.
    """
    x, positions = prediction.values.tensor, _time(target, "the target")
    scores, beam = prediction.layer.beam_scores(x), x.type.beam
    if list(loss) != ["class"] or x.type.sparse_dim is None or target.type.sparse_dim is None:
        raise NetworkError("needs labels, a sparse target, and {'class': 'edit_distance'} as its 'loss'")
    assert beam is not None
    errors = EditDistance(_time(x, "the layer"), positions)(x, target)
    if norm_scores:
        norm = F.reduce("logsumexp", scores, beam)
        scores = F.sub(scores, F.apply("stop_gradient", norm) if norm_scores_stop_gradient else norm)
    if subtract_average_loss:
        errors = F.sub(errors, F.reduce("mean", errors, beam))
    losses = F.reduce("mean" if divide_beam_size else "sum", F.mul(errors, F.apply("exp", scores)), beam)
    return Loss(total(losses), None, total(F.length(positions, target)))


@loss_class("search_score", needs_target=False)
def search_score(prediction: Prediction, target: Tensor | None) -> Loss:
    """Minus the scores of a search's hypotheses. The layer reads `extra.search:LOOP`."""
    return Loss.over_frames(F.mul(prediction.layer.beam_scores(prediction.values.tensor), -1), None)


def _labels_before_blank(x: Tensor, target: Tensor, loss: str) -> Dim:
    labels = target.type.sparse_dim
    if labels is None or feature_of(x.type).size != (labels + 1).size:
        raise NetworkError(
            f"{loss} needs a sparse target and one more class for the blank, not {x.type} and {target.type}"
        )
    return labels


def _collapse(layer: Layer, best: Tensor, frames: Dim, labels: Dim) -> Tensor:
    """The labels of a CTC path: without repeats and blanks."""
    changed = F.apply("not_equal", best, Slice(frames, frames, start=-1, fill=-1)(best))
    return F.compress(best, F.both(changed, F.less(best, labels.fixed_size)), frames, layer.dim("decoded", None))


def _time(x: Tensor, what: str) -> Dim:
    if len(x.type.dynamic_dims) != 1:
        raise NetworkError(f"for this loss {what} must have one time dim, unlike {x.type}")
    return x.type.dynamic_dims[0]
