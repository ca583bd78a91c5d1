"""Losses that compare each frame with a target of the same length."""

from dataclasses import replace
from math import log
from typing import Literal

from recipe.base.errors import NetworkError
from recipe.base.options import Fraction, NonNegative
from recipe.returnn.graph import functions as F
from recipe.returnn.graph.core import Tensor
from recipe.returnn.graph.ops.contractions import Softmax
from recipe.returnn.graph.ops.shape import Gather
from recipe.returnn.netdict.axes import feature_of
from recipe.returnn.netdict.losses import Loss, Prediction, total
from recipe.returnn.netdict.matching import conform
from recipe.returnn.netdict.registry import loss_class
from recipe.returnn.netdict.spec import TARGET


@loss_class("ce", on_logits=True)
def cross_entropy(
    prediction: Prediction,
    target: Tensor,
    *,
    input_type: Literal["prob", "logits"] = "prob",
    label_smoothing: Fraction = 0.0,
    focal_loss_factor: NonNegative = 0.0,
    use_fused: bool = True,
) -> Loss:
    """Frame by frame. Smoothing spreads its mass over the other classes, and the target's entropy is subtracted.

    `use_fused` picks between equal kernels.
    """
    x = prediction.values.tensor
    classes = feature_of(x.type)
    log_probs = Softmax(classes, log=True)(x) if prediction.is_logits or input_type == "logits" else F.safe_log(x)
    target = frame_targets(target, x)
    best = F.reduce("argmax", x, classes)
    if target.type.sparse_dim is None:
        if label_smoothing or focal_loss_factor:
            raise NetworkError("label_smoothing and focal_loss_factor need a sparse target")
        losses = F.mul(F.reduce("sum", F.mul(target, log_probs), classes), -1)
        return Loss.over_frames(losses, F.apply("not_equal", best, F.reduce("argmax", target, classes)))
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
    return Loss.over_frames(losses, F.apply("not_equal", best, target))


@loss_class("bin_ce")
def binary_cross_entropy(prediction: Prediction, target: Tensor, *, pos_weight: NonNegative = 1.0) -> Loss:
    """On logits: the mean over the features, summed over the frames."""
    x = prediction.values.tensor
    target = conform(F.cast(target, "float32"), x.type, "the target")
    on, off = F.apply("softplus", F.mul(x, -1)), F.apply("softplus", x)
    losses = F.add(F.mul(F.mul(on, target), pos_weight), F.mul(off, F.sub(1, target)))
    errors = F.cast(F.apply("not_equal", F.less(0, x), F.less(0.5, target)), "float32")
    return Loss.over_frames(_feature_mean(losses), _feature_mean(errors))


@loss_class("mse")
def mean_squared_error(prediction: Prediction, target: Tensor) -> Loss:
    """The mean over the features, summed over the frames."""
    x = prediction.values.tensor
    return Loss.over_frames(_feature_mean(F.apply("squared_difference", x, _dense(target, x))), None)


@loss_class("mean_l1")
def mean_absolute_error(prediction: Prediction, target: Tensor) -> Loss:
    """The mean absolute difference over the features, summed over the frames."""
    x = prediction.values.tensor
    return Loss.over_frames(_feature_mean(F.apply("abs", F.sub(x, _dense(target, x)))), None)


@loss_class("as_is", needs_target=False)
def as_is(prediction: Prediction, target: Tensor | None, *, as_error: bool = False) -> Loss:
    """The layer's output is the loss, or with `as_error` an error count without a gradient."""
    x = F.cast(prediction.values.tensor, "float32")
    loss = Loss.over_frames(F.reduce("sum", x, *x.type.static_dims), None)
    return replace(loss, value=None, error=loss.value) if as_error else loss


def frame_errors(scores: Tensor, target: Tensor) -> Tensor:
    """The number of frames whose best class is not the target's."""
    best = F.reduce("argmax", scores, feature_of(scores.type))
    return total(F.apply("not_equal", best, frame_targets(target, scores)))


def frame_targets(target: Tensor, x: Tensor) -> Tensor:
    """The target with the dims of the output `x`, whose frames and classes it must have."""
    classes, feature = target.type.sparse_dim, x.type.feature
    if classes is not None and (feature is None or feature.size != classes.size):
        raise NetworkError(f"its output {x.type} does not have the {classes.size} classes of the target {target.type}")
    frames = x.type.replacing(feature) if classes and feature else x.type
    target = conform(target, frames, "the target")
    if len(target.dims) < len(frames.dims) - (frames.beam is not None):
        raise NetworkError(f"its output {x.type} has axes that the target {target.type} lacks")
    return target


def _dense(target: Tensor, x: Tensor) -> Tensor:
    target = frame_targets(target, x)
    return target if target.type.sparse_dim is None else F.one_hot(target, feature_of(x.type))


def _feature_mean(x: Tensor) -> Tensor:
    return F.reduce("mean", x, *([x.type.feature] if x.type.feature else []))
