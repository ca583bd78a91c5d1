"""The engine's interface to a dataset: tagged sequences with known lengths, whose values are read on request."""

import threading
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Generic, Protocol, Self, TypeVar

import numpy as np

from recipe.returnn.data.ordering import Ordering
from recipe.returnn.data.vocabulary import Vocabulary

MAX_OPEN_FILES = 64

# (random seed, epoch). Together with a sequence's tag, they seed its augmentation.
Draw = tuple[int, int]


def random_generator(draw: Draw, tag: str) -> np.random.Generator:
    """The random numbers for one sequence's augmentation. They have no state, so a resumed training gets the same."""
    return np.random.default_rng([*(part % 2**32 for part in draw), zlib.crc32(tag.encode(errors="replace"))])


@dataclass(frozen=True)
class ComputedLengths:
    """Stands in for an array of lengths that would take long to fill, or much memory."""

    size: int
    compute: Callable[[np.ndarray], np.ndarray]

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, indices: int | slice | np.ndarray) -> np.ndarray:
        wanted = np.arange(*indices.indices(self.size)) if isinstance(indices, slice) else np.asarray(indices)
        return self.compute(wanted.ravel()).reshape(wanted.shape)

    @classmethod
    def measured(cls, size: int, measure: Callable[[int], int]) -> Self:
        """Measures a sequence when its length is first asked for."""
        known = np.full(size, -1, np.int64)

        def compute(indices: np.ndarray) -> np.ndarray:
            for index in np.unique(indices[known[indices] < 0]):  # In corpus order, which is that on disk.
                known[index] = measure(int(index))
            return known[indices]

        return cls(size, compute)


@dataclass(frozen=True)
class Stream:
    """One data key: the length of each sequence, and the vocabulary where the dataset has one.

    `lengths[indices]` and `lengths[:]` are arrays.
    """

    lengths: np.ndarray | ComputedLengths
    vocabulary: Vocabulary | None = None

    def select(self, indices: np.ndarray) -> "Stream":
        if isinstance(self.lengths, np.ndarray):
            return Stream(self.lengths[indices], self.vocabulary)
        return Stream(ComputedLengths(len(indices), lambda wanted: self.lengths[indices[wanted]]), self.vocabulary)


class Dataset(ABC):
    """An open dataset: sequences in corpus order, read by index. It has no position and no current epoch.

    Several threads read from it at once. Users write the simpler `MapDataset` instead.

    Attributes:
        tags: Each sequence's name.
        streams: The lengths and the vocabulary of each data key.
        seq_ordering: The order that the dataset's files ask for, as RASR's configs can. It wins over the default.
    """

    tags: Sequence[str]
    streams: Mapping[str, Stream]
    seq_ordering: str | None = None

    def __len__(self) -> int:
        return len(self.tags)

    @property
    def sort_lengths(self) -> np.ndarray:
        """The lengths that orderings go by."""
        return self.streams["data" if "data" in self.streams else min(self.streams)].lengths[:]

    def epoch_order(self, ordering: Ordering, *, epoch: int, seed: int = 0) -> np.ndarray:
        """The indices of an epoch's sequences, in order. They depend on the arguments alone."""
        ordering = replace(ordering, seq_ordering=self.seq_ordering or ordering.seq_ordering)
        order = ordering.indices(self.sort_lengths, epoch=epoch, seed=seed)
        return order[self.filter_epoch(order, epoch)]

    def filter_epoch(self, order: np.ndarray, epoch: int) -> np.ndarray:
        """The positions in `order` that the epoch keeps, in their new order."""
        return np.arange(len(order))

    @abstractmethod
    def read(self, index: int, key: str) -> np.ndarray:
        """The values of one sequence, time first."""

    def read_augmented(self, index: int, key: str, draw: Draw) -> np.ndarray:
        """Like `read`, with the random changes that the options ask for. They may change the length."""
        return self.read(index, key)

    def read_batch(self, indices: Iterable[int], keys: Collection[str], draw: Draw) -> list[dict[str, np.ndarray]]:
        """`read_augmented` for some keys of each sequence. A dataset with workers reads the sequences in parallel."""
        # Sequence by sequence, since a dataset may get all keys of a sequence from one read.
        return [{key: self.read_augmented(index, key, draw) for key in keys} for index in indices]

    @abstractmethod
    def close(self) -> None:
        """Closes the dataset's files."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class _Closable(Protocol):
    def close(self) -> None: ...


F = TypeVar("F", bound=_Closable)


class FilePool(Generic[F]):
    """Opens files by number, and beyond a limit closes the least recently used. Hold `lock` while using one."""

    def __init__(self, open_file: Callable[[int], F]) -> None:
        self.lock = threading.Lock()
        self._open_file = open_file
        self._files: dict[int, F] = {}

    def __getitem__(self, number: int) -> F:
        file = self._files[number] = self._files.pop(number) if number in self._files else self._open_file(number)
        if len(self._files) > MAX_OPEN_FILES:
            self._files.pop(next(iter(self._files))).close()
        return file

    def close(self) -> None:
        with self.lock:
            while self._files:
                self._files.popitem()[1].close()
