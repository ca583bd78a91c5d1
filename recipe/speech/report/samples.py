"""Samples of synthesised speech, each beside the recording of the same sentence."""

from collections.abc import Sequence
from typing import NamedTuple

from recipe.base.files import FilePath
from recipe.speech.manifest import read_manifest
from recipe.speech.report.examples import Example, with_clip
from recipe.speech.report.ranking import Ranking, alignments

MAX_SYNTHESIZERS, MAX_SAMPLES = 3, 6


class Sample(NamedTuple):
    """One sentence. Each example shows what the best system on its audio heard."""

    synthesized: Example
    recorded: Example


def samples_of(rankings: Sequence[Ranking]) -> list[tuple[Ranking, list[Sample]]]:
    """Samples of the first split that has synthesised speech. They are spread evenly, whatever their errors."""
    synthesized = [(each, original) for each in rankings if (original := each.rows[0].recognition.original)]
    of_first_split = [pair for pair in synthesized if pair[0].split == synthesized[0][0].split]
    return [(each, _samples(each, original, rankings)) for each, original in of_first_split[:MAX_SYNTHESIZERS]]


def _samples(ranking: Ranking, original: FilePath, rankings: Sequence[Ranking]) -> list[Sample]:
    count = len(ranking.words)
    chosen = {(2 * index + 1) * count // (2 * MAX_SAMPLES) for index in range(MAX_SAMPLES)}
    recorded = next((each for each in rankings if each.rows[0].recognition.manifest == original), None)
    if recorded is None:
        recordings = [with_clip(each, {}) for index, each in enumerate(read_manifest(original)) if index in chosen]
    else:
        recordings = _examples(recorded, chosen)
    return [Sample(*pair) for pair in zip(_examples(ranking, chosen), recordings, strict=True)]


def _examples(ranking: Ranking, chosen: set[int]) -> list[Example]:
    best = ranking.rows[0].recognition
    return [with_clip(each.utterance, {best.system: each}) for i, each in enumerate(alignments(best)) if i in chosen]
