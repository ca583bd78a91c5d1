"""The type of a tensor: its dims, dtype and sparse dim."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from recipe.base.errors import NetworkError
from recipe.returnn.dims import BeamDim, Dim, batch_dim

# In the order of promotion.
DTYPES = ("bool", "int8", "uint8", "int16", "int32", "int64", "float32", "float64", "complex64")


@dataclass(frozen=True, slots=True)
class TensorType:
    """The dims and dtype of a tensor.

    Attributes:
        dims: In the order batch, beam, dynamic, static, whatever the layout in memory is. The first dynamic dim is
            the time, and the last static one the feature.
        dtype: One of `DTYPES`.
        sparse_dim: For labels, the dim of the classes that they index. Labels have no feature dim.
    """

    dims: tuple[Dim, ...]
    dtype: str = "float32"
    sparse_dim: Dim | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "dims", tuple(sorted(self.dims, key=_rank)))
        if len(set(self.dims)) < len(self.dims):
            repeated = next(dim for dim in self.dims if self.dims.count(dim) > 1)
            raise NetworkError(f"dim {repeated} would occur twice in {self}. Give one of the axes a dim of its own.")

    @property
    def batch_dims(self) -> tuple[Dim, ...]:
        """The batch dim and any beam."""
        return tuple(dim for dim in self.dims if _rank(dim) < 2)

    @property
    def dynamic_dims(self) -> tuple[Dim, ...]:
        return tuple(dim for dim in self.dims if _rank(dim) == 2)

    @property
    def static_dims(self) -> tuple[Dim, ...]:
        return tuple(dim for dim in self.dims if _rank(dim) == 3)

    @property
    def beam(self) -> Dim | None:
        return next((dim for dim in self.dims if isinstance(dim, BeamDim)), None)

    @property
    def time(self) -> Dim | None:
        return next((dim for dim in self.dims if dim.is_dynamic), None)

    @property
    def feature(self) -> Dim | None:
        return self.dims[-1] if self.dims and self.sparse_dim is None and _rank(self.dims[-1]) == 3 else None

    @property
    def is_float(self) -> bool:
        return self.dtype.startswith("float")

    def require(self, *dims: Dim) -> None:
        """Raise a `NetworkError` unless it has all of `dims`."""
        for dim in dims:
            if dim not in self.dims:
                raise NetworkError(f"there is no dim {dim} in {self}")

    def with_dims(self, dims: Iterable[Dim]) -> TensorType:
        return TensorType(tuple(dims), self.dtype, self.sparse_dim)

    def replacing(self, old: Dim, *new: Dim) -> TensorType:
        """The type with `new` where `old` stood."""
        self.require(old)
        index = self.dims.index(old)
        return self.with_dims((*self.dims[:index], *new, *self.dims[index + 1 :]))

    def per_sequence_if_reading(self, *dims: Dim) -> TensorType:
        """The type with the batch dim added if any of `dims` is dynamic, since a result then depends on the lengths."""
        if batch_dim in self.dims or not any(dim.is_dynamic for dim in dims):
            return self
        return self.with_dims((batch_dim, *self.dims))

    def __str__(self) -> str:
        dtype = "" if self.dtype == "float32" else f" {self.dtype}"
        sparse = "" if self.sparse_dim is None else f" of {self.sparse_dim}"
        return f"[{', '.join(map(str, self.dims))}]{dtype}{sparse}"


def union(groups: Sequence[Sequence[Dim]]) -> tuple[Dim, ...]:
    """The dims of all groups, ordered so that the time and the feature are those of the largest group."""
    largest = max(groups, key=len)
    missing = dict.fromkeys(dim for group in groups if group is not largest for dim in group if dim not in largest)
    if not missing:
        return tuple(largest)
    return (*(dim for dim in missing if dim.size is not None), *largest, *(dim for dim in missing if dim.size is None))


def _rank(dim: Dim) -> int:
    if dim.size is None:
        return 2 if dim.is_dynamic else 0
    return 1 if isinstance(dim, BeamDim) else 3
