"""Losses as tensors, for `mark_as_loss`, and what goes with them."""

from collections.abc import Sequence
from typing import Any, Literal

from recipe.base.errors import NetworkError
from recipe.compat.returnn_common.arithmetic import (
    abs,
    feature_dim_of,
    safe_log,
    scaled_gradient,
    sparse_to_dense,
)
from recipe.compat.returnn_common.root import function
from recipe.compat.returnn_common.shapes import boolean_mask, prev_target_seq
from recipe.returnn import nn
from recipe.returnn.dims import provably_equal
from recipe.returnn.graph import core
from recipe.returnn.layers.losses.sequences import transducer_losses
from recipe.returnn.netdict.layer import Layer
from recipe.returnn.nn import Dim, Tensor
from recipe.returnn.nn.dims import static
from recipe.returnn.nn.errors import nn_error
from recipe.returnn.nn.tensor import Operand, layer

ScoreType = Literal["probs", "log-probs", "logits"]


def _log_probs(scores: Tensor, kind: ScoreType, axis: Dim) -> Any:
    if kind not in ("probs", "log-probs", "logits"):
        raise nn_error(f"the type of the scores is 'probs', 'log-probs' or 'logits', not {kind!r}")
    return scores if kind == "log-probs" else safe_log(scores) if kind == "probs" else nn.log_softmax(scores, axis=axis)


@function
def cross_entropy(*, target: Tensor, estimated: Tensor, estimated_type: ScoreType, axis: Dim | None = None) -> Tensor:
    axis = axis or feature_dim_of(target)
    log_probs = _log_probs(estimated, estimated_type, axis)
    return nn.cross_entropy(target=target, estimated=log_probs, estimated_type="log-probs", axis=axis)


@function
def sparse_softmax_cross_entropy_with_logits(*, logits: Tensor, targets: Tensor, axis: Dim) -> Tensor:
    return nn.cross_entropy(target=targets, estimated=logits, estimated_type="logits", axis=axis)


@function
def binary_cross_entropy(
    *, target: Tensor, pos_estimated: Tensor, pos_estimated_type: Literal["logits"], pos_weight: Operand | None = None
) -> Tensor:
    if pos_estimated_type != "logits":
        raise nn_error(f"pos_estimated_type must be 'logits', not {pos_estimated_type!r}")
    positive = target if pos_weight is None else target * pos_weight
    return -(positive * nn.log_sigmoid(pos_estimated) + (1 - target) * nn.log_sigmoid(-pos_estimated))


@function
def kl_div(
    *, target: Tensor, target_type: ScoreType, estimated: Tensor, estimated_type: ScoreType, axis: Dim | None = None
) -> Tensor:
    """The Kullback-Leibler divergence of `estimated` from the dense `target`."""
    axis = axis or feature_dim_of(target)
    wanted = _log_probs(target, target_type, axis)
    return nn.dot(nn.exp(wanted), wanted - _log_probs(estimated, estimated_type, axis), reduce=axis)


def mean_absolute_difference(a: Tensor, b: Tensor, *, axis: Dim | None = None) -> Tensor:
    return nn.reduce(abs(a - b), mode="mean", axis=axis or feature_dim_of(a))


def mean_squared_difference(a: Tensor, b: Tensor, *, axis: Dim | None = None) -> Tensor:
    return nn.reduce(nn.square(a - b), mode="mean", axis=axis or feature_dim_of(a))


@function
def ctc_loss(*, logits: Tensor, targets: Tensor, blank_index: int = -1) -> Tensor:
    """Each sequence's negative log-probability under CTC."""
    return nn.ctc_loss(logits, targets=targets, blank_index=blank_index)


