"""From a layer's options `loss`, `loss_opts` and `loss_scale` to a `Loss`, which is computed outside all loops."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from reprlib import repr as short_repr
from typing import Any

from recipe.base.errors import NetworkError, near_match
from recipe.returnn.dims import batch_dim
from recipe.returnn.graph import functions as F
from recipe.returnn.graph.core import Tensor
from recipe.returnn.graph.ops.contractions import Softmax
from recipe.returnn.graph.ops.pointwise import IfTraining
from recipe.returnn.netdict import user_code
from recipe.returnn.netdict.layer import Layer
from recipe.returnn.netdict.matching import conform
from recipe.returnn.netdict.options import LayerOptions, options_of, refs_in, with_tensors
from recipe.returnn.netdict.outputs import Output, Stacked
from recipe.returnn.netdict.registry import LOSSES, Common, LossClass

PARTLY_GUARDED = "a 'loss' here would also count where the condition or mask doesn't hold. Put it outside."


@dataclass(frozen=True)
class Loss:
    """A layer's loss. All its tensors are sums over the batch.

    Args:
        value: What training minimises.
        error: The number of wrong labels or frames.
        count: The number of labels or frames, by which `value` and `error` are divided in scores.
        skipped: The number of sequences without an alignment.
        kind: The loss's name, or "custom" for a user's function.
        scale: The factor of `value` in the objective.
        normalized: Whether the objective takes the mean over `count` rather than the sum.
        only_on_eval: Whether it is only a measure. In training steps it is then zero.
        frames: If it is a sum over frames, the "loss" and any "error" of each of them.
    """

    value: Tensor | None
    error: Tensor | None
    count: Tensor
    skipped: Tensor | None = None
    kind: str = "custom"
    scale: float = 1.0
    normalized: bool = False
    only_on_eval: bool = False
    frames: Mapping[str, Tensor] = field(default_factory=dict)

    @staticmethod
    def over_frames(losses: Tensor, errors: Tensor | None) -> Loss:
        """The loss of one value for each frame."""
        frames = F.broadcast(F.constant(1.0), losses.dims, losses)
        parts = {"loss": losses} | ({} if errors is None else {"error": errors})
        return Loss(total(losses), errors and total(errors), total(frames), frames=parts)


def total(x: Tensor) -> Tensor:
    """The sum of all elements."""
    dims = (batch_dim, *x.dims) if x.type.dynamic_dims and batch_dim not in x.dims else x.dims
    return F.reduce("sum", F.broadcast(F.cast(x, "float32"), dims), *dims)


@dataclass(frozen=True)
class Prediction:
    """The input of a loss: a layer's output, or with `is_logits` the logits of the softmax that gave it."""

    layer: Layer
    values: Stacked
    is_logits: bool
    hidden: Stacked | None = None  # the layer's input, for a loss that samples the classes
    reads: Mapping[str, Output] = field(default_factory=dict)  # the layers that the loss's options name

    @staticmethod
    def of(layer: Layer, x: Tensor, before_batch_norm: Tensor) -> Prediction:
        """`x` is the layer's output. As in RETURNN, a loss on logits bypasses the option `batch_norm`."""
        stacked, loss = layer.builder.stacked, layer.spec.loss
        assert loss is not None
        logits = Prediction.logits_of(before_batch_norm if layer.common.batch_norm else x)
        if logits is None or not loss.on_logits:
            return Prediction(layer, stacked(x), False)
        hidden = stacked(layer.input) if loss.reads_input and layer.has_read_input else None
        return Prediction(layer, stacked(logits), True, hidden)

    @staticmethod
    def logits_of(x: Tensor) -> Tensor | None:
        """The input of the softmax over the features that gave `x`, if one did."""
        op, inputs = x.node.op, x.node.inputs
        is_softmax = isinstance(op, Softmax) and not op.log and op.dim == x.type.feature and len(inputs) == 1
        return inputs[0] if is_softmax else None

    def loss(self, target: Tensor | None, reads: Mapping[str, Output]) -> Loss:
        common, loss_class = self.layer.common, self.layer.spec.loss
        assert loss_class is not None
        general, own = with_tensors(loss_options(loss_class, common)[:2], lambda name: reads[name].tensor)
        scale, normalized, counts = every_loss(**general)
        loss = loss_class.build(replace(self, reads=reads), target, **own)
        loss = loss if counts is None else replace(loss, count=total(counts))
        loss = replace(loss, scale=scale if common.loss_scale == 1 else common.loss_scale, normalized=normalized)
        if any(owner.inner[0].kind == "branch" for owner, _ in self.layer.spec.scope.guards):
            # The loss is a sum over the batch, so only a condition on the whole batch can switch it off.
            if (taken := self.layer.guard) is None or taken.dims:
                raise NetworkError(PARTLY_GUARDED)
            value, error = (x and F.where(taken, x, 0.0) for x in (loss.value, loss.error))
            loss = replace(loss, value=value, error=error)
        if common.only_on_eval:
            value, error = (x and IfTraining()(F.constant(0.0), x) for x in (loss.value, loss.error))
            loss = replace(loss, value=value, error=error, only_on_eval=True)
        return replace(loss, kind=loss_class.name) if isinstance(common.loss, str) else loss


