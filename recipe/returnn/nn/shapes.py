"""Functions that move elements. One that makes a dim returns it too, and `out_dim` declares it the same as yours."""

from collections.abc import Sequence
from math import prod
from typing import Literal

from recipe.returnn.dims import Dim
from recipe.returnn.netdict.extern_data import Dtype
from recipe.returnn.nn.dims import SpatialDim, as_dim, listed, sized_like
from recipe.returnn.nn.errors import nn_error, require
from recipe.returnn.nn.recording import recorder
from recipe.returnn.nn.tensor import Tensor, layer

Size = Dim | int


def range_over_dim(dim: Dim, *, dtype: Dtype | None = None) -> Tensor:
    """0, 1, 2, ... along a dim.

    Args:
        dim: The dim. A dynamic one needs an input or an earlier layer that has it.
        dtype: By default "int32".
    """
    return layer("range_over_dim", dim=dim, dtype=dtype, **recorder().shape_deps([dim]))


def length(dim: Dim, *, dtype: Dtype | None = None) -> Tensor:
    """The size of a dim, as a tensor.

    Args:
        dim: The dim. For a dynamic one, the result has each sequence's own length.
        dtype: By default "int32".
    """
    return layer("length", range_over_dim(dim), axis=dim, dtype=dtype)


def replace_dim(x: Tensor, *, in_dim: Dim, out_dim: Dim | None = None) -> tuple[Tensor, Dim]:
    """Declares two dims the same, and returns `x` with the new one, and that dim.

    Where arithmetic proves the sizes different, the call fails. Where it can't decide, each batch is checked.

    Args:
        x: The input.
        in_dim: The dim of `x` to replace.
        out_dim: The dim to put in its place. By default a new one, as the keys of self-attention need.
    """
    if out_dim is None:
        name = f"{in_dim.name}-copy"
        out_dim = SpatialDim(name) if in_dim.size is None else sized_like(in_dim, name, "in_dim")
    return (x if in_dim == out_dim else layer("reinterpret_data", x, set_dim_tags=[(in_dim, out_dim)])), out_dim


def set_sparse_dim(x: Tensor, sparse_dim: Dim) -> Tensor:
    """The integers in `x` as labels.

    Args:
        x: Integers, or labels of another dim.
        sparse_dim: The dim of the classes.
    """
    return layer("reinterpret_data", x, set_sparse_dim=sparse_dim)


def as_feature(x: Tensor, dim: Dim) -> Tensor:
    """`x` with another feature dim. The engine's losses and `choice` take that one for the classes.

    Args:
        x: The input.
        dim: A static dim of `x`, which becomes its last.
    """
    if x.feature_dim == dim:
        return x
    return layer("swap_axes", x, axis1=dim, axis2=x.dims[-1] if x.dims else dim)


def expand_dim(x: Tensor, dim: Dim) -> Tensor:
    """`x`, repeated along a further dim.

    Args:
        x: The input.
        dim: The dim to add. A static one becomes the feature dim.
    """
    if require(dim, Dim, "the dim").size is not None:
        return layer("expand_dims", x, axis="feature", dim=dim)
    if dim in x.dims:
        raise nn_error(f"{x.type} has the dim {dim} already")
    everywhere = layer("constant", value=True, shape=[*x.dims, dim], **recorder().shape_deps([dim, *x.dims]))
    return layer("switch", condition=everywhere, true_from=x, false_from=x)


def squeeze(x: Tensor, *, axis: Dim | Sequence[Dim]) -> Tensor:
    """`x` without dims of size 1.

    Args:
        x: The input.
        axis: The dim or dims to remove. The size of a dynamic one is checked for each batch.
    """
    return layer("squeeze", x, axis=listed(axis))


def gather(x: Tensor, *, position: Tensor | int, axis: Dim, clip_to_valid: bool = False) -> Tensor:
    """`x[position]` along an axis. Dims that `x` and `position` share are batch dims.

    Args:
        x: The input.
        position: The index or indices. The result has their dims in place of `axis`.
        axis: The dim to index.
        clip_to_valid: Whether a position outside the sequence gives the nearest element, rather than zero.
    """
    return layer("gather", x, position=position, axis=axis, clip_to_valid=clip_to_valid or None)


