"""Collects the network's parameters. With `reuse_params`, several layers use one entry of that table."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import SimpleNamespace
from typing import Any

from recipe.base.errors import NetworkError, near_match
from recipe.returnn.dims import Dim
from recipe.returnn.graph.ops.sources import Param
from recipe.returnn.graph.parameters import Parameter
from recipe.returnn.netdict.options import options_of
from recipe.returnn.netdict.spec import Spec, blame

# Some of RETURNN's parameters have the name of their layer in their own.
OWN_NAME = "{layer}"
# A pattern with this prefix leaves out the class's `param_scope`, as in `LAYER/initial_c` beside `LAYER/rec/W`.
BESIDE = "../"


def parameter_name(spec: Spec, pattern: str) -> str:
    if pattern.startswith(BESIDE):
        return spec.params.removesuffix(spec.layer_class.param_scope) + pattern.removeprefix(BESIDE)
    return spec.params + pattern.replace(OWN_NAME, spec.name)


@dataclass(frozen=True)
class Variable:
    """A parameter's checkpoint name, as a `custom` function returns it.

    Attributes:
        name: The name.
        shape: If given, the shape that it must have as the layer sees it.
        axes: For a transposed parameter, the new order of its axes. An empty one reverses them.
    """

    name: str
    shape: tuple[int, ...] | None = None
    axes: tuple[int, ...] | None = None

    def transposed(self, axes: Sequence[int] | None = None) -> Variable:
        """The same parameter with its axes in another order, by default reversed."""
        if self.axes is not None:
            raise NetworkError(f"{self.name!r} is transposed twice. Give the order of its axes once.")
        order = tuple(axes or ())
        if sorted(order) != list(range(len(order))) or (order and self.shape and len(order) != len(self.shape)):
            raise NetworkError(f"{list(order)} is not an order of the axes of {self.name!r}")
        return Variable(self.name, self.shape and _permuted(self.shape, order), order)


def get_variable(name: str, shape: Sequence[int] | None = None) -> Variable:
    """Names an existing parameter, in a `custom` function of `reuse_params`.

        def embedding(shape, **_):
            return get_variable("source_embedding/W", shape)

    Args:
        name: The parameter's name in checkpoints.
        shape: If given, it must be the shape that the layer needs.
    """
    return Variable(name, None if shape is None else tuple(shape))


@dataclass(kw_only=True)
class _Options:
    reuse_layer: str | None = None
    map: dict[str, str | Mapping[str, Any] | None] | None = None
    custom: Callable[..., Any] | None = None
    layer_output: str | None = None
    shape: Sequence[Dim] | None = None
    auto_create_missing: bool = False


@dataclass(frozen=True)
class Sharing:
    """A parsed `reuse_params`: the layer to take from, rules by parameter name, or the user's function.

    `output` names a layer whose result takes the place of a parameter, and `shape` may give the order of its dims.
    """

    layer: Spec | None = None
    by_name: Mapping[str, Sharing] | None = None
    custom: Callable[..., Any] | None = None
    create_missing: bool = False
    output: str | None = None
    shape: Sequence[Dim] | None = None

    @staticmethod
    def parse(given: str | Mapping[str, Any] | None, layer_named: Callable[[str], Spec]) -> Sharing:
        if given is None or isinstance(given, str):
            return _OWN if given is None else Sharing(layer_named(given))
        options = _Options(**options_of(_Options).check(given, "reuse_params"))
        by_name = {
            name.removeprefix("rec/"): Sharing.parse(rule, layer_named) for name, rule in (options.map or {}).items()
        }
        layer = None if options.reuse_layer is None else layer_named(options.reuse_layer)
        if options.layer_output is not None and (layer or by_name or options.custom):
            raise NetworkError("in reuse_params, 'layer_output' takes no 'reuse_layer', 'map' or 'custom' beside it")
        if options.shape is not None and options.layer_output is None:
            raise NetworkError("in reuse_params, 'shape' goes with 'layer_output'")
        given_output = options.layer_output, options.shape
        return Sharing(layer, by_name or None, options.custom, options.auto_create_missing, *given_output)

    def outputs(self) -> dict[str, str]:
        """By a parameter's name within the layer, the layer whose result takes its place."""
        if self.output is not None:
            raise NetworkError("in reuse_params, 'layer_output' stands for one parameter, so it belongs in the 'map'")
        return {name: rule.output for name, rule in (self.by_name or {}).items() if rule.output is not None}

    def layers(self) -> list[Spec]:
        return [
            *([self.layer] if self.layer else []),
            *(x for rule in (self.by_name or {}).values() for x in rule.layers()),
        ]


_OWN = Sharing(create_missing=True)  # It shares nothing, so it may also stand for a parameter that the layer lacks.


@dataclass(eq=False)
class Request:
    """A layer's call for a parameter. `op` gets the name of the table's entry once all layers are built."""

    spec: Spec
    pattern: str
    parameter: Parameter
    op: Param


