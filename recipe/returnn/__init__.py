"""The engine. Importing it, and checking a network, needs no TensorFlow."""

from recipe.returnn.dims import Dim, batch_dim
from recipe.returnn.errors import NetworkError

__all__ = ["Dim", "NetworkError", "batch_dim"]
