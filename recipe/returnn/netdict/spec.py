"""The net dict, flattened: every layer at any depth, with its checked options and the scope that it lives in."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from recipe.base.errors import NetworkError
from recipe.returnn.netdict.options import Ref
from recipe.returnn.netdict.registry import Common, LayerClass, LossClass

# Keys of `Spec.links` for what a layer reads without naming it. No layer's name has a leading slash.
TARGET, SIZE_TARGET, INITIAL, END, GUARD = "/target", "/size_target", "/initial_output", "/end", "/guard/"
PARAMETER = "/parameter/"  # followed by the name of a parameter that `reuse_params` maps to a `layer_output`
# `extra.search:NAME` is a second layer with the parameters of NAME, which searches even in training.
EXTRA = re.compile(r"^extra(\.[\w.()]+)?:")


class Link(NamedTuple):
    """A resolved name: a layer or one of its parts, and for `prev:` the loop whose previous step is meant."""

    spec: Spec
    part: str | None = None
    prev: Spec | None = None


@dataclass(eq=False, repr=False)
class Scope:
    """A namespace of layers, with the settings that they inherit from its `owner`.

    In the `unit` of a mask and a `branch` of a condition, names are those of the owner's scope, without `base:`.
    """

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
    """One layer of the net dict, with its checked options. `params` is the prefix of its parameters' names."""

    path: str
    layer_class: LayerClass
    scope: Scope
    common: Common
    options: dict[str, Any]
    params: str = ""
    is_implicit: bool = False  # whether it stands for a name, such as `data:source`, that no net dict defines
    inner: list[Scope] = field(default_factory=list)
    links: dict[str, Link] = field(default_factory=dict)  # by the names in its options, once it is needed
    loss: LossClass | None = None

    @property
    def sources(self) -> list[Ref]:
        given: Any = self.common.from_
        return [given] if isinstance(given, Ref) else given or []

    @property
    def initial_state(self) -> Any:
        return self.options.get("initial_state") if self.layer_class.is_recurrent else None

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
        """Whether the layer is in a search. An `extra` prefix overrides the network's mode."""
        return ".search" in self.extra if self.extra else network_searches

    def counts_loss(self, network_searches: bool) -> bool:
        """Whether its loss, if it has one, is computed. A search has none, and nor has a loop that searches."""
        if self.searches(False) and (self.scope.loop or self.common.loss_only_on_non_search):
            return False
        return not network_searches

    def loops(self) -> list[Spec]:
        """The loops around it, outermost first."""
        loops, loop = [], self.scope.loop
        while loop is not None:
            loops.append(loop)
            loop = loop.scope.loop
        return loops[::-1]


class blame(AbstractContextManager[None]):
    """Within the block, a `NetworkError` that names no layer yet gets the one at `path`."""

    def __init__(self, path: str) -> None:
        self.path = path

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, NetworkError) and error.layer is None:
            error.layer = self.path

    def __enter__(self) -> None:
        return None


@contextmanager
def blame_option(name: str) -> Iterator[None]:
    """Within the block, a `NetworkError` says that this option caused it."""
    try:
        yield
    except NetworkError as error:
        error.cause = f"with {name!r}, {error.cause}"
        error.args = (error.cause,)
        raise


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
