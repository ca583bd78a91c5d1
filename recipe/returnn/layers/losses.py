"""Losses. Each is an ordinary node outside all loops, and a sum over the batch."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from math import log
from typing import TYPE_CHECKING, Any, Literal

from recipe.base.errors import NetworkError, near_match
from recipe.returnn.dims import Dim, batch_dim, provably_equal
from recipe.returnn.graph import functions as F
from recipe.returnn.graph.core import Tensor
from recipe.returnn.graph.ops.contractions import Softmax
from recipe.returnn.graph.ops.pointwise import IfTraining
from recipe.returnn.graph.ops.sequences import Ctc, EditDistance, Transducer
from recipe.returnn.graph.ops.shape import Gather, Slice
from recipe.returnn.layers.classes.search import beam_scores
from recipe.returnn.layers.sampling import sampled_losses
from recipe.returnn.netdict.axes import feature_of
from recipe.returnn.netdict.layer import Layer
from recipe.returnn.netdict.matching import conform
from recipe.returnn.netdict.options import NonNegative, Positive, Rate, options_of
from recipe.returnn.netdict.spec import TARGET

if TYPE_CHECKING:
    from recipe.returnn.netdict.build import Escaping


@dataclass(frozen=True)
class Loss:
    """`value` is what training minimises, `error` counts mistakes, and `count` the labels or frames of both."""

    value: Tensor | None
    error: Tensor | None
    count: Tensor
    skipped: Tensor | None = None  # sequences without an alignment
    kind: str = ""
    scale: float = 1.0
    normalized: bool = False  # whether the objective takes the mean


@dataclass(frozen=True)
class Prediction:
    """What a loss judges: a layer's output, or the logits if that is a softmax."""

    layer: Layer
    values: Escaping
    is_logits: bool
    hidden: Escaping | None = None  # the input of a softmax layer, for a loss that samples its classes

    @staticmethod
    def of(layer: Layer, x: Tensor, raw: Tensor) -> Prediction:
        """`raw` is `x` before the option `batch_norm`, which a loss on logits passes by, as in RETURNN."""
        escape, kind = layer.builder.escape, layer.common.loss
        softmax = x if layer.common.batch_norm is False else raw
        op, inputs = softmax.node.op, softmax.node.inputs
        is_softmax = isinstance(op, Softmax) and not op.log and op.dim == softmax.type.feature and len(inputs) == 1
        if not is_softmax or kind not in ("ce", "ctc", "transducer", "sampling_loss"):
            return Prediction(layer, escape(x), False)
        is_sampled = kind == "sampling_loss" and layer.spec.layer_class.name == "softmax"
        return Prediction(layer, escape(inputs[0]), True, escape(layer.input) if is_sampled else None)

    def loss(self, target: Tensor | None) -> Loss:
        kind, options = self.layer.common.loss or "", dict(self.layer.common.loss_opts or {})
        if faults := loss_faults(kind, options):
            raise NetworkError(faults[0])
        shared = options_of(every_loss)
        general = shared.check({key: options.pop(key) for key in shared.kinds if key in options}, "a loss")
        own = options_of(LOSSES[kind]).check(options, f"loss {kind!r}")
        scale, normalized = every_loss(**general)
        loss = LOSSES[kind](self, target, **own)
        return replace(loss, kind=kind, scale=scale * self.layer.common.loss_scale, normalized=normalized)


def loss_faults(kind: str, options: Mapping[str, Any]) -> list[str]:
    if kind not in LOSSES:
        return [f"there is no loss {kind!r}.{near_match(kind, LOSSES)}"]
    shared = options_of(every_loss)
    general = {key: value for key, value in options.items() if key in shared.kinds}
    own = {key: value for key, value in options.items() if key not in shared.kinds}
    arguments, faults = options_of(LOSSES[kind]).sift(own, f"loss {kind!r}", [*shared.kinds])
    faults += options_of(_ctc_options).sift(arguments.get("ctc_opts") or {}, "ctc_opts")[1]
    return shared.sift(general, "a loss")[1] + faults


def every_loss(*, scale: float = 1.0, use_normalized_loss: bool = False) -> tuple[float, bool]:
    """`use_normalized_loss` makes the objective take the mean over the batch's labels instead of the sum."""
    return scale, use_normalized_loss


