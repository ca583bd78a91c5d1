"""Resolves the names in a layer's options, such as `base:encoder` or `prev:output`, to layers."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from recipe.base.errors import NetworkError, near_match
from recipe.returnn.graph.types import TensorType
from recipe.returnn.netdict import implicit
from recipe.returnn.netdict.options import Ref
from recipe.returnn.netdict.registry import DROPOUT_OPTIONS, Common, LayerClass
from recipe.returnn.netdict.spec import EXTRA, Link, Scope, Spec


class Names:
    """Resolves names. Those that no dict defines, such as `data:source` and `:i`, get layers of their own."""

    def __init__(
        self, root: Scope, specs: Iterable[Spec], inputs: Mapping[str, TensorType], add_extra: Callable[[str], None]
    ) -> None:
        self.root, self.inputs, self._add_extra = root, inputs, add_extra
        self._implicit: dict[tuple[Scope, str], Spec] = {}
        self._defined = set(root.layers)
        self.registered: dict[str, Spec] = {}  # layers that stand for an input
        for spec in specs:
            if (key := spec.common.register_as_extern_data) and self.registered.setdefault(key, spec) is not spec:
                raise NetworkError(f"layer {self.registered[key].path!r} is registered as {key!r} too", spec.path)

    def resolve(self, scope: Scope, name: str, for_value: bool = True, extra: str = "") -> Link:
        """The link for `name` as it is written in `scope`.

        Args:
            scope: The reader's scope.
            name: The name, with any prefixes.
            for_value: Whether the value passes through the masks and conditions around the reader. It is off for a
                layer that only lends parameters or an initial value.
            extra: The reader's `extra` prefix. Layers that the net dict defines with that prefix are preferred.
        """
        given, prev = name, None
        while True:
            if name.startswith("prev:"):
                if prev is not None or scope.loop is None:
                    raise NetworkError(f"{given!r}: 'prev:' can be used once in a name, and only in a loop")
                name, prev = name.removeprefix("prev:"), scope.loop
            elif scope.kind in ("unit", "branch") and not (scope.kind == "unit" and name == "data"):
                assert scope.owner is not None
                if for_value and scope.guards and scope.guards[-1][0] is scope.owner:
                    return Link(self._entry(scope, f"prev:{name}" if prev else name))
                scope = scope.owner.scope
            elif name.startswith("base:"):
                if scope.owner is None:
                    raise NetworkError(f"{given!r} has one 'base:' too many")
                name, scope = name.removeprefix("base:"), scope.owner.scope
            elif name == ":i" or name.partition(":")[0] == "data":
                if (spec := self._data(scope, name)) is not None:
                    return Link(spec, prev=prev)
                assert scope.owner is not None
                scope = scope.owner.scope
            else:
                if scope is self.root and extra + name.partition("/")[0] in self._defined:
                    name = extra + name
                link = self._descend(scope, name, given)
                return self._held(scope, link) if for_value and prev is None else link._replace(prev=prev)

    def input(self, key: str) -> Spec:
        """The layer for an input's key, or the one that is registered under it."""
        if key in self.registered:
            return self.registered[key]
        if key not in self.inputs:
            known = [*self.inputs, *self.registered]
            raise NetworkError(f"there is no {key!r} in extern_data.{near_match(key, known)}")
        return self._layer(self.root, f"data:{key}", implicit.INPUT, key=key)

    def _descend(self, scope: Scope, name: str, given: str) -> Link:
        first, *rest = name.split("/")
        if scope is self.root and first not in scope.layers and EXTRA.sub("", first) in self._defined:
            self._add_extra(first)
        if (spec := scope.layers.get(first)) is None:
            if first.startswith("keep_over_epoch"):
                raise NetworkError(f"{first!r} is not supported, since a result must not depend on earlier batches")
            outer = scope.owner is not None and first in scope.owner.scope.layers
            hint = f" Did you mean 'base:{name}'?" if outer else near_match(first, scope.layers)
            raise NetworkError(f"there is no layer {given!r}.{hint}")
        for index, step in enumerate(rest):
            while spec.inner and spec.inner[0].kind == "unit" and step != "unit":
                spec = spec.inner[0].layers["unit"]
            inner = {key: layer for scope in spec.inner for key, layer in scope.layers.items()}
            if "true_layer" in spec.options and step not in inner:
                return Link(self._of_both_branches(spec, "/".join(rest[index:]), given))
            if not inner:
                return Link(spec, "/".join(rest[index:]))
            if step not in inner:
                raise NetworkError(f"there is no layer {given!r}.{near_match(step, inner)}")
            spec = inner[step]
        return Link(spec)

    def _held(self, reader: Scope, link: Link) -> Link:
        """A layer in the unit of a loop's mask, as seen from outside: it keeps its value where the mask is false."""
        loop = link.spec.scope.loop
        for owner, _ in reversed(link.spec.scope.guards) if loop else ():
            if (owner, True) in reader.guards or owner.inner[0].kind != "unit":
                break
            name = f"<held {link.spec.path.removeprefix(owner.path)[1:]}{f'/{link.part}' if link.part else ''}>"
            if (owner.inner[0], name) not in self._implicit:
                options = {"mask": Ref("mask"), "unit": {}}
                held = Spec(f"{owner.path}/{name}", owner.layer_class, owner.scope, Common(), options)
                held.links = {"mask": self.guard(owner), "/unit": link}
                self._implicit[owner.inner[0], name] = held
            link = Link(self._implicit[owner.inner[0], name])
        return link

    def _of_both_branches(self, owner: Spec, name: str, given: str) -> Spec:
        """The layer for `COND/NAME`, which chooses between the branches' layers of that name."""
        links = {"guard": self.guard(owner)}
        for key in ("true", "false"):
            if isinstance(branch := owner.options[f"{key}_layer"], Ref):
                links[key] = self.resolve(owner.scope, f"{branch.name}/{name}")
            else:
                scope = next(scope for scope in owner.inner if f"{key}_layer" in scope.layers)
                links[key] = self._descend(scope, f"{key}_layer/{name}", given)
        path = f"{owner.path.rpartition('/')[2]}/{name}"
        spec = self._layer(owner.scope, path, implicit.BRANCH_PART, **{key: Ref(key) for key in links})
        spec.links = spec.links or links
        return spec

    def _data(self, scope: Scope, name: str) -> Spec | None:
        """The layer that `data`, `data:KEY` or `:i` stands for in this scope, or None if the outer scope decides."""
        owner, key = scope.owner, name.partition(":")[2] or "data"
        if name == ":i":
            if scope.loop is None:
                raise NetworkError("':i' can be used only in a loop")
            return self._layer(scope.loop.inner[0], name, implicit.STEP_INDEX)
        if owner is None:
            return self.input(key)
        if scope.kind == "loop":
            if key == "source":
                return self._layer(scope, "data:source", implicit.STEP_SOURCE)
            if owner.scope.loop is None:
                return self._layer(scope, f"data:{key}", implicit.STEP_OF, sequence=Ref(f"base:data:{key}"))
            return None
        if key == "data" and (owner.sources or scope.kind == "unit"):
            joined = self._sources(
                owner, "data", owner.sources if owner.options.get("concat_sources", True) else owner.sources[:1]
            )
            return self._entry(scope, name, Link(joined)) if owner.options.get("mask") else joined
        if not owner.options.get("concat_sources", True) and Ref(key) in owner.sources:
            return self._sources(owner, name, [Ref(key)])
        if key.isdigit() and int(key) < len(owner.sources):
            return self._sources(owner, name, [owner.sources[int(key)]])
        return None

    def _sources(self, owner: Spec, name: str, sources: Any) -> Spec:
        """A layer for the owner's `from`, with its dropout. It stands in the owner's scope, as those names do."""
        if (owner.inner[0], name) not in self._implicit:
            dropout = {option: getattr(owner.common, option) for option in DROPOUT_OPTIONS}
            common = replace(Common(from_=sources), **dropout)
            self._implicit[owner.inner[0], name] = Spec(
                f"{owner.path}/{name}", implicit.SOURCES, owner.scope, common, {}, is_implicit=True
            )
        return self._implicit[owner.inner[0], name]

    def _entry(self, scope: Scope, name: str, link: Link | None = None) -> Spec:
        """A value from outside, as it enters a mask's unit or a condition's branch."""
        owner, wanted = scope.guards[-1]
        if (scope, f"<{name}>") not in self._implicit:
            layer_class = implicit.MASKED_ENTRY if scope.kind == "unit" else implicit.BRANCH_ENTRY
            options = {"value": Ref("value"), "guard": Ref("guard"), "owner": owner.path, "wanted": wanted}
            spec = self._layer(scope, f"<{name}>", layer_class, **options)
            spec.links = {"value": link or self.resolve(owner.scope, name), "guard": self.guard(owner)}
        return self._implicit[scope, f"<{name}>"]

    def guard(self, owner: Spec) -> Link:
        """The mask or the condition of a layer that has one."""
        given = owner.options.get("mask", owner.options.get("condition"))
        return (
            self.resolve(owner.scope, given.name)
            if isinstance(given, Ref)
            else Link(owner.inner[0].layers["condition"])
        )

    def _layer(self, scope: Scope, name: str, layer_class: LayerClass, **options: Any) -> Spec:
        if (scope, name) not in self._implicit:
            path = name if scope.owner is None else f"{scope.owner.path}/{name}"
            self._implicit[scope, name] = Spec(path, layer_class, scope, Common(), options, is_implicit=True)
        return self._implicit[scope, name]
