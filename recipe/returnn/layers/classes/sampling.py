"""Random numbers. Like dropout's masks they are stateless, so a resumed training draws the same ones."""

from collections.abc import Mapping, Sequence
from math import sqrt
from statistics import NormalDist
from typing import Any, Literal

from recipe.base.errors import NetworkError
from recipe.base.options import Count
from recipe.returnn.dims import Dim, batch_dim
from recipe.returnn.graph import functions as F
from recipe.returnn.graph.core import Tensor
from recipe.returnn.graph.ops.pointwise import IfTraining
from recipe.returnn.graph.ops.sources import Drawn, Random
from recipe.returnn.graph.types import TensorType
from recipe.returnn.layers.classes.axes import shape_dims
from recipe.returnn.netdict.layer import Layer
from recipe.returnn.netdict.registry import layer_class

Bound = int | float | Tensor | None
_STEPS = 2**24  # how many different values a uniform float32 takes
_STATE_SIZE = 3


@layer_class("random", sources="none")
def random(
    layer: Layer,
    *,
    shape: Sequence[Dim | Count],
    distribution: Literal["uniform", "normal", "truncated_normal"],
    mean: Bound = None,
    stddev: Bound = None,
    bound: Bound = None,
    minval: Bound = None,
    maxval: Bound = None,
    dtype: Literal["float32", "int32", "int64"] = "float32",
    sparse_dim: Dim | None = None,
    feature_dim: Dim | None = None,
    seed: int | Sequence[int] | None = None,
    explicit_state: Tensor | None = None,
    auto_update_state: bool | None = None,
    static: bool | None = None,
    shape_deps: Sequence[Tensor] = (),
    stop_grad: bool = False,
) -> Tensor:
    """Random numbers, which are new in each training step and each step of a loop, unless they are `static`.

    `uniform` takes `minval` and `maxval`, or `bound`, or `mean` and `stddev`. `truncated_normal` is cut off at two
    standard deviations. Layers with the same `seed` draw the same numbers. Outside training, each sequence gets the
    numbers that it would get alone.

    The numbers are not RETURNN's, and no state is updated. The parameter `random_generator/StateVar`, or the layer in
    `explicit_state`, exists for RETURNN's checkpoints. Without `auto_update_state`, that option makes the layer static.
    """
    dims = shape_dims(layer, shape)
    if feature_dim is not None:
        TensorType(tuple(dims)).require(feature_dim)
        dims = [*(dim for dim in dims if dim != feature_dim), feature_dim]
    key = _key(layer, seed)
    if explicit_state is not None:
        if static or seed is not None:
            raise NetworkError("takes neither 'static' nor a 'seed' with an 'explicit_state'")
        static, key = not auto_update_state, key if auto_update_state else f"state {explicit_state.node.layer}"
    elif auto_update_state is bool(static):
        raise NetworkError("without an 'explicit_state', 'auto_update_state' must be the opposite of 'static'")
    elif not static:
        layer.param("random_generator/StateVar", [layer.dim("state", _STATE_SIZE)], 0, dtype="int64", optional=True)
    mean, stddev, bound, minval, maxval = (
        F.apply("stop_gradient", x) if stop_grad and isinstance(x, Tensor) else x
        for x in (mean, stddev, bound, minval, maxval)
    )
    if distribution == "uniform":
        first, second = _interval(mean, stddev, bound, minval, maxval)
        initializer = {"class": "random_uniform", "minval": first, "maxval": second}
    else:
        first, second = 0 if mean is None else mean, 1 if stddev is None else stddev
        if dtype != "float32" or bound is not None or not _are_limits(distribution, first, second, minval, maxval):
            raise NetworkError(f"the distribution {distribution!r} gives floats, and takes only 'mean' and 'stddev'")
        name = "random_normal" if distribution == "normal" else distribution
        initializer = {"class": name, "mean": first, "stddev": second}
    if dtype != "float32":
        return F.retype(_integers(layer, dims, key, bool(static), first, second), TensorType((), dtype, sparse_dim))
    if sparse_dim is not None:
        raise NetworkError("a 'sparse_dim' needs an integer dtype")
    if static and all(dim.size for dim in dims) and not any(isinstance(x, Tensor) for x in (first, second)):
        return Drawn(TensorType(tuple(dims)), initializer, key)()
    x = _uniform(layer, dims, key, bool(static))
    if distribution == "uniform":
        return F.add(F.mul(x, F.sub(second, first)), first)
    # The normal distribution's quantile function, which is infinite at zero.
    tail = NormalDist().cdf(-2) if distribution == "truncated_normal" else 0
    x = F.apply("ndtri", F.apply("maximum", F.add(F.mul(x, 1 - 2 * tail), tail), 0.5 / _STEPS))
    return F.add(F.mul(x, second), first)