def cross_entropy(
    prediction: Prediction,
    target: Tensor,
    *,
    input_type: Literal["prob", "logits"] = "prob",
    label_smoothing: Rate = 0.0,
    focal_loss_factor: NonNegative = 0.0,
    use_fused: bool = True,
) -> Loss:
    """Frame by frame. Smoothing spreads its mass over the other classes, and the target's entropy is subtracted.

    `use_fused` picks between equal kernels.
    """
    x = prediction.values.tensor
    classes = feature_of(x.type)
    log_probs = Softmax(classes, log=True)(x) if prediction.is_logits or input_type == "logits" else F.safe_log(x)
    target = _framewise(target, x)
    best = F.reduce("argmax", x, classes)
    if target.type.sparse_dim is None:
        if label_smoothing or focal_loss_factor:
            raise NetworkError("label_smoothing and focal_loss_factor need a sparse target")
        losses = F.mul(F.reduce("sum", F.mul(target, log_probs), classes), -1)
        return _summed(losses, F.apply("not_equal", best, F.reduce("argmax", target, classes)))
    computed = TARGET in prediction.layer.reads  # then its padding can be anything
    hits = Gather(classes, in_range=not computed)(log_probs, target)
    losses = F.mul(hits, -1)
    if label_smoothing and classes.size and classes.size > 1:
        high, low = 1 - label_smoothing, label_smoothing / (classes.size - 1)
        losses = F.sub(F.mul(losses, high - low), F.mul(F.reduce("sum", log_probs, classes), low))
        losses = F.add(losses, high * log(high) + label_smoothing * log(low))
    if focal_loss_factor:
        misses = F.apply("maximum", F.sub(1, F.apply("exp", hits)), 1e-12)
        losses = F.mul(losses, F.apply("pow", misses, focal_loss_factor))
    return _summed(losses, F.apply("not_equal", best, target))


def sampled_softmax(
    prediction: Prediction,
    target: Tensor,
    *,
    num_sampled: Positive = 128,
    sampler: Literal["log_uniform", "uniform"] = "log_uniform",
    use_full_softmax: bool = False,
    nce_loss: Literal[False] = False,
) -> Loss:
    """Cross entropy on a `softmax` layer, estimated in training from `num_sampled` classes and the right one.

    One sample serves the batch, and is drawn with replacement. `log_uniform` suits classes sorted by frequency.
    Outside training the loss is the exact one.
    """
    exact = cross_entropy(prediction, target)
    if use_full_softmax:
        return exact
    if prediction.hidden is None or target.type.sparse_dim is None:
        raise NetworkError("a sampled loss needs the class 'softmax' and a sparse target")
    layer, logits = prediction.layer, prediction.values.tensor
    labels = _framewise(target, logits)
    losses = sampled_losses(layer, prediction.hidden.tensor, labels, feature_of(logits.type), num_sampled, sampler)
    assert exact.value is not None
    return replace(exact, value=IfTraining()(_total(losses), exact.value))


def binary_cross_entropy(prediction: Prediction, target: Tensor, *, pos_weight: NonNegative = 1.0) -> Loss:
    """On logits: the mean over the features, summed over the frames."""
    x = prediction.values.tensor
    target = conform(F.cast(target, "float32"), x.type, "the target")
    on, off = F.apply("softplus", F.mul(x, -1)), F.apply("softplus", x)
    losses = F.add(F.mul(F.mul(on, target), pos_weight), F.mul(off, F.sub(1, target)))
    errors = F.cast(F.apply("not_equal", F.less(0, x), F.less(0.5, target)), "float32")
    return _summed(_feature_mean(losses), _feature_mean(errors))


def mean_squared_error(prediction: Prediction, target: Tensor) -> Loss:
    """The mean over the features, summed over the frames."""
    x = prediction.values.tensor
    return _summed(_feature_mean(F.apply("squared_difference", x, _dense(target, x))), None)


def mean_absolute_error(prediction: Prediction, target: Tensor) -> Loss:
    """The mean absolute difference over the features, summed over the frames."""
    x = prediction.values.tensor
    return _summed(_feature_mean(F.apply("abs", F.sub(x, _dense(target, x)))), None)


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
    losses, feasible = Ctc(frames, classes, positions).outputs(logits, target)
    if not normalizes and not prediction.is_logits:
        losses = F.sub(losses, F.where(feasible, F.reduce("sum", F.reduce("logsumexp", logits, classes), frames), 0))
    decoded = _collapse(prediction.layer, F.reduce("argmax", x, classes), frames, labels)
    errors = EditDistance(_time(decoded, ""), positions)(decoded, target)
    return Loss(_total(losses), _total(errors), _total(F.length(positions, target)), _total(F.negation(feasible)))


def _ctc_options(
    *,
    ignore_longer_outputs_than_inputs: Literal[True] = True,
    logits_normalize: bool = True,
    grad_wrt_softmax_in: bool = True,
) -> bool:
    return logits_normalize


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
    op = Transducer(times[0], times[1], feature_of(x.type), positions, topology == "monotonic")
    losses, feasible = op.outputs(logits, target)
    return Loss(_total(losses), None, _total(F.length(positions, target)), _total(F.negation(feasible)))


