"""What OggZipDataset and LibriSpeechCorpus share: audio files with transcripts."""

import zlib
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from recipe.base.errors import DataError
from recipe.base.options import Natural, NonNegative
from recipe.compat.audio.curriculum import Curriculum, Stage, check_epochs
from recipe.compat.audio.features import AudioOptions, FeatureExtractor
from recipe.compat.columns import Column, ColumnDataset, text_column
from recipe.returnn.data.common_options import DatasetOptions
from recipe.returnn.data.dataset import ComputedLengths, Dataset, Draw, Stream
from recipe.returnn.data.tags import selected
from recipe.returnn.data.vocabulary import check_vocabulary, load_vocabulary

MAX_SAMPLES = 2**26

# From an utterance's index to the path of its audio file, and the file's content if it is in an archive.
AudioSource = Callable[[int], tuple[str, bytes | None]]


@dataclass(frozen=True, kw_only=True)
class Utterances:
    """The utterances of a corpus, as its files list them.

    Args:
        tags: The sequence tags.
        texts: The transcripts that the vocabulary encodes, after post-processing.
        original_texts: The transcripts for the data key "orth".
        sort_lengths: The lengths that orderings and `max_mean_len` go by.
        audio: Finds an utterance's audio.
        folders: Each utterance's subset of LibriSpeech, for the filter `subdirs`.
    """

    tags: Sequence[str]
    texts: Sequence[str]
    original_texts: Sequence[str]
    sort_lengths: np.ndarray
    audio: AudioSource
    folders: Sequence[str] = ()

    def select(self, indices: np.ndarray) -> "Utterances":
        return Utterances(
            tags=selected(self.tags, indices),
            texts=selected(self.texts, indices),
            original_texts=selected(self.original_texts, indices),
            sort_lengths=self.sort_lengths[indices],
            audio=lambda index: self.audio(int(indices[index])),
            folders=selected(self.folders, indices) if self.folders else (),
        )


@dataclass(frozen=True, kw_only=True)
class UtteranceOptions(DatasetOptions):
    """The options that both classes have."""

    audio: AudioOptions | None
    fixed_random_subset: NonNegative | None = None
    fixed_random_subset_seed: Natural = 42
    epoch_wise_filter: dict[Any, Stage] | None = None

    def __post_init__(self) -> None:
        check_epochs(self.epoch_wise_filter or {})
        if (vocabulary := self._vocabulary()) is not None:
            check_vocabulary(vocabulary, "targets")

    @abstractmethod
    def _vocabulary(self) -> Mapping[str, Any] | None: ...

    @abstractmethod
    def _list(self, files: ExitStack) -> Utterances:
        """Lists the corpus. Archives that it opens go onto `files`, to be closed with the dataset."""

    def _stages(self) -> Mapping[Any, Stage]:
        return self.epoch_wise_filter or {}

    def _open(self) -> Dataset:
        vocabulary = self._vocabulary()
        with ExitStack() as files:
            corpus = self._list(files)
            if share := self.fixed_random_subset:
                order = np.random.RandomState(self.fixed_random_subset_seed % 2**32).permutation(len(corpus.tags))
                corpus = corpus.select(order[: int(share * len(order) if share < 1 else share)])
            columns = {}
            if self.audio is not None:
                columns["data"] = _audio_column(corpus, FeatureExtractor(self.audio))
            if vocabulary is not None:
                columns["classes"] = text_column(corpus.tags, corpus.texts, load_vocabulary(vocabulary))
            columns["orth"] = text_column(corpus.tags, corpus.original_texts, None)
            curriculum = Curriculum(self._stages(), corpus.sort_lengths, corpus.folders)
            return ColumnDataset(
                corpus.tags, columns, files, sort_lengths=corpus.sort_lengths, epoch_filter=curriculum.positions
            )


def _audio_column(corpus: Utterances, extractor: FeatureExtractor) -> Column:
    from recipe.speech.audio import reading as audio  # Here, so that checking a config doesn't load libsndfile.

    def count_frames(path: str, content: bytes | None) -> int:
        header = audio.read_header(path, content=content)
        with _naming(path):
            if header.frames * header.channels > MAX_SAMPLES:
                raise DataError(f"has more than the limit of {MAX_SAMPLES} samples")
            return extractor.count_frames(header.frames, header.sample_rate)

    lengths = ComputedLengths.measured(len(corpus.tags), lambda index: count_frames(*corpus.audio(index)))

    def read(index: int, draw: Draw | None = None) -> np.ndarray:
        lengths[index]  # Measuring checks the header against the limit, once for each file.
        path, content = corpus.audio(index)
        samples, rate = audio.read_audio(path, content=content)
        seed = None if draw is None else [*draw, zlib.crc32(corpus.tags[index].encode(errors="replace"))]
        with _naming(path):
            mono = samples.mean(axis=1) if samples.shape[1] > 1 else samples[:, 0]
            return extractor.post_process(extractor.extract(mono, rate, seed=seed), corpus.tags[index])

    return Column(Stream(lengths), read, read_augmented=read)


@contextmanager
def _naming(path: str) -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise DataError(f"{path}: {error}") from None
