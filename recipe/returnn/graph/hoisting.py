"""Hoisting: turns the graph of one step of a loop into a graph for all steps.

Only nodes on a cycle through `prev:` run step by step. All others are hoisted out, and run once over all steps.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from recipe.base.errors import NetworkError
from recipe.returnn.dims import Dim, batch_dim
from recipe.returnn.dims.expression import Symbol
from recipe.returnn.graph import functions as F
from recipe.returnn.graph.beam import BeamSearch
from recipe.returnn.graph.core import Node, Tensor, attribute
from recipe.returnn.graph.ops.loops import BeamRead, Carried, Choice, History, Loop, StepIndex, StepOf
from recipe.returnn.graph.ops.sequences import Lstm
from recipe.returnn.graph.ops.shape import Slice, Truncate
from recipe.returnn.graph.ordering import components, post_order
from recipe.returnn.graph.recurrence import Recurrence, step_nodes


@dataclass(frozen=True)
class Ending:
    """How a loop of unknown length ends: when `end` holds, and after `limit` steps at the latest."""

    end: Tensor
    limit: Tensor


class Hoisting:
    """Runs the pass for one loop.

    Args:
        loop: The loop, whose step has been built.
        results: The tensors of a step that are needed outside it.
        ending: How the loop ends, if its length isn't known beforehand.
        include_eos: Whether the step in which it ends is kept.
        optimize: Without it nothing is hoisted.
        may_pad: Whether a result may be padded with zeros along a dim whose length differs between steps.

    Attributes:
        sequences: Each of the results for all steps.
        scores: After a search, the scores of its beam.
        layers_inside: The paths of the layers that run step by step.
    """

    def __init__(
        self,
        loop: Recurrence,
        results: Sequence[Tensor],
        ending: Ending | None = None,
        include_eos: bool = False,
        optimize: bool = True,
        may_pad: Callable[[Tensor], bool] = lambda x: False,
    ) -> None:
        self._loop, self._ending, self._include_eos = loop, ending, include_eos
        self._axis = loop.axis
        self._like = None if loop.over is None or loop.time is None else F.rename(loop.over, loop.time, loop.axis)
        self._sequences: dict[Tensor, Tensor] = {}
        self.scores: Tensor | None = None
        self.layers_inside: dict[str | None, None] = {}

        roots = [*results, *([ending.end] if ending else [])]
        needs = step_nodes(roots, loop.carries, self._pending)
        self._choices = [node for node in needs if isinstance(node.op, Choice | BeamRead)]
        self._raw = {x for x in results if _is_raw(x)}
        for x in filter(_is_raw, (*(x for node in needs for x in node.inputs), *loop.carries.values())):
            raise NetworkError(
                "it keeps the order of each step's beam, so it can be read only after the loop", x.node.layer
            )
        if self._choices and not any(isinstance(node.op, Choice) for node in self._choices):
            raise NetworkError("its source depends on no choice, so it has no beam", self._choices[0].layer)
        self._step_dims = _step_dims(needs)
        self._padded: dict[Dim, Dim] = {}
        self._step_lengths: dict[Dim, Tensor] = {}
        for x in (*results, *loop.carries):
            for dim in filter(self._is_step_dim, x.dims):
                if x in loop.carries or not may_pad(x):
                    cause = f"dim {dim} differs from step to step, so {x.type} cannot leave a step"
                    raise NetworkError(cause, x.node.layer)
                self._padded[dim] = Dim.automatic(f"{loop.name}:{dim.name}:padded", None)
                self._step_lengths[dim] = F.length(dim, x)
        if self._padded:
            attribute(self._step_lengths.values(), loop.name)
            needs = step_nodes([*roots, *self._step_lengths.values()], loop.carries, self._pending)
        groups = self._groups(needs) if optimize else [list(needs)]
        group_of = {node: number for number, group in enumerate(groups) for node in group}
        read_later = {*results, *self._step_lengths.values()}
        for node in needs:
            reads = (*node.inputs, *([loop.carries[node.outputs[0]]] if isinstance(node.op, Carried) else []))
            read_later.update(x for x in reads if group_of.get(x.node) != group_of[node])
        for number, group in enumerate(groups):
            ends = ending is not None and number == 0
            if ends or not optimize or not self._hoist(group, needs):
                self._run_stepwise(group, [x for node in group for x in node.outputs if x in read_later], ends)
        self.sequences = [self._finished(x) for x in results]

    def _pending(self, node: Node) -> bool:
        """Whether the node depends on the step, and hasn't been computed for all steps yet."""
        return node.loop is self._loop.id and not any(x in self._sequences for x in node.outputs)

    def _is_step_dim(self, dim: Dim) -> bool:
        return dim.is_dynamic and any(symbol in self._step_dims for symbol in dim.expression.symbols())

    def _groups(self, needs: dict[Node, list[Node]]) -> list[list[Node]]:
        """The strongly connected components of the step, in topological order. Each is hoisted or not as a whole."""
        nodes, ties = list(needs), {node: list(others) for node, others in needs.items()}

        def tie(a: Node, b: Node) -> None:
            ties[a].append(b)
            ties[b].append(a)

        for node in nodes if self._step_dims else ():
            for dim in dict.fromkeys(dim for x in (*node.inputs, *node.outputs) for dim in x.type.dynamic_dims):
                for symbol in sorted(
                    self._step_dims.keys() & set(dim.expression.symbols()), key=lambda symbol: symbol.name
                ):
                    tie(node, self._step_dims[symbol])
        for choice in self._choices[1:]:
            tie(choice, self._choices[0])
        if self._ending is None:
            return components(nodes, ties)
        # Nothing can run over all steps before it is known how many there are.
        steering = [self._ending.end.node, *self._choices, *(node for node in nodes if isinstance(node.op, StepOf))]
        first = set(post_order([node for node in steering if node in ties], ties.__getitem__))
        rest = {node: [other for other in ties[node] if other not in first] for node in nodes if node not in first}
        return [[node for node in nodes if node in first], *components(list(rest), rest)]

    def _hoist(self, group: list[Node], needs: dict[Node, list[Node]]) -> bool:
        """Compute the group for all steps without a loop, if that is possible."""
        carried = [node for node in group if isinstance(node.op, Carried)]
        if any(node.op.stepwise or (isinstance(node.op, History) and node.op.exact) for node in group):
            return False
        if any(x.node in group for x in self._step_lengths.values()):
            return False
        if carried and (len(group) > 1 or group[0] in needs[group[0]]):
            cell = group[-1]
            state = [self._loop.carries.get(x) for x in cell.inputs[2:]]
            if len(group) != 3 or not isinstance(cell.op, Lstm) or cell.op.axis or state != list(cell.outputs):
                return False
            # An LSTM that feeds only itself is the LSTM primitive.
            inputs = self._along_axis(cell.inputs[0]), cell.inputs[1], *(x.node.inputs[0] for x in cell.inputs[2:])
            if cell.inputs[1] in self._sequences or set(carried) != {x.node for x in cell.inputs[2:]}:
                return False
            self._sequences.update(zip(cell.outputs, replace(cell.op, axis=self._axis).outputs(*inputs), strict=True))
            attribute([self._sequences[cell.outputs[0]]], cell.layer or self._loop.name)
            group = carried
        for node in group:
            outputs = self._over_all_steps(node)
            attribute(outputs, node.layer or self._loop.name)
            self._sequences.update(zip(node.outputs, outputs, strict=True))
        return True

    def _over_all_steps(self, node: Node) -> Sequence[Tensor]:
        """The node's outputs for all steps, from its inputs for all steps."""
        op, axis = node.op, self._axis
        assert self._like is not None
        if isinstance(op, StepIndex):
            return [F.positions(axis, self._like)]
        if isinstance(op, StepOf):
            return node.inputs
        if isinstance(op, Carried):
            shifted = Slice(axis, axis, start=-1)(self._along_axis(self._loop.carries[node.outputs[0]]))
            return [F.where(F.equal(F.positions(axis, self._like), 0), node.inputs[0], shifted)]
        if isinstance(op, History):
            return [F.rename(self._along_axis(node.inputs[0]), axis, op.dim)]
        return op.outputs(*[self._sequences.get(x, x) for x in node.inputs])

    def _along_axis(self, x: Tensor) -> Tensor:
        assert self._like is not None
        sequence = self._sequences.get(x, x)
        if self._axis in sequence.dims:
            return sequence
        return F.broadcast(sequence, [*self._like.type.batch_dims, self._axis], self._like)

    def _run_stepwise(self, group: list[Node], wanted: list[Tensor], ends: bool) -> None:
        """Computes the group in a `Loop` op. With `ends`, that loop decides the number of steps."""
        self.layers_inside.update(dict.fromkeys(node.layer for node in group))
        end = self._ending.end if self._ending and ends else None
        if any(isinstance(node.op, Choice) for node in group):
            search = BeamSearch(self._loop, group, end, self._step_dims)
            stacks, axis = self._emit_loop(search.results(wanted), search.carries, search.done, search.beams)
            sequences, ended = search.trace_back(stacks, axis)
        else:
            search = None
            sequences, axis = self._emit_loop([*wanted, *([end] if end else [])], self._loop.carries, end)
            ended = sequences.pop() if end else None
        if ended is not None:
            sequences = self._cut_at_end(dict(zip(wanted, sequences, strict=True)), ended, axis)
        if search is not None:
            assert self._like is not None
            self.scores = search.final_scores(F.length(self._axis, self._like), self._include_eos)
        self._sequences.update(zip(wanted, sequences, strict=True))

    def _emit_loop(
        self, results: list[Tensor], carries: dict[Tensor, Tensor], done: Tensor | None, beams: Sequence[Dim] = ()
    ) -> tuple[list[Tensor], Dim]:
        if not results:
            return [], self._axis
        roots = [*results, *([done] if done else [])]
        body = step_nodes(roots, carries, self._pending)
        carries = {node.outputs[0]: carries[node.outputs[0]] for node in body if isinstance(node.op, Carried)}
        reads: Iterable[Tensor] = (*(x for node in body for x in node.inputs), *carries.values(), *roots)
        captured = [x for x in dict.fromkeys(reads) if x.node not in body]
        if done is None:
            assert self._like is not None
            out, limit = self._axis, F.length(self._axis, self._like)
        else:
            assert self._ending is not None
            out, limit = Dim.automatic(f"{self._loop.name}:steps", None), self._ending.limit
        padded = {dim: self._padded[dim] for x in results for dim in x.dims if dim in self._padded}
        op = Loop(self._axis, out, self._loop.so_far, list(body), captured, carries, results, done, beams, padded)
        return list(op.outputs(limit, *(self._sequences.get(x, x) for x in captured))), out

    def _cut_at_end(self, sequences: dict[Tensor, Tensor], ended: Tensor, steps: Dim) -> list[Tensor]:
        """Cuts each sequence at the step in which it ended. A raw beam is as long as the longest final hypothesis."""
        lengths = F.sub(F.length(steps, ended), F.reduce("sum", F.cast(ended, "int32"), steps))
        if self._include_eos:
            lengths = F.add(lengths, F.reduce("any", ended, steps))
        self._axis = Dim.automatic(f"{self._loop.name}:time", None)
        self._like = Truncate(steps, self._axis)(ended, lengths)
        raw = Truncate(steps, Dim.automatic(f"{self._loop.name}:longest", None))
        longest = F.reduce("max", lengths, *filter(None, [lengths.type.beam]))
        cut = Truncate(steps, self._axis)
        return [raw(x, longest) if key in self._raw else cut(x, lengths) for key, x in sequences.items()]

    def _finished(self, x: Tensor) -> Tensor:
        assert self._like is not None
        beam = () if self.scores is None else self.scores.type.batch_dims
        dims = list(dict.fromkeys((batch_dim, *beam, self._axis, *(self._padded.get(dim, dim) for dim in x.dims))))
        sequence = self._sequences[x] if x in self._raw else F.broadcast(self._sequences.get(x, x), dims, self._like)
        for dim in filter(self._padded.__contains__, x.dims):
            longest = F.reduce("max", self._sequences[self._step_lengths[dim]], self._axis)
            own = Dim.automatic(f"{self._loop.name}:{dim.name}:longest", None)
            sequence = Truncate(self._padded[dim], own)(sequence, F.apply("maximum", longest, 0))
        time = self._loop.time
        return sequence if self._ending or time is None or time in dims else F.rename(sequence, self._axis, time)


def _is_raw(x: Tensor) -> bool:
    return isinstance(x.node.op, BeamRead) and x.node.op.what == "raw"


def _step_dims(nodes: Iterable[Node]) -> dict[Symbol, Node]:
    """The dynamic dims whose lengths are computed within a step, each with the node that computes them."""
    return {symbol: node for node in nodes for dim in node.op.defines() for symbol in dim.expression.symbols()}
