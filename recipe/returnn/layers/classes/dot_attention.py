"""Self-attention on queries, keys and values that other layers have made."""

from recipe.base.errors import NetworkError
from recipe.base.options import Fraction
from recipe.returnn.dims import Dim
from recipe.returnn.graph import functions as F
from recipe.returnn.graph.core import Tensor
from recipe.returnn.graph.ops.contractions import Dot, Softmax
from recipe.returnn.graph.ops.shape import Gather
from recipe.returnn.layers.classes.attention import sinusoids
from recipe.returnn.layers.classes.reshaping import own_axis
from recipe.returnn.netdict.dropout import dropout
from recipe.returnn.netdict.layer import Layer
from recipe.returnn.netdict.options import Axis
from recipe.returnn.netdict.registry import layer_class


@layer_class("dot_self_attention", sources="apart")
def dot_self_attention(
    layer: Layer,
    *,
    key_dim: Dim,
    axis: Axis | None,
    causal: bool = False,
    attention_dropout: Fraction = 0.0,
    distance_scores: Tensor | None = None,
    distance_dim: Dim | None = None,
) -> Tensor:
    """Scaled dot-product attention from three sources: queries, keys and values. Other dims, such as heads, go in step.

    It attends along `axis`, or if that is None to the steps of the loop so far. `distance_scores` are added to
    the products. The middle of their `distance_dim` is for a key at the query's position, and the ends are for
    all keys further away.
    """
    if len(layer.sources) != 3:
        raise NetworkError(f"needs three sources, the queries, keys and values, not {len(layer.sources)}")
    if (distance_scores is None) != (distance_dim is None):
        raise NetworkError("needs both of 'distance_scores' and 'distance_dim', or neither")
    q, k, v = layer.sources
    if key_dim.size is None:
        raise NetworkError(f"key_dim must have a fixed size, unlike {key_dim}")
    time = None if axis is None else own_axis(layer, q, axis)
    if time is None and not causal:
        raise NetworkError("in a step of a loop it can see only the steps so far, so it must be causal")
    keys = layer.dim("keys", time or layer.require_loop().so_far)

    def of_keys(x: Tensor) -> Tensor:
        return layer.require_loop().history(x, keys) if time is None else F.rename(x, time, keys)

    position = layer.position() if time is None else F.positions(time, q)
    energy = Dot((key_dim,))(F.mul(q, key_dim.size**-0.5), of_keys(k))
    if distance_scores is not None and distance_dim is not None:
        last = F.apply("maximum", F.sub(F.length(distance_dim, distance_scores), 1), 0)
        index = F.clip(F.add(F.sub(of_keys(position), position), F.apply("floordiv", last, 2)), 0, last)
        scores = F.mul(distance_scores, key_dim.size**-0.5)
        energy = F.add(energy, Gather(distance_dim, in_range=True)(scores, index))
    visible = []
    if causal:
        # Steps that a mask skipped are in the cache too, and count as lying in the future.
        now = layer.require_loop().index if time is None else position
        then = F.where(layer.guard, now, 2**30) if time is None and layer.guard is not None else now
        visible = [F.apply("less_equal", of_keys(then), now)]
    weights = Softmax(keys)(energy, *visible)
    weights = dropout(layer, weights, attention_dropout, layer.axes(weights, "*"), per_step=True, key="attention")
    result = Dot((keys,))(weights, of_keys(v))
    return F.broadcast(result, [*(dim for dim in result.dims if dim not in v.dims), *v.dims])


@layer_class("sinusoids")
def sinusoids_of(layer: Layer) -> Tensor:
    """The encoding that `positional_encoding` gives, of the positions in the source."""
    x, out = layer.input, layer.out_dim()
    return F.broadcast(sinusoids(F.cast(x, "float32"), out), [*x.dims, out])
