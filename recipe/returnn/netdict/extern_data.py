"""From RETURNN's descriptions of tensors, in `extern_data` and `out_type`, to types."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from recipe.base.errors import NetworkError
from recipe.base.options import Count
from recipe.returnn.dims import Dim, batch_dim, provably_unequal
from recipe.returnn.graph.types import TensorType
from recipe.returnn.netdict.options import options_of

Dtype = Literal["bool", "int8", "uint8", "int16", "int32", "int64", "float32", "float64"]


@dataclass(kw_only=True)
class Description:
    """The options of an entry of `extern_data`, or of an `out_type`.

    `shape` leaves out the batch, and has None for a dynamic dim. Sparse with a `dim` of None means plain integers.
    """

    dim: Count | None = None
    shape: Sequence[Count | None] | None = None
    dim_tags: Sequence[Dim] | None = None
    sparse: bool | None = None
    sparse_dim: Dim | None = None
    dtype: Dtype | Literal["string"] | None = None
    same_dim_tags_as: Mapping[Any, Any] | None = None
    available_for_inference: bool | None = None
    vocab: Any = None
    batch_dim_axis: Literal[0] | None = 0
    time_dim_axis: Literal[1] | None = 1
    feature_dim_axis: int | None = None

    @staticmethod
    def parse(options: Mapping[str, Any], owner: str) -> "Description":
        return Description(**options_of(Description).check(options, owner))

    def type(self, name: str, default: TensorType | None = None) -> TensorType:
        """The described type, completed from `default`, or else as an input with a time axis. `name` names new dims."""
        if self.dtype == "string":
            raise NetworkError("tensors of text are not supported")
        sparse = self.sparse
        if sparse is None:
            inherits = default is not None and default.sparse_dim is not None and self.shape is None
            sparse = self.sparse_dim is not None or inherits
        sparse_dim = None
        if sparse:
            sparse_dim = self.sparse_dim or (Dim.automatic(f"{name}:classes", self.dim) if self.dim else None)
            sparse_dim = sparse_dim or (default.sparse_dim if default else None)
        dims = self._shared(self._dims(name, sparse, default))
        inherited = default.dtype if default and (default.sparse_dim is not None) == sparse else None
        result = TensorType(tuple(dims), self.dtype or inherited or ("int32" if sparse else "float32"), sparse_dim)
        if list(result.dims) != dims:
            raise NetworkError(f"the axes must be in the order batch, dynamic, static, as in {result}")
        if self.feature_dim_axis not in (None, -1, len(dims) - 1):
            raise NetworkError(f"the feature dim is always the last, but feature_dim_axis is {self.feature_dim_axis}")
        if self.dim is not None and (last := result.sparse_dim or result.feature) is not None and last.size != self.dim:
            raise NetworkError(f"'dim' is {self.dim}, but the other options say {result}")
        return result

    def _dims(self, name: str, sparse: bool, default: TensorType | None) -> list[Dim]:
        if self.dim_tags is not None:
            return list(self.dim_tags)
        if self.shape is not None:
            sizes = list(self.shape)
        elif default is not None:
            sizes = [dim.size for dim in default.dims if dim not in default.batch_dims]
            if self.dim is not None or sparse:
                sizes = sizes[: len(sizes) - (default.feature is not None)] + ([] if sparse else [self.dim])
        elif sparse or self.dim is not None:
            sizes = [None] if sparse else [None, self.dim]
        else:
            raise NetworkError("needs 'dim', 'shape' or 'dim_tags'")
        if self.time_dim_axis is None and self.shape is None:
            sizes = [size for size in sizes if size is not None]
        spare = [dim for dim in default.dims if dim not in default.batch_dims] if default else []
        dims = [] if self.batch_dim_axis is None else [batch_dim]
        for axis, size in enumerate(sizes):
            dim = next((dim for dim in spare if dim.size == size and dim not in dims), None)
            if dim is None and size is None and default is not None:
                raise NetworkError(f"the shape {tuple(sizes)} has more dynamic axes than {default}")
            dims.append(dim or Dim.automatic(f"{name}:{_role(sizes, axis)}", size))
        return dims

    def _shared(self, dims: list[Dim]) -> list[Dim]:
        """`dims` with those of `same_dim_tags_as` put in."""
        own = TensorType(tuple(dims))
        named = {"t": own.time, "time": own.time, "f": own.feature, "feature": own.feature}
        for axis, other in (self.same_dim_tags_as or {}).items():
            dim = dict(enumerate(dims)).get(axis) if isinstance(axis, int) else named.get(str(axis).lower())
            if dim is None or not isinstance(other, Dim):
                raise NetworkError(f"same_dim_tags_as maps an axis of {own} to a Dim, not {axis!r} to {other!r}")
            if provably_unequal(dim, other):
                raise NetworkError(f"dim {dim} cannot be the same as {other}")
            dims = [other if each == dim else each for each in dims]
        return dims


def _role(sizes: Sequence[int | None], axis: int) -> str:
    if sizes[axis] is None and axis == 0:
        return "time"
    return "feature" if sizes[axis] and axis == len(sizes) - 1 else f"axis{axis}"


def input_types(extern_data: Mapping[str, Any]) -> dict[str, TensorType]:
    """The types of the inputs. Those that are available for inference come first."""
    if not isinstance(extern_data, Mapping):
        raise NetworkError(f"extern_data must be a dict, not {type(extern_data).__name__}")
    types, available = {}, {}
    for key, options in extern_data.items():
        try:
            if not isinstance(key, str) or not isinstance(options, Mapping):
                raise NetworkError("must be a name with a dict of options")
            description = Description.parse(options, "an input")
            if description.sparse and "dim" not in options and description.sparse_dim is None:
                raise NetworkError("a sparse tensor needs 'dim' or 'sparse_dim'")
            types[key] = description.type(key)
            if batch_dim not in types[key].dims or len(types[key].dynamic_dims) > 1:
                raise NetworkError(f"an input has the batch dim and at most one dynamic dim, unlike {types[key]}")
            available[key] = (
                key != "classes" if description.available_for_inference is None else description.available_for_inference
            )
        except NetworkError as error:
            raise NetworkError(f"extern_data[{key!r}]: {error.cause}") from None
    return {key: types[key] for key in sorted(types, key=lambda key: (not available[key], key))}
