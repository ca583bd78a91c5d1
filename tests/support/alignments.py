"""Every alignment, written out. The blank is the last class."""

from collections import defaultdict
from itertools import combinations, groupby, product

import numpy as np


def transducer_paths(frames, labels, blank, monotonic=True):
    """Each path is a list of (frame, labels so far, class)."""
    steps = frames if monotonic else frames + len(labels)
    for emitting in combinations(range(steps), len(labels)):
        path, done = [], 0
        for step in range(steps):
            path.append((step if monotonic else step - done, done, labels[done] if step in emitting else blank))
            done += step in emitting
        if all(frame < frames for frame, _, _ in path):
            yield path


def ctc_sequences(log_probs):
    """The log-probability of every label sequence."""
    frames, classes = log_probs.shape
    totals = defaultdict(lambda: -np.inf)
    for path in product(range(classes), repeat=frames):
        labels = tuple(label for label, _ in groupby(path) if label != classes - 1)
        totals[labels] = np.logaddexp(totals[labels], log_probs[range(frames), path].sum(dtype=float))
    return dict(totals)


def hypotheses(result, row):
    """A beam's label sequences with their scores, without its unfilled places."""
    places = zip(result.values[row], result.lengths[row], result.scores[row], strict=True)
    found = [(tuple(labels[:length].tolist()), score) for labels, length, score in places if score > -1e29]
    assert len(dict(found)) == len(found)
    return dict(found)


def automaton_paths(arcs, frames, state=0):
    """The arcs' indices on each path of this many frames, from `state` to the end."""
    if not frames:
        return [[]] if state == 1 else []
    leaving = [index for index, arc in enumerate(arcs) if arc[0] == state]
    return [[index, *rest] for index in leaving for rest in automaton_paths(arcs, frames - 1, arcs[index][1])]
