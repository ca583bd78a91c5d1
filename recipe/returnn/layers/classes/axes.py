"""What the layer classes share when they work along an axis."""

from recipe.base.errors import NetworkError
from recipe.returnn.dims import Dim
from recipe.returnn.graph import functions as F
from recipe.returnn.graph.core import Tensor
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
