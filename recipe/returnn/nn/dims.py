"""Making dims, and what modules need to know about them."""

from collections.abc import Collection
from dataclasses import replace

from recipe.base.errors import NetworkError
from recipe.returnn.dims import Dim
from recipe.returnn.dims.expression import Expression, Symbol
from recipe.returnn.nn.errors import locate, nn_error, require
from recipe.returnn.nn.recording import recorder

# Given as a `spatial_dim`, it says that the input is one step of a loop.
single_step_dim = Dim.automatic("single-step", None)


def FeatureDim(name: str, size: int) -> Dim:
    """A new static dim. It differs from all others, whatever their names and sizes.

    Args:
        name: What error messages call it.
        size: Its size.
    """
    if size is None:
        raise nn_error(f"the feature dim {name!r} needs a size")
    return SpatialDim(name, size)


def SpatialDim(name: str, size: int | None = None) -> Dim:
    """A new dim, such as a time axis.

    Args:
        name: What error messages call it.
        size: A fixed size. By default each sequence has a length of its own.
    """
    try:
        return Dim(size, name=name)
    except NetworkError as error:
        raise locate(error) from None


def static(dim: Dim, what: str) -> int:
    """The size of a dim that must have one."""
    if (size := require(dim, Dim, what).size) is None:
        raise nn_error(f"{what} must have a fixed size, unlike {dim}")
    return size


def as_dim(size: Dim | int, name: str) -> Dim:
    return size if isinstance(size, Dim) else FeatureDim(name, size)


def sized_like(dim: Dim, name: str, what: str) -> Dim:
    """A new static dim of the size of `dim`. It remembers `dim`, so that this works for a late dim too."""
    symbol = FeatureDim(name, static(dim, what)).expression.atom
    assert isinstance(symbol, Symbol)
    return Dim.from_expression(Expression.of(replace(symbol, definition=dim.expression)))


def apart_from(dim: Dim, other: Dim) -> Dim:
    """`dim`, or if it is `other`, a second dim of its size, so that one matrix can have both."""
    return sized_like(dim, f"{dim.name}-in", "the dim") if dim == other else dim


def divided(total: Dim, parts: Dim | int, name: str) -> Dim:
    count = (
        static(parts, "the number of parts") if isinstance(parts, Dim) else require(parts, int, "the number of parts")
    )
    if count < 1 or static(total, "the dim") % count:
        raise nn_error(f"dim {total} cannot be divided into {count} equal parts")
    return FeatureDim(name, static(total, "the dim") // count)


def listed(dims: Dim | Collection[Dim]) -> list[Dim]:
    return [require(dim, Dim, "an axis") for dim in (dims if isinstance(dims, list | tuple | set) else [dims])]


def step_axis(spatial_dim: Dim) -> Dim | None:
    """The `axis` of a layer that keeps its own past in a loop: None for a single step."""
    if require(spatial_dim, Dim, "spatial_dim") != single_step_dim:
        return spatial_dim
    if recorder().scope.checked.loop is None:
        raise nn_error("here single_step_dim works only inside an nn.Loop")
    return None
