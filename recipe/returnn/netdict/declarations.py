"""Checks a layer's result against its options `n_out`, `out_dim`, `out_type`, `out_shape` and `size_target`."""

from recipe.base.errors import NetworkError
from recipe.returnn.dims import Dim, batch_dim
from recipe.returnn.graph import functions as F
from recipe.returnn.graph.core import Tensor
from recipe.returnn.graph.types import TensorType
from recipe.returnn.netdict.extern_data import Description
from recipe.returnn.netdict.layer import Layer
from recipe.returnn.netdict.spec import SIZE_TARGET, blame_option


def declared_type(layer: Layer, default: TensorType, *, is_layout: bool = False) -> TensorType:
    """The type that the layer's options describe, completed from `default`. For `is_layout`, see `Description.type`."""
    common = layer.common
    options = dict(common.out_type or {})
    if size := common.n_out or (common.out_dim and common.out_dim.size):
        options.setdefault("dim", size)
    if not options:
        return default
    result = Description.parse(options, "out_type").type(layer.path, default, is_layout=is_layout)
    return result.replacing(result.feature, common.out_dim) if result.feature and common.out_dim else result


def _declared_sizes(layer: Layer) -> dict[str, int | None]:
    return {"n_out": layer.common.n_out, "out_type": (layer.common.out_type or {}).get("dim")}


def check_size(layer: Layer, x: Tensor) -> None:
    """Raises an error if the result has a feature dim or classes, but not as many as the options say."""
    last = x.type.sparse_dim or x.type.feature
    for option, size in _declared_sizes(layer).items():
        if size is not None and last is not None and last.size != size:
            raise NetworkError(f"{option} says {size}, but the result is {x.type}")


def apply_declarations(layer: Layer, x: Tensor) -> Tensor:
    """Checks the result `x`, and gives it with the dims that the options name."""
    common = layer.common
    check_size(layer, x)
    if x.type.sparse_dim is None and x.type.feature is None:
        # RETURNN gives booleans two classes.
        fitting = (None, 1, 2) if x.type.dtype == "bool" else (None, 1)
        for option, size in _declared_sizes(layer).items():
            if size not in fitting:
                raise NetworkError(f"{option} says {size}, but the result is {x.type}")
    if common.out_dim is not None and common.out_dim not in (*x.dims, x.type.sparse_dim):
        if x.type.feature is None:
            raise NetworkError(f"out_dim is {common.out_dim}, but the result is {x.type}")
        with blame_option("out_dim"):
            x = layer.declare_same(x, x.type.feature, common.out_dim)
    if SIZE_TARGET in layer.reads and not layer.spec.is_loop:
        with blame_option("size_target"):
            x = layer.declare_same(x, layer.axis(x, "T"), layer.axis(layer.reads[SIZE_TARGET].tensor, "T"))
    if common.out_type is not None:
        x = _apply_out_type(layer, x, Description.parse(common.out_type, "out_type"))
    if common.out_shape is not None and not _has_shape(layer, x.type, {*common.out_shape}):
        raise NetworkError(f"out_shape says {sorted(map(str, common.out_shape))}, but the result is {x.type}")
    return x


def _has_shape(layer: Layer, x: TensorType, shape: set[Dim]) -> bool:
    """Whether `out_shape` holds. It may also list RETURNN's implicit dims, such as the classes of labels.

    Whether a tensor has the batch dim is the engine's choice. A length, for one, is always that of each sequence.
    """
    own = {dim.without_priority() for dim in x.dims if dim not in x.batch_dims}
    implicit = {batch_dim, x.sparse_dim, layer.loop and layer.loop.time}
    listed = {dim.without_priority() for dim in shape}
    others = listed - own - implicit
    # Positions along a dynamic dim have that as their sparse dim in RETURNN, and are plain integers here.
    are_positions = "int" in x.dtype and x.sparse_dim is None and len(others) == 1 and others.pop().is_dynamic
    return own <= listed and (are_positions or listed <= own | implicit)


def _apply_out_type(layer: Layer, x: Tensor, said: Description) -> Tensor:
    own = [dim for dim in x.dims if dim not in x.type.batch_dims]
    tags = None if said.dim_tags is None else [dim for dim in TensorType(tuple(said.dim_tags)).dims if dim != batch_dim]
    fits = {
        "dtype": said.dtype in (None, x.type.dtype),
        "sparse": said.sparse in (None, x.type.sparse_dim is not None)
        or (said.sparse and not said.dim and "int" in x.type.dtype),
        "sparse_dim": said.sparse_dim is None or said.sparse_dim.size == (x.type.sparse_dim or said.sparse_dim).size,
        "shape": said.shape is None or said.sizes() == [dim.size for dim in own],
        "dim_tags": tags is None or len(tags) == len(own),
    }
    if wrong := [option for option in fits if not fits[option]]:
        raise NetworkError(f"out_type says {wrong[0]} {getattr(said, wrong[0])}, but the result is {x.type}")
    if tags is not None:
        for dim, tag in zip(
            [dim for dim in own if dim not in tags], [tag for tag in tags if tag not in own], strict=True
        ):
            x = layer.declare_same(x, dim, tag)
    for axis, same in (said.same_dim_tags_as or {}).items():
        x = layer.declare_same(x, layer.axis(x, axis), same)
    if said.feature_dim is not None:
        x.type.require(said.feature_dim)
        x = F.broadcast(x, [said.feature_dim])
    return x
