"""The engine. Importing it, and checking a network, needs no TensorFlow."""

from importlib import import_module
from typing import TYPE_CHECKING

from recipe.base.errors import NetworkError
from recipe.returnn.dims import Dim, batch_dim

if TYPE_CHECKING:
    from recipe.returnn.netdict.sharing import get_variable
    from recipe.returnn.network import Network

__all__ = ["Dim", "Network", "NetworkError", "batch_dim", "get_variable"]

# Jobs that only read a dataset or a checkpoint need not wait for the layers to load.
_ON_DEMAND = {"Network": "recipe.returnn.network", "get_variable": "recipe.returnn.netdict.sharing"}


def __getattr__(name: str) -> object:
    if name not in _ON_DEMAND:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_ON_DEMAND[name]), name)
