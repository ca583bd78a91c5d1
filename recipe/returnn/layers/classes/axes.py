"""What the layer classes share when they work along an axis."""

from collections.abc import Sequence

from recipe.base.errors import NetworkError
from recipe.returnn.dims import Dim, batch_dim, single_step_dim
from recipe.returnn.graph import functions as F
from recipe.returnn.graph.core import Tensor
from recipe.returnn.graph.ops.shape import Rename
from recipe.returnn.graph.ops.sources import Length, RangeUpTo
from recipe.returnn.netdict.axes import feature_of
from recipe.returnn.netdict.layer import Layer
from recipe.returnn.netdict.options import Axes, Axis


def non_batch_axes(layer: Layer, x: Tensor, names: Axes | None) -> list[Dim]:
    """The dims of `x` that an option names. The batch dim is refused."""
    dims = layer.axes(x, names)
    if set(dims) & set(x.type.batch_dims):
        raise NetworkError("cannot work along the batch dim, since a sequence's result must not depend on its batch")
    return dims


def non_batch_axis(layer: Layer, x: Tensor, name: Axis) -> Dim:
    """The one dim of `x` that an option names. The batch dim is refused."""
    return non_batch_axes(layer, x, layer.axis(x, name))[0]


def any_axis(layer: Layer, x: Tensor, name: Axis) -> Dim:
    """Like `non_batch_axis`, but a `Dim` need not be one of `x`."""
    return name if isinstance(name, Dim) and name != batch_dim else non_batch_axis(layer, x, name)


def input_with_features(layer: Layer, in_dim: Dim | None) -> Tensor:
    """The layer's input with `in_dim` as its feature dim. For labels it must be the dim of their classes."""
    x = layer.input
    if in_dim is None or in_dim == x.type.sparse_dim:
        return x
    if in_dim.size is None or x.type.sparse_dim is not None:
        raise NetworkError(f"in_dim is {in_dim}, which cannot be the features or classes of {x.type}")
    if in_dim not in x.dims and not (feature_of(x.type).is_automatic or len(layer.sources) > 1):
        x.type.require(in_dim)
    return F.broadcast(x, [in_dim]) if in_dim in x.dims else layer.declare_same(x, feature_of(x.type), in_dim)


def is_step_axis(layer: Layer, x: Tensor, name: Axis) -> bool:
    """Whether the option names the axis that the enclosing loop runs along, of which `x` is one step."""
    if layer.loop is None:
        return False
    if isinstance(name, Dim):
        return name == single_step_dim or (name == layer.loop.time and name not in x.dims)
    return x.type.time is None and str(name).lower() in ("t", "time")


def zeros_along(layer: Layer, *dims: Dim) -> Tensor:
    """Zeros with these dims, to give an op as `like`. If their lengths differ within a beam, it has that beam too."""
    beams = [x.type.beam for x in layer.carriers(dims) if x.type.beam is not None]
    return layer.broadcast(F.constant(0), [*dict.fromkeys(beams), *dims])


def shape_dims(layer: Layer, shape: Sequence[Dim | int]) -> list[Dim]:
    """The dims of an option `shape`, with a new dim for each number."""
    return [size if isinstance(size, Dim) else layer.dim(f"axis{axis}", size) for axis, size in enumerate(shape)]


def counted_dim(layer: Layer, role: str, counts: Tensor, wanted: Dim | None) -> tuple[Dim, Tensor]:
    """A dim whose lengths are `counts`, which is `wanted` if that is given, and a tensor to give an op as `like`."""
    if counts.dims != counts.type.batch_dims or "int" not in counts.type.dtype:
        raise NetworkError(f"a length must be one integer for each sequence, not {counts.type}")
    if isinstance(op := counts.node.op, Length):
        dim, like = op.dim, F.positions(op.dim, counts.node.inputs[0])
    else:
        dim = layer.dim(role, None)
        like = RangeUpTo(dim)(F.apply("maximum", F.cast(counts, "int32"), 0))
    if wanted not in (None, dim) and wanted.is_dynamic and wanted.expression.atom and layer.has_lengths(wanted):
        # This doesn't depend on the input that has these lengths, which a batch may then lack.
        return wanted, Rename(dim, wanted)(like)
    return wanted or dim, layer.declare_same(like, dim, wanted)
