"""What the layer classes share when they work along an axis."""

from collections.abc import Sequence

from recipe.base.errors import NetworkError
from recipe.returnn.dims import Dim
from recipe.returnn.graph import functions as F
from recipe.returnn.graph.core import Tensor
from recipe.returnn.graph.ops.shape import Rename
from recipe.returnn.graph.ops.sources import Length, RangeUpTo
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


def is_step_axis(layer: Layer, x: Tensor, name: Axis) -> bool:
    """Whether the option names the axis that the enclosing loop runs along, of which `x` is one step."""
    if layer.loop is None:
        return False
    if isinstance(name, Dim):
        return name == layer.loop.time and name not in x.dims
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
