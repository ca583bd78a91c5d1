"""Losses. Each is an ordinary node outside all loops, and a sum over the batch."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from math import log
from typing import TYPE_CHECKING, Any, Literal

from recipe.returnn.dims import Dim, batch_dim, provably_equal
from recipe.returnn.errors import NetworkError, near_match
from recipe.returnn.graph import functions as F
from recipe.returnn.graph.core import Tensor
from recipe.returnn.graph.ops.contractions import Softmax
from recipe.returnn.graph.ops.sequences import Ctc, EditDistance, Transducer
from recipe.returnn.graph.ops.shape import Gather, Slice
from recipe.returnn.layers.axes import feature_of
from recipe.returnn.layers.layer import Layer
from recipe.returnn.layers.matching import conform
from recipe.returnn.layers.options import NonNegative, Rate, options_of
from recipe.returnn.layers.spec import TARGET

if TYPE_CHECKING:
    from recipe.returnn.layers.build import Escaping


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

    @staticmethod
    def of(layer: Layer, x: Tensor) -> Prediction:
        op = x.node.op
        is_softmax = isinstance(op, Softmax) and not op.log and op.dim == x.type.feature and len(x.node.inputs) == 1
        is_logits = is_softmax and layer.common.loss in ("ce", "ctc", "transducer")
        return Prediction(layer, layer.builder.escape(x.node.inputs[0] if is_logits else x), is_logits)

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
    return shared.sift(general, "a loss")[1] + options_of(LOSSES[kind]).sift(own, f"loss {kind!r}", [*shared.kinds])[1]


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
) -> Loss:
    """Frame by frame. Smoothing spreads its mass over the other classes, and the target's entropy is subtracted."""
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


def mean_squared_error(prediction: Prediction, target: Tensor) -> Loss:
    """The mean over the features, summed over the frames."""
    x = prediction.values.tensor
    target = _framewise(target, x)
    if target.type.sparse_dim is not None:
        target = F.one_hot(target, feature_of(x.type))
    squares = F.apply("squared_difference", x, target)
    return _summed(F.reduce("mean", squares, *([x.type.feature] if x.type.feature else [])), None)


def ctc(
    prediction: Prediction,
    target: Tensor,
    *,
    output_in_log_space: bool = False,
    beam_width: Literal[1] = 1,
    use_native: bool = False,
    ctc_opts: Mapping[str, Any] | None = None,
) -> Loss:
    """The blank is the last class. The error is that of greedy decoding. `use_native` picks between equal kernels."""
    if dict(ctc_opts or {}) not in ({}, {"ignore_longer_outputs_than_inputs": True}):
        raise NetworkError("ctc_opts can only be {'ignore_longer_outputs_than_inputs': True}, which always holds")
    x = prediction.values.tensor
    classes, frames, positions = feature_of(x.type), _time(x, "the layer"), _time(target, "the target")
    labels = _labels_before_blank(x, target, "CTC")
    logits = x if prediction.is_logits or output_in_log_space else F.safe_log(x)
    losses, feasible = Ctc(frames, classes, positions).outputs(logits, target)
    decoded = _collapse(prediction.layer, F.reduce("argmax", x, classes), frames, labels)
    errors = EditDistance(_time(decoded, ""), positions)(decoded, target)
    return Loss(_total(losses), _total(errors), _total(F.length(positions, target)), _total(F.negation(feasible)))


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


def as_is(prediction: Prediction, target: Tensor | None) -> Loss:
    """The layer's output is the loss."""
    x = prediction.values.tensor
    return _summed(F.reduce("sum", x, *x.type.static_dims), None)


LOSSES: dict[str, Callable[..., Loss]] = {
    "as_is": as_is,
    "ce": cross_entropy,
    "ctc": ctc,
    "edit_distance": edit_distance,
    "mse": mean_squared_error,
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
