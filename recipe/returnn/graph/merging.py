"""Recombination in a time-synchronous search: sums the candidates that have the same labels, before pruning."""

from collections.abc import Callable

from recipe.returnn.dims import Dim
from recipe.returnn.graph import functions as F
from recipe.returnn.graph.core import Tensor
from recipe.returnn.graph.ops.loops import Choice
from recipe.returnn.graph.ops.shape import Gather, Reshape
from recipe.returnn.graph.scores import LOG_ZERO, floored, is_log_zero, log_add

# Primes below 2**31, each with a multiplier.
_HASHES = ((2_147_483_647, 1_583_458_089), (2_147_483_629, 1_132_489_760))


class Merging:
    """The recombination for one choice.

    The hypotheses of a beam all have different labels. So two candidates are equal only if one is a hypothesis that
    emits no label, and the other is its stem (the same without the last label), which appends that label. The first
    gets the sum.

    Label sequences are compared by a 62-bit fingerprint, which keeps a step's cost constant. For CTC, a hypothesis
    also carries the shares of its paths that end in a blank and in a label, which makes this prefix beam search.
    """

    def __init__(self, choice: Choice, beam: Dim, carry: Callable[[Tensor], Tensor]) -> None:
        self._classes, self._blank, self._beam = choice.classes, choice.classes.fixed_size - 1, beam
        self._fingerprint = carry(F.constant(1, "int64"))
        self._stem = carry(F.constant(-1, "int64"))  # the fingerprint without the last label
        self._last = carry(F.constant(self._blank))
        self._shares = [carry(F.constant(0.0)), carry(F.constant(LOG_ZERO))] if choice.merge == "ctc" else []
        self._shares_on_staying: list[Tensor] = []

    def candidates(self, scores: Tensor, log_probs: Tensor, label_scores: Tensor | None) -> Tensor:
        """The score of each hypothesis with each label appended, and in the blank's place with none."""
        classes = F.positions(self._classes, scores)
        paths = F.add(scores, log_probs)
        appended = paths if label_scores is None else F.add(paths, label_scores)
        if self._shares:
            # Only a path that ends in a blank can append its last label again.
            appended = F.add(appended, F.where(F.equal(classes, self._last), self._shares[0], 0.0))
        appended = floored(appended)

        stems, has_stem = self._stems(scores)
        place = F.add(F.mul(stems, self._blank + 1), self._last)
        pairs = Dim.automatic("candidates", self._beam.fixed_size * (self._blank + 1))
        flat = Reshape((self._beam, self._classes), (pairs,))(appended)
        in_label = F.where(has_stem, Gather(pairs, in_range=True)(flat, place), LOG_ZERO)
        given_away = F.reduce("any", F.equal(F.positions(pairs, flat), F.where(has_stem, place, -1)), self._beam)
        appended = Reshape((pairs,), (self._beam, self._classes))(F.where(given_away, LOG_ZERO, flat))

        in_blank = floored(self._of_class(paths, F.constant(self._blank)))
        if self._shares:
            in_label = log_add(in_label, F.add(self._of_class(paths, self._last), self._shares[1]))
        staying = log_add(in_blank, in_label)
        self._shares_on_staying = [F.sub(part, staying) for part in (in_blank, in_label)]
        return F.where(F.equal(classes, self._blank), staying, appended)

    def advance(self, parents: Tensor, labels: Tensor) -> dict[Tensor, Tensor]:
        """The next step's value of each carried tensor, given the chosen candidates."""
        stays = F.equal(labels, self._blank)

        def inherited(x: Tensor) -> Tensor:
            return Gather(self._beam, in_range=True)(x, parents)

        fingerprint = inherited(self._fingerprint)
        handed_on = {
            self._fingerprint: F.where(stays, fingerprint, _extended(fingerprint, labels)),
            self._stem: F.where(stays, inherited(self._stem), fingerprint),
            self._last: F.where(stays, inherited(self._last), labels),
        }
        for share, staying, appending in zip(self._shares, self._shares_on_staying, (LOG_ZERO, 0.0), strict=False):
            handed_on[share] = F.where(stays, inherited(staying), appending)
        return handed_on

    def _stems(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        """For each hypothesis, the place of the one that lacks only its last label, and whether there is one."""
        others, empty = Dim.automatic("other-hypotheses", self._beam.size), is_log_zero(scores)
        fingerprints = F.rename(F.where(empty, -2, self._fingerprint), self._beam, others)
        matches = F.both(F.equal(self._stem, fingerprints), F.negation(empty))
        return F.reduce("argmax", F.cast(matches, "float32"), others), F.reduce("any", matches, others)

    def _of_class(self, x: Tensor, label: Tensor) -> Tensor:
        return Gather(self._classes, in_range=True)(x, label)


def _extended(fingerprint: Tensor, label: Tensor) -> Tensor:
    """Two polynomial hashes side by side, so that no product leaves int64."""
    halves = F.apply("floordiv", fingerprint, 2**31), F.apply("mod", fingerprint, 2**31)
    high, low = (
        F.apply("mod", F.mul(F.add(F.add(half, label), 1), multiplier), prime)
        for half, (prime, multiplier) in zip(halves, _HASHES, strict=True)
    )
    return F.add(F.mul(high, 2**31), low)
