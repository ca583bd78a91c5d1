"""The systems of each split in the order of their errors, and how they compare."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from recipe.speech.report.experiment import ScoredSearch
from recipe.speech.report.statistics import bootstrap_interval, p_value
from recipe.speech.scoring.score import Aligned, Score, aligned_utterances

MAX_SYSTEMS_IN_MATRIX = 10


@dataclass(frozen=True)
class Difference:
    """A system's WER minus another's, in percentage points, with its bootstrap interval and p-value."""

    points: float
    interval: tuple[float, float]
    p: float


@dataclass(frozen=True)
class Row:
    """One system in a ranking. `interval` is the bootstrap interval of its WER."""

    recognition: ScoredSearch
    score: Score
    errors: np.ndarray  # word errors per utterance
    interval: tuple[float, float]
    behind_best: Difference | None


@dataclass(frozen=True)
class Ranking:
    """The systems of one split, best first.

    `p_values[i][j]` compares rows i and j. It is empty for two systems, and for over `MAX_SYSTEMS_IN_MATRIX`.
    """

    split: str
    words: np.ndarray  # reference words per utterance
    rows: list[Row]
    p_values: list[list[float]]

    @property
    def title(self) -> str:
        return f"synthesized {self.split}" if self.rows[0].recognition.original else self.split


def rankings(recognitions: Iterable[ScoredSearch]) -> list[Ranking]:
    """A ranking for each split, manifest and normaliser, since only systems with the same references compare."""
    groups = defaultdict(list)
    for each in recognitions:
        groups[each.split, os.fspath(each.manifest), repr(each.normalizer)].append(each)
    return [_ranking(split, group) for (split, *_), group in groups.items()]


def alignments(recognition: ScoredSearch) -> Iterator[Aligned]:
    return aligned_utterances(
        recognition.search_file,
        recognition.manifest,
        case_sensitive=recognition.case_sensitive,
        normalizer=recognition.normalizer,
    )


def _ranking(split: str, recognitions: list[ScoredSearch]) -> Ranking:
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