def every_loss(
    *, scale: float = 1.0, use_normalized_loss: bool = False, custom_inv_norm_factor: Tensor | None = None
) -> tuple[float, bool, Tensor | None]:
    """`use_normalized_loss` makes the objective take the mean over the batch's labels instead of the sum.

    With `custom_inv_norm_factor`, the sum of that layer counts as the number of labels.
    """
    return scale, use_normalized_loss, custom_inv_norm_factor


def find_loss(given: str | Callable[..., Any]) -> LossClass:
    if callable(given):
        return _users_loss(given)
    if given not in LOSSES:
        raise NetworkError(f"there is no loss {given!r}.{near_match(given, LOSSES)}")
    return LOSSES[given]


def loss_options(loss: LossClass, common: Common) -> tuple[dict[str, Any], dict[str, Any], list[str]]:
    """From `loss_opts`: the arguments of `every_loss`, those of this loss, and all errors."""
    shared, given = options_of(every_loss), common.loss_opts or {}
    general, errors = shared.parse({key: given[key] for key in given if key in shared.types}, "a loss")
    rest = {key: given[key] for key in given if key not in shared.types}
    own, more = loss.options.parse(rest, f"loss {loss.name!r}", also_known=[*shared.types])
    if callable(common.loss) and any(refs_in(own)):
        more.append(f"the options of loss {loss.name!r} cannot name layers. Make that layer the target: 'layer:NAME'.")
    if common.loss_scale != 1 and general.get("scale", common.loss_scale) != common.loss_scale:
        errors.append("'loss_scale' and the 'scale' in 'loss_opts' differ. Give only one of them.")
    place = user_code.place_of(common.loss) if callable(common.loss) else ""
    return general, own, [*errors, *(error + place for error in more), *loss.check(own)]


def _users_loss(function: Callable[..., Any]) -> LossClass:
    """The loss for `function(output, target, ...)`, or `function(output, ...)`, which gives each frame's loss."""
    name, leading = user_code.name_of(function), user_code.positional_arguments(function, "the layer's output")
    needs_target = len(leading) > 1 and leading[1].default is inspect.Parameter.empty
    takes_target = needs_target or (len(leading) > 1 and leading[1].name == "target")
    options = LayerOptions(function, after=1 + takes_target)
    if clash := sorted(options.types.keys() & options_of(every_loss).types.keys()):
        cause = f"{clash[0]!r} is an option of every loss, so the argument of {name} needs another name"
        raise NetworkError(cause + user_code.place_of(function))

    def build(prediction: Prediction, target: Tensor | None, /, **given: Any) -> Loss:
        x = prediction.values.tensor
        inputs = [x, target and conform(target, x.type, "the target")] if takes_target else [x]
        result = user_code.call(function, *inputs, **given)
        parts = result if isinstance(result, tuple) and len(result) == 2 else (result,)
        if not all(isinstance(part, Tensor) for part in parts):
            cause = f"{name} must return the losses, or the losses and the errors, as Tensors, not {short_repr(result)}"
            raise NetworkError(cause + user_code.place_of(function))
        losses, *errors = (F.reduce("sum", F.cast(part, "float32"), *part.type.static_dims) for part in parts)
        return Loss.over_frames(losses, errors[0] if errors else None)

    return LossClass(name, build, options, needs_target=needs_target)
