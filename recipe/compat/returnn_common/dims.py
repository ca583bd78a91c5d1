"""Dims, and `Data`, which describes an input."""

from __future__ import annotations

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import recipe.compat.dim_methods  # noqa: F401
from recipe.base.errors import NetworkError
from recipe.compat.returnn_common.root import NotSpecified, current_root
from recipe.returnn import nn
from recipe.returnn.graph.types import TensorType
from recipe.returnn.netdict.extern_data import Description
from recipe.returnn.nn.errors import locate

nn.Dim.declare_same_as = lambda dim, other: current_root().declare_same(dim, other)  # type: ignore[attr-defined]

# As the `axis` of dropout, it stands for the input's feature dim.
any_feature_dim = nn.Dim.automatic("any-feature", None)


class _StandsForDim(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, nn.Dim)


class Dim(metaclass=_StandsForDim):
    """Makes a dim of the engine from RETURNN's arguments. All dims count as its instances."""

    Types = SimpleNamespace(Unspecified=None, Batch="batch", Spatial="spatial", Time="spatial", Feature="feature")

    def __new__(cls, dimension: int | None, *, kind: str | None = None, description: str = "", name: str = "") -> Any:
        return nn.batch_dim if kind == "batch" else SpatialDim(name or description or "dim", dimension)


def FeatureDim(description: str, dimension: int | None) -> nn.Dim:
    """A new dim of this size. With None, the function that gets it as its `out_dim` settles the size."""
    return nn.SpatialDim(description, dimension)


def SpatialDim(description: str, dimension: int | None = None) -> nn.Dim:
    """A new dim, by default with a length for each sequence."""
    return nn.SpatialDim(description, dimension)


def settled(given: nn.Dim | None, computed: nn.Dim) -> nn.Dim:
    """The dim of a result: the user's, if any. One that was made without a size takes the static size `computed`."""
    root = current_root()
    if given is not None and root.declared(computed).size and not root.has_lengths(given):
        root.declare_same(given, computed)
    result: nn.Dim = root.declared(given or computed)
    return result


class Data:
    """The name and the type of an input. The keywords are those of an entry of `extern_data`."""

    def __init__(self, name: str, dims: Sequence[nn.Dim] | None = None, dtype: str | None = None, **options: Any):
        given = {"dim_tags": dims, "dtype": dtype} | options
        self.name = name
        self.options = {key: value for key, value in given.items() if value is not None and value is not NotSpecified}
        self._type()

    def _type(self) -> TensorType:
        try:
            return Description.parse(self.options, "nn.Data").type(self.name)
        except NetworkError as error:
            raise locate(error) from None

    def get_kwargs(self) -> dict[str, Any]:
        return {"name": self.name, **self.options}

    def get_time_dim_tag(self) -> nn.Dim | None:
        return self._type().time

    def get_batch_dim_tag(self) -> nn.Dim:
        return nn.batch_dim

    def _axis_of(self, dim: nn.Dim | None) -> int | None:
        return self.dims.index(dim) if dim in self.dims else None

    dims = dim_tags = property(lambda self: self._type().dims)
    dtype = property(lambda self: self._type().dtype)
    sparse = property(lambda self: self.sparse_dim is not None)
    sparse_dim = property(lambda self: self._type().sparse_dim)
    feature_dim = property(lambda self: self._type().feature)
    feature_dim_or_sparse_dim = property(lambda self: self.sparse_dim or self.feature_dim)
    dim = property(lambda self: (dim := self.feature_dim_or_sparse_dim) and dim.size)
    batch_dim_axis = property(lambda self: self._axis_of(nn.batch_dim))
    time_dim_axis = property(lambda self: self._axis_of(self._type().time))
    feature_dim_axis = property(lambda self: self._axis_of(self.feature_dim))
