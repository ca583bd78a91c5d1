"""Layers that sum or choose along axes."""

from typing import Literal

from recipe.base.errors import NetworkError
from recipe.base.options import Count
from recipe.returnn.dims import Dim, batch_dim
from recipe.returnn.graph import functions as F
from recipe.returnn.graph.core import Tensor
from recipe.returnn.graph.ops.contractions import Cumsum, Dot, Largest, Reduction
from recipe.returnn.graph.ops.shape import Reshape
from recipe.returnn.graph.types import TensorType
from recipe.returnn.layers.classes.axes import counted_dim, is_step_axis, non_batch_axes, non_batch_axis
from recipe.returnn.layers.classes.reshaping import merged_axes
from recipe.returnn.layers.loops import initial_output
from recipe.returnn.netdict.axes import feature_of
from recipe.returnn.netdict.layer import Layer
from recipe.returnn.netdict.matching import pairs_with
from recipe.returnn.netdict.options import Axes, Axis
from recipe.returnn.netdict.outputs import Output
from recipe.returnn.netdict.registry import layer_class


@layer_class("reduce")
def reduce(
    layer: Layer,
    *,
    mode: Reduction | Literal["avg"],
    axes: Axes | None = None,
    axis: Axes | None = None,
    keep_dims: bool = False,
    use_time_mask: bool | None = None,
) -> Tensor:
    """Reduces axes. Padding never counts, whatever `use_time_mask` says.

    The batch dim is refused, except in the `max` of one integer for each sequence. Net dicts size things by that, as by
    the longest length. Each sequence then keeps its own value, as if it were alone.
    """
    x, names = layer.input, axis if axes is None else axes
    if names is None or None not in (axis, axes):
        raise NetworkError("needs either 'axes' or 'axis'")
    is_size = "int" in x.type.dtype and x.dims == x.type.batch_dims
    if mode == "max" and is_size and layer.axes(x, names) == [batch_dim] and not keep_dims:
        return x
    dims = non_batch_axes(layer, x, names)
    result = F.reduce("mean" if mode == "avg" else mode, x, *dims)
    if not keep_dims:
        return result
    return F.broadcast(result, [layer.dim(f"kept{dims.index(dim)}", 1) if dim in dims else dim for dim in x.dims])


