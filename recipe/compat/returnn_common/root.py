"""The net that is being built. The library keeps it in a global, and learns the root module only at the end."""

from __future__ import annotations

import inspect
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import wraps
from typing import Any, Self

from recipe.returnn import nn
from recipe.returnn.dims import Dim, provably_unequal
from recipe.returnn.dims.expression import Expression, Symbol
from recipe.returnn.graph.types import TensorType
from recipe.returnn.nn.errors import nn_error, require
from recipe.returnn.nn.module import members
from recipe.returnn.nn.recording import Call, Record, Recorder, Scope, active, unnamed_parameter
from recipe.returnn.nn.tensor import with_records

min_returnn_behavior_version = 16


class NotSpecified:
    """Given for an argument, it stands for that argument's default."""


class Root(Recorder):
    """Names layers after their modules' classes, as in `Linear_2.affine`, and parameters once the model is known."""

    def __init__(self) -> None:
        super().__init__(self._name_of_module, search=True)
        self.extra_net_dict: dict[str, Any] = {}
        self._modules: dict[str, object] = {}
        self._module_names: dict[int, str] = {}
        self._instances: Counter[str] = Counter()
        self._variables: list[tuple[Record, object, Callable[[], dict[str, Any]]]] = []
        self._owners: list[tuple[Record, str]] = []  # layers that own parameters, with their scopes so far
        self._same: dict[Symbol, Expression] = {}
        self._unmasked: dict[Record, Record] = {}

    def _name_of_module(self, module: object) -> str:
        if id(module) not in self._module_names:
            kind = type(module).__name__
            self._instances[kind] += 1
            name = self._module_names[id(module)] = f"{kind}_{self._instances[kind]}"
            self._modules[name] = module
        return self._module_names[id(module)]

    def add(self, name: str, options: dict[str, Any], *, exact: bool = False) -> Record:
        record = super().add(name, self.declared(options), exact=exact)
        if record.options and "name_scope" in record.options and "name_scope" not in options:
            self._owners.append((record, record.options["name_scope"]))
        return record

    def add_variable(self, parameter: object, dims: Sequence[Dim], settings: Callable[[], dict[str, Any]]) -> Record:
        record = self.add("param", {"class": "variable", "shape": dims, "name_scope": "/", "param_name": "param"})
        self._variables.append((record, parameter, settings))
        return record

    def finished_net_dict(self, model: nn.Module) -> dict[str, Any]:
        """The net dict, in which a parameter is named by its attribute path from `model`: `encoder/bias/param`."""
        if not self.marked:
            raise nn_error("nothing is marked as a loss or an output")
        paths = {id(item): path.replace(".", "/") for path, item in members({"": model})}
        needed = set(self.needed())
        for record, parameter, settings in self._variables:
            if record in needed and record.options:
                if id(parameter) not in paths:
                    raise unnamed_parameter(record.options["shape"])
                own = {"class": "variable", "shape": record.options["shape"], "param_name": "param"}
                reads: dict[str, Record] = {}
                with self.within(record.scope):
                    own |= self.spelled(with_records(settings()), reads)
                record.options, record.needs = own | {"name_scope": f"/{paths[id(parameter)]}"}, list(reads.values())
        for record, scope in self._owners:
            module, _, name = scope[1:].partition(".")
            if record.options and id(self._modules.get(module)) in paths:
                record.options["name_scope"] = f"/{paths[id(self._modules[module])]}/{name}".replace("//", "/")
        return self.net_dict() | self.extra_net_dict

    def declare_same(self, dim: Dim, other: Dim) -> None:
        """From here on, the two are one dim. Dims are immutable, so that holds only for this net."""
        dim, other = self.declared(dim), self.declared(require(other, Dim, "the other dim"))
        if dim == other:
            return
        if not isinstance(dim.expression.atom, Symbol) or (dim.size and not self.has_lengths(other)):
            dim, other = other, dim
        if not isinstance(symbol := dim.expression.atom, Symbol) or symbol in other.expression.symbols():
            raise nn_error(f"declare_same_as needs a dim that is not computed from others, unlike {dim} and {other}")
        if provably_unequal(dim, other):
            raise nn_error(f"dim {dim} cannot be the same as {other}")
        self._same[symbol] = other.expression

    def declared(self, value: Any) -> Any:
        """`value` with each dim in it replaced by the one that it was declared the same as."""
        if not self._same:
            return value
        if isinstance(value, Dim) and not self._same.keys().isdisjoint(value.expression.symbols()):
            replaced = value.expression.evaluate(lambda symbol: self._same.get(symbol) or Expression.of(symbol))
            return self.declared(Dim.from_expression(Expression.of(replaced)))
        if isinstance(value, TensorType):
            return TensorType(tuple(self.declared(value.dims)), value.dtype, self.declared(value.sparse_dim))
        if isinstance(value, list | tuple):
            return [self.declared(item) for item in value]
        return {key: self.declared(item) for key, item in value.items()} if isinstance(value, dict) else value

    def has_lengths(self, dim: Dim) -> bool:
        """Whether the dim is static, or an input or a layer has given it lengths."""
        return set(self.declared(dim).expression.resolved().symbols()) <= self._carriers.keys()

    def shape_deps(self, dims: Iterable[object]) -> dict[str, list[Record]]:
        return super().shape_deps(self.declared(list(dims)))

    def usable(self, record: Record) -> Record:
        """The record as the current scope reads it: outside its `MaskedComputation`, and with the declared dims."""
        if isinstance(masked := record.scope.owner, nn.MaskedComputation) and record.scope not in self.open_scopes():
            if record not in self._unmasked:
                with self.within(record.scope):
                    self._unmasked[record] = masked.output(nn.Tensor(record))._record
            record = self._unmasked[record]
        type_ = record.output.tensor.type
        if (wanted := self.declared(type_)) == type_:
            return record
        options = {"class": "reinterpret_data", "from": record}
        if renamed := [(dim, self.declared(dim)) for dim in type_.dims if dim not in wanted.dims]:
            options["set_dim_tags"] = renamed
        if wanted.sparse_dim != type_.sparse_dim:
            options["set_sparse_dim"] = wanted.sparse_dim
        with self.within(record.scope):
            return super().add("same_dims", options)

    def open_scopes(self) -> Iterator[Scope]:
        """The current scope and those around it, innermost first."""
        scope: Scope | None = self.scope
        while scope is not None:
            yield scope
            scope = scope.parent

    @contextmanager
    def naming(self, name: str | None) -> Iterator[None]:
        """Puts `name` before the names of the layers that the block makes."""
        caller = self.calls[-1]
        self.calls.append(caller if name is None else Call(caller.child(require(name, str, "the name"))))
        try:
            yield
        finally:
            self.calls.pop()


