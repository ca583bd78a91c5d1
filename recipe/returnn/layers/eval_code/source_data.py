"""What `source(i, as_data=True)` gives in `eval` code."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from recipe.returnn.dims import Dim, batch_dim
from recipe.returnn.graph.types import TensorType


@dataclass(frozen=True)
class SourceData:
    """A batch-major tensor with its axes, under the names of RETURNN's `Data`.

    `axes` has None where the tensor is broadcast, and `lengths` gives those of a dynamic dim.
    """

    placeholder: Any
    type: TensorType
    axes: Sequence[Dim | None]
    lengths: Callable[[Dim], Any]

    is_time_major = False

    @property
    def dtype(self) -> str:
        return self.type.dtype

    @property
    def sparse(self) -> bool:
        return self.type.sparse_dim is not None

    @property
    def sparse_dim(self) -> Dim | None:
        return self.type.sparse_dim

    @property
    def dim(self) -> int | None:
        last = self.type.sparse_dim or self.type.feature
        return None if last is None else last.size

    @property
    def batch_shape(self) -> tuple[int | None, ...]:
        return tuple(1 if dim is None else dim.size for dim in self.axes)

    @property
    def shape(self) -> tuple[int | None, ...]:
        return self.batch_shape[self.is_batch_major :]

    @property
    def batch_ndim(self) -> int:
        return len(self.axes)

    @property
    def is_batch_major(self) -> bool:
        return batch_dim in self.axes

    @property
    def batch_dim_axis(self) -> int | None:
        return self._axis(batch_dim)

    @property
    def time_dim_axis(self) -> int | None:
        return self._axis(self.type.time)

    @property
    def feature_dim_axis(self) -> int | None:
        return self._axis(self.type.feature)

    @property
    def size_placeholder(self) -> dict[int, Any]:
        """By axis, counted without the batch."""
        return {axis - self.is_batch_major: self.get_dynamic_size(axis) for axis in self.get_dynamic_axes()}

    def get_dynamic_axes(self) -> list[int]:
        return [axis for axis, dim in enumerate(self.axes) if dim is not None and dim.is_dynamic]

    def get_dynamic_size(self, axis: int | None) -> Any:
        dim = None if axis is None else self.axes[axis]
        if dim is None or not dim.is_dynamic:
            raise ValueError(f"{self.type} has no lengths along that axis")
        return self.lengths(dim)

    def get_sequence_lengths(self) -> Any:
        return self.get_dynamic_size(self.time_dim_axis)

    def get_placeholder_as_batch_major(self) -> Any:
        return self.placeholder

    def copy_as_batch_major(self) -> Self:
        return self

    def copy_template_excluding_spatial_dim(self, spatial_axis_num: int, name: str | None = None) -> Self:
        """For an `out_type` function: the type without one of its dynamic dims, which count from 0."""
        gone = self.type.dynamic_dims[spatial_axis_num]
        axes = [dim for dim in self.axes if dim != gone]
        return replace(self, placeholder=None, type=self.type.replacing(gone), axes=axes)

    def _axis(self, dim: Dim | None) -> int | None:
        return self.axes.index(dim) if dim is not None and dim in self.axes else None
