"""The systems of each split in the order of their errors, and how they compare."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from recipe.speech.report.experiment import Recognition
from recipe.speech.report.statistics import bootstrap_interval, p_value
from recipe.speech.scoring.score import Aligned, Score, aligned_utterances

MAX_SYSTEMS_IN_MATRIX = 10


@dataclass(frozen=True)
class Difference:
    """A system's WER less that of another, in points."""

    points: float
    interval: tuple[float, float]
    p: float


@dataclass(frozen=True)
class Row:
    recognition: Recognition
    score: Score
    errors: np.ndarray  # of each utterance
    interval: tuple[float, float]
    behind_best: Difference | None


@dataclass(frozen=True)
class Ranking:
    """`p_values[i][j]` compares two rows. It is empty where `behind_best` says it all, or there are too many."""

    split: str
    words: np.ndarray  # of each utterance
    rows: list[Row]
    p_values: list[list[float]]


def rankings(recognitions: Iterable[Recognition]) -> list[Ranking]:
    """Only systems that were scored on the same manifest are compared."""
    groups = defaultdict(list)
    for each in recognitions:
        groups[each.split, os.fspath(each.manifest)].append(each)
    return [_ranking(split, group) for (split, _), group in groups.items()]


def alignments(recognition: Recognition) -> Iterator[Aligned]:
    return aligned_utterances(recognition.search_file, recognition.manifest, case_sensitive=recognition.case_sensitive)


def _ranking(split: str, recognitions: list[Recognition]) -> Ranking:
    counted = []
    for recognition in recognitions:
        errors, words = np.array([(each.counts.errors, len(each.reference)) for each in alignments(recognition)]).T
        counted.append((recognition, errors))
    rows: list[Row] = []
    for recognition, errors in sorted(counted, key=lambda pair: pair[1].sum()):
        behind = _difference(errors - rows[0].errors, words) if rows else None
        rows.append(Row(recognition, Score.read(recognition.score), errors, bootstrap_interval(errors, words), behind))
    compared = rows if 2 < len(rows) <= MAX_SYSTEMS_IN_MATRIX else []
    return Ranking(split, words, rows, [[p_value(a.errors - b.errors) for b in compared] for a in compared])


def _difference(errors: np.ndarray, words: np.ndarray) -> Difference:
    return Difference(100 * errors.sum() / words.sum(), bootstrap_interval(errors, words), p_value(errors))
