"""Where the best systems of a split go wrong: by speaker, by word and by utterance."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from recipe.speech.report.experiment import ScoredSearch
from recipe.speech.report.ranking import Ranking, alignments
from recipe.speech.scoring.score import Aligned

MAX_SYSTEMS = 6
MAX_SPEAKERS = 25
MAX_CONFUSIONS = 10


class Speaker(NamedTuple):
    name: str
    utterances: int
    words: int
    error_rates: list[float]  # by system


class Confusion(NamedTuple):
    said: str
    heard: str
    times: int


@dataclass(frozen=True)
class ErrorAnalysis:
    """The errors of the best systems on one split. In each list, the worst come first.

    Args:
        systems: The systems that were analysed, best first.
        speakers: The speakers with the highest WER.
        num_speakers: How many speakers have a WER.
        num_silent_speakers: How many have none, because all their transcripts are empty.
        confusions: The commonest word pairs for "S" (substituted), "D" (deleted) and "I" (inserted).
        worst: The utterances with the most errors, each with one alignment per system.
    """

    systems: list[ScoredSearch]
    speakers: list[Speaker]
    num_speakers: int
    num_silent_speakers: int
    confusions: dict[str, list[Confusion]]
    worst: list[list[Aligned]]


def analyse_errors(ranking: Ranking, num_utterances: int) -> ErrorAnalysis:
    """Analyses the best systems of `ranking`, and keeps the alignments of the `num_utterances` worst utterances."""
    rows = ranking.rows[:MAX_SYSTEMS]
    errors = np.stack([row.errors for row in rows], axis=1)
    totals = errors.sum(axis=1)
    by_errors = np.lexsort((ranking.words, -totals))[:num_utterances]
    worst: dict[int, list[Aligned]] = {index: [] for index in by_errors.tolist() if totals[index]}
    spoken_by: dict[str, list[int]] = defaultdict(list)
    pairs: dict[str, Counter[tuple[str, str]]] = {kind: Counter() for kind in "SDI"}
    for row in rows:
        for index, aligned in enumerate(alignments(row.recognition)):
            if index in worst:
                worst[index].append(aligned)
            if row is rows[0] and aligned.utterance.speaker is not None:
                spoken_by[str(aligned.utterance.speaker)].append(index)
            for kind, said, heard in word_pairs(aligned):
                if kind != "C":
                    pairs[kind][said, heard] += 1
    speakers = [
        Speaker(name, len(own), words, (100 * errors[own].sum(axis=0) / words).tolist())
        for name, own in spoken_by.items()
        if (words := int(ranking.words[own].sum()))
    ]
    return ErrorAnalysis(
        systems=[row.recognition for row in rows],
        speakers=sorted(speakers, key=lambda speaker: -sum(speaker.error_rates))[:MAX_SPEAKERS],
        num_speakers=len(speakers),
        num_silent_speakers=len(spoken_by) - len(speakers),
        confusions={
            kind: [Confusion(*pair, times) for pair, times in counts.most_common(MAX_CONFUSIONS)]
            for kind, counts in pairs.items()
        },
        worst=list(worst.values()),
    )


def word_pairs(aligned: Aligned) -> list[tuple[str, str, str]]:
    """For each step of the alignment: its kind, the reference word and the recognised word, or "" for a gap."""
    return [
        (
            step.kind,
            "" if step.reference is None else aligned.reference[step.reference],
            "" if step.hypothesis is None else aligned.hypothesis[step.hypothesis],
        )
        for step in aligned.steps
    ]
