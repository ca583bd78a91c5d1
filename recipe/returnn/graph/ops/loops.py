"""Primitives of loops and of beam search."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from recipe.returnn.dims import BeamDim, Dim, batch_dim
from recipe.returnn.graph.core import LoopId, Node, Op, Tensor
from recipe.returnn.graph.ops.scorers import Scorer
from recipe.returnn.graph.types import TensorType


@dataclass(eq=False)
class InLoop(Op):
    loop: LoopId

    def varies_with(self) -> LoopId:
        return self.loop


@dataclass(eq=False)
class StepIndex(InLoop):
    """The number of the step, from 0."""

    def infer(self) -> TensorType:
        return TensorType((), "int32")


@dataclass(eq=False)
class StepOf(InLoop):
    """This step's element of a sequence."""

    axis: Dim

    def infer(self, sequence: TensorType) -> TensorType:
        return sequence.replacing(self.axis)


@dataclass(eq=False)
class Carried(InLoop):
    """A loop's state: the input in the first step, and after that the value that the step before left for it."""

    def infer(self, initial: TensorType) -> TensorType:
        return initial


@dataclass(eq=False)
class History(InLoop):
    """The input's values at this step and all before, along `dim`. It is attention's cache.

    Out of the loop it holds later steps too, so its readers mask by position. With `exact` they need not, since it
    stays in the loop. In a search, `parents` gives for each hypothesis the place that its past has in the beam of the
    step before.
    """

    dim: Dim
    exact: bool = False

    def infer(self, x: TensorType, parents: TensorType | None = None) -> TensorType:
        return x.with_dims((*x.dims, self.dim))

    def defines(self) -> tuple[Dim, ...]:
        return (self.dim,)


@dataclass(eq=False)
class Loop(Op):
    """Runs `body` step by step, and stacks its `results` along `out`.

    The inputs are the number of steps allowed, and then the values of `captured`. A step sees its own
    element of those that have the dim `axis`. Without `done`, `out` is `axis`. With it, a sequence's
    last step is the one where it holds. A dim of a result whose length differs between steps is padded with zeros,
    and becomes its entry in `padded`.
    """

    axis: Dim
    out: Dim
    so_far: Dim  # has as many elements as steps have begun
    body: list[Node]
    captured: list[Tensor]
    carries: dict[Tensor, Tensor]
    results: list[Tensor]
    done: Tensor | None
    beams: Sequence[Dim]  # those of its own search
    padded: Mapping[Dim, Dim]
    stepwise = True

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        batch = self.batch(dim for x in inputs for dim in x.dims)
        return tuple(x.type.with_dims(self.stacked(dict.fromkeys((*batch, *x.dims)))) for x in self.results)

    def stacked(self, dims: Iterable[Dim]) -> tuple[Dim, ...]:
        """The dims that a step's result with `dims` has for all steps."""
        return (self.out, *(self.padded.get(dim, dim) for dim in dims))

    def dynamic_dims(self) -> list[Dim]:
        """Those of the values in its steps."""
        values = (x for node in self.body for x in (*node.inputs, *node.outputs))
        return list(dict.fromkeys(dim for x in values for dim in x.type.dynamic_dims))

    def batch(self, input_dims: Iterable[Dim]) -> tuple[Dim, ...]:
        """The batch dim, and the beam of any search around or before this loop."""
        others = (dim for dim in input_dims if isinstance(dim, BeamDim) and dim not in self.beams)
        return tuple(dict.fromkeys((batch_dim, *others)))

    def defines(self) -> tuple[Dim, ...]:
        return (*self.padded.values(), *(() if self.done is None else (self.out,)))


@dataclass(eq=False)
class Choice(InLoop):
    """The label that one hypothesis goes on with, given log-probabilities. The beam pass replaces it.

    With `merge`, hypotheses with the same labels are one, and a second input has scores for appending a label. With
    `cheating`, the second input is the target's label. Any further inputs are for `combine`, but the last
    `scorer_scales` are the scales of the `scorer`.
    """

    classes: Dim
    beam: Dim
    length_exponent: float
    base_scale: float
    merge: Literal["transducer", "ctc"] | None = None
    keep_beams: bool = False
    cheating: bool | Literal["exclusive"] = False
    combine: "CombineScores | None" = None
    scorer: Callable[[], Scorer] | None = None
    scorer_scales: int = 0
    stepwise = True

    def infer(self, log_probs: TensorType, *others: TensorType) -> TensorType:
        return TensorType((batch_dim,), "int32", None if self.classes.is_dynamic else self.classes)


@dataclass(eq=False)
class BeamRead(InLoop):
    """Reads the beam that the input is in. The beam pass replaces it.

    It gives each hypothesis's score, or its parent's place in the beam before. Or it gives the input `raw`: in the
    order that the beam has at this step, which is not traced back from the final hypotheses.
    """

    what: Literal["scores", "parents", "raw"]
    stepwise = True

    def infer(self, x: TensorType) -> TensorType:
        return x if self.what == "raw" else TensorType((batch_dim,), "float32" if self.what == "scores" else "int32")


@dataclass(eq=False)
class CombineScores(Op):
    """The scores of a choice's candidates, from a user's TensorFlow function.

    The inputs are the labels' log-probabilities, the hypotheses' scores, whether these have ended, the step's number,
    and the layers that the function may read. `keys` names those layers if it gets them as a dict.
    """

    function: Callable[..., Any]
    classes: Dim
    keys: Sequence[str] | None

    def infer(self, log_probs: TensorType, scores: TensorType, *others: TensorType) -> TensorType:
        return TensorType((*scores.dims, self.classes))


@dataclass(eq=False)
class TopK(Op):
    """Beam pruning: the best pairs from `beam` and `classes`, best first along `out`, as scores, parents and labels."""

    beam: Dim
    classes: Dim
    out: Dim

    def infer(self, scores: TensorType) -> tuple[TensorType, ...]:
        dims = scores.replacing(self.classes).replacing(self.beam, self.out).dims
        labels = TensorType(dims, "int32", None if self.classes.is_dynamic else self.classes)
        return TensorType(dims), TensorType(dims, "int32"), labels


@dataclass(eq=False)
class Backtrack(Op):
    """Follows each step's parents backwards, to the place in the beam that each final hypothesis had at that step."""

    axis: Dim
    beam: Dim

    def infer(self, parents: TensorType) -> TensorType:
        parents.require(batch_dim, self.beam, self.axis)
        return parents
