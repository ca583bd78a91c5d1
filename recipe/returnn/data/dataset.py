"""What every dataset is: tagged sequences whose lengths are known, and whose values are read on request."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from recipe.returnn.data.vocabulary import Vocabulary


@dataclass(frozen=True)
class Stream:
    """One data key: the length of each sequence, and the vocabulary where the dataset has one."""

    lengths: np.ndarray
    vocabulary: Vocabulary | None = None


class Dataset(ABC):
    """Sequences in corpus order. A dataset has no position and no epoch: ordering is done from outside."""

    tags: Sequence[str]
    streams: Mapping[str, Stream]

    def __len__(self) -> int:
        return len(self.tags)

    @property
    def sort_lengths(self) -> np.ndarray:
        """The lengths that orderings go by."""
        return self.streams["data" if "data" in self.streams else min(self.streams)].lengths

    @abstractmethod
    def read(self, index: int, key: str) -> np.ndarray:
        """The values of one sequence, time first."""

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
