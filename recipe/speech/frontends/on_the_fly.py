"""The open `AudioDataset`."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from concurrent.futures import BrokenExecutor
from dataclasses import replace
from typing import Any

import numpy as np

from recipe.base.errors import DataError
from recipe.base.files import FilePath
from recipe.base.forking import ForkedPool, usable_cores
from recipe.returnn.data.dataset import ComputedLengths, Dataset, Draw, Stream, random_generator
from recipe.returnn.data.vocabulary import load_vocabulary
from recipe.speech.audio.augmentation import Augmenter
from recipe.speech.audio.augmentation_options import Augmentation
from recipe.speech.audio.reading import joined, read_utterance
from recipe.speech.frontends import Frontend
from recipe.speech.frontends.extraction import checked_features, naming
from recipe.speech.manifest import Utterance, read_manifest

_UTTERANCES_PER_CALL = 8


class OnTheFly(Dataset):
    """Computes an utterance's features each time that it is read. Batches are planned from upper bounds of lengths."""

    def __init__(
        self,
        manifest: FilePath,
        frontend: Frontend,
        vocab: Mapping[str, Any] | None = None,
        augmentation: Augmentation | None = None,
    ) -> None:
        self._utterances, self._frontend = list(read_manifest(manifest)), frontend
        self.tags = [utterance.id for utterance in self._utterances]
        self._augmenter = None if augmentation is None else Augmenter(augmentation, frontend.sample_rate)
        slowest = 1.0 if augmentation is None else min(augmentation.speed[0], 1.0)
        self.streams = {"data": Stream(frame_bounds(self._utterances, frontend, slowest))}
        if vocab is not None:
            self._vocabulary = load_vocabulary(vocab)
            lengths = ComputedLengths.measured(len(self), lambda index: len(self._labels(index)))
            self.streams["classes"] = Stream(lengths, self._vocabulary)
        self._pool = ForkedPool(self._features, cores) if (cores := usable_cores()) > 1 else None

    def read(self, index: int, key: str) -> np.ndarray:
        return self._features([index], None)[0] if key == "data" else self._labels(index)

    def read_augmented(self, index: int, key: str, draw: Draw) -> np.ndarray:
        return self.read_batch([index], [key], draw)[0][key]

    def read_batch(self, indices: Iterable[int], keys: Collection[str], draw: Draw) -> list[dict[str, np.ndarray]]:
        indices = list(indices)
        columns = {
            key: self._features_by_workers(indices, draw) if key == "data" else map(self._labels, indices)
            for key in keys
        }
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def close(self) -> None:
        if self._pool is not None:
            self._pool.close()

    def _features_by_workers(self, indices: list[int], draw: Draw) -> list[np.ndarray]:
        if self._pool is None:
            return self._features(indices, draw)
        starts = range(0, len(indices), _UTTERANCES_PER_CALL)
        try:
            calls = [self._pool.submit(indices[start : start + _UTTERANCES_PER_CALL], draw) for start in starts]
            return [features for call in calls for features in call.result()]
        except BrokenExecutor:
            raise DataError("a process that computes features was killed, perhaps for lack of memory") from None

    def _features(self, indices: Sequence[int], draw: Draw | None) -> list[np.ndarray]:
        return [self._features_of(self._utterances[index], draw) for index in indices]

    def _features_of(self, utterance: Utterance, draw: Draw | None) -> np.ndarray:
        rate, augment = self._frontend.sample_rate, self._augmenter
        with naming(utterance):
            if augment is None or draw is None:
                return checked_features(utterance, joined(read_utterance(utterance, rate)), self._frontend)
            random = random_generator(draw, utterance.id)
            samples = joined(read_utterance(replace(utterance, speed=utterance.speed * augment.speed(random)), rate))
            return checked_features(utterance, augment(samples, random), self._frontend)

    def _labels(self, index: int) -> np.ndarray:
        with naming(utterance := self._utterances[index]):
            return np.array(self._vocabulary.encode(utterance.text), np.int32)


def frame_bounds(utterances: Sequence[Utterance], frontend: Frontend, speed: float = 1.0) -> np.ndarray:
    """About the number of frames of each utterance at a `speed`, and no fewer. No audio is read.

    The front end is tried on noise as long as the shortest and the longest, so one that is too long shows at once.
    """
    if not utterances:
        return np.zeros(0, np.int64)
    seconds = np.array([utterance.duration for utterance in utterances]) / speed
    ends, frames = [int(seconds.argmin()), int(seconds.argmax())], []
    for index in ends:
        noise = np.random.default_rng(0).normal(0, 0.1, int(np.ceil(seconds[index] * frontend.sample_rate)))
        with naming(utterances[index]):
            frames.append(len(checked_features(utterances[index], noise.astype(np.float32), frontend)))
    # Rounding may have cost each of the two a frame.
    return np.ceil(np.interp(seconds, seconds[ends], frames)).astype(np.int64) + (frames[0] != frames[1])
