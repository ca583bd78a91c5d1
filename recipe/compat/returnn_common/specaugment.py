"""`asr.specaugment`. Each sequence draws its own number of masks, from its own length."""

from recipe.compat.returnn_common.arithmetic import Axes, feature_dim_of, global_train_step, maximum, minimum
from recipe.compat.returnn_common.root import function
from recipe.compat.returnn_common.shapes import length
from recipe.returnn import nn
from recipe.returnn.nn import Dim, Tensor
from recipe.returnn.nn.dims import listed, static
from recipe.returnn.nn.errors import nn_error

__all__ = ["random_mask_v2", "specaugment_v2"]


@function
def specaugment_v2(
    x: Tensor,
    *,
    spatial_dim: Dim,
    feature_dim: Dim | None = None,
    global_train_step_dependent: bool = True,
    only_on_train: bool = True,
    max_consecutive_spatial_dims: int = 20,
    max_consecutive_feature_dims: int | None = None,
    num_spatial_mask_factor: int = 100,
) -> Tensor:
    """Zeroes stretches of time and bands of features. There are more of them from step 1000 on, and again from 2000."""
    feature_dim = feature_dim or feature_dim_of(x)
    if max_consecutive_feature_dims is None:
        max_consecutive_feature_dims = static(feature_dim, "feature_dim") // 5
    fewest: Tensor | int = 2
    extra: Tensor | int = 3
    if global_train_step_dependent:
        first, second = (nn.cast(global_train_step() >= step, "int32") for step in (1000, 2000))
        fewest, extra = first + second, first + 2 * second
    frames = length(spatial_dim)
    most = maximum(frames // num_spatial_mask_factor, 2) * (1 + extra)
    in_time = {"min_num": minimum(fewest, frames), "max_num": minimum(most, frames)}
    masked = random_mask_v2(
        x, mask_axis=spatial_dim, broadcast_axis=feature_dim, max_dims=max_consecutive_spatial_dims, **in_time
    )
    in_frequency = {"min_num": fewest, "max_num": 2 + extra, "max_dims": max_consecutive_feature_dims}
    masked = random_mask_v2(masked, mask_axis=feature_dim, broadcast_axis=spatial_dim, **in_frequency)
    return nn.where(nn.train_flag() if only_on_train else nn.constant(True), masked, x)


@function
def random_mask_v2(
    x: Tensor,
    *,
    mask_axis: Dim,
    broadcast_axis: Axes,
    min_num: Tensor | int,
    max_num: Tensor | int,
    max_dims: Tensor | int,
    mask_value: Tensor | float = 0.0,
) -> Tensor:
    """Sets `min_num` to `max_num` stretches along `mask_axis` to `mask_value`. Each is 1 to `max_dims` long."""
    if stray := [dim for dim in (mask_axis, *listed(broadcast_axis)) if dim not in x.dims]:
        raise nn_error(f"there is no dim {stray[0]} in {x.type}")
    own = [dim for dim in x.dims if dim not in (mask_axis, *listed(broadcast_axis))]
    count = nn.random_uniform([nn.batch_dim], low=min_num, high=max_num + 1, dtype="int32")
    _, starts, masks = nn.top_k(nn.random_uniform([*own, mask_axis]), axis=mask_axis, k=count)
    sizes = nn.random_uniform([*own, masks], low=1, high=max_dims + 1, dtype="int32")
    offsets = nn.combine(nn.range_over_dim(mask_axis), "-", starts, allow_broadcast_all_sources=True)
    is_masked = nn.reduce((offsets >= 0) & (offsets < sizes), mode="any", axis=masks)
    return nn.where(is_masked, mask_value, x)
