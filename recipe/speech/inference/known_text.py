"""The word times of a known text, as people write it, in a recording of many pieces."""

from collections.abc import Iterable

import numpy as np

from recipe.base.errors import first_few
from recipe.speech.audio.reading import joined
from recipe.speech.inference.pauses import Piece
from recipe.speech.inference.runner import ModelRunner, SignalError
from recipe.speech.scoring.ctm import TimedWord
from recipe.speech.scoring.normalizer import Normalizer
from recipe.speech.text import tidy

# The Viterbi search keeps two bytes for each frame and label. This is about 15 minutes of fast speech in characters.
MAX_FRAMES_TIMES_CHARACTERS = 10**9
_WITHOUT_PUNCTUATION = Normalizer(case=False)


def align_text(runner: ModelRunner, pieces: Iterable[Piece], text: str) -> tuple[list[TimedWord], float]:
    """Each word of `text` as it is written, with its times, and the duration. Mere punctuation is left out."""
    spelled = [(word, _spoken(runner, word)) for word in tidy(text).split()]
    if unknown := list(dict.fromkeys(word for word, parts in spelled if parts is None)):
        raise SignalError(
            f"the model can't spell {first_few(list(map(repr, unknown)), 10)}. Write the text as it is spoken."
        )
    if not (words := [part for _, parts in spelled for part in parts or ()]):
        raise SignalError("the text has no words")
    samples, log_probs = _output_for(runner, pieces, len(text))
    if sum(len(runner.model.vocabulary.encode(word)) for word in words if not runner.has_lexicon) > len(log_probs):
        raise SignalError(f"it is too short for the {len(words)} words of the text")
    timed, result = iter(runner.align(samples, words, log_probs).words), []
    for word, parts in spelled:
        if own := [next(timed) for _ in parts or ()]:
            result.append(TimedWord(word, own[0].start, own[-1].end, min(each.confidence or 0 for each in own)))
    return result, round(len(samples) / runner.model.features.sample_rate, 3)


def _spoken(runner: ModelRunner, word: str) -> list[str] | None:
    """The model's words for it: as it stands, or else without its punctuation, and in either letter case."""
    for form in (word, _WITHOUT_PUNCTUATION.spelled(word)):
        for cased in (form, form.upper(), form.lower()):
            if all(map(runner.can_spell, cased.split())):
                return cased.split()
    return None


def _output_for(runner: ModelRunner, pieces: Iterable[Piece], characters: int) -> tuple[np.ndarray, np.ndarray]:
    """All samples, and the model's output for them. Each piece gets as many frames as its time holds."""
    blocks, parts, frames = [], [], 0
    for start, samples in pieces:
        end = round((start + len(samples) / runner.model.features.sample_rate) / runner.frame_seconds)
        if end * characters > MAX_FRAMES_TIMES_CHARACTERS:
            raise SignalError("it and its text are too long to align at once. Cut both into parts of 10 minutes.")
        blocks.append(samples)
        (log_probs,) = runner.log_probs([samples])
        if len(log_probs) and end > frames:
            parts.append(log_probs[np.arange(end - frames).clip(max=len(log_probs) - 1)])
            frames = end
    if not parts:
        raise SignalError("it is too short")
    return joined(blocks), np.concatenate(parts)
