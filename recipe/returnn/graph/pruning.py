"""Ways to prune the candidates of one choice, which are all pairs of a hypothesis and a label, to the next beam."""

from typing import NamedTuple

from recipe.base.errors import NetworkError
from recipe.returnn.dims import Dim, batch_dim
from recipe.returnn.graph import functions as F
from recipe.returnn.graph.core import Tensor
from recipe.returnn.graph.ops.loops import Choice, TopK
from recipe.returnn.graph.ops.shape import Gather, Reshape
from recipe.returnn.graph.scores import LOG_ZERO


class Beam(NamedTuple):
    """For each hypothesis: its score, its parent's place in the beam before, and its new label."""

    scores: Tensor
    parents: Tensor
    labels: Tensor

    def where(self, condition: Tensor, otherwise: "Beam") -> "Beam":
        """These hypotheses where `condition` holds, and elsewhere those of `otherwise`."""
        return Beam(*(F.retype(F.where(condition, a, b), a.type) for a, b in zip(self, otherwise, strict=True)))


def best(candidates: Tensor, beam: Dim, choice: Choice) -> Beam:
    """The best candidates, best first."""
    return Beam(*TopK(beam, choice.classes, choice.beam).outputs(candidates))


def best_labels(scores: Tensor, classes: Dim, out: Dim) -> tuple[Tensor, Tensor]:
    """The best scores along `classes` and their labels, best first along `out`."""
    one = Dim.automatic("one-hypothesis", 1)
    scores, _, labels = TopK(one, classes, out).outputs(F.broadcast(scores, [one]))
    return scores, labels


def best_of_each(candidates: Tensor, beam: Dim, choice: Choice) -> Beam:
    """The same number of candidates from each hypothesis, so that none dies out."""
    count, rest = divmod(choice.beam.fixed_size, beam.fixed_size)
    if rest:
        raise NetworkError(
            f"with 'keep_beams', its beam_size must be a multiple of the {beam.size} hypotheses before it"
        )
    each = Dim.automatic("children", count)
    scores, labels = map(Reshape((beam, each), (choice.beam,)), best_labels(candidates, choice.classes, each))
    parents = F.apply("floordiv", F.positions(choice.beam, scores), count)
    return Beam(scores, F.broadcast(parents, [batch_dim, choice.beam]), labels)


def best_and_target(candidates: Tensor, beam: Dim, choice: Choice, target: Tensor, on_target: Tensor) -> Beam:
    """The best candidates, and in the last place the one that follows the target.

    Args:
        candidates: Their scores.
        beam: The dim of the hypotheses.
        choice: The choice. If its `cheating` is "exclusive", the target's candidate takes no other place.
        target: The target's label at this step.
        on_target: Which hypotheses have followed the target so far. The best of them goes on.
    """
    target = F.clip(F.cast(target, "int32"), 0, F.sub(F.length(choice.classes, candidates), 1))
    scores = Gather(choice.classes, in_range=True)(candidates, target)
    parent = F.reduce("argmax", F.where(on_target, F.apply("maximum", scores, LOG_ZERO), 2 * LOG_ZERO), beam)
    follower = Beam(Gather(beam, in_range=True)(scores, parent), parent, target)
    if choice.cheating == "exclusive":
        is_target = F.equal(F.positions(choice.classes, candidates), target)
        candidates = F.where(F.both(F.equal(F.positions(beam, scores), parent), is_target), LOG_ZERO, candidates)
    is_free = F.less(F.positions(choice.beam, scores), choice.beam.fixed_size - 1)
    return best(candidates, beam, choice).where(is_free, follower)
