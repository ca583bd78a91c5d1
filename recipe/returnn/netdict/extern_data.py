"""From RETURNN's descriptions of tensors, in `extern_data` and `out_type`, to types."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from recipe.base.errors import NetworkError
from recipe.base.options import Count, Natural
from recipe.returnn.dims import Dim, batch_dim, provably_unequal
from recipe.returnn.graph.types import TensorType
from recipe.returnn.netdict.options import options_of

Dtype = Literal["bool", "int8", "uint8", "int16", "int32", "int64", "float32", "float64"]
_SHAPES = ("shape", "dims", "dim_tags", "sparse_dim")


@dataclass(kw_only=True)
class Description:
    """The options of an entry of `extern_data`, or of an `out_type`.

    `shape` leaves out the batch, and has None for a dynamic dim. Sparse with a `dim` of None means plain integers.
    The axes may be given in any order. It decides only which of them are the time and the feature.
    """

    dim: Count | None = None
    shape: Sequence[Count | None] | None = None
    dim_tags: Sequence[Dim] | None = None
    dims: Sequence[Dim] | None = None  # RETURNN's newer name for `dim_tags`
    sparse: bool | None = None
    sparse_dim: Dim | None = None
    feature_dim: Dim | None = None
    dtype: Dtype | Literal["string"] | None = None
    same_dim_tags_as: Mapping[Any, Any] | None = None
    available_for_inference: bool | None = None
    vocab: Any = None
    batch_dim_axis: Natural | None = 0
    time_dim_axis: Natural | Literal["auto"] | None = "auto"
    feature_dim_axis: int | None = None
    version: Literal[1, 2] | None = None  # of RETURNN's tensor class, which changes no values

    @staticmethod
    def parse(options: Mapping[str, Any], owner: str) -> "Description":
        given = Description(**options_of(Description).check(options, owner))
        if given.dims is not None and given.dim_tags is not None:
            raise NetworkError(f"{owner} takes 'dims' or 'dim_tags', not both")
        return given if given.dims is None else replace(given, dim_tags=given.dims, dims=None)

    def type(self, name: str, default: TensorType | None = None, *, is_layout: bool = False) -> TensorType:
        """The described type.

        Args:
            name: Names new dims.
            default: Gives what the options leave open. Without it, the tensor is an input with a time axis.
            is_layout: Whether the options describe an array from a user's code, which must be in the type's order.
        """
        if self.dtype == "string":
            raise NetworkError("tensors of text are not supported")
        sparse = self.sparse
        if sparse is None:
            inherits = default is not None and default.sparse_dim is not None and self.shape is None
            # RETURNN gives booleans two classes.
            is_flag = (self.dtype, self.dim, self.shape) == ("bool", 2, None) and default and not default.feature
            sparse = self.sparse_dim is not None or inherits or bool(is_flag and self.dim_tags is None)
        sparse_dim = None
        if sparse:
            sparse_dim = self.sparse_dim or (Dim.automatic(f"{name}:classes", self.dim) if self.dim else None)
            sparse_dim = sparse_dim or (default.sparse_dim if default else None)
        written = self._shared(self._dims(name, sparse, default))
        inherited = default.dtype if default and (default.sparse_dim is not None) == sparse else None
        dtype = self.dtype or inherited or ("int32" if sparse else "float32")
        result = TensorType(self._ordered(written), dtype, sparse_dim)
        if is_layout and list(result.dims) != written:
            raise NetworkError(f"for eval code, the axes must be in the order batch, dynamic, static, as in {result}")
        if self.dim is not None and (last := result.sparse_dim or result.feature) is not None and last.size != self.dim:
            raise NetworkError(f"'dim' is {self.dim}, but the other options say {result}")
        return result

    def sizes(self) -> list[int | None]:
        """`shape` in the order of a type's dims."""
        dims = self._with_batch([Dim(size) for size in self.shape or ()])
        return [dim.size for dim in replace(self, feature_dim=None)._ordered(dims) if dim != batch_dim]

    def _dims(self, name: str, sparse: bool, default: TensorType | None) -> list[Dim]:
        """The dims in the order that the options give them."""
        if self.dim_tags is not None:
            if self.batch_dim_axis and batch_dim not in self.dim_tags[self.batch_dim_axis :][:1]:
                raise NetworkError(f"batch_dim_axis is {self.batch_dim_axis}, but that dim is not the batch dim")
            return list(self.dim_tags)
        sizes = self._inferred_shape(sparse, default) if self.shape is None else list(self.shape)
        spare = [dim for dim in default.dims if dim not in default.batch_dims] if default else []
        dims: list[Dim] = []
        for axis, size in enumerate(sizes):
            dim = next((dim for dim in spare if dim.size == size and dim not in dims), None)
            if dim is None and size is None and default is not None:
                raise NetworkError(f"the shape {tuple(sizes)} has more dynamic axes than {default}")
            dims.append(dim or Dim.automatic(f"{name}:{_role(sizes, axis)}", size))
        return self._with_batch(dims)

    def _inferred_shape(self, sparse: bool, default: TensorType | None) -> list[int | None]:
        if default is not None:
            sizes = [dim.size for dim in default.dims if dim not in default.batch_dims]
            if self.dim is not None or sparse:
                sizes = sizes[: len(sizes) - (default.feature is not None)] + ([] if sparse else [self.dim])
        elif sparse or self.dim is not None:
            sizes = [None] if sparse else [None, self.dim]
        else:
            raise NetworkError("needs 'dim', 'shape' or 'dims'")
        if self.time_dim_axis is None:
            return [size for size in sizes if size is not None]
        time = self.time_dim_axis
        if isinstance(time, int) and self.batch_dim_axis is not None and sizes[:1] == [None]:
            sizes.insert(time - (time > self.batch_dim_axis), sizes.pop(0))
        return sizes

    def _with_batch(self, dims: list[Dim]) -> list[Dim]:
        if (axis := self.batch_dim_axis) is None:
            return dims
        if axis > len(dims):
            raise NetworkError(f"batch_dim_axis is {axis}, but there are only {len(dims) + 1} axes")
        return [*dims[:axis], batch_dim, *dims[axis:]]

    def _ordered(self, dims: list[Dim]) -> tuple[Dim, ...]:
        """The dims in a type's order, with the time and the feature that the options choose."""
        written, order = TensorType(tuple(dims)), list(dims)
        # A `time_dim_axis` of 1 is RETURNN's default, which configs also spell out for a tensor that has no time.
        if isinstance(self.time_dim_axis, int) and (self.time_dim_axis != 1 or written.dynamic_dims):
            time = _axis_of(dims, self.time_dim_axis, "time_dim_axis")
            if written.dynamic_dims and not time.is_dynamic:
                raise NetworkError(f"'time_dim_axis' must be that of a dynamic dim if there is one, unlike {time}")
            order.sort(key=lambda dim: dim != time)
        feature = self.feature_dim
        if feature is None and self.feature_dim_axis is not None and written.dims != written.batch_dims:
            feature = _axis_of(dims, self.feature_dim_axis, "feature_dim_axis")
        if feature is not None:
            written.require(feature)
            if written.static_dims and feature.size is None:
                raise NetworkError(f"the feature dim is always the last static one, unlike {feature} in {written}")
            order.sort(key=lambda dim: dim == feature)
        return TensorType(tuple(order)).dims

    def _shared(self, dims: list[Dim]) -> list[Dim]:
        """`dims` with those of `same_dim_tags_as` put in."""
        own = TensorType(self._ordered(dims))
        named = {"t": own.time, "time": own.time, "f": own.feature, "feature": own.feature}
        for axis, other in (self.same_dim_tags_as or {}).items():
            dim = dict(enumerate(dims)).get(axis) if isinstance(axis, int) else named.get(str(axis).lower())
            if dim is None or not isinstance(other, Dim):
                raise NetworkError(f"same_dim_tags_as maps an axis of {own} to a Dim, not {axis!r} to {other!r}")
            if provably_unequal(dim, other):
                raise NetworkError(f"dim {dim} cannot be the same as {other}")
            dims = [other if each == dim else each for each in dims]
        return dims