@layer_class("reduce_out")
def reduce_out(
    layer: Layer, *, mode: Literal["max", "min", "sum", "mean", "avg", "logsumexp"], num_pieces: Count
) -> Tensor:
    """Reduces each group of `num_pieces` neighbouring features. With `max` it is maxout."""
    features = feature_of(layer.input.type)
    if features.fixed_size % num_pieces:
        raise NetworkError(f"dim {features} is no multiple of num_pieces, {num_pieces}")
    out, pieces = layer.dim("out", features.fixed_size // num_pieces), layer.dim("pieces", num_pieces)
    return F.reduce("mean" if mode == "avg" else mode, Reshape((features,), (out, pieces))(layer.input), pieces)


@layer_class("top_k", sources="one")
def top_k(layer: Layer, *, axis: Axes, k: Count | Tensor, k_dim: Dim | None = None, sorted: bool = True) -> Output:
    """The `k` largest elements along one or more axes. They are always `sorted`, the largest first.

    `LAYER/indices` has their positions, or with a list of axes `LAYER/indices0`, `LAYER/indices1` and so on. Where a
    sequence has fewer than `k` elements, the remaining values and positions are zero.
    """
    source = layer.sources[0]
    dims = non_batch_axes(layer, source, axis)
    if not dims:
        raise NetworkError("needs at least one axis")
    x, dim = (source, dims[0]) if len(dims) == 1 else merged_axes(layer, source, dims)
    if isinstance(k, Tensor):
        out, like = counted_dim(layer, "top-k", k, k_dim)
    elif dim.size is not None and k > dim.size:
        raise NetworkError(f"dim {dim} has fewer than {k} elements")
    else:
        own = layer.dim("top-k", k)
        out, like = k_dim or own, layer.declare_same(F.positions(own, x), own, k_dim)
    places = Largest(dim, out)(x, like)
    values = F.broadcast(F.take(x, dim, places), places.dims)
    places, parts = F.where(F.less(places, F.length(dim, x)), places, 0), {}
    for number, each in reversed(list(enumerate(dims))):
        size = F.apply("maximum", F.length(each, source), 1)
        labels = TensorType((), "int32", each if each.size else None)
        name = f"indices{number}" if isinstance(axis, list | tuple) else "indices"
        parts[name], places = F.retype(F.apply("mod", places, size), labels), F.apply("floordiv", places, size)
    return Output(values, parts)


@layer_class("cumsum")
def cumsum(layer: Layer, *, axis: Axis = "T", reverse: bool = False) -> Tensor:
    """The running sum along an axis, or in a loop over the steps. It starts from `initial_output`, by default zero.

    With `reverse` it runs from the end. Booleans are counted.
    """
    x = layer.input
    x = F.cast(x, "int32") if x.type.dtype == "bool" else x
    if is_step_axis(layer, x, axis):
        if reverse:
            raise NetworkError("in a step of a loop it cannot run backwards")
        (total,) = layer.recur([initial_output(layer, x.type)], lambda before: [F.add(before, x)])
        return total
    dim = non_batch_axis(layer, x, axis)
    total = F.reverse(Cumsum(dim)(F.reverse(x, dim)), dim) if reverse else Cumsum(dim)(x)
    return total if layer.common.initial_output is None else F.add(total, initial_output(layer, x.type))


@layer_class("dot", sources="apart")
def dot(
    layer: Layer,
    *,
    reduce: Axes | None = None,
    red1: Axes | None = None,
    red2: Axes | None = None,
    var1: Axes | None = "auto",
    var2: Axes | None = "auto",
    add_var2_if_empty: bool | None = None,
    debug: bool = False,
) -> Tensor:
    """A matmul of two sources, summed over the axes `reduce`, or `red1` of the first and `red2` of the second.

    The axes in `var1` and `var2` belong to one source alone. All others are batch axes, which both must have. With
    `auto`, the batch axes are the dims that both have. `add_var2_if_empty` adds an axis of size 1 if `var2` is empty.

    Before `behavior_version` 3 and without `reduce`, the defaults are those of a plain matmul: `red1` is -1 and `red2`
    is -2. Unless just those two are given, `var1` is -2 and `var2` is -1.

    `debug` has no effect, since errors name the dims.
    """
    given = layer.spec.options
    if layer.behavior_version < 3 and reduce is None:
        red1, red2 = given.get("red1", -1), given.get("red2", -2)
        if given.keys() != {"red1", "red2"} and "auto" not in (given.get("var1"), given.get("var2")):
            var1, var2 = given.get("var1", -2), given.get("var2", -1)
    if len(layer.sources) != 2:
        raise NetworkError(f"needs two sources, not {len(layer.sources)}")
    if (reduce is None) == (red1 is None) or (red1 is None) != (red2 is None):
        raise NetworkError("needs either 'reduce', or 'red1' and 'red2'")
    if (var1 == "auto") != (var2 == "auto"):
        raise NetworkError("needs both of 'var1' and 'var2', or neither")
    a, b = (_densified(x, reduce if red is None else red) for x, red in zip(layer.sources, (red1, red2), strict=True))
    summed, partners = (non_batch_axes(layer, x, reduce if red is None else red) for x, red in ((a, red1), (b, red2)))
    if len(summed) != len(partners):
        raise NetworkError(f"sums over {len(summed)} axes of {a.type}, but over {len(partners)} of {b.type}")
    pairs = list(zip(summed, partners, strict=True))
    alone = [dim for dim in b.dims if dim in summed and dim not in partners]
    if var1 != "auto":
        first, second = layer.axes(a, var1), layer.axes(b, var2)
        if both := [dim for dim in first if dim in summed] + [dim for dim in second if dim in partners]:
            raise NetworkError(f"dim {both[0]} cannot be both summed over and kept by 'var1' or 'var2'")
        alone += [dim for dim in second if dim in a.dims and dim not in alone]
        pairs += _pair_up(a, [*summed, *first], b, [*partners, *second])
    apart = {dim: layer.dim(f"second{number}", dim) for number, dim in enumerate(alone)}
    for dim, other in apart.items():
        b = F.rename(b, dim, other)
    for ours, theirs in pairs:
        b = F.rename(b, theirs, ours, a)
    result = Dot(tuple(summed))(a, b)
    for dim in apart.keys() & {partner.without_priority() for partner in partners}:  # the columns of a square matrix
        result = F.rename(result, apart[dim], dim)
    if var1 == "auto":
        return result
    adds_axis = not second and (layer.behavior_version < 3 if add_var2_if_empty is None else add_var2_if_empty)
    shared = [dim for dim in a.dims if dim in result.dims and dim not in first]
    order = [*shared, *(dim for dim in result.dims if dim not in shared)]
    return F.broadcast(result, [*order, *([layer.dim("var2", 1)] if adds_axis else [])])


def _densified(x: Tensor, summed: Axes | None) -> Tensor:
    """Labels as one-hot vectors, if their classes are summed over."""
    classes = x.type.sparse_dim
    is_summed = classes is not None and classes in (summed if isinstance(summed, list | tuple) else [summed])
    return F.one_hot(x, classes) if classes is not None and is_summed and classes not in x.dims else x


def _pair_up(a: Tensor, a_taken: list[Dim], b: Tensor, b_taken: list[Dim]) -> list[tuple[Dim, Dim]]:
    first, second = (
        [dim for dim in x.dims if dim not in (*taken, *x.type.batch_dims)] for x, taken in ((a, a_taken), (b, b_taken))
    )
    first, second = [dim for dim in first if dim not in second], [dim for dim in second if dim not in first]
    pairs = []
    for dim in first:
        partner = next((other for other in second if pairs_with(dim, other) or dim.is_dynamic & other.is_dynamic), None)
        if partner is None:
            raise NetworkError(f"dim {dim} of {a.type} has no partner in {b.type}, and is not in var1")
        pairs.append((dim, partner))
        second.remove(partner)
    if second:
        raise NetworkError(f"dim {second[0]} of {b.type} has no partner in {a.type}, and is not in var2")
    return pairs