def reverse_sequence(x: Tensor, *, axis: Dim) -> Tensor:
    """Each sequence in reverse order. The padding stays at the end.

    Args:
        x: The input.
        axis: The dim to reverse.
    """
    return layer("slice", x, axis=axis, slice_step=-1, out_dim=axis)


def concat(*sources: tuple[Tensor, Dim], out_dim: Dim | None = None) -> tuple[Tensor, Dim]:
    """Joins tensors, and returns the result and its new dim, which is the sum of the joined ones.

    Args:
        *sources: Pairs of a tensor and the dim to join it along, which may be static or dynamic.
        out_dim: A dim to declare the same as the new one.

    Example:
        >>> both, dim = nn.concat((forward, hidden), (backward, hidden))
    """
    if not sources or not all(isinstance(pair, tuple) and len(pair) == 2 for pair in sources):
        raise nn_error("concat takes pairs of a Tensor and the dim to join it along")
    dims = listed([dim for _, dim in sources])
    out_dim = out_dim or sum(dims[1:], dims[0])
    return layer("concat", [x for x, _ in sources], axes=dims, out_dim=out_dim), out_dim


def split(x: Tensor, *, axis: Dim, out_dims: Sequence[Dim]) -> tuple[Tensor, ...]:
    """Cuts a static axis into consecutive parts.

    Args:
        x: The input.
        axis: The dim to cut.
        out_dims: The dim of each part. Their sizes must add up to that of `axis`.
    """
    whole = layer("split", x, axis=axis, out_dims=out_dims)
    return tuple(whole.part(str(number)) for number in range(len(out_dims)))


def pad(
    x: Tensor,
    *,
    axis: Dim,
    padding: tuple[Size, Size],
    value: float = 0,
    mode: Literal["constant", "replication", "reflect"] = "constant",
    out_dim: Dim | None = None,
) -> tuple[Tensor, Dim]:
    """Pads each sequence on both sides, and returns the result and its new dim.

    Args:
        x: The input.
        axis: The dim to pad.
        padding: How many elements to add on the left and on the right, as numbers or dims.
        value: The value of those elements under the mode "constant".
        mode: "replication" repeats the outermost element, and "reflect" mirrors the sequence at it.
        out_dim: A dim to declare the same as the new one.
    """
    if not isinstance(padding, list | tuple) or len(padding) != 2:
        raise nn_error(f"padding is a pair for the left and the right, not {padding!r}")
    options = {"value": value, "mode": mode, "out_dims": out_dim, **recorder().shape_deps(padding)}
    return layer("pad", x, axes=axis, padding=padding, **options), out_dim or axis + padding[0] + padding[1]


def slice(
    x: Tensor,
    *,
    axis: Dim,
    start: Size | Tensor = 0,
    end: Size | None = None,
    size: Size | None = None,
    step: int = 1,
    out_dim: Dim | None = None,
) -> tuple[Tensor, Dim]:
    """A part of each sequence, and its dim.

    Numbers alone are read as in a Python slice. With dims or a `size`, what lies beyond the sequence is zero.

    Args:
        x: The input.
        axis: The dim to slice.
        start: The first position. A tensor has one for each sequence, and needs `size`.
        end: The position after the last, such as -1 or `axis - 1`. By default the sequence's end.
        size: The number of elements, in place of `end`.
        step: The distance between two elements. Only a slice by numbers alone takes it.
        out_dim: A dim to declare the same as the new one.
    """
    if size is None and isinstance(start, int) and isinstance(end, int | None):
        y = layer("slice", x, axis=axis, slice_start=start or None, slice_end=end, slice_step=step)
        dim = next((dim for dim in y.dims if dim not in x.dims), axis)
        if out_dim is None and dim.is_automatic:
            out_dim = SpatialDim(f"{axis.name}-sliced", dim.size)
        return replace_dim(y, in_dim=dim, out_dim=out_dim or dim)
    if step != 1 or (size is not None and end is not None) or (size is None and isinstance(start, Tensor)):
        raise nn_error("a slice by dims takes 'end' or 'size' and no 'step', and a Tensor as its start needs 'size'")
    if not isinstance(start, Tensor):
        start = _from_the_front(start, axis)
        size = (axis if end is None else _from_the_front(end, axis)) - start if size is None else size
    if isinstance(size, Dim) and size.expression.is_constant:
        size = size.expression.constant
    assert size is not None
    size = as_dim(size, f"{axis.name}-sliced")
    y = layer("slice_nd", x, axis=axis, start=start, size=size, **recorder().shape_deps([start, size]))
    return replace_dim(y, in_dim=size, out_dim=out_dim or size)