def edit_distance(prediction: Prediction, target: Tensor, *, ctc_decode: bool = False) -> Loss:
    """An error count without a gradient, for label sequences or the best label of each frame."""
    x = prediction.values.tensor
    time, positions = _time(x, "the layer"), _time(target, "the target")
    if target.type.sparse_dim is None:
        raise NetworkError(f"the target must be sparse, unlike {target.type}")
    if x.type.is_float:
        x = F.reduce("argmax", x, feature_of(x.type))
    if ctc_decode:
        x = _collapse(prediction.layer, x, time, target.type.sparse_dim)
    errors = EditDistance(_time(x, "the layer"), positions)(x, target)
    return Loss(None, _total(errors), _total(F.length(positions, target)))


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
    scores, beam = beam_scores(prediction.layer, x), x.type.beam
    if list(loss) != ["class"] or x.type.sparse_dim is None or target.type.sparse_dim is None:
        raise NetworkError("needs labels, a sparse target, and {'class': 'edit_distance'} as its 'loss'")
    assert beam is not None
    errors = EditDistance(_time(x, "the layer"), positions)(x, target)
    if norm_scores:
        total = F.reduce("logsumexp", scores, beam)
        scores = F.sub(scores, F.apply("stop_gradient", total) if norm_scores_stop_gradient else total)
    if subtract_average_loss:
        errors = F.sub(errors, F.reduce("mean", errors, beam))
    losses = F.reduce("mean" if divide_beam_size else "sum", F.mul(errors, F.apply("exp", scores)), beam)
    return Loss(_total(losses), None, _total(F.length(positions, target)))


def search_score(prediction: Prediction, target: Tensor | None) -> Loss:
    """Minus the scores of a search's hypotheses. The layer reads `extra.search:LOOP`."""
    return _summed(F.mul(beam_scores(prediction.layer, prediction.values.tensor), -1), None)


def as_is(prediction: Prediction, target: Tensor | None, *, as_error: bool = False) -> Loss:
    """The layer's output is the loss, or with `as_error` an error count without a gradient."""
    x = F.cast(prediction.values.tensor, "float32")
    loss = _summed(F.reduce("sum", x, *x.type.static_dims), None)
    return replace(loss, value=None, error=loss.value) if as_error else loss


LOSSES: dict[str, Callable[..., Loss]] = {
    "as_is": as_is,
    "bin_ce": binary_cross_entropy,
    "ce": cross_entropy,
    "ctc": ctc,
    "edit_distance": edit_distance,
    "expected_loss": expected_loss,
    "mean_l1": mean_absolute_error,
    "mse": mean_squared_error,
    "sampling_loss": sampled_softmax,
    "search_score": search_score,
    "transducer": transducer,
}


def _framewise(target: Tensor, x: Tensor) -> Tensor:
    """The target with the dims of `x`."""
    classes, feature = target.type.sparse_dim, x.type.feature
    if classes is not None and (feature is None or feature.size != classes.size):
        raise NetworkError(f"its output {x.type} does not have the {classes.size} classes of the target {target.type}")
    frames = x.type.replacing(feature) if classes and feature else x.type
    target = conform(target, frames, "the target")
    if len(target.dims) < len(frames.dims) - (frames.beam is not None):
        raise NetworkError(f"its output {x.type} has axes that the target {target.type} lacks")
    return target


def _dense(target: Tensor, x: Tensor) -> Tensor:
    target = _framewise(target, x)
    return target if target.type.sparse_dim is None else F.one_hot(target, feature_of(x.type))


def _feature_mean(x: Tensor) -> Tensor:
    return F.reduce("mean", x, *([x.type.feature] if x.type.feature else []))


def _labels_before_blank(x: Tensor, target: Tensor, loss: str) -> Dim:
    labels = target.type.sparse_dim
    if labels is None or feature_of(x.type).size != (labels + 1).size:
        raise NetworkError(
            f"{loss} needs a sparse target and one more class for the blank, not {x.type} and {target.type}"
        )
    return labels


def _collapse(layer: Layer, best: Tensor, frames: Dim, labels: Dim) -> Tensor:
    """The labels of a CTC path: without repeats and blanks."""
    assert labels.size is not None
    changed = F.apply("not_equal", best, Slice(frames, frames, start=-1, fill=-1)(best))
    return F.compress(best, F.both(changed, F.less(best, labels.size)), frames, layer.dim("decoded", None))


def _time(x: Tensor, what: str) -> Dim:
    if len(x.type.dynamic_dims) != 1:
        raise NetworkError(f"for this loss {what} must have one time dim, unlike {x.type}")
    return x.type.dynamic_dims[0]


def _summed(losses: Tensor, errors: Tensor | None) -> Loss:
    frames = F.broadcast(F.constant(1.0), losses.dims, losses)
    return Loss(_total(losses), errors and _total(errors), _total(frames))


def _total(x: Tensor) -> Tensor:
    dims = (batch_dim, *x.dims) if x.type.dynamic_dims and batch_dim not in x.dims else x.dims
    return F.reduce("sum", F.broadcast(F.cast(x, "float32"), dims), *dims)
