"""A `Scorer` in a beam search: each hypothesis carries one of its states."""

from collections.abc import Sequence

from recipe.returnn.dims import Dim
from recipe.returnn.graph import functions as F
from recipe.returnn.graph.core import Tensor
from recipe.returnn.graph.ops.loops import Choice
from recipe.returnn.graph.ops.scorers import NO_LABEL, AskScorer
from recipe.returnn.graph.ops.shape import Gather, Slice
from recipe.returnn.graph.pruning import best_labels
from recipe.returnn.graph.scores import floored


class Scoring:
    """The scorer of one choice.

    Attributes:
        states: Those of the hypotheses that a step starts with, and after `advance` those of the chosen ones.
    """

    def __init__(self, choice: Choice, states: Tensor, scales: Sequence[Tensor]) -> None:
        assert choice.scorer is not None
        self._choice, self._scorer, self._scales, self.states = choice, choice.scorer, scales, states

    def added(self, log_probs: Tensor, others: tuple[Tensor, ...]) -> tuple[Tensor, tuple[Tensor, ...]]:
        """The choice's inputs with the scorer's scores. Under `merge` these count only where a label is appended."""
        classes = self._choice.classes
        labels = Dim.automatic("scored-labels", classes.fixed_size - 1) if self._choice.merge else classes
        scores = AskScorer(self._scorer, "scores", labels)(self.states, *self._scales)
        if not self._choice.merge:
            return F.add(log_probs, scores), others
        scores = Slice(labels, classes)(scores)
        return log_probs, (F.add(others[0], scores) if others else scores,)

    def advance(self, parents_states: Tensor, labels: Tensor) -> Tensor:
        """The states of the chosen hypotheses."""
        if self._choice.merge:
            labels = F.where(F.equal(labels, self._choice.classes.fixed_size - 1), NO_LABEL, F.cast(labels, "int64"))
        self.states = AskScorer(self._scorer, "advance")(parents_states, labels)
        return self.states

    def finish(self, scores: Tensor, places: Tensor, states: Tensor, steps: Dim) -> tuple[Tensor, Tensor]:
        """The last beam's scores with the scorer's final ones, and its `places` in each step, both best first."""
        beam = self._choice.beam
        last = F.last(states, steps, otherwise=F.broadcast(F.constant(0, "int64"), [beam]))
        scores = floored(F.add(scores, AskScorer(self._scorer, "final_scores")(last, *self._scales)))
        ranked = Dim.automatic("ranked-hypotheses", beam.fixed_size)
        scores, ranking = best_labels(scores, beam, ranked)
        return F.rename(scores, ranked, beam), F.rename(Gather(beam, in_range=True)(places, ranking), ranked, beam)
