"""Beam search: turns the step of a loop, written for one hypothesis, into a step for a beam."""

from collections.abc import Mapping

import numpy as np

from recipe.base.errors import NetworkError
from recipe.returnn.dims import BeamDim, Dim, batch_dim
from recipe.returnn.dims.expression import Symbol
from recipe.returnn.graph import functions as F
from recipe.returnn.graph import pruning
from recipe.returnn.graph.core import Node, Tensor, attribute
from recipe.returnn.graph.merging import Merging
from recipe.returnn.graph.ops.loops import Backtrack, BeamRead, Carried, Choice, History
from recipe.returnn.graph.ops.shape import Gather
from recipe.returnn.graph.ordering import post_order
from recipe.returnn.graph.recurrence import Recurrence
from recipe.returnn.graph.scores import LOG_ZERO, floored, is_log_zero
from recipe.returnn.graph.scoring import Scoring


class BeamSearch:
    """Rebuilds a step so that whatever depends on a choice has a beam dim. Nothing else is tiled.

    Each choice makes a new beam dim. Back pointers reorder a value of an earlier beam when it meets a later one.

    Args:
        loop: The loop.
        step: The nodes that run step by step, in order.
        end: Whether a hypothesis ends in this step, if the loop has an end.
        step_dims: The dims whose lengths are computed within a step, with the nodes that compute them.

    Attributes:
        beams: The beam that a step starts with, and then that of each choice.
    """

    def __init__(
        self, loop: Recurrence, step: list[Node], end: Tensor | None, step_dims: Mapping[Symbol, Node]
    ) -> None:
        self._loop, self._step_dims = loop, step_dims
        self._choices = [node.op for node in step if isinstance(node.op, Choice)]
        self._beam = self._choices[-1].beam
        self.beams = [BeamDim(self._beam.fixed_size, f"{loop.name}:last-beam"), *(op.beam for op in self._choices)]
        self._parents: dict[Dim, Tensor] = {}  # by beam: each hypothesis's place in the beam before
        self._scores_by_beam: dict[Dim, Tensor] = {}
        self._rebuilt: dict[Tensor, Tensor] = {}
        self._reordered: dict[Tensor, Tensor] = {}
        self._handed_on: dict[Tensor, Tensor] = {}
        self._normalizer = next((op for op in self._choices if op.length_exponent), None)

        self._start = np.array([0.0] + [LOG_ZERO] * (self._beam.fixed_size - 1))
        last_scores = self._scores = self._carry(F.constant(self._start, dims=self.beams[:1]))
        self._ended = self._carry(F.constant(False)) if end else None
        self._scores_by_beam[self.beams[0]] = last_scores
        last_parents = self._parents[self.beams[0]] = self._carry(F.constant(0))
        self._scoring: Scoring | None = None
        dependents = _dependents(step, loop.carries)
        for node in filter(dependents.__contains__, step):
            try:
                outputs = self._rebuild(node)
            except NetworkError as error:
                error.layer = error.layer or node.layer
                raise
            attribute(outputs, node.layer or loop.name)
            self._rebuilt.update(zip(node.outputs, outputs, strict=True))

        self._handed_on[last_scores] = self._scores
        self._handed_on[last_parents] = self._parents[self._beam]
        self.done = None
        if end and (last_ended := self._ended):
            self._ended = F.either(F.either(self._final(last_ended), self._final(end)), is_log_zero(self._scores))
            self._handed_on[last_ended] = self._ended
            self.done = F.reduce("all", self._ended, self._beam)
        self.carries = dict(loop.carries)
        for carried, value in self._handed_on.items():
            value = F.broadcast(self._final(value), [self._beam])
            self.carries[carried] = F.rename(value, self._beam, self.beams[0])

    def results(self, wanted: list[Tensor]) -> list[Tensor]:
        """What each step must record for `trace_back`."""
        parents = self._final(F.positions(self.beams[0], self._scores))
        states = [self._final(self._scoring.states)] if self._scoring else []
        return [parents, self._scores, *states, *map(self._final, wanted), *([self._ended] if self._ended else [])]

    def trace_back(self, stacks: list[Tensor], steps: Dim) -> tuple[list[Tensor], Tensor | None]:
        """The wanted values along the final hypotheses, and the steps at which these have ended."""
        parents, scores, *values = stacks
        self._scores = F.last(scores, steps, otherwise=F.constant(self._start, dims=[self._beam]))
        places = Backtrack(steps, self._beam)(parents)
        if self._scoring:
            self._scores, places = self._scoring.finish(self._scores, places, values.pop(0), steps)
        values = [Gather(self._beam, in_range=True)(x, places) if self._beam in x.dims else x for x in values]
        return (values[:-1], values[-1]) if self._ended else (values, None)

    def final_scores(self, lengths: Tensor, include_eos: bool) -> Tensor:
        """The scores of the final beam, after length normalisation."""
        if self._normalizer is None:
            return self._scores
        longest = F.reduce("max", lengths, self._beam) if self._beam in lengths.dims else lengths
        normalized = F.div(self._scores, F.apply("maximum", F.add(longest, int(not include_eos)), 1))
        return F.where(is_log_zero(self._scores), LOG_ZERO, normalized)

    def _rebuild(self, node: Node) -> tuple[Tensor, ...]:
        op, inputs = node.op, [self._rebuilt.get(x, x) for x in node.inputs]
        if isinstance(op, Carried):
            carried = self._carry(inputs[0])
            self._handed_on[carried] = self._loop.carries[node.outputs[0]]
            return (carried,)
        if isinstance(op, Choice):
            return (self._choose(op, *inputs),)
        if isinstance(op, BeamRead):
            return (self._read_beam(op, inputs[0]),)
        beam = max((x.type.beam for x in inputs if x.type.beam in self.beams), key=self.beams.index, default=None)
        if beam is None:
            return op.outputs(*inputs)
        if isinstance(op, History):
            place_before = self._carry(F.constant(0))
            self._handed_on[place_before] = F.positions(beam, place_before)
            inputs.append(place_before)
        return op.outputs(*(self._in_beam(x, beam) for x in inputs))

    def _choose(self, op: Choice, log_probs: Tensor, *others: Tensor) -> Tensor:
        """Extends and prunes the beam, and gives the chosen labels."""
        beam = self.beams[self.beams.index(op.beam) - 1]
        scores, log_probs = self._scores, self._in_beam(log_probs, beam)
        ended = self._in_beam(self._ended, beam) if self._ended else None
        if op.scorer is not None:
            if len(self._choices) > 1:
                raise NetworkError("a 'scorer' needs a loop with one choice")
            count = len(others) - op.scorer_scales
            self._scoring = Scoring(op, self._carry(F.constant(0, "int64")), others[count:])
            log_probs, others = self._scoring.added(log_probs, others[:count])
        if ended:
            # A hypothesis that has ended goes on in one way only, and keeps its score per label.
            is_first_label = F.equal(F.positions(op.classes, log_probs), 0)
            log_probs = F.where(ended, F.where(is_first_label, 0.0, LOG_ZERO), log_probs)
            if op is self._normalizer:
                step = F.apply("maximum", self._loop.index, 1)
                growth = F.apply("pow", F.div(F.add(step, 1), step), op.length_exponent)
                scores = F.where(ended, F.mul(scores, growth), scores)
        if op.base_scale != 1:
            scores = F.where(is_log_zero(scores), LOG_ZERO, F.mul(scores, op.base_scale))
        if op.merge is not None:
            chosen = self._merged(op, beam, scores, log_probs, *others)
        else:
            candidates = F.add(log_probs, scores)
            if op.combine is not None:
                sources = (self._in_beam(x, beam) for x in others[bool(op.cheating) :])
                combined = op.combine(log_probs, scores, ended or F.constant(False), self._loop.index, *sources)
                candidates = F.where(is_log_zero(scores), LOG_ZERO, combined)
            chosen = self._pruned(op, beam, candidates, *others[: bool(op.cheating)])
        self._parents[op.beam] = chosen.parents
        if self._scoring:
            before = self._scoring.states
            self._handed_on[before] = self._scoring.advance(self._in_beam(before, op.beam), chosen.labels)
        self._scores = self._scores_by_beam[op.beam] = floored(chosen.scores)
        return chosen.labels

    def _merged(
        self, op: Choice, beam: Dim, scores: Tensor, log_probs: Tensor, label_scores: Tensor | None = None
    ) -> pruning.Beam:
        if len(self._choices) > 1 or self._ended:
            cause = "to merge hypotheses, a loop must run along the frames, with one choice and no 'end'"
            raise NetworkError(cause, self._loop.name)
        merging = Merging(op, beam, self._carry)
        chosen = pruning.best(merging.candidates(scores, log_probs, label_scores), beam, op)
        self._handed_on.update(merging.advance(chosen.parents, chosen.labels))
        return chosen

    def _pruned(self, op: Choice, beam: Dim, candidates: Tensor, target: Tensor | None = None) -> pruning.Beam:
        # The very first choice has a single hypothesis to extend, in the first place.
        is_start = F.equal(self._loop.index, 0) if op is self._choices[0] else F.constant(False)
        if op.keep_beams:
            kept = pruning.best_of_each(candidates, beam, op)
            return pruning.best(candidates, beam, op).where(is_start, kept) if op is self._choices[0] else kept
        if target is None:
            return pruning.best(candidates, beam, op)
        if self._choices[self._choices.index(op) - 1].cheating:
            on_target = F.equal(F.positions(beam, candidates), F.where(is_start, 0, beam.fixed_size - 1))
        else:
            on_target = F.equal(self._parents[beam], F.reduce("max", self._parents[beam], beam))
        return pruning.best_and_target(candidates, beam, op, target, on_target)

    def _read_beam(self, op: BeamRead, x: Tensor) -> Tensor:
        if (beam := x.type.beam) is None:
            if op.what == "raw":
                return x
            raise NetworkError("its source depends on no choice, so it has no beam")
        if op.what == "raw":
            return F.rename(x, beam, BeamDim(beam.fixed_size, f"{beam.name}:raw"))
        return self._scores_by_beam[beam] if op.what == "scores" else self._parents[beam]

    def _carry(self, initial: Tensor) -> Tensor:
        return self._loop.carry(F.broadcast(initial, [batch_dim, self.beams[0]]))

    def _final(self, x: Tensor) -> Tensor:
        return self._in_beam(self._rebuilt.get(x, x), self._beam)

    def _in_beam(self, x: Tensor, target: Dim) -> Tensor:
        """`x` reordered to the hypotheses of the later beam `target`."""
        while (beam := x.type.beam) in self.beams and beam != target:
            assert beam is not None
            self._require_reorderable(x)
            if x not in self._reordered:
                parents = self._parents[self.beams[self.beams.index(beam) + 1]]
                self._reordered[x] = Gather(beam, in_range=True)(x, parents)
            x = self._reordered[x]
        return x

    def _require_reorderable(self, x: Tensor) -> None:
        for dim in x.type.dynamic_dims:
            if any(
                s in self._step_dims and not isinstance(self._step_dims[s].op, History)
                for s in dim.expression.symbols()
            ):
                raise NetworkError(f"dim {dim} differs between hypotheses, so it cannot pass a choice", x.node.layer)


def _dependents(step: list[Node], carries: Mapping[Tensor, Tensor]) -> set[Node]:
    """The nodes that depend on a choice of this or an earlier step."""
    readers: dict[Node, list[Node]] = {}
    for node in step:
        for x in (*node.inputs, *([carries[node.outputs[0]]] if isinstance(node.op, Carried) else [])):
            readers.setdefault(x.node, []).append(node)
    starts = [node for node in step if isinstance(node.op, Choice | BeamRead)]
    return set(post_order(starts, lambda node: readers.get(node, [])))
