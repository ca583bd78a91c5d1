"""Layers that read the steps of a loop: those so far, and the last one."""

from collections.abc import Mapping
from typing import Any

from recipe.base.errors import NetworkError
from recipe.returnn.dims import Dim, single_step_dim
from recipe.returnn.dims.expression import Symbol
from recipe.returnn.graph import functions as F
from recipe.returnn.graph.core import Tensor
from recipe.returnn.graph.ops.loops import History
from recipe.returnn.layers.loops import initial_output, step_axis
from recipe.returnn.netdict.layer import Layer
from recipe.returnn.netdict.registry import layer_class


@layer_class("cum_concat", type_from="inputs")
def cum_concat(layer: Layer, *, out_spatial_dim: Dim, axis: Dim | None = None) -> Tensor:
    """In a loop: the source at this step and all before it, along `out_spatial_dim`, as for self-attention's keys.

    Several layers of one loop may share that dim. It grows with each step, so what has it stays in the loop. Under a
    mask it holds only the steps that ran. `axis` can only be `single_step_dim`.
    """
    loop, x, guard = layer.require_loop(), layer.input, layer.guard
    if axis not in (None, single_step_dim):
        raise NetworkError(f"it appends one step at a time, so its axis cannot be {axis}")
    if layer.common.size_target is not None:
        raise NetworkError("takes no size_target, since the steps so far give its size")
    if not out_spatial_dim.is_dynamic or not isinstance(out_spatial_dim.expression.atom, Symbol):
        raise NetworkError(f"its out_spatial_dim must be a dynamic dim of its own, unlike {out_spatial_dim}")
    if guard is not None:
        steps, ran = layer.dim("steps", loop.so_far), layer.dim("ran", None)
        x, guard = (History(loop.id, steps, exact=True)(each) for each in (x, guard))
        return layer.declare_same(F.compress(x, guard, steps, ran), ran, out_spatial_dim)
    is_taken = layer.has_lengths(out_spatial_dim) and not layer.provisional
    if is_taken and layer.carriers([out_spatial_dim])[0].node.loop is not loop.id:
        raise NetworkError(f"its out_spatial_dim {out_spatial_dim} has its lengths from outside the loop")
    return History(loop.id, out_spatial_dim, exact=True)(x)


def _sub_layer(options: Mapping[str, Any]) -> list[str]:
    return [f"{options['rec_layer']}/{options['sub_layer_name']}"]


@layer_class("rec_last_output", sources="none", mentions=_sub_layer)
def rec_last_output(layer: Layer, *, rec_layer: str, sub_layer_name: str) -> Tensor:
    """The value that the layer `sub_layer_name` of the loop `rec_layer` had in each sequence's last step.

    The step that ends a loop counts only with `include_eos`. Without any step, it is that layer's `initial_output`.
    """
    name = f"{rec_layer}/{sub_layer_name}"
    inner, x = layer.spec.links[name].spec, layer.reads[name].tensor
    if inner.scope.loop is None or inner.loops()[:-1] != layer.spec.loops():
        raise NetworkError(f"{name!r} must be a layer of a loop that has ended")
    loop = layer.builder.loops[inner.scope.loop]
    steps = step_axis(x, loop.time)
    initial = initial_output(Layer(inner, layer.builder, {}), x.type.replacing(steps))
    return F.retype(F.last(F.reverse(x, steps) if loop.backwards else x, steps, initial), x.type)