def current_root() -> Root:
    """The net that is being built. The first call of the library starts one."""
    if active.get() is None:
        active.set(Root())
    if not isinstance(root := active.get(), Root):
        raise nn_error("returnn_common's functions and modules can't be used within Boulder's own nn.Net")
    return root


def reset_default_root_name_ctx() -> None:
    """Starts a new net, which shares nothing with the one before."""
    active.set(Root())


def get_returnn_config() -> ReturnnConfigSerializer:
    """Gives the net dict and the inputs of the net that is being built."""
    return ReturnnConfigSerializer(NameCtx.top())


class NameCtx:
    """A handle on a net. The library has one for each layer too, which is not supported."""

    def __init__(self, recorder: Root) -> None:
        self._recorder, self.root, self.extra_net_dict = recorder, self, recorder.extra_net_dict

    @staticmethod
    def top() -> NameCtx:
        return NameCtx(current_root())

    current_ctx = top
    reset_default_root = staticmethod(reset_default_root_name_ctx)

    @staticmethod
    def new_root() -> NameCtx:
        """A new net, to be built in a `with` block."""
        return NameCtx(Root())

    @staticmethod
    def inner_loop() -> nn.Loop | None:
        """The innermost `Loop` whose block is running, if any."""
        return next((scope.owner for scope in current_root().open_scopes() if isinstance(scope.owner, nn.Loop)), None)

    def get_abs_name(self) -> str:
        """The name of the running module, from which users make names for dims."""
        return self._recorder.calls[-1].path

    def get_returnn_config(self) -> ReturnnConfigSerializer:
        return ReturnnConfigSerializer(self)

    def __enter__(self) -> Self:
        self._token = active.set(self._recorder)
        return self

    def __exit__(self, *error: object) -> None:
        active.reset(self._token)


class ReturnnConfigSerializer:
    """A net as plain dicts with `Dim` objects. Parameters are named by their attribute paths from `root_module`."""

    def __init__(self, name_ctx: NameCtx) -> None:
        self.name_ctx = name_ctx

    def get_net_dict_raw_dict(self, root_module: nn.Module) -> dict[str, Any]:
        with self.name_ctx:
            return self.name_ctx._recorder.finished_net_dict(require(root_module, nn.Module, "the root module"))

    def get_extern_data_raw_dict(self) -> dict[str, dict[str, Any]]:
        return {key: dict(entry) for key, entry in self.name_ctx._recorder.extern_data.items()}

    def get_config_raw_dict(self, root_module: nn.Module) -> dict[str, Any]:
        return {
            "behavior_version": min_returnn_behavior_version,
            "extern_data": self.get_extern_data_raw_dict(),
            "network": self.get_net_dict_raw_dict(root_module),
        }


def function(body: Callable[..., Any]) -> Callable[..., Any]:
    """Makes one of the library's functions: it takes `name`, and `NotSpecified` for any keyword argument."""
    known = inspect.signature(body).parameters

    @wraps(body)
    def call(*arguments: Any, name: str | None = None, **keywords: Any) -> Any:
        root = current_root()
        keywords = {key: value for key, value in keywords.items() if value is not NotSpecified}
        if unknown := [key for key in keywords if key not in known]:
            supported = ", ".join([*known, "name"])
            raise nn_error(f"the argument {unknown[0]!r} of {body.__name__} is not supported. It takes {supported}.")
        with root.naming(name):
            result = body(*arguments, **keywords)
        if name and isinstance(first := result[0] if isinstance(result, tuple) else result, nn.Tensor):
            vars(first)["_given_name"] = name
        return result

    name = inspect.Parameter("name", inspect.Parameter.KEYWORD_ONLY, default=None)
    call.__signature__ = inspect.Signature([*known.values(), name])  # type: ignore[attr-defined]
    return call
