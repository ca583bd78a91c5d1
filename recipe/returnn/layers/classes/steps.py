"""Layers that name what a step of a loop reads and hands on."""

from recipe.base.errors import NetworkError
from recipe.returnn.dims import batch_dim, provably_equal
from recipe.returnn.graph import functions as F
from recipe.returnn.graph.core import Tensor
from recipe.returnn.layers.classes.reshaping import own_axis
from recipe.returnn.netdict.layer import Layer
from recipe.returnn.netdict.matching import conform
from recipe.returnn.netdict.options import Axis
from recipe.returnn.netdict.registry import layer_class
from recipe.returnn.netdict.spec import INITIAL


@layer_class("rec_unstack")
def rec_unstack(layer: Layer, *, axis: Axis = "T") -> Tensor:
    """This step's element of a sequence from outside the loop, which is as long as the one that the loop runs along."""
    loop, x = layer.require_loop(), layer.input
    if loop.time is None:
        raise NetworkError("the loop runs along no axis")
    if x.node.loop is loop.id:
        raise NetworkError("the sequence must be the same in all steps of the loop")
    dim = own_axis(layer, x, axis)
    if dim.is_dynamic != loop.time.is_dynamic and not provably_equal(dim, loop.time):
        raise NetworkError(f"the loop runs along {loop.time}, not {dim}")
    return loop.step_of(F.reverse(x, dim) if loop.backwards else x, dim)


@layer_class("state", type_from="initial_output")
def state(layer: Layer) -> Tensor:
    """The source, to be read with `prev:`. It has the type of the layer in `initial_output`, so none is inferred."""
    if INITIAL not in layer.reads:
        raise NetworkError("needs a layer outside the loop as its 'initial_output'")
    x, initial = layer.input, layer.reads[INITIAL].tensor.type
    if x.type.dtype != initial.dtype or x.type.sparse_dim not in (None, initial.sparse_dim):
        raise NetworkError(f"the new value is {x.type}, but the initial one is {initial}")
    x = F.retype(conform(x, initial, "the new value"), initial)
    return layer.broadcast(x, list(dict.fromkeys((batch_dim, *initial.dims))))
