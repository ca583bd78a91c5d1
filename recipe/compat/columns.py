"""A dataset made of one reader for each data key. The audio and RASR datasets are built this way."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np

from recipe.base.errors import DataError
from recipe.returnn.data.dataset import ComputedLengths, Dataset, Draw, Stream
from recipe.returnn.data.vocabulary import Vocabulary

EpochFilter = Callable[[np.ndarray, int], np.ndarray]


@dataclass(frozen=True)
class Column:
    """One data key: its lengths and vocabulary, and the functions that read a sequence of it by index."""

    stream: Stream
    read: Callable[[int], np.ndarray]
    read_augmented: Callable[[int, Draw], np.ndarray] | None = None


class ColumnDataset(Dataset):
    """A dataset with a `Column` for each data key.

    Args:
        tags: The sequences' tags.
        columns: The columns by data key.
        files: What the columns read from. The dataset takes it over, and closes it.
        sort_lengths: The lengths that orderings go by, if not those of "data".
        epoch_filter: Takes the place of `Dataset.filter_epoch`.
    """

    def __init__(
        self,
        tags: Sequence[str],
        columns: Mapping[str, Column],
        files: ExitStack,
        *,
        sort_lengths: np.ndarray | None = None,
        epoch_filter: EpochFilter | None = None,
    ) -> None:
        self.tags, self.streams = tags, {key: column.stream for key, column in columns.items()}
        self._columns, self._files = columns, files.pop_all()
        self._sort_lengths, self._epoch_filter = sort_lengths, epoch_filter

    @property
    def sort_lengths(self) -> np.ndarray:
        return super().sort_lengths if self._sort_lengths is None else self._sort_lengths

    def filter_epoch(self, order: np.ndarray, epoch: int) -> np.ndarray:
        return (self._epoch_filter or super().filter_epoch)(order, epoch)

    def read(self, index: int, key: str) -> np.ndarray:
        return self._columns[key].read(index)

    def read_augmented(self, index: int, key: str, draw: Draw) -> np.ndarray:
        column = self._columns[key]
        return column.read(index) if column.read_augmented is None else column.read_augmented(index, draw)

    def close(self) -> None:
        self._files.close()


def text_column(tags: Sequence[str], texts: Sequence[str], vocabulary: Vocabulary | None) -> Column:
    """A column with the labels of each text, or with its UTF-8 bytes if there is no vocabulary."""

    def read(index: int) -> np.ndarray:
        if vocabulary is None:
            return np.frombuffer(texts[index].encode(errors="replace"), np.uint8)
        try:
            return np.array(vocabulary.encode(texts[index]), np.int32)
        except DataError as error:
            raise DataError(f"sequence {tags[index]!r}: {error}") from None

    return Column(Stream(ComputedLengths.measured(len(texts), lambda index: len(read(index))), vocabulary), read)
