"""The net dict, flattened: every layer at any depth, with its checked options and the scope that it lives in."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from recipe.base.errors import NetworkError, near_match
from recipe.returnn.netdict.faults import refuse
from recipe.returnn.netdict.options import Ref, options_of
from recipe.returnn.netdict.registry import DROPOUT_OPTIONS, LAYER_CLASSES, Common, LayerClass

# Keys of `Spec.links` for what a layer reads without naming it. No layer's name has a leading slash.
TARGET, SIZE_TARGET, INITIAL, END, GUARD = "/target", "/size_target", "/initial_output", "/end", "/guard/"
# `extra.search:NAME` is a second layer with the parameters of NAME, which searches even in training.
EXTRA = re.compile(r"^extra(\.[\w.()]+)?:")

MAX_LOOP_DEPTH = 4
MAX_SCOPE_DEPTH = 2000  # reached only by a net dict that contains itself


class Link(NamedTuple):
    """Where a name leads: to a layer or a part of it, and with `prev` to its value one step of that loop ago."""

    spec: Spec
    part: str | None = None
    prev: Spec | None = None


@dataclass(eq=False, repr=False)
class Scope:
    """A set of names. The `unit` of a mask and a `branch` of a condition see their owner's neighbours as their own."""

    kind: Literal["root", "subnetwork", "loop", "unit", "branch"]
    owner: Spec | None = None
    params: str = ""  # the prefix of its parameters' names
    loop: Spec | None = None  # the innermost one around its layers
    guards: tuple[tuple[Spec, bool], ...] = ()  # masks and conditions within that loop, and the value they must have
    beside: tuple[Spec, ...] = ()  # loops around it whose steps its layers ignore, under a `masked_from`
    layers: dict[str, Spec] = field(default_factory=dict)
    depth: int = 0
    trainable: bool = True
    l2: float = 0.0
    only_on_search: bool = False


@dataclass(eq=False, repr=False)
class Spec:
    path: str
    layer_class: LayerClass
    scope: Scope
    common: Common
    options: dict[str, Any]
    params: str = ""
    inner: list[Scope] = field(default_factory=list)
    links: dict[str, Link] = field(default_factory=dict)  # by the names in its options, once it is needed

    @property
    def sources(self) -> list[Ref]:
        given: Any = self.common.from_
        return [given] if isinstance(given, Ref) else given or []

    @property
    def is_implicit(self) -> bool:
        """Whether it stands for a name, such as `data:source`, that no net dict defines."""
        return not self.params

    @property
    def is_loop(self) -> bool:
        return bool(self.inner) and self.inner[0].kind == "loop"

    @property
    def name(self) -> str:
        return EXTRA.sub("", self.path).rpartition("/")[2]

    @property
    def extra(self) -> str:
        """The `extra` prefix that it or a layer around it has, if any."""
        return match[0] if (match := EXTRA.match(self.path)) else ""

    def searches(self, network_searches: bool) -> bool:
        return ".search" in self.extra if self.extra else network_searches

    def counts_loss(self, network_searches: bool) -> bool:
        return not network_searches and not (self.scope.loop and self.searches(False))

    def loops(self) -> list[Spec]:
        """The loops around it, outermost first."""
        loops, loop = [], self.scope.loop
        while loop is not None:
            loops.append(loop)
            loop = loop.scope.loop
        return loops[::-1]


class blame(AbstractContextManager[None]):
    """Name the layer at fault in an error that names none yet."""

    def __init__(self, path: str) -> None:
        self.path = path

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, NetworkError) and error.layer is None:
            error.layer = self.path

    def __enter__(self) -> None:
        return None


def parse(
    net_dict: Any, behavior_version: int, audit: Callable[[Spec], Iterable[str]] = lambda spec: ()
) -> tuple[Scope, list[Spec]]:
    """The outermost scope, and all layers in an order that doesn't depend on that of the dicts."""
    root = Scope("root")
    return root, parse_into(root, net_dict, behavior_version, audit)


def parse_into(
    scope: Scope, net_dict: Any, behavior_version: int, audit: Callable[[Spec], Iterable[str]]
) -> list[Spec]:
    """Add the layers to the scope. One error names the faults of all of them, with those that `audit` finds."""
    specs: list[Spec] = []
    faults: list[NetworkError] = []
    pending = [(scope, net_dict)]
    while pending:
        scope, layers = pending.pop()
        prefix = "" if scope.owner is None else scope.owner.path + "/"
        if not isinstance(layers, Mapping) or not all(isinstance(name, str) for name in layers):
            raise NetworkError("a net dict maps names to layers", prefix[:-1] or None)
        for name in sorted(layers):
            spec, causes = _parse_layer(scope, name, prefix + name, layers[name], behavior_version)
            if spec is not None:
                scope.layers[name] = spec
                specs.append(spec)
                causes += audit(spec)
                with blame(spec.path):
                    pending.extend(_inner_scopes(spec))
            faults += [NetworkError(cause, prefix + name) for cause in dict.fromkeys(causes)]
    refuse(faults)
    return specs


