"""Builds the graph in the plan's order: each needed layer once, after all that it reads."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping, MutableMapping
from dataclasses import replace
from reprlib import repr as short_repr

from recipe.base.errors import NetworkError
from recipe.returnn.dims import Dim
from recipe.returnn.graph.core import Tensor, attribute
from recipe.returnn.graph.guards import restrict
from recipe.returnn.graph.ops.sources import Input
from recipe.returnn.graph.recurrence import Recurrence
from recipe.returnn.netdict import user_code
from recipe.returnn.netdict.axes import layer_and_role
from recipe.returnn.netdict.declarations import apply_declarations
from recipe.returnn.netdict.layer import Layer
from recipe.returnn.netdict.lengths import KnownLengths
from recipe.returnn.netdict.losses import Prediction
from recipe.returnn.netdict.options import with_tensors
from recipe.returnn.netdict.outputs import Average, Dump, Output, Stacked
from recipe.returnn.netdict.plan import Plan
from recipe.returnn.netdict.registry import find_layer_class
from recipe.returnn.netdict.sharing import Request
from recipe.returnn.netdict.spec import Link, Spec, blame, blame_option


class Builder:
    """Holds the layers' outputs, and collects their parameters, losses and running averages.

    While a loop is being built, `outputs` has its layers' values for one step. Afterwards it has them for all steps.
    """

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.inputs = {key: Input(type_, key)() for key, type_ in plan.inputs.items()}
        self.outputs: MutableMapping[Spec, Output] = {}
        self.previous: MutableMapping[Link, Output] = {}
        self.loops: dict[Spec, Recurrence] = {}
        self.lengths = KnownLengths()
        self.requests: list[Request] = []
        self.replaced_params: set[str] = set()  # those that `reuse_params` maps to a `layer_output`
        self.to_stack: list[Stacked] = []
        self.predictions: dict[Spec, Prediction] = {}
        self.averages: list[Average] = []
        self.preloads: list[tuple[str, str]] = []  # a prefix of parameters, and the checkpoint that has them
        self.dumps: list[Dump] = []
        self.parts: dict[Dim, tuple[int, ...]] = {}  # the sizes of what a dim joins, such as gates
        self.dim_names: dict[str, Dim] = {}  # for `stag:`, the names that layers have given to derived dims
        self.scores: dict[Dim, Tensor] = {}  # by beam
        self.notes: list[str] = []
        self.provisional = False  # whether it only infers types, some of which may still lack dims
        for key, x in self.inputs.items():
            attribute([x], f"data:{key}")
            self.lengths.note(x)

    def scratch(self) -> Builder:
        """A builder that sees all that this one has built, and whose own work is thrown away."""
        other = Builder(self.plan)
        other.inputs, other.loops, other.scores = self.inputs, dict(self.loops), dict(self.scores)
        other.outputs, other.previous = ChainMap({}, self.outputs), ChainMap({}, self.previous)
        other.dim_names = dict(self.dim_names)
        other.lengths, other.provisional = self.lengths.copy(), True
        return other

    def build_block(self, loop: Spec | None) -> None:
        """Builds the layers of a loop's step, or with None those outside all loops."""
        for spec in self.plan.blocks[loop]:
            with blame(spec.path):
                self.outputs[spec] = self.run(spec, self.reads(spec))

    def reads(self, spec: Spec) -> dict[str, Output]:
        """The outputs that the layer reads, leaving out those that aren't built yet, such as a loop's own layers."""
        reads = {}
        for key, link in spec.links.items():
            if (output := self.read(link)) is not None:
                reads[key] = output
        return reads

    def read(self, link: Link) -> Output | None:
        if link.prev is not None:
            return self.previous.get(link)
        output = self.outputs.get(link.spec)
        if output is None or link.part is None:
            return output
        if link.part not in output.parts:
            known = f"its parts are {', '.join(output.parts)}" if output.parts else "it has no parts"
            raise NetworkError(f"there is no layer '{link.spec.path}/{link.part}': {known}")
        return Output(output.parts[link.part])

    def tagged(self, dims: list[Dim], tag: str) -> list[Dim]:
        """Resolves `stag:`. Failing a dim's own name, it goes by RETURNN's, which names the layer that made the dim."""
        if found := self.plan.tags.find(dims, tag) or self._made_by(dims, tag):
            return found
        if named := {dim for name, dim in self.dim_names.items() if tag.lower() in name.lower()}:
            return [dim for dim in dims if dim in named]
        if (origin := layer_and_role(tag)) is None:
            return []
        layer, role = origin
        name = f"{layer}:{role}".lower()
        found = [dim for dim in dims if dim.is_automatic and dim.expression.atom and dim.name.lower().endswith(name)]
        return found or ([] if role == "out" else self._made_by(dims, layer))

    def _made_by(self, dims: list[Dim], tag: str) -> list[Dim]:
        """Those of the dynamic `dims` that a layer with `tag` in its name has made."""
        made: set[Dim] = set()
        for spec, output in self.outputs.items():
            if tag.lower() in spec.path.lower():
                given = (dim for source in self.reads(spec).values() for dim in source.tensor.dims)
                made |= set(output.tensor.type.dynamic_dims).difference(given)
        return [dim for dim in dims if dim in made]

    def run(self, spec: Spec, reads: Mapping[str, Output]) -> Output:
        """Builds one layer: runs its class, and applies the options that all layers share."""
        layer = Layer(spec, self, reads)
        output = call_class(layer)
        x = _batch_normalized(layer, output.tensor)
        if not self.provisional:
            if spec.common.dropout and not spec.inner and not layer.has_read_input:
                raise NetworkError(f"class {spec.layer_class.name!r} doesn't use the input that 'dropout' applies to")
            x = apply_declarations(layer, x)
            results = [x, *output.parts.values(), *output.state.values()]
            around = [Layer(loop, self, self.reads(loop)) for loop in spec.loops() if loop.scope.guards]
            for guard in filter(None, [each.guard for each in (*around, layer)]):
                restrict(results, guard)
            attribute(results, spec.path)
            if self.plan.has_loss(spec):
                self.predictions[spec] = Prediction.of(layer, x, output.tensor)
        elif (
            (out_dim := spec.common.out_dim)
            and out_dim not in x.dims
            and x.type.feature
            and x.type.feature.size == out_dim.size
        ):
            x = layer.declare_same(x, x.type.feature, out_dim)
        self.lengths.note(x)
        return output if x is output.tensor else replace(output, tensor=x)

    def stacked(self, x: Tensor) -> Stacked:
        """Marks `x` as needed outside all loops."""
        self.to_stack.append(Stacked(x))
        return self.to_stack[-1]


def call_class(layer: Layer) -> Output:
    """Runs the layer's class, without the options that all layers share."""
    layer_class = layer.spec.layer_class
    options = with_tensors(layer.spec.options, lambda name: layer.reads[name].tensor)
    if layer_class.is_built_in:
        result = layer_class.build(layer, **options)
    elif not isinstance(result := user_code.call(layer_class.build, layer, **options), Tensor | Output):
        cause = f"{layer_class.name} must return a Tensor, not {short_repr(result)}"
        raise NetworkError(cause + user_code.place_of(layer_class.build))
    return result if isinstance(result, Output) else Output(result)


def _batch_normalized(layer: Layer, x: Tensor) -> Tensor:
    """The option `batch_norm` applies the class of that name to the result. As in RETURNN, an empty dict is off."""
    if not (given := layer.common.batch_norm):
        return x
    batch_norm = find_layer_class("batch_norm")
    with blame_option("batch_norm"):
        return batch_norm.build(layer, x, **batch_norm.options.check({} if given is True else given, "batch_norm"))
