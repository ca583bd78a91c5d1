"""Runs the engine's own layer classes on each call, so that nn has no type rules of its own."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from recipe.base.errors import NetworkError
from recipe.returnn.dims import Dim
from recipe.returnn.graph.ops.sources import Input, Source
from recipe.returnn.graph.recurrence import Recurrence
from recipe.returnn.graph.types import TensorType
from recipe.returnn.netdict.build import Builder
from recipe.returnn.netdict.losses import loss_options
from recipe.returnn.netdict.options import refs_in
from recipe.returnn.netdict.outputs import Output
from recipe.returnn.netdict.parsing import parse
from recipe.returnn.netdict.plan import BuildSettings, Plan
from recipe.returnn.netdict.registry import LAYER_CLASSES, Common
from recipe.returnn.netdict.spec import INITIAL, TARGET, Link, Scope, Spec, blame
from recipe.returnn.network import LATEST_BEHAVIOR_VERSION


def placeholder(type_: TensorType) -> Output:
    return Output(Source(type_)())


class Checker:
    """The graph that it builds on the way is thrown away."""

    def __init__(self) -> None:
        self._inputs: dict[str, TensorType] = {}
        # The latest version is the strictest, so what passes here means the same under any.
        settings = BuildSettings("classes", LATEST_BEHAVIOR_VERSION, optimize=True, search=False)
        self.builder = Builder(Plan({"output": {"class": "train_flag"}}, self._inputs, settings, ()))
        self.root = Scope("root")

    def input(self, key: str, type_: TensorType) -> Output:
        self._inputs[key] = type_
        self.builder.inputs[key] = Input(type_, key)()
        return Output(self.builder.inputs[key])

    def loop(self, parent: Scope, path: str, axis: Dim | None) -> Scope:
        spec = Spec(path, LAYER_CLASSES["rec"], parent, Common(), {})
        over = None if axis is None else placeholder(TensorType((axis,), "int32")).tensor
        outer = None if parent.loop is None else self.builder.loops[parent.loop]
        self.builder.loops[spec] = Recurrence(path, outer, over, axis)
        return Scope("loop", spec, loop=spec)

    def guarded(self, parent: Scope, path: str) -> Scope:
        spec = Spec(path, LAYER_CLASSES["subnetwork"], parent, Common(), {})
        return Scope("subnetwork", spec, loop=parent.loop, guards=(*parent.guards, (spec, True)))

    def run(
        self, prefix: str, name: str, options: Mapping[str, Any], scope: Scope, known: Mapping[str, Output]
    ) -> tuple[Output, bool]:
        """The layer's result, and whether it owns parameters. `known` has what the names in its options stand for."""
        try:
            _, (spec, *_) = parse({name: options}, LATEST_BEHAVIOR_VERSION)
        except NetworkError as error:
            raise NetworkError(error.cause, prefix + name) from None
        with blame(prefix + name):
            if spec.inner:
                raise NetworkError("layers within a layer are written with nn.Loop, nn.Cond or nn.MaskedComputation")
            spec = replace(spec, path=prefix + name, scope=scope)
            in_loss = loss_options(spec.loss, spec.common)[:2] if spec.loss else ()
            names = {ref.name: ref.name for ref in (*spec.sources, *refs_in([spec.options, in_loss]))}
            for ref in refs_in(spec.common.initial_output):
                names[INITIAL] = ref.name
            if (target := spec.common.target) is not None and target.startswith("layer:"):
                names[TARGET] = target.removeprefix("layer:")
            if texts := [text for text in names.values() if text not in known]:
                raise NetworkError(f"needs a Tensor where it gets {texts[0]!r}")
            spec.links = dict.fromkeys(names, Link(Spec("", spec.layer_class, scope, Common(), {})))
            reads = {key: known[text] for key, text in names.items()}
            parameters = len(self.builder.requests)
            output = self.builder.run(spec, reads)
            self._check_loss(spec, reads)
        return output, len(self.builder.requests) > parameters

    def _check_loss(self, spec: Spec, reads: Mapping[str, Output]) -> None:
        key = self.builder.plan.target_key(spec)
        if key is not None and TARGET not in reads and key not in self._inputs:
            raise NetworkError(f"needs a target, and there is no input {key!r}")
        if (prediction := self.builder.predictions.pop(spec, None)) is not None:
            prediction.loss(reads[TARGET].tensor if TARGET in reads else self.builder.inputs.get(key or ""), reads)
