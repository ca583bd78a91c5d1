"""All that a layer class, a loss or a dataset of your own needs to import.

Layer classes and losses are plain functions, which a net dict names directly:

    from recipe.returnn.extend import F, Layer, Tensor

    def scale(layer: Layer, *, factor: float) -> Tensor:
        return F.mul(layer.input, factor)

    def log_cosh(output: Tensor, target: Tensor) -> Tensor:
        error = F.abs(F.sub(output, target))
        return F.add(error, F.softplus(F.mul(error, -2)))

    network = {"output": {"class": scale, "from": "data", "factor": 0.5, "loss": log_cosh, "target": "clean"}}

Their further arguments are their options, which are checked against the annotations. See docs/extending.md.
A dataset is a subclass of `MapDataset`. See docs/datasets.md.
"""

from recipe.base.errors import NetworkError
from recipe.returnn import functions as F
from recipe.returnn.data.map_dataset import MapDataset
from recipe.returnn.dims import Dim, batch_dim
from recipe.returnn.graph.core import Tensor
from recipe.returnn.netdict.layer import Layer

__all__ = ["Dim", "F", "Layer", "MapDataset", "NetworkError", "Tensor", "batch_dim"]
