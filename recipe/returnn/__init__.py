"""The engine. Importing it, and checking a network, needs no TensorFlow."""

from recipe.returnn.dims import Dim, batch_dim
from recipe.returnn.errors import NetworkError
from recipe.returnn.layers.sharing import get_variable
from recipe.returnn.network import Network

__all__ = ["Dim", "Network", "NetworkError", "batch_dim", "get_variable"]
