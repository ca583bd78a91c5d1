"""The layers that calls have made so far, and the way from them to a net dict."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, ClassVar

from recipe.base.errors import NetworkError
from recipe.returnn.dims import Dim
from recipe.returnn.dims.expression import Symbol
from recipe.returnn.graph.ordering import post_order
from recipe.returnn.graph.types import TensorType
from recipe.returnn.netdict import spec as engine
from recipe.returnn.netdict.outputs import Output
from recipe.returnn.nn.checker import Checker, placeholder
from recipe.returnn.nn.errors import locate, nn_error
from recipe.returnn.nn.repeats import Signature


@dataclass(eq=False, repr=False)
class Record:
    """A name that holds in `scope`. Without `options` it is no layer itself, as with `prev:x` or `loop/x`."""

    name: str
    scope: Scope
    output: Output
    options: dict[str, Any] | None = None
    needs: list[Record] = field(default_factory=list)


@dataclass(eq=False, repr=False)
class Scope:
    """One dict of layers: the net dict, a loop's unit, a branch, or what runs under a mask."""

    checked: engine.Scope
    parent: Scope | None = None
    path: str = ""  # how the parent's names reach into it
    owner: object = None  # the Loop, Cond or MaskedComputation
    needs: list[Record] = field(default_factory=list)  # what any of its layers needs
    taken: set[str] = field(default_factory=lambda: {"data", "end", "output"})
    counts: Counter[str] = field(default_factory=Counter)
    variables: dict[int, Record] = field(default_factory=dict)  # by the id of their Parameter

    @property
    def prefix(self) -> str:
        return "" if self.parent is None else f"{self.parent.prefix}{self.path}/"

    def new_name(self, stem: str) -> str:
        """Names without a dot are numbered from the first, which leaves the plain ones to the user."""
        while True:
            self.counts[stem] += 1
            name = stem if "." in stem and self.counts[stem] == 1 else f"{stem}_{self.counts[stem]}"
            if name not in self.taken:
                self.taken.add(name)
                return name

    def name_of(self, record: Record) -> str:
        scope: Scope | None = self
        depth = 0
        while scope is not None and scope is not record.scope:
            scope, depth = scope.parent, depth + 1
        if scope is None:
            where = "another nn.Net" if record.scope.parent is None else f"{record.scope.prefix[:-1]!r}"
            hint = "" if record.scope.parent is None else " Take it out with stack, last, output or result."
            raise nn_error(f"the tensor {record.name!r} belongs to {where}, and cannot be used here.{hint}")
        return "base:" * depth + record.name


@dataclass
class Call:
    """A running method of a module. `owners` counts its layers that own parameters."""

    path: str
    method: str = "__call__"
    owners: Counter[str] = field(default_factory=Counter)

    def child(self, name: str) -> str:
        return f"{self.path}.{name}" if self.path else name

    def parameter_scope(self, name: str) -> str:
        """A name from the layer's place in the method, so that every call finds the same parameters."""
        self.owners[name] += 1
        name = name if self.owners[name] == 1 else f"{name}_{self.owners[name]}"
        return "/" + self.child(name if self.method == "__call__" else f"{self.method}.{name}")


