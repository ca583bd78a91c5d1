"""From the graph to TensorFlow."""

from recipe.returnn.backend.model import Model

__all__ = ["Model"]