def _from_the_front(at: Size, axis: Dim) -> Size:
    return axis + at if isinstance(at, int) and at < 0 else at


def split_dims(x: Tensor, *, axis: Dim, dims: Sequence[Dim]) -> Tensor:
    """Splits one axis into several.

    Args:
        x: The input.
        axis: The dim to split. A dynamic one is padded to fit, as into `(axis.ceildiv(n), n)`.
        dims: The new dims, outermost first.
    """
    return layer("split_dims", x, axis=axis, dims=listed(dims))


def merge_dims(x: Tensor, *, axes: Sequence[Dim], out_dim: Dim | None = None) -> tuple[Tensor, Dim]:
    """Merges axes into one, and returns the result and its new dim, whose size is the product of theirs.

    Args:
        x: The input.
        axes: The dims to merge, outermost first.
        out_dim: A dim to declare the same as the new one.
    """
    if not (axes := listed(axes)):
        raise nn_error("merge_dims needs axes to merge")
    out_dim = out_dim or prod(axes[1:], start=axes[0])
    if len(axes) == 1:
        return replace_dim(x, in_dim=axes[0], out_dim=out_dim)
    return layer("merge_dims", x, axes=axes, keep_order=True, out_dim=out_dim), out_dim


def reshape(x: Tensor, in_dims: Sequence[Dim], out_dims: Sequence[Dim]) -> Tensor:
    """Regroups the elements of each sequence. This declares that both lists of dims have as many elements.

    Args:
        x: The input.
        in_dims: The dims of `x` to regroup, outermost first.
        out_dims: The dims to put in their place, outermost first.
    """
    return layer("reshape", x, in_dims=listed(in_dims), out_dims=listed(out_dims), **recorder().shape_deps(out_dims))


def window(
    x: Tensor,
    *,
    spatial_dim: Dim,
    window_dim: Dim,
    window_left: int | None = None,
    padding: Literal["same", "valid"] = "same",
    stride: int = 1,
) -> tuple[Tensor, Dim]:
    """For each frame the frames around it, which are zero beyond the sequence. Returns the new spatial dim too.

    Args:
        x: The input.
        spatial_dim: The dim of the frames.
        window_dim: A static dim of the window's size, which the result gains.
        window_left: How many frames of a window lie before its own. By default half of the others, rounded down.
        padding: With "valid", only windows that lie wholly within the sequence.
        stride: The distance between two windows.
    """
    options = {"window_dim": window_dim, "window_left": window_left, "padding": padding, "stride": stride}
    y = layer("window", x, axis=spatial_dim, **options)
    return y, next(
        (dim for dim in y.dims if dim not in (*x.dims, window_dim) and dim not in y.type.batch_dims), spatial_dim
    )


def repeat(x: Tensor, *, repetitions: Tensor | int, axis: Dim, out_dim: Dim | None = None) -> tuple[Tensor, Dim]:
    """Repeats each element, as durations stretch phonemes to frames. Returns the result and its new dim.

    Args:
        x: The input.
        repetitions: One number for all elements, or integers along `axis`.
        axis: The dim of the elements.
        out_dim: A dim to declare the same as the new one.
    """
    out_dim = out_dim or (axis * repetitions if isinstance(repetitions, int) else SpatialDim("repeated"))
    return layer("repeat", x, repetitions=repetitions, axis=axis, out_dim=out_dim), out_dim