class Recorder:
    """Collects the layers of one net, and checks each as it is added.

    Args:
        path_of: Gives a module's or a parameter's attribute path from the model, or None if it has none.
        search: Whether the net is a search.
    """

    tensor_class: ClassVar[Any] = None  # a subclass of `Tensor` for all results, if they need more methods

    def __init__(self, path_of: Callable[[object], str | None], search: bool) -> None:
        self.path_of, self.search = path_of, search
        self.checker = Checker()
        self.root = self.scope = Scope(self.checker.root)
        self.calls = [Call("")]
        self.inputs: dict[str, Record] = {}
        self.extern_data: dict[str, dict[str, Any]] = {}
        self.marked: dict[str, Record] = {}
        self.weights: dict[int, tuple[object, Record]] = {}  # each `PerturbedWeight` and its value, by its id
        self.on_finish: list[Callable[[], None]] = []
        self._carriers: dict[Symbol, Record] = {}

    def add(self, name: str, options: dict[str, Any], *, exact: bool = False) -> Record:
        """Check a layer, whose options may hold records, and add it to the current scope."""
        scope, call, reads = self.scope, self.calls[-1], dict[str, Record]()
        layer_name = name if exact else scope.new_name(call.child(name))
        scope.taken.add(layer_name)
        is_layer_target = isinstance(options.get("target"), Record)
        signature = Signature(layer_name, options, scope.checked.loop)
        options = self.spelled(options, reads)
        if is_layer_target:
            options["target"] = f"layer:{options['target']}"
        if (repeated := signature.recall()) is None:
            signature.remember(*(checked := self._check(layer_name, options, reads)))
        output, owns_parameters = repeated or checked
        if owns_parameters and "name_scope" not in options:
            options["name_scope"] = call.parameter_scope(name)
        return self.noted(Record(layer_name, scope, output, options, list(reads.values())))

    def add_variable(self, parameter: object, dims: Sequence[Dim], settings: Callable[[], dict[str, Any]]) -> Record:
        """Add the layer of a parameter. `settings` gives the options that may change until the net is complete."""
        if (path := self.path_of(parameter)) is None:
            raise unnamed_parameter(dims)
        name = self.scope.new_name(path) if path in self.scope.taken else path
        options = {"class": "variable", "shape": dims, "name_scope": "/"}
        options |= {} if name == path else {"param_name": path}
        record = self.add(name, options | settings(), exact=True)
        self.on_finish.append(lambda: setattr(record, "options", self.spelled(options | settings(), {})))
        return record

    def _check(self, name: str, options: dict[str, Any], reads: dict[str, Record]) -> tuple[Output, bool]:
        outputs = {key: record.output for key, record in reads.items()}
        try:
            return self.checker.run(self.scope.prefix, name, options, self.scope.checked, outputs)
        except NetworkError as error:
            raise locate(error).with_traceback(None) from None

    def spelled(self, value: Any, reads: dict[str, Record]) -> Any:
        """`value` with names for records. Those are entered in `reads`."""
        if isinstance(value, Record):
            reads[name := self.scope.name_of(value)] = value
            return name
        if isinstance(value, dict):
            return {key: item if type(item) is str else self.spelled(item, reads) for key, item in value.items()}
        if isinstance(value, (list, tuple)):
            return [self.spelled(item, reads) for item in value]
        return value

    def noted(self, record: Record) -> Record:
        """Notes the record as one that gives its dynamic dims their lengths, unless an earlier one does."""
        x = record.output.tensor
        for dim in x.dims:
            if dim.is_dynamic:
                for symbol in _length_symbols(dim):
                    if (carrier := self._carriers.get(symbol)) is None or carrier.scope.parent is record.scope:
                        self._carriers[symbol] = record
                        self.checker.builder.lengths.note(x)
        return record

    def shape_deps(self, dims: Iterable[object]) -> dict[str, list[Record]]:
        """The option that has a layer built after those which give `dims` their lengths."""
        symbols = {symbol for dim in dims if isinstance(dim, Dim) for symbol in dim.expression.resolved().symbols()}
        records = [record for symbol, record in self._carriers.items() if symbol in symbols]
        made = sorted({record for record in records if record not in self.inputs.values()}, key=lambda r: r.name)
        return {"shape_deps": made} if made else {}

    def export(self, scope: Scope, record: Record, type_: TensorType) -> Record:
        """A name in the parent of `scope` for `record`. The first is also the scope's `output`."""
        assert scope.parent is not None
        with self.within(scope):
            if record.scope is not scope or record.options is None:
                record = self.add("copy", {"class": "copy", "from": record})
            if not any(other.name == "output" for other in scope.needs):
                scope.needs.append(self.add("output", {"class": "copy", "from": record}, exact=True))
        outside = Record(f"{scope.path}/{record.name}", scope.parent, placeholder(type_), needs=[record])
        return self.noted(outside)

    @contextmanager
    def within(self, scope: Scope) -> Iterator[None]:
        before, self.scope = self.scope, scope
        try:
            yield
        finally:
            self.scope = before

    def needed(self) -> Iterable[Record]:
        """The marked records and all that they need, each after what it reads."""
        return post_order(self.marked.values(), lambda record: [*record.needs, *record.scope.needs])

    def net_dict(self) -> dict[str, Any]:
        """The marked layers and all that they need."""
        layers: dict[Scope, dict[str, Any]] = defaultdict(dict)

        def plain(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: item if type(item) is str else plain(item) for key, item in value.items()}
            if isinstance(value, list):
                return [plain(item) for item in value]
            return layers[value] if isinstance(value, Scope) else value

        for record in self.needed():
            if record.options is not None:
                layers[record.scope][record.name] = plain(record.options)
        return layers[self.root]


def unnamed_parameter(dims: Sequence[Dim]) -> NetworkError:
    return nn_error(f"the parameter {TensorType(tuple(dims))} has no name, as no attribute of the model leads to it")


@lru_cache(maxsize=1024)
def _length_symbols(dim: Dim) -> tuple[Symbol, ...]:
    return tuple(dim.expression.resolved().symbols())


active: ContextVar[Recorder | None] = ContextVar("recorder", default=None)


def recorder() -> Recorder:
    if (current := active.get()) is None:
        raise nn_error("tensors are made and used inside `with nn.Net(model) as net:`")
    return current
