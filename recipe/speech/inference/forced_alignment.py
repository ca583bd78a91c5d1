"""Word times by forced alignment: the Viterbi path through a CTC output that spells the given words."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from recipe.returnn.data.vocabulary import Vocabulary
from recipe.speech.inference.pauses import widened
from recipe.speech.lexicons.spelling import searched_labels
from recipe.speech.scoring.ctm import TimedWord

END_LABEL = "</s>"
_LEAST_LOG_PROB = -1e4  # A floor, so that some path always has a finite score.

# The frames that a word has on a path, and the label of each.
Frames = tuple[list[int], list[int]]
Span = tuple[float, float]


@dataclass(frozen=True)
class ForcedAlignment:
    """Words with their times, and for plots the CTC output around each.

    `posteriors[i]` has (seconds, probability) points: the summed probability of the labels of `words[i]` by frame.
    """

    words: list[TimedWord]
    posteriors: list[list[tuple[float, float]]]


def best_path(log_probs: np.ndarray, labels: Sequence[int]) -> np.ndarray:
    """For each frame, the position in `labels` that it emits on the best path, or -1 for the blank (the last class).

    There must be a frame for each label, and one more between equal neighbours.
    """
    states = np.full(2 * len(labels) + 1, log_probs.shape[1] - 1)
    states[1::2] = labels
    skip_cost = np.where(states[2:] != states[:-2], 0, -np.inf)
    scores = np.full(len(states), -np.inf)
    scores[0] = 0
    arrivals = np.full((3, len(states)), -np.inf)  # by the number of states moved on
    moves = np.empty((len(log_probs), len(states)), np.int8)
    for frame, row in enumerate(log_probs):
        arrivals[0], arrivals[1, 1:], arrivals[2, 2:] = scores, scores[:-1], scores[:-2] + skip_cost
        moves[frame] = arrivals.argmax(axis=0)
        scores = arrivals.max(axis=0) + np.maximum(row[states], _LEAST_LOG_PROB)
    state = len(states) - 1 - int(scores[::-1][:2].argmax())
    path = np.empty(len(log_probs), int)
    for frame in reversed(range(len(log_probs))):
        path[frame] = state
        state -= int(moves[frame, state])
    return np.where(path % 2, path // 2, -1)


def align_words(
    words: Sequence[str],
    log_probs: np.ndarray,
    vocabulary: Vocabulary,
    *,
    frame_seconds: float,
    samples: np.ndarray,
    sample_rate: int,
    spellings: Mapping[str, Sequence[int]] | None = None,
) -> ForcedAlignment:
    """Aligns words to CTC's `log_probs` [frames, labels + blank], and widens each over its sound in `samples`.

    `spellings` has the labels of words that are not spelled as the vocabulary would.
    """
    labels, places = _spelled(words, vocabulary, spellings or {})
    # A model that was trained with an end label emits it after the speech, so here it counts as a blank.
    if (end := vocabulary.find(END_LABEL)) is not None:
        log_probs = log_probs.copy()
        log_probs[:, -1] = np.logaddexp(log_probs[:, -1], log_probs[:, end])
    # An attention or transducer search may give more labels than CTC has frames. Frames are then repeated.
    needed = len(labels) + np.count_nonzero(np.diff(labels) == 0)
    stretch = max(math.ceil(needed / len(log_probs)), 1)
    log_probs, frame_seconds = np.repeat(log_probs, stretch, axis=0), frame_seconds / stretch
    path = best_path(log_probs, labels)
    frames = [np.flatnonzero((path >= own.start) & (path < own.stop)) for own in places]
    found = [(own.tolist(), [labels[place] for place in path[own]]) for own in frames]
    return timed_words(words, found, log_probs, frame_seconds, ctc_spans(found, frame_seconds, samples, sample_rate))


def ctc_spans(found: Sequence[Frames], frame_seconds: float, samples: np.ndarray, sample_rate: int) -> list[Span]:
    """When each word starts and ends. CTC marks only a few of its frames, so it is widened over its sound."""
    spans = [((frames[0] + 0.5) * frame_seconds, (frames[-1] + 0.5) * frame_seconds) for frames, _ in found]
    return widened(spans, samples, sample_rate)


def timed_words(
    words: Sequence[str], found: Sequence[Frames], log_probs: np.ndarray, frame_seconds: float, spans: Sequence[Span]
) -> ForcedAlignment:
    """A word's confidence is the geometric mean of its labels' highest probabilities along the path."""
    timed, posteriors = [], []
    for word, (frames, labels), span in zip(words, found, spans, strict=True):
        starts = np.flatnonzero((np.diff(frames, prepend=-2) > 1) | (np.diff(labels, prepend=-1) != 0))
        confidence = math.exp(np.maximum.reduceat(log_probs[frames, labels], starts).mean())
        timed.append(TimedWord(word, *span, round(confidence, 3)))
        first = max(frames[0] - 1, 0)
        curve = np.exp(log_probs[first : frames[-1] + 2, sorted(set(labels))]).sum(axis=1)
        posteriors.append([((frame + 0.5) * frame_seconds, p) for frame, p in enumerate([0, *curve, 0], first - 1)])
    return ForcedAlignment(timed, posteriors)


def _spelled(
    words: Sequence[str], vocabulary: Vocabulary, spellings: Mapping[str, Sequence[int]]
) -> tuple[list[int], list[range]]:
    """The labels of the words, and the positions that each word has among them."""
    space = vocabulary.find(" ")
    labels: list[int] = []
    places = []
    for word in words:
        if labels and space is not None:
            labels.append(space)
        own = spellings.get(word) or searched_labels(word, vocabulary)
        places.append(range(len(labels), len(labels) + len(own)))
        labels += own
    return labels, places