def _axis_of(dims: list[Dim], axis: int, option: str) -> Dim:
    if not -len(dims) <= axis < len(dims) or dims[axis] == batch_dim:
        raise NetworkError(f"{option} is {axis}, which is the batch or no axis of [{', '.join(map(str, dims))}]")
    return dims[axis]


def _role(sizes: Sequence[int | None], axis: int) -> str:
    if sizes[axis] is None and None not in sizes[:axis]:
        return "time"
    return "feature" if sizes[axis] and axis == len(sizes) - 1 else f"axis{axis}"


def input_types(extern_data: Mapping[str, Any]) -> dict[str, TensorType]:
    """The types of the inputs. Those that are available for inference come first."""
    if not isinstance(extern_data, Mapping):
        raise NetworkError(f"extern_data must be a dict, not {type(extern_data).__name__}")
    types = {}
    for key, options in extern_data.items():
        try:
            if not isinstance(key, str) or not isinstance(options, Mapping):
                raise NetworkError("must be a name with a dict of options")
            description = Description.parse(options, "an input")
            if description.sparse and "dim" not in options and description.sparse_dim is None:
                raise NetworkError("a sparse tensor needs 'dim' or 'sparse_dim'")
            if options.get("dim", 0) is None and not description.sparse and options.keys().isdisjoint(_SHAPES):
                description = replace(description, shape=(None, None))  # The features have no fixed size either.
            types[key] = description.type(key)
        except NetworkError as error:
            raise NetworkError(f"extern_data[{key!r}]: {error.cause}") from None
    shared = [key for key in types if batch_dim not in types[key].dims]
    if len(shared) == len(types):  # The network is written for one sequence, and runs for each of a batch.
        types = {key: x.with_dims((batch_dim, *x.dims)) for key, x in types.items()}
    elif shared:
        cause = "'batch_dim_axis' must be an axis. One value for the whole batch is not supported"
        raise NetworkError(f"extern_data[{shared[0]!r}]: {cause}, since each sequence brings its own inputs")
    targets = training_inputs(extern_data)
    return {key: types[key] for key in sorted(types, key=lambda key: (key in targets, key))}


def training_inputs(extern_data: Mapping[str, Any]) -> frozenset[str]:
    """The keys of the inputs that aren't `available_for_inference`. By default that is only `classes`."""
    given = {key: options.get("available_for_inference") for key, options in extern_data.items()}
    return frozenset(key for key in given if (key == "classes" if given[key] is None else not given[key]))
