"""Making and composing OpenFst's weighted transducers, in the tropical semiring."""

from collections.abc import Iterable, Mapping

import kaldifst

EPSILON = 0
# OpenFst rounds weights to multiples of this when it compares them. Its default would show in the scores.
DELTA = 2.0**-16

# The source, the target, the input label, the output label and the cost.
Arc = tuple[int, int, int, int, float]


def make_fst(arcs: Iterable[Arc], finals: Mapping[int, float], start: int = 0) -> kaldifst.StdVectorFst:
    """The transducer with these arcs, and these costs of ending in a state."""
    fst, size = kaldifst.StdVectorFst(), max([start, *finals]) + 1
    for _ in range(size):
        fst.add_state()
    for source, target, consumed, emitted, cost in arcs:
        while size <= source or size <= target:
            size = fst.add_state() + 1
        fst.add_arc(source, kaldifst.StdArc(consumed, emitted, cost, target))
    for state, cost in finals.items():
        fst.set_final(state, cost)
    fst.start = start
    return fst


def compose(left: kaldifst.StdVectorFst, right: kaldifst.StdVectorFst) -> kaldifst.StdVectorFst:
    """The composition, without dead ends. It sorts the arcs of both."""
    kaldifst.arcsort(left, "olabel")
    kaldifst.arcsort(right, "ilabel")
    return kaldifst.compose(left, right)
