"""Infers the types of a loop's `prev:` values, which are needed before the layers that give them can be built.

This is a fixed-point iteration with a worklist, which runs the layers on a scratch graph. A layer with unknown
inputs gets the type that its options declare. It is visited again whenever an input's type becomes more precise.
Types only ever gain precision, so the iteration ends.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from dataclasses import replace
from typing import TYPE_CHECKING

from recipe.base.errors import NetworkError
from recipe.returnn.dims import Dim, batch_dim
from recipe.returnn.graph.ops.sources import Source
from recipe.returnn.graph.ordering import post_order
from recipe.returnn.graph.types import DTYPES, TensorType
from recipe.returnn.netdict.axes import MissingAxis
from recipe.returnn.netdict.declarations import check_size, declared_type
from recipe.returnn.netdict.layer import Layer
from recipe.returnn.netdict.options import Ref
from recipe.returnn.netdict.outputs import Output
from recipe.returnn.netdict.spec import GUARD, INITIAL, TARGET, Link, Spec, blame, describe_cycle, find_cycle

if TYPE_CHECKING:
    from recipe.returnn.netdict.build import Builder


class CarriedTypes:
    """The inference for one loop. `builder` has built all that the loop reads from outside."""

    def __init__(self, builder: Builder, loop: Spec) -> None:
        self._builder, self._loop, self._plan = builder.scratch(), loop, builder.plan
        self._known: dict[Spec, tuple[int, ...]] = {}
        self._errors: dict[Spec, NetworkError] = {}
        self._gives: dict[Spec, list[Link]] = defaultdict(list)
        for link in self._plan.carried[loop]:
            stated = link.spec.layer_class.type_from == "initial_output" and link.spec.links.get(INITIAL)
            if stated and (initial := builder.read(stated)) is not None:
                self._builder.previous[link] = _of_type(_with_batch(initial.tensor.type))
            else:
                self._gives[self._in_block(link.spec)].append(link)
        # Reads by a nested loop's layers count as that loop's.
        self._needs = {spec: list(self._plan.needs[spec]) for spec in self._plan.blocks[loop]}
        for spec in self._plan.blocks[loop]:
            for reader in post_order([spec], lambda spec: self._plan.blocks.get(spec, [])) if spec.is_loop else [spec]:
                self._needs[spec] += [self._in_block(link.spec) for link in reader.links.values() if link.prev is loop]

    def infer(self) -> dict[Link, Output]:
        """For each value that the loop reads with `prev:`, a placeholder of its type."""
        relevant = set(post_order(self._gives, self._needs.__getitem__))
        order = [spec for spec in self._plan.blocks[self._loop] if spec in relevant]
        readers = defaultdict(list)
        for place, spec in enumerate(order):
            for other in self._needs[spec]:
                readers[other].append(place)
        # A sweep visits the waiting layers in order. A layer whose input changes behind it waits for the next.
        pending = [(0, place) for place in range(len(order))]
        waiting = set(range(len(order)))
        while pending:
            sweep, place = heapq.heappop(pending)
            waiting.remove(place)
            if self._visit(order[place]):
                for reader in readers[order[place]]:
                    if reader not in waiting:
                        waiting.add(reader)
                        heapq.heappush(pending, (sweep + (reader <= place), reader))
        self._report(order)
        return {link: self._builder.previous[link] for link in self._plan.carried[self._loop]}

    def reads(self, spec: Spec) -> dict[str, Output]:
        """After `infer`, placeholders for what a layer reads that `prev:` needs."""
        return self._builder.reads(spec)

    def _in_block(self, spec: Spec) -> Spec:
        """The layer itself, or the inner loop that holds it."""
        while spec.scope.loop is not self._loop and spec.scope.loop is not None:
            spec = spec.scope.loop
        return spec

    def _visit(self, spec: Spec) -> bool:
        """Runs the layer again, and says whether its type has become more precise."""
        builder = self._builder
        try:
            with blame(spec.path):
                output = self._best_guess(spec)
                if output is None or (precision := self._precision(spec, output)) <= self._known.get(spec, ()):
                    return False
                self._known[spec] = precision
                builder.outputs[spec] = replace(output, tensor=Source(output.tensor.type)())
                builder.requests.clear()  # so that nothing keeps the scratch nodes alive
                for link in self._gives.get(spec, ()):
                    if (value := builder.read(link._replace(prev=None))) is not None:
                        builder.previous[link] = replace(_of_type(_with_batch(value.tensor.type)), state=value.state)
                return True
        except NetworkError as error:
            # The error is raised at the end, unless a later visit with more complete inputs succeeds.
            self._errors[spec] = error
            return False

    def _best_guess(self, spec: Spec) -> Output | None:
        """The layer's output, or its declared type if an input lacks an axis.

        Through `prev:`, the declared type may give that input the missing axis on the next sweep.
        """
        self._errors.pop(spec, None)
        try:
            with blame(spec.path):
                return self._output(spec)
        except MissingAxis as error:
            self._errors[spec] = error
            return self._declared(Layer(spec, self._builder, self._builder.reads(spec)))

    def _output(self, spec: Spec) -> Output | None:
        """The layer's output, with placeholders for unknown inputs where its class's `type_from` allows them."""
        builder, type_from = self._builder, spec.layer_class.type_from
        reads = builder.reads(spec)
        layer = Layer(spec, builder, reads)
        if spec.is_loop:
            complete = all(other in self._known for other in self._needs[spec])
            return builder.run(spec, reads) if complete else self._declared(layer)
        missing = [key for key in spec.links if key not in reads and not key.startswith(GUARD)]
        if not missing:
            output = builder.run(spec, reads)
            if output.tensor.type.feature is None or output.tensor.type.feature.size != 1:
                check_size(layer, output.tensor)
            return output
        if spec.layer_class.chooses_labels:  # what else it reads changes the scores, but not the type
            missing = [key for key in missing if key in (TARGET, INITIAL) or Ref(key) in spec.sources]
        if type_from == "options" and {*missing} <= {ref.name for ref in spec.sources}:
            if missing and len(missing) == len({*spec.sources}):
                size = (layer.target_type.sparse_dim if layer.target_type else None) or 1
                reads[missing[0]] = _of_type(TensorType((batch_dim, layer.dim("in", size))))
            return builder.run(spec, reads)
        if type_from == "sources" and not {*missing} & {ref.name for ref in spec.sources}:
            return builder.run(spec, dict.fromkeys(missing, _of_type(TensorType((batch_dim,), "int32"))) | reads)
        declared = self._declared(layer)
        if type_from != "inputs" or "dtype" in (spec.common.out_type or {}):
            return declared
        condition = spec.options.get("condition")
        condition = condition.name if isinstance(condition, Ref) else "/condition"
        alike = (x for key, x in reads.items() if key != condition and not key.startswith(GUARD))
        if (stand_in := declared or max(alike, key=lambda x: DTYPES.index(x.tensor.type.dtype), default=None)) is None:
            return None
        stand_ins = dict.fromkeys(missing, stand_in) | {condition: _of_type(TensorType((), "bool"))}
        return builder.run(spec, stand_ins | reads)

    def _declared(self, layer: Layer) -> Output | None:
        """A placeholder of the type that the layer's options declare, if they do."""
        common = layer.common
        if INITIAL in layer.reads:
            return _of_type(_with_batch(layer.reads[INITIAL].tensor.type))
        if common.out_shape is not None:
            others = TensorType(tuple({*common.out_shape} - {common.out_dim}))
            # `out_shape` is a set, so it settles the type only if its dims have just one possible order.
            if len(others.dynamic_dims) <= 1 and len(others.static_dims) <= 1:
                dims = (*others.dims, *filter(None, [common.out_dim]))
                return _of_type(TensorType(dims, (common.out_type or {}).get("dtype", "float32")))
        if common.n_out is None and common.out_dim is None and common.out_type is None:
            return None
        # The dynamic dims of a `shape` are not known yet. They come when the layer's inputs do.
        shape = (common.out_type or {}).get("shape") or ()
        unknown = [Dim.automatic(f"{layer.path}:open{axis}", None) for axis, size in enumerate(shape) if size is None]
        declared = declared_type(layer, TensorType((batch_dim, *unknown)))
        return _of_type(declared.with_dims(dim for dim in declared.dims if dim not in unknown))

    def _precision(self, spec: Spec, output: Output) -> tuple[int, ...]:
        """A key that grows as a type gains dims, loses broadcast axes, gets the user's dims or a wider dtype."""
        exported = [self._builder.outputs.get(link.spec) for link in self._plan.exports.get(spec, ())]
        tensors = [output.tensor, *output.parts.values(), *output.state.values(), *(x.tensor for x in exported if x)]
        dims = [dim for x in tensors for dim in x.dims]
        broadcasts, named = sum(dim.size == 1 for dim in dims), sum(not dim.is_automatic for dim in dims)
        main = output.tensor.type
        return len(tensors), len(dims), -broadcasts, named, DTYPES.index(main.dtype), main.sparse_dim is not None

    def _report(self, order: list[Spec]) -> None:
        """Raises an error if a layer failed, or a type is still unknown."""
        errors = [self._errors[spec] for spec in order if spec in self._errors]
        # A missing axis may be the mere consequence of another error that kept a type from growing.
        if certain := [error for error in errors if not isinstance(error, MissingAxis)]:
            raise certain[0]
        for link in self._plan.carried[self._loop]:
            if link not in self._builder.previous:
                if errors:
                    raise errors[0]
                still_open = {spec for spec in order if spec not in self._known}
                cycle = find_cycle(self._in_block(link.spec), self._needs, still_open)
                cause = f"its type depends on itself: {describe_cycle(cycle)}. Give it 'n_out' or 'out_type'."
                raise NetworkError(cause, cycle[0].path)


def _with_batch(x: TensorType) -> TensorType:
    return x if batch_dim in x.dims else x.with_dims((batch_dim, *x.dims))


def _of_type(x: TensorType) -> Output:
    return Output(Source(x)())