@dataclass
class ParameterTable:
    """Resolves the layers' requests to parameters."""

    requests: Sequence[Request]
    sharing: Mapping[Spec, Sharing]
    unbuilt: tuple[str, ...]  # the prefixes of the parameters of layers that aren't needed
    replaced: Collection[str] = ()  # the parameters that a `layer_output` has taken the place of
    _own: dict[str, Request] = field(init=False)

    def resolve(self) -> dict[str, Parameter]:
        """The parameters by checkpoint name. It also points each request's op to its entry."""
        self._own = {}
        for request in self.requests:
            first = self._own.setdefault(request.parameter.name, request)
            if request.parameter.l2 > first.parameter.l2:  # Layers with one `name_scope` own a parameter together.
                first.parameter = replace(first.parameter, l2=request.parameter.l2)
        unused = {
            spec: {
                name
                for name, own_rule in (rule.by_name or {}).items()
                if spec.params + name not in self.replaced and own_rule != _OWN
            }
            for spec, rule in self.sharing.items()
        }
        borrowed: dict[str, Variable] = {}
        for name, request in self._own.items():
            if (spec := self._sharer(request.spec)) is not None:
                unused[spec].discard(name.removeprefix(spec.params))
                with blame(spec.path):
                    if (source := self._source(self.sharing[spec], spec, request)) != Variable(name):
                        borrowed[name] = source
        for spec, names in unused.items():
            if names:
                hint = near_match(min(names), self._names_under(spec))
                raise NetworkError(f"reuse_params maps {min(names)!r}, but it has no such parameter.{hint}", spec.path)
        table = {name: request.parameter for name, request in self._own.items() if name not in borrowed}
        borrowers = Counter(source.name for source in borrowed.values())
        for request in self.requests:
            with blame(request.spec.path):
                name, axes = request.op.name, request.op.axes = _follow(request.parameter, borrowed)
                shape = request.parameter.shape
                if axes is not None:
                    shape = tuple(shape[axes.index(axis)] for axis in range(len(shape)))
                if name not in table:
                    # A name that only one layer asks for, and no layer could own, is a typo.
                    if borrowers[name] < 2 and not name.startswith(self.unbuilt):
                        raise NetworkError(f"there is no parameter {name!r} to reuse.{near_match(name, table)}")
                    if axes is not None:
                        raise NetworkError(f"it transposes {name!r}, which no layer that is built owns")
                    table[name] = replace(request.parameter, name=name)
                if table[name].shape != shape:
                    seen = "" if axes is None else ", before it is transposed"
                    shapes = f"{request.parameter.shape}, but {name!r} has the shape {table[name].shape}{seen}"
                    raise NetworkError(f"its parameter {request.parameter.name!r} needs the shape {shapes}")
        return dict(sorted(table.items()))

    def _sharer(self, spec: Spec | None) -> Spec | None:
        """The layer, or the nearest one around it, that has `reuse_params`."""
        while self.sharing and spec is not None and spec not in self.sharing:
            spec = spec.scope.owner
        return spec if self.sharing else None

    def _names_under(self, spec: Spec) -> Iterable[str]:
        return (name.removeprefix(spec.params) for name in self._own if name.startswith(spec.params))

    def _source(self, rule: Sharing, spec: Spec, request: Request) -> Variable:
        """The entry that the rule gives the request."""
        parameter = request.parameter
        local = parameter.name.removeprefix(spec.params)
        if rule.custom is None and rule.by_name and local in rule.by_name:
            rule = rule.by_name[local]
        if rule.custom is not None:
            return self._call_custom(rule, spec, parameter)
        if rule.layer is not None:
            name = parameter_name(rule.layer, request.pattern if request.spec is spec else local)
            if name in self._own:
                return Variable(name)
        if rule.create_missing:
            return Variable(parameter.name)
        if rule.output is not None:
            raise NetworkError(f"'layer_output' cannot reach the inner layer of {local!r}. Set reuse_params on that.")
        if rule.layer is None:
            raise NetworkError(f"reuse_params says nothing about {local!r}. Map it to None to give the layer its own.")
        names = sorted(self._names_under(rule.layer))[:8]
        raise NetworkError(f"{rule.layer.path!r} has no parameter {local!r} to reuse. It has {names}.")

    def _call_custom(self, rule: Sharing, spec: Spec, parameter: Parameter) -> Variable:
        """Calls the rule's `custom` function for an entry."""

        def view(layer: Spec) -> SimpleNamespace:
            params = {name: get_variable(layer.params + name) for name in self._names_under(layer)}
            return SimpleNamespace(name=layer.path, params=params)

        assert rule.custom is not None
        try:
            variable = rule.custom(
                name=parameter.name.removeprefix(spec.params),
                full_name=parameter.name,
                shape=parameter.shape,
                dtype=parameter.dtype,
                base_layer=view(spec),
                reuse_layer=rule.layer and view(rule.layer),
                getter=lambda name, shape=None, **_: get_variable(name, shape),
            )
        except Exception as error:
            raise NetworkError(f"its custom function failed with {type(error).__name__}: {error}") from error
        if not isinstance(variable, Variable):
            raise NetworkError("its custom function must return what recipe.returnn.get_variable gives")
        if variable.shape not in (None, parameter.shape):
            raise NetworkError(f"its custom function asks for the shape {variable.shape}, not {parameter.shape}")
        if variable.axes and len(variable.axes) != len(parameter.shape):
            raise NetworkError(f"its custom function orders {len(variable.axes)} axes, but it needs {parameter.shape}")
        return replace(variable, shape=None)


def _permuted(values: tuple[int, ...], axes: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(values[axis] for axis in axes) if axes else values[::-1]


def _follow(parameter: Parameter, borrowed: Mapping[str, Variable]) -> tuple[str, tuple[int, ...] | None]:
    """The entry that a chain of borrowed parameters ends at, and the order of its axes if it is transposed."""
    name, seen = parameter.name, set()
    axes = same = tuple(range(len(parameter.shape)))
    while name in borrowed:
        if name in seen:
            raise NetworkError(f"reuse_params goes round in a circle through {name!r}")
        seen.add(name)
        name, order = borrowed[name].name, borrowed[name].axes
        if order is not None and len(order) in (0, len(same)):  # Another rank fails the check of the shapes.
            axes = _permuted(_permuted(same, order), axes)
    return name, None if axes == same else axes
