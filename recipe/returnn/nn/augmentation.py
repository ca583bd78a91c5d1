"""SpecAugment."""

from recipe.returnn.dims import Dim
from recipe.returnn.netdict.axes import time_of
from recipe.returnn.nn.mistakes import mistake
from recipe.returnn.nn.shapes import as_feature
from recipe.returnn.nn.tensor import Tensor, layer


def specaugment(x: Tensor, *, spatial_dim: Dim, feature_dim: Dim | None = None, **options: float) -> Tensor:
    """In training, zeroes stretches of time and bands of features. The options are those of `spec_augment`."""
    x = x if feature_dim is None else as_feature(x, feature_dim)
    if time_of(x.type) != spatial_dim:
        raise mistake(f"{spatial_dim} must be the first spatial dim of {x.type}")
    return layer("spec_augment", x, **options)
