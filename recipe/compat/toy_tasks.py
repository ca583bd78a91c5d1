"""The generated dataset on which RETURNN's demos and bug reports train."""

from dataclasses import dataclass

import numpy as np

from recipe.base.options import Count
from recipe.returnn.data.common_options import DatasetOptions
from recipe.returnn.data.dataset import Dataset, Draw, Stream

SYMBOLS = "123ABCXYZ"


@dataclass(frozen=True, kw_only=True)
class Task12AXOptions(DatasetOptions):
    """The options of Task12AXDataset."""

    num_seqs: Count

    def _open(self) -> Dataset:
        return Task12AXDataset(self.num_seqs, self.fixed_random_seed, self.random_seed_offset or 0)


class Task12AXDataset(Dataset):
    """The 1-2-AX task for working memory (O'Reilly and Frank, 2006), in sequences of 10 to 99 symbols.

    `data` has the symbols as one-hot vectors, and `classes` has the `responses`. Unless `fixed_seed` is given, each
    epoch of a training has other symbols. They follow RETURNN's distribution, but are not its random draws.
    """

    def __init__(self, size: int, fixed_seed: int | None, seed_offset: int) -> None:
        self._is_fixed, self._seed = fixed_seed is not None, (fixed_seed or 0, seed_offset)
        self._lengths = np.random.default_rng(self._seed).integers(10, 100, size)
        self.tags = [f"seq-{index}" for index in range(size)]
        self.streams = dict.fromkeys(("data", "classes"), Stream(self._lengths))

    def read(self, index: int, key: str) -> np.ndarray:
        return self._values(index, key, ())

    def read_augmented(self, index: int, key: str, draw: Draw) -> np.ndarray:
        return self._values(index, key, () if self._is_fixed else draw)

    def _values(self, index: int, key: str, draw: tuple[int, ...]) -> np.ndarray:
        text = _symbols(np.random.default_rng([*self._seed, index, *draw]), self._lengths[index])
        if key == "classes":
            return np.array(responses(text), np.int32)
        return np.eye(len(SYMBOLS), dtype=np.float32)[[SYMBOLS.index(symbol) for symbol in text]]

    def close(self) -> None:
        """It has no files."""


def responses(text: str) -> list[bool]:
    """For each symbol, whether it completes AX after a 1, or BY after a 2. The symbols 3, C and Z only distract."""
    digit = cue = ""
    result = []
    for symbol in text:
        result.append((digit, cue, symbol) in (("1", "A", "X"), ("2", "B", "Y")))
        digit = symbol if symbol in "12" else digit
        cue = symbol if symbol in "AB" else "" if symbol in "XY" else cue
    return result


def _symbols(rng: np.random.Generator, length: int) -> str:
    """Pairs that may be targets are made likely, since few would occur among uniform symbols."""
    text = ("", "1", "2")[rng.integers(3)]
    while len(text) < length:
        text += rng.choice(["", "1", "2"], p=[0.5, 0.25, 0.25]) + rng.choice(["", "AX", "BY"], p=[0.1, 0.45, 0.45])
        text += "".join(rng.choice(list(SYMBOLS), rng.geometric(0.5) - 1))
    return text[:length]
