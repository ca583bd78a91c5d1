"""The classes of the layers that a net dict reads without defining them, such as `data:source` and `:i`."""

from recipe.base.errors import NetworkError
from recipe.returnn.dims import Dim
from recipe.returnn.graph import functions as F
from recipe.returnn.graph.core import Tensor
from recipe.returnn.graph.types import TensorType
from recipe.returnn.netdict.layer import Layer
from recipe.returnn.netdict.matching import conform
from recipe.returnn.netdict.registry import LayerClass


def _input(layer: Layer, key: str) -> Tensor:
    return layer.builder.inputs[key]


def _step_source(layer: Layer) -> Tensor:
    loop = layer.require_loop()
    if layer.spec.scope.loop is None or not layer.spec.scope.loop.sources or loop.over is None or loop.time is None:
        raise NetworkError("'data:source' is read, but the loop has no 'from'", loop.name)
    return loop.step_of(loop.over, loop.time)


def _step_of(layer: Layer, sequence: Tensor) -> Tensor:
    loop = layer.require_loop()
    if sequence.type.time is None:
        return sequence
    if loop.over is None:
        raise NetworkError(f"{layer.path!r} is read step by step, but the loop runs along no sequence", loop.name)
    return loop.step_of(F.reverse(sequence, sequence.type.time) if loop.backwards else sequence, sequence.type.time)


def _masked_entry(layer: Layer, value: Tensor, guard: Tensor, owner: str, wanted: bool) -> Tensor:
    """A value as the unit of a `masked_computation` sees it: a sequence loses the frames outside the mask."""
    time = guard.type.time
    if guard.type.dtype != "bool" or guard.type.static_dims:
        raise NetworkError(f"the mask must be one boolean for each frame, not {guard.type}", owner)
    if time is None or value.type.time is None:
        return value
    if time not in value.dims:
        if not layer.path.endswith("<data>"):
            return value
        guard = conform(guard, TensorType(value.dims), "the mask")
        time = value.type.time
    kept, masker = Dim.automatic(f"{owner}:masked", None), layer.spec.scope.owner
    assert masker is not None
    return layer.declare_same(F.compress(value, guard, time, kept), kept, masker.options.get("out_spatial_dim"))


def _branch_entry(layer: Layer, value: Tensor, guard: Tensor, owner: str, wanted: bool) -> Tensor:
    """A value as a branch of a `cond` sees it.

    Both branches are computed. The one not taken gets ones, so that no NaN in it can reach the gradient.
    """
    if guard.type.dtype != "bool" or guard.dims != guard.type.batch_dims:
        raise NetworkError(f"the condition must be one boolean, or one for each sequence, not {guard.type}", owner)
    if not value.type.is_float:
        return value
    return F.where(guard, value, 1) if wanted else F.where(guard, 1, value)


def _branch_part(layer: Layer, guard: Tensor, true: Tensor, false: Tensor) -> Tensor:
    """`COND/NAME`: the inner layer or part of that name, from the branch that is taken."""
    if guard.dims != guard.type.batch_dims:
        raise NetworkError(f"the condition must be one boolean, or one for each sequence, not {guard.type}")
    return F.where(guard, *layer.unify([true, false], outer=False))


INPUT = LayerClass("input", _input)
SOURCES = LayerClass("sources", lambda layer: layer.input)
STEP_INDEX = LayerClass("step_index", lambda layer: layer.require_loop().index)
STEP_SOURCE = LayerClass("step_source", _step_source)
STEP_OF = LayerClass("step_of", _step_of)
MASKED_ENTRY = LayerClass("masked_entry", _masked_entry)
BRANCH_ENTRY = LayerClass("branch_entry", _branch_entry)
BRANCH_PART = LayerClass("branch_part", _branch_part)