@function
def transducer_time_sync_full_sum_neg_log_prob(
    log_probs: Tensor,
    *,
    labels: Tensor,
    input_spatial_dim: Dim,
    labels_spatial_dim: Dim,
    prev_labels_spatial_dim: Dim,
    blank_index: int = -1,
) -> Tensor:
    """Each sequence's negative log-probability over all alignments in which a frame takes one label or the blank."""
    if blank_index not in (-1, static(feature_dim_of(log_probs), "the classes") - 1):
        raise nn_error(f"blank_index must be the last class, not {blank_index}")
    dims = {"frames": input_spatial_dim, "contexts": prev_labels_spatial_dim, "positions": labels_spatial_dim}
    return nn.make_layer({"class": monotonic_transducer_loss, "from": log_probs, "labels": labels, **dims})


def monotonic_transducer_loss(
    layer: Layer, *, labels: core.Tensor, frames: Dim, contexts: Dim, positions: Dim
) -> core.Tensor:
    """A layer class: the loss `transducer`, for each sequence."""
    if not provably_equal(contexts, positions + 1):
        raise NetworkError(f"prev_labels_spatial_dim must be {positions + 1}, not {contexts}")
    return transducer_losses(layer, layer.input, labels, frames, contexts, positions, monotonic=True)[0]


@function
def forced_alignment(
    source: Tensor,
    *,
    align_target: Tensor,
    topology: Literal["ctc", "rna"],
    input_type: Literal["prob", "log_prob"],
    blank_idx: int | None = None,
    blank_included: bool | None = None,
) -> Tensor:
    """For each frame, its label or the blank on the best path."""
    options = {"topology": topology, "input_type": input_type, "blank_idx": blank_idx, "blank_included": blank_included}
    return layer("forced_align", source, align_target=align_target, **options)


@function
def edit_distance(
    *, a: Tensor, b: Tensor, a_spatial_dim: Dim | None = None, b_spatial_dim: Dim | None = None
) -> Tensor:
    return layer("edit_distance", a=a, b=b, a_spatial_dim=a_spatial_dim, b_spatial_dim=b_spatial_dim)


def ctc_greedy_decode(
    logits: Tensor, *, in_spatial_dim: Dim, feature_dim: Dim | None = None, blank_index: int = -1
) -> tuple[Tensor, Dim]:
    """The best class of each frame without repeats and blanks, and the dim of those labels."""
    classes = feature_dim or feature_dim_of(logits)
    best = nn.reduce(logits, mode="argmax", axis=classes)
    blank = blank_index % static(classes, "feature_dim")
    before, _ = prev_target_seq(best, spatial_dim=in_spatial_dim, bos_idx=blank, out_one_longer=False)
    labels, dim = boolean_mask(best, mask=(best != before) & (best != blank), in_spatial_dim=in_spatial_dim)
    return nn.set_sparse_dim(labels, classes - 1), dim


def smooth_one_hot(source: Tensor, *, label_prob: Operand) -> Tensor:
    """For each label a distribution that gives it `label_prob`, and the other classes equal shares of the rest."""
    others = static(feature_dim_of(source), "the classes") - 1
    return sparse_to_dense(source, label_value=label_prob, other_value=(1.0 - label_prob) / others)


def label_smoothing(prob: Tensor, smoothing: Operand, *, axis: Dim | None = None) -> Tensor:
    """Moves the share `smoothing` of each class's probability to the others. Labels count as one-hot vectors."""
    if prob.sparse_dim is not None:
        return smooth_one_hot(prob, label_prob=1.0 - smoothing)
    others = static(axis or feature_dim_of(prob), "axis") - 1
    return prob * (1.0 - smoothing) + (1.0 - prob) * (smoothing / others)


def label_smoothed_log_prob_gradient(
    log_prob: Tensor, smoothing: Operand, *, axis: Dim | None = None, exclude_labels: Sequence[int] | None = None
) -> Any:
    """`log_prob`, whose gradient is that of a loss with smoothed targets, whatever the loss is."""
    axis = axis or feature_dim_of(log_prob)
    size = static(axis, "axis")
    share = smoothing / (size - 1)
    if exclude_labels:
        share = nn.constant([float(label not in exclude_labels) for label in range(size)], [axis]) * share
    return scaled_gradient(log_prob, scale=1.0 - size * share, shift=-share, scale_shift_by_sum_over_axis=axis)