def _parse_layer(scope: Scope, name: str, path: str, given: Any, version: int) -> tuple[Spec | None, list[str]]:
    """The layer with those of its options that fit, and its faults."""
    if not name or "/" in name or name.startswith(("base:", "prev:", "data:", "#")) or name in ("data", ":i"):
        return None, ["this name is reserved, or has a '/' in it"]
    if EXTRA.match(name) and scope.kind != "root":
        return None, ["an 'extra' layer must stand at the top of the network"]
    if not isinstance(given, Mapping) or not isinstance(given.get("class"), str):
        return None, ["a layer is a dict with a 'class'"]
    if (layer_class := LAYER_CLASSES.get(given["class"].lower())) is None:
        return None, [f"there is no layer class {given['class']!r}.{near_match(given['class'], LAYER_CLASSES)}"]
    owner, shared = f"class {layer_class.name!r}", options_of(Common)
    given = layer_class.respelt(given)
    own = {key: value for key, value in given.items() if key not in shared.kinds and key != "class"}
    options, faults = layer_class.options.sift(own, owner, also_known=list(shared.kinds))
    arguments, more = shared.sift({key: value for key, value in given.items() if key in shared.kinds}, owner)
    common = Common(**arguments)
    faults += [*more, *_misplaced(layer_class, given, common)]
    if common.from_ is None and layer_class.sources in ("joined", "apart", "one"):
        if version >= 1 and given.get("from") is None:
            faults.append("needs the option 'from'")
        common.from_ = Ref("data")  # type: ignore[assignment]
    params = scope.params if scope.kind in ("unit", "branch") else f"{scope.params}{EXTRA.sub('', name)}/"
    if (given_scope := common.name_scope) is not None:
        params = ("" if given_scope.startswith("/") else scope.params) + f"{given_scope.strip('/')}/".lstrip("/")
    return Spec(path, layer_class, scope, common, options, params + layer_class.param_scope), faults


def _misplaced(layer_class: LayerClass, given: Mapping[str, Any], common: Common) -> Iterator[str]:
    """Shared options that this layer has no use for."""
    owner = f"class {layer_class.name!r}"
    if layer_class.sources != "joined" and (option := next((o for o in DROPOUT_OPTIONS if given.get(o)), None)):
        yield f"{owner} has no option {option!r}. Put a 'dropout' layer before it."
    if layer_class.sources == "none" and common.from_:
        yield f"{owner} takes no 'from'"
    if layer_class.sources == "one" and isinstance(common.from_, list) and len(common.from_) != 1:
        yield f"{owner} takes one source in 'from', not {len(common.from_)}"
    # Configs switch a loss off with None, and leave its options.
    if "loss" not in given and (common.loss_opts or common.loss_scale != 1):
        yield "has 'loss_opts' or 'loss_scale', but no 'loss'"


def _inner_scopes(spec: Spec) -> Iterator[tuple[Scope, Mapping[str, Any]]]:
    name, options, outer = spec.layer_class.name, spec.options, spec.scope

    def scope(kind: Any, guard: bool | None = None) -> Scope:
        if outer.depth >= MAX_SCOPE_DEPTH or (kind == "loop" and len(spec.loops()) >= MAX_LOOP_DEPTH):
            raise NetworkError(f"nested too deeply: the limits are {MAX_LOOP_DEPTH} loops and {MAX_SCOPE_DEPTH} scopes")
        inner = Scope(kind, spec, spec.params, outer.loop, outer.guards, outer.beside, depth=outer.depth + 1)
        if options.get("masked_from") and outer.loop is not None:
            inner.beside += (outer.loop,)
        if kind == "loop":
            inner.loop, inner.guards = spec, ()
        elif guard is not None:
            inner.guards += ((spec, guard),)
        inner.trainable = outer.trainable and spec.common.trainable
        inner.l2 = outer.l2 + (spec.common.L2 or 0)
        inner.only_on_search = outer.only_on_search or spec.common.only_on_search
        spec.inner.append(inner)
        return inner

    if name == "subnetwork" and "subnetwork" in options:
        yield scope("subnetwork"), options["subnetwork"]
    elif name == "rec" and isinstance(options.get("unit"), Mapping):
        yield scope("loop"), options["unit"]
    elif name == "masked_computation" and "unit" in options:
        yield scope("unit", guard=None if options.get("masked_from") else True), {"unit": options["unit"]}
    elif name == "cond":
        for option, guard in (("condition", None), ("true_layer", True), ("false_layer", False)):
            if isinstance(options.get(option), Mapping):
                yield scope("branch", guard), {option: options[option]}


def find_cycle(start: Spec, needs: Mapping[Spec, Sequence[Spec]], within: set[Spec]) -> list[Spec]:
    """Follow the needs from `start` until a layer comes up again. Every layer `within` needs another of them."""
    path: dict[Spec, None] = {}
    while start not in path:
        path[start] = None
        start = next(other for other in needs[start] if other in within)
    return list(path)[list(path).index(start) :]


def describe_cycle(cycle: Sequence[Spec]) -> str:
    paths = [spec.path for spec in (*cycle, cycle[0])]
    return " <- ".join(paths if len(paths) <= 8 else [*paths[:4], f"({len(paths) - 7} more)", *paths[-3:]])
