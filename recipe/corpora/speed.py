"""Speed perturbation. Only the manifest grows; audio is resampled when it is read."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from recipe.corpora.errors import CorpusError
from recipe.corpora.manifest import Utterance


def check_speeds(speeds: Sequence[float]) -> None:
    if not speeds or len(set(speeds)) < len(speeds) or not all(0.5 <= speed <= 2 for speed in speeds):
        raise CorpusError(f"speeds must be different numbers from 0.5 to 2, not {speeds!r}")


def perturb_speed(utterances: Iterable[Utterance], speeds: Sequence[float]) -> Iterator[Utterance]:
    """Each utterance at each speed. Copies are named as in Kaldi: sp0.9-ID."""
    check_speeds(speeds)
    for utterance in utterances:
        for speed in speeds:
            prefix = "" if speed == 1 else f"sp{float(speed)}-"
            yield replace(
                utterance,
                id=prefix + utterance.id,
                recording=utterance.recording and prefix + utterance.recording,
                speed=utterance.speed * speed,
                duration=utterance.duration / speed,
            )
