"""A dataset put together from a way to read each data key."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from recipe.base.errors import DataError
from recipe.base.options import Rule
from recipe.returnn.data.dataset import ComputedLengths, Dataset, Draw, Stream
from recipe.returnn.data.vocabulary import Vocabulary

EpochFilter = Callable[[np.ndarray, int], np.ndarray]


@dataclass(frozen=True)
class Column:
    stream: Stream
    read: Callable[[int], np.ndarray]
    read_augmented: Callable[[int, Draw], np.ndarray] | None = None


class ColumnDataset(Dataset):
    """`files` holds what the columns read from, and is closed with the dataset."""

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
    """The labels of each text, or without a vocabulary its bytes."""

    def read(index: int) -> np.ndarray:
        if vocabulary is None:
            return np.frombuffer(texts[index].encode(errors="replace"), np.uint8)
        try:
            return np.array(vocabulary.encode(texts[index]), np.int32)
        except DataError as error:
            raise DataError(f"sequence {tags[index]!r}: {error}") from None

    return Column(Stream(ComputedLengths.measured(len(texts), lambda index: len(read(index))), vocabulary), read)


_CLEANERS: dict[str, Callable[[str], str]] = {
    "lowercase": str.lower,
    "collapse_whitespace": lambda text: " ".join(text.split()),
    "basic_cleaners": lambda text: " ".join(text.lower().split()),
}


def _steps(option: Any) -> list[Any]:
    return list(option) if isinstance(option, list | tuple) else [option] if option else []


PostProcess = Annotated[
    Any,
    Rule(
        f"a function, {', '.join(map(repr, _CLEANERS))}, or a list of these",
        lambda option: all(callable(step) or step in list(_CLEANERS) for step in _steps(option)),
    ),
]


def post_process(text: str, option: PostProcess) -> str:
    for step in _steps(option):
        text = (step if callable(step) else _CLEANERS[step])(text)
        if not isinstance(text, str):
            raise DataError(f"a function that processes transcripts must return a string, not {text!r:.60}")
    return text
