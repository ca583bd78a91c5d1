"""The alignment that sclite finds. It has the lowest cost, which is not always the fewest errors."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

SUBSTITUTION_COST = 4
GAP_COST = 3


class Step(NamedTuple):
    """One column of an alignment: correct, substituted, deleted or inserted, with its positions in the two texts."""

    kind: Literal["C", "S", "D", "I"]
    reference: int | None
    hypothesis: int | None


def align(reference: Sequence[str], hypothesis: Sequence[str]) -> list[Step]:
    """The cheapest edit sequence from `reference` to `hypothesis`. Either may be empty."""
    cost = _costs(reference, hypothesis)
    steps = []
    row, column = len(reference), len(hypothesis)
    # Going back from the end, sclite breaks ties in this order: a match or substitution, an insertion, a deletion.
    while row or column:
        same = row and column and reference[row - 1] == hypothesis[column - 1]
        if row and column and cost[row, column] == cost[row - 1, column - 1] + (0 if same else SUBSTITUTION_COST):
            row, column = row - 1, column - 1
            steps.append(Step("C" if same else "S", row, column))
        elif column and cost[row, column] == cost[row, column - 1] + GAP_COST:
            column -= 1
            steps.append(Step("I", None, column))
        else:
            row -= 1
            steps.append(Step("D", row, None))
    return steps[::-1]


def _costs(reference: Sequence[str], hypothesis: Sequence[str]) -> np.ndarray:
    """The lowest cost of aligning each pair of prefixes."""
    numbers = {token: number for number, token in enumerate(hypothesis)}
    heard = np.array([numbers[token] for token in hypothesis], np.int32)
    gaps = GAP_COST * np.arange(len(hypothesis) + 1, dtype=np.int32)
    cost = np.empty((len(reference) + 1, len(gaps)), np.int32)
    cost[0] = gaps
    for row, token in enumerate(reference):
        best = cost[row] + GAP_COST
        np.minimum(best[1:], cost[row, :-1] + SUBSTITUTION_COST * (heard != numbers.get(token, -1)), out=best[1:])
        # A running minimum finds the best run of insertions for the whole row at once.
        cost[row + 1] = np.minimum.accumulate(best - gaps) + gaps
    return cost
