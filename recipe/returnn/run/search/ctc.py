"""CTC decoding of one sequence of log-probabilities [frames, labels + 1], with the blank last."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from recipe.returnn.graph.ops.scorers import NO_LABEL, Scorer


class Hypothesis(NamedTuple):
    """A label sequence and its log-probability."""

    score: float
    labels: list[int]


def greedy_search(log_probs: np.ndarray) -> Hypothesis:
    """The labels of the most probable path, with that path's log-probability."""
    path = log_probs.argmax(axis=1)
    emits = (path != log_probs.shape[1] - 1) & (np.diff(path, prepend=-1) != 0)
    return Hypothesis(float(log_probs.max(axis=1).sum(dtype=np.float64)), path[emits].tolist())


class _Prefixes:
    """A tree of label sequences, so that extending and comparing them takes constant time. Node 0 is empty."""

    def __init__(self, blank: int) -> None:
        self.parents, self.last_labels = [-1], [blank]
        self._children: dict[tuple[int, int], int] = {}

    def extend(self, node: int, label: int) -> int:
        child = self._children.setdefault((node, label), len(self.parents))
        if child == len(self.parents):
            self.parents.append(node)
            self.last_labels.append(label)
        return child

    def labels(self, node: int) -> list[int]:
        labels = []
        while node:
            labels.append(self.last_labels[node])
            node = self.parents[node]
        return labels[::-1]


def prefix_beam_search(
    log_probs: np.ndarray, beam_size: int, scorer: Scorer | None = None, scales: Sequence[float] = ()
) -> list[Hypothesis]:
    """Up to `beam_size` label sequences, best first, each scored by the sum over its paths that stayed in the beam.

    A `scorer`, such as an n-gram model, adds its scores with these `scales`, as it does to a `choice` layer's.
    """
    blank = log_probs.shape[1] - 1
    if scorer is None:
        # A prefix has at most beam_size successors in the next beam, and they rank as their labels do, except for a
        # repeat of its last label. So only a frame's best beam_size + 1 labels can start a new prefix that survives.
        width = min(beam_size + 1, blank)
        best_labels = np.argpartition(-log_probs[:, :blank], width - 1, axis=1)[:, :width]
    else:
        width, best_labels = blank, np.broadcast_to(np.arange(blank), (len(log_probs), blank))
    states = np.zeros(1, np.int64)
    prefixes = _Prefixes(blank)
    beam = [0]
    # For each prefix in the beam, the log-probability of its paths that end in a blank, and in its last label.
    in_blank, in_label = np.zeros(1), np.full(1, -np.inf)
    for frame, labels in zip(log_probs, best_labels, strict=True):
        last = np.array([prefixes.last_labels[node] for node in beam])
        total = np.logaddexp(in_blank, in_label)
        extended = np.where(labels == last[:, None], in_blank[:, None], total[:, None]) + frame[labels]
        stay_label = in_label + frame[last]
        if scorer is not None:
            extended += (bonus := scorer.scores(states, *scales))

        # An extension that is in the beam already adds to that entry.
        rows = {node: row for row, node in enumerate(beam)}
        parent_rows = np.array([rows.get(prefixes.parents[node], -1) for node in beam])
        children = np.flatnonzero(parent_rows >= 0)
        parents, added = parent_rows[children], last[children]
        reached = np.where(added == last[parents], in_blank[parents], total[parents]) + frame[added]
        if scorer is not None:
            reached += bonus[parents, added]
        stay_label[children] = np.logaddexp(stay_label[children], reached)
        merged, columns = np.nonzero(added[:, None] == labels)
        extended[parents[merged], columns] = -np.inf

        in_blank = np.concatenate([total + frame[blank], np.full(extended.size, -np.inf)])
        in_label = np.concatenate([stay_label, extended.ravel()])
        scores = np.concatenate([np.logaddexp(in_blank[: len(beam)], stay_label), extended.ravel()])
        kept = np.argsort(-scores, kind="stable")[:beam_size]
        kept = kept[scores[kept] > -np.inf]
        in_blank, in_label = in_blank[kept], in_label[kept]
        successors = []
        for candidate in kept.tolist():
            row, column = divmod(candidate - len(beam), width)
            successors.append(beam[candidate] if row < 0 else prefixes.extend(beam[row], int(labels[column])))
        if scorer is not None:
            stays, (sources, appended) = kept < len(beam), np.divmod(kept - len(beam), width)
            states = scorer.advance(states[np.where(stays, kept, sources)], np.where(stays, NO_LABEL, appended))
        beam = successors
    totals = np.logaddexp(in_blank, in_label) + (0 if scorer is None else scorer.final_scores(states, *scales))
    return [Hypothesis(float(totals[row]), prefixes.labels(beam[row])) for row in np.argsort(-totals, kind="stable")]
