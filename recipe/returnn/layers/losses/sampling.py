"""The sampled softmax, which scores a few classes of a large vocabulary instead of all."""

from dataclasses import replace
from math import log
from typing import Literal

from recipe.base.errors import NetworkError
from recipe.base.options import Count
from recipe.returnn.dims import Dim
from recipe.returnn.graph import functions as F
from recipe.returnn.graph.core import Tensor
from recipe.returnn.graph.ops.contractions import Dot
from recipe.returnn.graph.ops.pointwise import IfTraining
from recipe.returnn.graph.ops.shape import Gather
from recipe.returnn.graph.ops.sources import Random
from recipe.returnn.graph.scores import LOG_ZERO
from recipe.returnn.layers.losses.framewise import cross_entropy, frame_targets
from recipe.returnn.netdict.axes import feature_of
from recipe.returnn.netdict.layer import Layer
from recipe.returnn.netdict.losses import Loss, Prediction, total
from recipe.returnn.netdict.registry import LAYER_CLASSES, loss_class


@loss_class("sampling_loss", on_logits=True, reads_input=True)
def sampled_softmax(
    prediction: Prediction,
    target: Tensor,
    *,
    num_sampled: Count = 128,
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
    if (
        prediction.hidden is None
        or prediction.layer.spec.layer_class is not LAYER_CLASSES["softmax"]
        or target.type.sparse_dim is None
    ):
        raise NetworkError("a sampled loss needs the class 'softmax' and a sparse target")
    layer, logits = prediction.layer, prediction.values.tensor
    labels = frame_targets(target, logits)
    losses = _sampled_losses(layer, prediction.hidden.tensor, labels, feature_of(logits.type), num_sampled, sampler)
    assert exact.value is not None
    return replace(exact, value=IfTraining()(total(losses), exact.value))


def _sampled_losses(layer: Layer, hidden: Tensor, labels: Tensor, classes: Dim, count: int, sampler: str) -> Tensor:
    """Each frame's loss, for a `softmax` layer with the input `hidden`."""
    size, samples, features = classes.fixed_size, layer.dim("samples", count), feature_of(hidden.type)
    rows = layer.dim("sampled-classes", size)
    transposed = layer.spec.options.get("use_transposed_weights")
    # These name the layer's own entries again.
    weights = layer.param("W", (rows, features) if transposed else (features, rows), 0.0)
    bias = layer.param("b", (rows,), 0.0) if layer.spec.options.get("with_bias", True) else None

    def probability(label: Tensor) -> Tensor:
        if sampler == "uniform":
            return F.constant(1 / size)
        return F.div(F.apply("log1p", F.div(1, F.add(label, 1))), log(size + 1))

    def logits(label: Tensor) -> Tensor:
        x = Dot((features,))(hidden, Gather(rows, in_range=True)(weights, label))
        return x if bias is None else F.add(x, Gather(rows, in_range=True)(bias, label))

    uniform = Random((samples,), f"{layer.path}:samples")()
    place = F.mul(uniform, size) if sampler == "uniform" else F.sub(F.apply("exp", F.mul(uniform, log(size + 1))), 1)
    drawn, labels = (F.clip(F.cast(x, "int32"), 0, size - 1) for x in (place, labels))
    # Divided by its expected count, each class's term makes the sum an unbiased estimate for the wrong classes.
    others = F.sub(logits(drawn), F.apply("log", F.mul(probability(drawn), count)))
    others = F.reduce("logsumexp", F.where(F.equal(drawn, labels), LOG_ZERO, others), samples)
    return F.apply("softplus", F.sub(others, logits(labels)))
