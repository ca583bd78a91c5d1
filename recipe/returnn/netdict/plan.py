"""Which layers are needed, and in which order they are built."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from recipe.base.errors import NetworkError
from recipe.returnn.graph.ordering import components, post_order
from recipe.returnn.graph.types import TensorType
from recipe.returnn.netdict.axes import Tags
from recipe.returnn.netdict.losses import loss_options
from recipe.returnn.netdict.names import Names
from recipe.returnn.netdict.options import refs_in
from recipe.returnn.netdict.parsing import parse, parse_into
from recipe.returnn.netdict.sharing import Sharing
from recipe.returnn.netdict.spec import (
    END,
    EXTRA,
    GUARD,
    INITIAL,
    PARAMETER,
    SIZE_TARGET,
    TARGET,
    Link,
    Spec,
    blame,
    describe_cycle,
    find_cycle,
)


@dataclass(frozen=True)
class BuildSettings:
    """The arguments of `Network` that bear on how layers are built."""

    target: str
    behavior_version: int
    optimize: bool
    search: bool
    absent_inputs: frozenset[str] = frozenset()  # in a search, those that aren't available for inference
    freeze: tuple[str, ...] = ()


class Plan:
    """Resolves all names, finds the needed layers, and sorts them into blocks.

    A block holds the layers of one loop's step in the order of building. The block under None has those outside all
    loops. A loop counts as one layer of the block around it.
    """

    def __init__(
        self, net_dict: Any, inputs: Mapping[str, TensorType], settings: BuildSettings, outputs: Sequence[str]
    ):
        self.settings, self.inputs = settings, inputs
        self._net_dict = net_dict
        root, self.specs = parse(net_dict, settings.behavior_version, settings.search)
        self.names = Names(root, self.specs, inputs, self._add_extra)
        self.tags = Tags(inputs, net_dict)
        self.sharing: dict[Spec, Sharing] = {}
        self.loss_targets: dict[Spec, Link | None] = {}
        self.loss_reads: dict[Spec, dict[str, Link]] = {}  # the layers that `loss_opts` name
        self.needs: dict[Spec, list[Spec]] = defaultdict(list)  # within the block and the step
        self.exports: dict[Spec, dict[Link, None]] = defaultdict(dict)  # by loop: what is read outside it
        self.carried: dict[Spec, dict[Link, None]] = defaultdict(dict)  # by loop: what is read with `prev:`
        self.carried_states: set[Link] = set()  # those of `carried` whose hidden state is read too

        requested = [self.names.resolve(root, name) for name in outputs]
        wanted = [*requested, *(Link(spec) for spec in self.specs if self._is_root(spec))]
        if not wanted:
            raise NetworkError("the network has no layer named 'output', and none with a 'loss' or 'is_output_layer'")
        self.needed = post_order([link.spec for link in wanted], self._resolve)
        in_losses = [link for links in self.loss_reads.values() for link in links.values()]
        for link in (*wanted, *filter(None, self.loss_targets.values()), *in_losses):
            self._export(link, link.spec.loops())
        self.blocks: dict[Spec | None, list[Spec]] = defaultdict(list)
        for spec in self.needed:
            for link in spec.links.values():
                self._connect(spec, link)
        for spec in self._ordered():
            self.blocks[spec.scope.loop].append(spec)

    def has_loss(self, spec: Spec) -> bool:
        return spec.common.loss is not None and spec.counts_loss(self.settings.search)

    def searches(self, spec: Spec) -> bool:
        return spec.searches(self.settings.search)

    def choice_searches(self, choice: Spec) -> bool:
        """Whether a layer that chooses labels searches. Its option `search` overrides the network's mode."""
        given = choice.options.get("search")
        return self.searches(choice) if given is None else given

    def choice_reads_target(self, choice: Spec) -> bool:
        """Whether a layer that chooses labels needs the target's: for teacher forcing, or to keep it in the beam."""
        return not self.choice_searches(choice) or bool(choice.options.get("cheating"))

    def target_key(self, spec: Spec) -> str | None:
        """The layer's `target`, or the default one if its loss needs a target."""
        needs_target = spec.loss.needs_target if spec.loss else spec.common.loss is not None
        if spec.common.target is None and needs_target:
            return self.settings.target
        return spec.common.target

    def loop_target(self, loop: Spec) -> str | None:
        """The input that a loop without `from` runs along: its own target, or else one that its layers name."""
        keys = [loop.common.size_target, loop.common.target]
        for spec in self.blocks[loop]:
            keys += [self.target_key(spec), spec.path.partition(f"{loop.path}/data:")[2]]
        return next((key for key in keys if key in self.inputs or key in self.names.registered), None)

    def names_a_target(self, loop: Spec) -> bool:
        return bool(loop.common.size_target) or any(map(self.target_key, (loop, *self.blocks[loop])))

    def _add_extra(self, name: str) -> None:
        layers = {name: self._net_dict[EXTRA.sub("", name)]}
        self.specs += parse_into(self.names.root, layers, self.settings.behavior_version, self.settings.search)

    def _is_root(self, spec: Spec) -> bool:
        """Whether the layer is built even if nothing reads it."""
        common = spec.common
        if (common.only_on_search or spec.scope.only_on_search) and not self.settings.search:
            return False
        if common.only_on_eval and self.settings.search:
            return False
        if spec.path == spec.extra + "output" or common.is_output_layer:
            return True
        if common.register_as_extern_data and not self._reads_absent_input(spec):
            return True
        return common.loss is not None and not (
            self.searches(spec) and (spec.scope.loop or common.loss_only_on_non_search)
        )

    def _reads_absent_input(self, spec: Spec) -> bool:
        """Whether the layer depends on an input that the search lacks, as one that prepares a target does."""

        def read_by(reader: Spec) -> list[Spec]:
            with blame(reader.path):
                return [link.spec for link in (reader.links or dict(self._links(reader))).values()]

        absent = {self.names.input(key) for key in self.settings.absent_inputs} - {*self.names.registered.values()}
        return bool(absent) and not absent.isdisjoint(post_order([spec], read_by))

    def _resolve(self, spec: Spec) -> Iterable[Spec]:
        """Fill in the layer's links, and give all the layers that must exist for it."""
        with blame(spec.path):
            if not spec.links:
                spec.links = dict(self._links(spec))
            for owner, _ in spec.scope.guards:
                with blame(owner.path):
                    spec.links[GUARD + owner.path] = self.names.guard(owner)
            lenders = []
            if spec.common.reuse_params:
                sharing = Sharing.parse(
                    spec.common.reuse_params, lambda name: self.names.resolve(spec.scope, name, for_value=False).spec
                )
                self.sharing[spec] = sharing
                lenders = sharing.layers()
                for name, output in sharing.outputs().items():
                    spec.links[PARAMETER + name] = self.names.resolve(spec.scope, output, for_value=False)
            others = [*(link.spec for link in spec.links.values()), *lenders]
            if self.has_loss(spec):
                self.loss_targets[spec] = target = self._loss_target(spec)
                assert spec.loss is not None
                refs = refs_in(loss_options(spec.loss, spec.common)[:2])
                reads = {ref.name: self.names.resolve(spec.scope, ref.name, extra=spec.extra) for ref in refs}
                self.loss_reads[spec] = reads
                others += [link.spec for link in (target, *reads.values()) if link]
                self._export(Link(spec), spec.loops())
            elif (key := self.target_key(spec)) is not None and not key.startswith("layer:"):
                self.names.input(key)
        return [*others, *([spec.scope.loop] if spec.scope.loop else [])]

    def _links(self, spec: Spec) -> Iterator[tuple[str, Link]]:
        """All that the layer reads, each under its key in `Spec.links`."""
        resolve = partial(self.names.resolve, extra=spec.extra)
        # A subnetwork's sources are read by its `data`, if at all, and a choice that gives the target's labels reads
        # none. Here only their names are checked.
        sources = spec.sources
        is_teacher_forced = spec.layer_class.chooses_labels and not self.choice_searches(spec)
        if is_teacher_forced or any(scope.kind in ("subnetwork", "unit") for scope in spec.inner):
            for ref in sources:
                if ref.name != "data":  # the default, which need not exist
                    resolve(spec.scope, ref.name)
            sources = []
        # Initial values are the same in all steps, so they bypass masks and conditions.
        for ref in refs_in(spec.initial_state):
            yield ref.name, resolve(spec.scope, ref.name, for_value=False)
        for ref in (
            *sources,
            *refs_in({**spec.options, "initial_state": None} if spec.initial_state else spec.options),
        ):
            yield ref.name, resolve(spec.scope, ref.name)
        for ref in refs_in(spec.common.initial_output):
            yield INITIAL, resolve(spec.scope, ref.name, for_value=False)
        for scope in spec.inner:
            result = next(iter(scope.layers)) if scope.kind in ("unit", "branch") else "output"
            if result not in scope.layers:
                raise NetworkError(f"its {scope.kind} has no layer named 'output'")
            yield f"/{result}", Link(scope.layers[result])
            if scope.kind == "loop" and "end" in scope.layers:
                yield END, Link(scope.layers["end"])
        for layer in spec.layer_class.mentions(spec.options):
            # Old configs write these names as if they stood inside the loop.
            beside = layer.removeprefix("base:")
            yield (
                layer,
                resolve(spec.scope, beside if spec.scope.owner is None or beside in spec.scope.layers else layer),
            )
        # In a search, only a loop that nothing else would end goes by its `size_target`.
        is_unbounded = spec.is_loop and not spec.sources and "end" not in spec.inner[0].layers
        if (key := spec.common.size_target) is not None and (is_unbounded or not self.searches(spec)):
            yield SIZE_TARGET, Link(self.names.input(key))
        for name in self._read_by_choice(spec) if spec.layer_class.chooses_labels else ():
            yield name, resolve(spec.scope, name)
        key = self.target_key(spec)
        self._require_unambiguous(spec, key)
        if key is not None and key.startswith("layer:"):
            yield TARGET, resolve(spec.scope, key.removeprefix("layer:"))
        elif spec.layer_class.chooses_labels and self.choice_reads_target(spec):
            yield TARGET, resolve(spec.scope, f"data:{key or self.settings.target}")
        elif key in self.names.registered and self.names.registered[key] is not spec:
            # A search has no losses, so there the target only gives the layer's size or its labels' type.
            is_idle = self.settings.search and spec.common.n_out and not spec.layer_class.chooses_labels
            if not is_idle or spec.is_loop:
                yield TARGET, Link(self.names.registered[key])

    def _read_by_choice(self, choice: Spec) -> Iterable[str]:
        """The layers that a choice's options name, of which some count only in a search and others only outside one."""
        if not self.choice_searches(choice):
            return [f"data:{key}" for key in choice.options.get("further_targets", ())]
        names = choice.options.get("custom_score_combine") and choice.options.get("explicit_search_sources")
        return names.values() if isinstance(names, Mapping) else names or ()

    def _require_unambiguous(self, spec: Spec, key: str | None) -> None:
        """For a target's key, RETURNN would take a neighbouring layer of that name rather than the input."""
        namesake = spec.scope.layers.get(key or "")
        is_read = self.has_loss(spec) or (spec.layer_class.chooses_labels and not self.choice_searches(spec))
        if (
            is_read
            and namesake
            and not _is_copy_of(namesake, f"data:{key}")
            and key not in (self.target_key(namesake), namesake.common.register_as_extern_data)
        ):
            raise NetworkError(f"its target {key!r} is also a layer. Write 'layer:{key}' for that, or rename it.")

    def _loss_target(self, spec: Spec) -> Link | None:
        if (key := self.target_key(spec)) is None:
            return None
        return spec.links[TARGET] if key.startswith("layer:") else Link(self.names.input(key))

    def _connect(self, reader: Spec, link: Link) -> None:
        """Record the link in the innermost block that holds both of its ends."""
        ours, theirs = [*reader.loops(), reader], [*link.spec.loops(), link.spec]
        if link.prev is not None:
            if link.prev not in theirs[:-1]:
                raise NetworkError(f"'prev:' needs a layer of the loop, which {link.spec.path!r} is not", reader.path)
            self.carried[link.prev][link] = None
            if reader.layer_class.reads_state:
                self.carried_states.add(link)
            self._export(link, theirs[theirs.index(link.prev) + 1 : -1])
            return
        depth = 0
        while depth < min(len(ours), len(theirs)) - 1 and ours[depth] is theirs[depth]:
            depth += 1
        if reader is theirs[depth] is not link.spec:  # a loop reads its own `output` and `end`
            return
        self.needs[ours[depth]].append(theirs[depth])
        self._export(link, theirs[depth:-1])

    def _export(self, link: Link, loops: Iterable[Spec]) -> None:
        """Marks a layer of these loops as read outside them, so that its values at all steps are kept."""
        for loop in loops:
            self.exports[loop][link._replace(prev=None)] = None

    def _ordered(self) -> list[Spec]:
        groups = components(self.needed, self.needs)
        for group in groups:
            if len(group) > 1 or group[0] in self.needs[group[0]]:
                cycle = find_cycle(min(group, key=lambda spec: spec.path), self.needs, set(group))
                hint = " Read one of them with 'prev:'." if cycle[0].scope.loop else ""
                raise NetworkError(f"it depends on itself: {describe_cycle(cycle)}.{hint}", cycle[0].path)
        return [group[0] for group in groups]


def _is_copy_of(spec: Spec, name: str) -> bool:
    is_plain = not spec.common.dropout and not spec.common.batch_norm
    return spec.layer_class.name == "copy" and is_plain and [ref.name for ref in spec.sources] == [name]