def _sources_as_shape_deps(given: Mapping[str, Any]) -> Mapping[str, Any]:
    if not (sources := given.get("from")):
        return given
    return {**given, "from": [], "shape_deps": [sources] if isinstance(sources, str) else sources}


@layer_class("rand_int", sources="none", rewrite=_sources_as_shape_deps)
def rand_int(
    layer: Layer,
    *,
    shape: Sequence[Dim | Count],
    maxval: int | Tensor,
    minval: int | Tensor = 0,
    dtype: Literal["int32", "int64"] = "int32",
    sparse_dim: Dim | None = None,
    seed: int | None = None,
    shape_deps: Sequence[Tensor] = (),
) -> Tensor:
    """Random integers from `minval` to below `maxval`, drawn as by `random`. `from` counts as `shape_deps`."""
    x = _integers(layer, shape_dims(layer, shape), _key(layer, seed), False, minval, maxval)
    return F.retype(x, TensorType((), dtype, sparse_dim))


@layer_class("random_state_init", sources="none")
def random_state_init(layer: Layer) -> Tensor:
    """The start of a `variable` that serves `random` as its `explicit_state`: three zeros."""
    return F.broadcast(F.constant(0, "int64"), [layer.out_dim(layer.dim("state", _STATE_SIZE))])


def _key(layer: Layer, seed: int | Sequence[int] | None) -> str:
    """What selects the layer's numbers. A list and a tuple give the same job id, so they must give the same key."""
    if seed is None:
        return layer.path
    return "seed " + " ".join(map(str, seed if isinstance(seed, Sequence) else [seed]))


def _interval(mean: Bound, stddev: Bound, bound: Bound, minval: Bound, maxval: Bound) -> tuple[F.Operand, F.Operand]:
    """The two ends of a uniform distribution, as numbers if it was described by numbers."""
    if maxval is not None and (mean, stddev, bound) == (None,) * 3:
        return 0 if minval is None else minval, maxval
    if bound is not None and (mean, stddev, minval, maxval) == (None,) * 4:
        return F.mul(bound, -1) if isinstance(bound, Tensor) else -bound, bound
    if stddev is None or (bound, minval, maxval) != (None,) * 3:
        raise NetworkError("the distribution 'uniform' takes 'minval' and 'maxval', or 'bound', or 'mean' and 'stddev'")
    mean = 0 if mean is None else mean
    if isinstance(mean, Tensor) or isinstance(stddev, Tensor):
        return F.sub(mean, F.mul(stddev, sqrt(3))), F.add(mean, F.mul(stddev, sqrt(3)))
    return mean - stddev * sqrt(3), mean + stddev * sqrt(3)


def _are_limits(distribution: str, mean: F.Operand, stddev: F.Operand, minval: Bound, maxval: Bound) -> bool:
    """Whether `minval` and `maxval`, if given, just repeat where a truncated normal distribution is cut off."""
    if distribution == "normal" or isinstance(mean, Tensor) or isinstance(stddev, Tensor):
        return minval is None and maxval is None
    return minval in (None, mean - 2 * stddev) and maxval in (None, mean + 2 * stddev)


def _uniform(layer: Layer, dims: Sequence[Dim], key: str, static: bool) -> Tensor:
    steps, like = [] if static else layer.step_indices(), layer.carriers(dims)

    def draw(dims: Sequence[Dim]) -> Tensor:
        return Random(tuple(dims), key, len(steps), static=static)(*steps, *like)

    if batch_dim not in dims:
        return draw(dims)
    alone = F.broadcast(draw([dim for dim in dims if dim != batch_dim]), dims)
    return IfTraining()(draw(dims), alone)


def _integers(layer: Layer, dims: Sequence[Dim], key: str, static: bool, low: F.Operand, high: F.Operand) -> Tensor:
    if not isinstance(low, Tensor) and not isinstance(high, Tensor) and low >= high:
        raise NetworkError(f"there is no integer from {low} to below {high}")
    # One float has too few digits for a wide range.
    upper, lower = (F.cast(F.mul(_uniform(layer, dims, f"{key}:{n}", static), _STEPS), "int64") for n in range(2))
    low, high = F.cast(low, "int64"), F.cast(high, "int64")
    return F.add(F.apply("mod", F.add(F.mul(upper, _STEPS), lower), F.apply("maximum", F.sub(high, low), 1)), low)
