"""Subnetworks, masked computation and conditions. Their inner layers are built before these classes run."""

from collections.abc import Mapping
from typing import Any

from recipe.base.errors import NetworkError
from recipe.returnn.dims import Dim, batch_dim
from recipe.returnn.graph import functions as F
from recipe.returnn.graph.core import Tensor
from recipe.returnn.layers.loops import initial_output
from recipe.returnn.netdict.layer import Layer
from recipe.returnn.netdict.outputs import Output
from recipe.returnn.netdict.registry import InnerScope, layer_class


def _subnetwork_scope(options: Mapping[str, Any]) -> list[InnerScope]:
    return [InnerScope("subnetwork", options["subnetwork"])] if "subnetwork" in options else []


@layer_class("subnetwork", scopes=_subnetwork_scope)
def subnetwork(
    layer: Layer, *, subnetwork: Mapping[str, Any], concat_sources: bool = True, load_on_init: str | None = None
) -> Output:
    """A nested net dict with its own layer names. The result is its layer `output`.

    Inside, `data` is the concatenated sources, and `data:0`, `data:1` and so on are the single ones. With
    `concat_sources` false, `data` is the first source, and `data:NAME` the source of that name. `load_on_init` names a
    checkpoint of the subnetwork alone, which training and the other tasks load at their start.
    """
    if load_on_init is not None:
        layer.preload(load_on_init)
    return layer.reads["/output"]


def _unmasked(given: Mapping[str, Any]) -> Mapping[str, Any]:
    return {**given, "from": given["masked_from"], "mask": None} if given.get("masked_from") else given


def _mask_errors(options: Mapping[str, Any], search: bool) -> list[str]:
    lacking = options.get("mask", True) is None and not options.get("masked_from")
    return ["needs a 'mask' or 'masked_from'"] if lacking else []


def _unit_scope(options: Mapping[str, Any]) -> list[InnerScope]:
    if "unit" not in options:
        return []
    if options.get("masked_from"):
        return [InnerScope("unit", {"unit": options["unit"]}, ignores_steps=True)]
    return [InnerScope("unit", {"unit": options["unit"]}, guard=True)]


@layer_class("masked_computation", rewrite=_unmasked, check=_mask_errors, scopes=_unit_scope)
def masked_computation(
    layer: Layer,
    *,
    mask: Tensor | None,
    unit: Mapping[str, Any],
    masked_from: Tensor | None = None,
    in_spatial_dim: Dim | None = None,
    out_spatial_dim: Dim | None = None,
) -> Output | Tensor:
    """Runs the layer `unit`, whose `data` is the sources, only where `mask` holds.

    On a sequence, the other frames are dropped, and `unmask` spreads the result out again. In a step of a loop where
    the mask is false, the result and the unit's state stay as they were, and the unit raises no error.

    `masked_from` names a layer that has the selected frames already. The unit then runs along that whole sequence, also
    inside a loop. `in_spatial_dim` is the mask's time, and `out_spatial_dim` names the time of the selected frames.
    """
    result = layer.reads["/unit"]
    if mask is not None and mask.type.time is not None and in_spatial_dim not in (None, mask.type.time):
        raise NetworkError(f"in_spatial_dim is {in_spatial_dim}, but the mask is {mask.type}")
    if masked_from is not None:
        if result.tensor.node.loop is not masked_from.node.loop:
            raise NetworkError("with 'masked_from', its unit cannot read other layers of the loop")
        return result
    assert mask is not None
    if mask.type.time is not None:
        return result
    x = result.tensor
    (latest,) = layer.recur([initial_output(layer, x.type)], lambda before: [F.where(mask, x, before)])
    return latest if layer.spec.inner else Output(latest, state=result.state)


@layer_class("unmask", sources="one")
def unmask(layer: Layer, *, mask: Tensor) -> Tensor:
    """Undoes `masked_computation`: each frame gets the latest result, or before the first its `initial_output`."""
    x, time = layer.sources[0], mask.type.time
    if mask.type.dtype != "bool":
        raise NetworkError(f"the mask must be boolean, not {mask.type}")
    if x.type.time is None or time in x.dims:
        return x
    if time is not None:
        count = F.count_so_far(mask, time)
    else:
        (count,) = layer.recur([F.broadcast(F.constant(0), [batch_dim])], lambda before: [F.add(before, mask)])
    initial = initial_output(layer.source_layer(), x.type.replacing(x.type.time))
    return F.where(F.less(0, count), F.take(x, x.type.time, F.sub(count, 1)), initial)


def _branch_scopes(options: Mapping[str, Any]) -> list[InnerScope]:
    guards = {"condition": None, "true_layer": True, "false_layer": False}
    given = [option for option in guards if isinstance(options.get(option), Mapping)]
    return [InnerScope("branch", {option: options[option]}, guards[option]) for option in given]


@layer_class("cond", sources="none", type_from="inputs", scopes=_branch_scopes)
def cond(
    layer: Layer,
    *,
    condition: Tensor | Mapping[str, Any],
    true_layer: Tensor | Mapping[str, Any],
    false_layer: Tensor | Mapping[str, Any],
) -> Tensor:
    """An if-else between two layers, given by name or as dicts. The condition is one boolean, or one for each sequence.

    Both branches are computed for the whole batch. For a sequence that doesn't take it, a branch gets no gradient. One
    that is given as a dict also keeps its state and raises no error for that sequence.
    """
    given = {"condition": condition, "true_layer": true_layer, "false_layer": false_layer}
    test, *branches = (x if isinstance(x, Tensor) else layer.reads[f"/{name}"].tensor for name, x in given.items())
    if test.dims != test.type.batch_dims:
        raise NetworkError(f"the condition must be one boolean, or one for each sequence, not {test.type}")
    return F.where(test, *layer.unify(branches, outer=False))
