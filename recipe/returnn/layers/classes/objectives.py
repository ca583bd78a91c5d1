"""Layers that compute a loss for each frame, or change a gradient."""

from collections.abc import Mapping
from typing import Any, Literal

from recipe.base.errors import NetworkError
from recipe.returnn.graph import functions as F
from recipe.returnn.graph.core import Tensor
from recipe.returnn.graph.ops.contractions import Softmax
from recipe.returnn.graph.ops.pointwise import ScaleGradient
from recipe.returnn.layers.classes.axes import non_batch_axis
from recipe.returnn.netdict.layer import Layer
from recipe.returnn.netdict.losses import Prediction, find_loss
from recipe.returnn.netdict.matching import conform
from recipe.returnn.netdict.options import Axis
from recipe.returnn.netdict.outputs import Output, Stacked
from recipe.returnn.netdict.registry import layer_class


def _target_as_layer(given: Mapping[str, Any]) -> Mapping[str, Any]:
    """An option's trailing underscore is dropped, which would make these three the options that all layers share."""
    names = {"loss_": "kind", "loss_opts_": "kind_opts", "target_": "targets"}
    options = {names.get(key, key): value for key, value in given.items()}
    if isinstance(target := given.get("target_"), str):
        options["targets"] = target.removeprefix("layer:") if target.startswith("layer:") else f"data:{target}"
    return options


@layer_class("loss", sources="one", rewrite=_target_as_layer)
def loss(
    layer: Layer,
    *,
    kind: Literal["ce", "bin_ce", "mse", "mean_l1", "as_is"],
    kind_opts: Mapping[str, Any] | None = None,
    targets: Tensor | None = None,
    use_error: bool = False,
) -> Output:
    """The loss of each frame of the source, or with `use_error` its error. `LAYER/loss` and `LAYER/error` have both.

    RETURNN's names for the first three options are `loss_`, `loss_opts_` and `target_`, which names an input, or a
    layer after `layer:`. By default the targets are the network's.
    """
    x, loss_class, plan = layer.sources[0], find_loss(kind), layer.builder.plan
    if targets is None and loss_class.needs_target:
        if layer.loop is not None or plan.settings.target not in plan.inputs:
            raise NetworkError("needs the option 'target_'")
        targets = layer.builder.inputs[plan.settings.target]
    if targets is not None and (classes := targets.type.sparse_dim) is not None:
        targets = F.clip(targets, 0, classes.fixed_size - 1)  # the padding of computed labels can be anything
    logits = Prediction.logits_of(x) if loss_class.on_logits else None
    prediction = Prediction(layer, Stacked(logits or x), logits is not None)
    result = loss_class.build(prediction, targets, **loss_class.options.check(kind_opts or {}, f"loss {kind!r}"))
    parts = {name: F.cast(frames, "float32") for name, frames in result.frames.items()}
    if (wanted := "error" if use_error else "loss") not in parts:
        raise NetworkError(f"the loss {kind!r} has no {wanted}")
    return Output(parts[wanted], parts)


@layer_class("sparse_softmax_cross_entropy_with_logits", sources="none")
def sparse_cross_entropy(layer: Layer, *, logits: Tensor, targets: Tensor, axis: Axis | None = None) -> Tensor:
    """For each frame, minus the log-probability of its target under a softmax along `axis`, by default the features."""
    classes = non_batch_axis(layer, logits, "F" if axis is None else axis)
    if (labels := targets.type.sparse_dim) is not None and labels.size != classes.size:
        raise NetworkError(f"the targets {targets.type} are no labels of dim {classes}")
    frames = logits.type.replacing(classes)
    log_probs = F.take(Softmax(classes, log=True)(logits), classes, conform(targets, frames, "the target"))
    return F.broadcast(F.mul(log_probs, -1), frames.dims)


@layer_class("scaled_grad")
def scaled_grad(
    layer: Layer,
    *,
    scale: float | Tensor,
    shift: float | Tensor | None = None,
    scale_shift_by_sum_over_axis: Axis | None = None,
    clip_max_axis: Axis | None = None,
) -> Tensor:
    """Passes its source on, and gives it the gradient times `scale` plus `shift`. A negative scale reverses it.

    The shift may be multiplied by the sum of the gradient's magnitudes along an axis, as label smoothing needs. With
    `clip_max_axis`, the new gradient is clipped to the old one's largest magnitude along that axis.
    """
    x = layer.input
    summed, clipped = (
        None if axis is None else non_batch_axis(layer, x, axis)
        for axis in (scale_shift_by_sum_over_axis, clip_max_axis)
    )
    factors = (conform(F.cast(factor, "float32"), x.type, "the scale or shift") for factor in (scale, shift or 0))
    return ScaleGradient(summed, clipped)(x, *factors)
