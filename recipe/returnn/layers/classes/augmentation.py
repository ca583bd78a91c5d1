"""SpecAugment."""

from recipe.base.options import Fraction, Natural
from recipe.returnn.dims import Dim, batch_dim
from recipe.returnn.graph import functions as F
from recipe.returnn.graph.core import Tensor
from recipe.returnn.graph.ops.pointwise import IfTraining
from recipe.returnn.graph.ops.sources import Random, TrainStep
from recipe.returnn.graph.types import TensorType
from recipe.returnn.layers.classes.axes import non_batch_axis
from recipe.returnn.netdict.axes import feature_of
from recipe.returnn.netdict.layer import Layer
from recipe.returnn.netdict.registry import layer_class


@layer_class("spec_augment")
def spec_augment(
    layer: Layer,
    *,
    time_masks: Natural = 2,
    time_mask_size: Natural = 20,
    time_mask_share: Fraction = 0.2,
    feature_masks: Natural = 2,
    feature_mask_size: Natural = 8,
    start_step: Natural = 0,
) -> Tensor:
    """In training, from `start_step` on, zeroes random stretches of time and bands of features in each sequence.

    A mask's size is uniform from 0 to the given one. A time mask covers at most `time_mask_share` of the sequence.
    """
    x = layer.input
    time, features = non_batch_axis(layer, x, "T"), feature_of(x.type)
    longest = F.apply("minimum", F.mul(F.length(time, x), time_mask_share), time_mask_size)
    started = F.apply("less_equal", start_step, TrainStep(TensorType((), "int64"))())
    masked = x
    for role, dim, count, size in (
        ("time", time, time_masks, longest),
        ("feature", features, feature_masks, feature_mask_size),
    ):
        if count:
            masked = F.where(F.both(started, _stretches(layer, x, role, dim, count, size)), 0, masked)
    return IfTraining()(masked, x)


def _stretches(layer: Layer, x: Tensor, role: str, dim: Dim, count: int, largest: F.Operand) -> Tensor:
    masks, steps = layer.dim(f"{role}-masks", count), layer.step_indices()

    def up_to(limit: F.Operand, key: str) -> Tensor:
        uniform = Random((batch_dim, masks), f"{layer.path}:{role}-{key}", len(steps))(*steps)
        return F.apply("floor", F.mul(uniform, F.add(F.apply("floor", limit), 1)))

    size = up_to(F.apply("minimum", largest, F.length(dim, x)), "size")
    offset = F.sub(F.positions(dim, x), up_to(F.sub(F.length(dim, x), size), "start"))
    return F.reduce("any", F.both(F.apply("less_equal", 0, offset), F.less(offset, size)), masks)
