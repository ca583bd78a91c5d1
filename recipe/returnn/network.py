"""`Network`: a net dict, checked and compiled to a graph. It needs no TensorFlow."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from recipe.base.errors import NetworkError
from recipe.base.garbage_collection import without_full_collections
from recipe.returnn.graph.core import Tensor, ancestors, attribute
from recipe.returnn.graph.ops.sources import Input
from recipe.returnn.graph.parameters import Parameter, names_below
from recipe.returnn.graph.types import TensorType
from recipe.returnn.layers import classes, losses  # noqa: F401 (importing them registers them)
from recipe.returnn.netdict.build import Builder
from recipe.returnn.netdict.extern_data import input_types, training_inputs
from recipe.returnn.netdict.losses import Loss
from recipe.returnn.netdict.plan import BuildSettings, Plan
from recipe.returnn.netdict.sharing import ParameterTable
from recipe.returnn.netdict.spec import Spec, blame

LATEST_BEHAVIOR_VERSION = 38


def _copied(values: list[Any]) -> list[Any]:
    """A copy of all the dicts, lists and sets within. Unlike `deepcopy`, it has no limit on their depth."""
    copies: dict[int, Any] = {}
    pending = [result := list(values)]
    while pending:
        container: Any = pending.pop()
        for key, value in container.items() if isinstance(container, dict) else enumerate(container):
            if isinstance(value, dict | list | set):
                if id(value) not in copies:
                    copies[id(value)] = value.copy()
                    pending += [] if isinstance(value, set) else [copies[id(value)]]
                container[key] = copies[id(value)]
    return result


class Network:
    """A net dict, checked and compiled to a graph. `Model` runs it.

        network = Network({"output": {"class": "linear", "from": "data", "n_out": 8}}, {"data": {"dim": 40}})
        assert network.param_shapes == {"output/W": (40, 8), "output/b": (8,)}

    Only the layers that `output`, a loss, `is_output_layer` or `outputs` need are built and own parameters.

    Args:
        net_dict: The layers' options by name, as in RETURNN.
        extern_data: The inputs' descriptions by key.
        target: The input that a loss or a `choice` takes if it names none.
        behavior_version: RETURNN's version of the defaults and checks.
        optimize_move_layers_out: Whether to hoist out of loops what needn't run step by step. It changes no result.
        search: Whether `choice` layers search. A search has no losses.
        outputs: Further layers to build.
        freeze: The paths of parameters that training leaves as they are. A frozen batch norm uses its running
            statistics in training too.

    Raises:
        NetworkError: If the net dict or `extern_data` is wrong. The error names the layer.
    """

    @without_full_collections()
    def __init__(
        self,
        net_dict: Mapping[str, Any],
        extern_data: Mapping[str, Any],
        target: str = "classes",
        behavior_version: int = 0,
        optimize_move_layers_out: bool = True,
        search: bool = False,
        *,
        outputs: Sequence[str] = (),
        freeze: Sequence[str] = (),
    ) -> None:
        if type(behavior_version) is not int or not 0 <= behavior_version <= LATEST_BEHAVIOR_VERSION:
            raise NetworkError(
                f"behavior_version must be from 0 to {LATEST_BEHAVIOR_VERSION}, not {behavior_version!r}"
            )
        # The hash and further layers are made on request, by when the caller may have changed these dicts.
        self._net_dict, self._extern_data = net_dict, extern_data = _copied([net_dict, extern_data])
        self._outputs = tuple(outputs)
        self.inputs: dict[str, TensorType] = input_types(extern_data)
        absent = training_inputs(extern_data) if search else frozenset()
        self._settings = BuildSettings(target, behavior_version, optimize_move_layers_out, search, absent, (*freeze,))
        self._plan = plan = Plan(net_dict, self.inputs, self._settings, outputs)
        self._builder = builder = Builder(plan)
        builder.build_block(None)
        self.losses: dict[str, Loss] = {
            spec.path: self._loss(spec) for spec in sorted(builder.predictions, key=lambda spec: spec.path)
        }
        unbuilt = set(plan.specs) - set(plan.needed)
        self._unbuilt = tuple(spec.params for spec in unbuilt if spec.params and not spec.inner)
        table = ParameterTable(builder.requests, plan.sharing, self._unbuilt, builder.replaced_params)
        self.params: dict[str, Parameter] = table.resolve()
        frozen = names_below(freeze, self.params, "freeze")
        self.params |= {name: replace(self.params[name], trainable=False) for name in frozen}
        self.searches = search
        self.averages = [average for average in builder.averages if average.name not in frozen]
        self.preloads: list[tuple[str, str]] = builder.preloads  # from `load_on_init`: a prefix and a checkpoint
        self.dumps = builder.dumps
        self.notes: list[str] = builder.notes
        for name in outputs:
            self.tensor(name)

    def _loss(self, spec: Spec) -> Loss:
        link = self._plan.loss_targets[spec]
        with blame(spec.path):
            target = link and self._builder.read(link)
            links = self._plan.loss_reads[spec].items()
            reads = {name: output for name, each in links if (output := self._builder.read(each))}
            loss = self._builder.predictions[spec].loss(target.tensor if target else None, reads)
        attribute(filter(None, (loss.value, loss.error, loss.count, loss.skipped)), spec.path)
        return loss

    @property
    def param_shapes(self) -> dict[str, tuple[int, ...]]:
        """The parameters' shapes, by their names in checkpoints."""
        return {name: parameter.shape for name, parameter in self.params.items()}

    @cached_property
    def hash(self) -> str:
        """A digest that is the same for the same network in any process, whatever its dims are called."""
        from recipe.returnn.identity.canonical import network_hash

        return network_hash(self._net_dict, self._extern_data, self._settings.target, self._settings.behavior_version)

    def layers(self) -> dict[str, tuple[str, TensorType]]:
        """The class and the output's type of each built layer, by path, in the order of building.

        A layer in a loop has the type of one step, unless it is read outside the loop.
        """
        outputs = self._builder.outputs
        return {
            spec.path: (spec.layer_class.name, outputs[spec].tensor.type) for spec in outputs if not spec.is_implicit
        }

    def layer_type(self, name: str) -> TensorType:
        """The type of a layer's output, whether or not the network needs that layer."""
        return self.including([name]).tensor(name).type

    def layer_target(self, name: str) -> str | None:
        """The key of the input whose labels the layer gives."""
        return self._plan.target_key(self._plan.names.resolve(self._plan.names.root, name).spec)

    def required_inputs(self, layers: Sequence[str] | None = None) -> list[str]:
        """The keys that a batch must have for these layers, or by default for the losses."""
        if layers is None:
            return inputs_of(x for loss in self.losses.values() for x in (loss.value, loss.error, loss.count) if x)
        return inputs_of(map(self.including(layers).tensor, layers))

    # For the backend

    def including(self, layers: Sequence[str]) -> Network:
        """This network, or if that lacks some of the layers, one that has them too."""
        missing = [name for name in layers if self._find(name) is None]
        if not missing:
            return self
        settings = self._settings
        arguments = settings.target, settings.behavior_version, settings.optimize, settings.search
        outputs = (*self._outputs, *missing)
        return Network(self._net_dict, self._extern_data, *arguments, outputs=outputs, freeze=settings.freeze)

    def loss_tensors(self, errors: bool = True) -> list[Tensor]:
        """All tensors that evaluation may compute. Without `errors`, a loss that has a value counts no errors."""
        values = [x for loss in self.losses.values() for x in (loss.value, loss.count, loss.skipped) if x]
        return values + [loss.error for loss in self.losses.values() if loss.error and (errors or not loss.value)]

    def training_tensors(self, errors: bool = True) -> list[Tensor]:
        """All tensors that training and evaluation may compute."""
        return [*self.loss_tensors(errors), *(average.target for average in self.averages)]

    def could_own(self, parameter: str) -> bool:
        """Whether a parameter's name is that of a layer which isn't built."""
        return parameter.startswith(self._unbuilt)

    def leaves_unbuilt(self, part: str) -> bool:
        """Whether the text is part of the parameters' names of a layer which isn't built."""
        return any(part in prefix for prefix in self._unbuilt)

    def tensor(self, name: str) -> Tensor:
        """The output of a built layer."""
        x = self._find(name)
        assert x is not None, f"layer {name!r} is not built"
        return x

    def scores(self, x: Tensor) -> Tensor | None:
        """The scores of the hypotheses in `x`, or None if it has no beam of a finished search."""
        return None if x.type.beam is None else self._builder.scores.get(x.type.beam)

    def _find(self, name: str) -> Tensor | None:
        link = self._plan.names.resolve(self._plan.names.root, name)
        if any(link not in self._plan.exports[loop] for loop in link.spec.loops()):
            return None
        output = self._builder.read(link)
        return output.tensor if output else None


def inputs_of(tensors: Iterable[Tensor]) -> list[str]:
    """The keys of the inputs that the tensors depend on."""
    return sorted(node.op.key for node in ancestors(tensors) if isinstance(node.op, Input))
