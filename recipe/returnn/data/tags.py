"""Lists of sequence tags, held without a Python string for each."""

from array import array
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from recipe.returnn.data.files import DataError, FilePath, read_text
from recipe.returnn.data.literals import parse_literal


class Strings(Sequence[str]):
    """Strings that are made when they are asked for."""

    def __init__(self, size: int, make: Callable[[int], str]) -> None:
        self._size, self._make = size, make

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, index: Any) -> Any:
        numbers = range(self._size)[index]
        return [self._make(number) for number in numbers] if isinstance(numbers, range) else self._make(numbers)

    def __iter__(self) -> Any:
        return map(self._make, range(self._size))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and len(other) == self._size and all(map(str.__eq__, self, other))


class PackedStrings(Strings):
    """A growing list of strings in one buffer."""

    def __init__(self, strings: Iterable[str] = ()) -> None:
        content, ends = self._content, self._ends = bytearray(), array("q", [0])
        super().__init__(0, lambda index: content[ends[index] : ends[index + 1]].decode(errors="surrogatepass"))
        for string in strings:
            self.append(string)

    def append(self, string: str) -> None:
        self._content += string.encode(errors="surrogatepass")
        self._ends.append(len(self._content))
        self._size += 1


def selected(strings: Sequence[str], indices: np.ndarray) -> Strings:
    return Strings(len(indices), lambda index: strings[int(indices[index])])


class TagIndex:
    """Finds tags in a list, through their sorted hashes."""

    def __init__(self, tags: Sequence[str]) -> None:
        hashes = _hashes(tags)
        self._tags, self._order = tags, np.argsort(hashes, kind="stable")
        self._hashes = hashes[self._order]

    def find(self, tags: Sequence[str]) -> np.ndarray:
        """The first position of each of `tags`, or -1."""
        hashes = _hashes(tags)
        firsts, ends = np.searchsorted(self._hashes, hashes), np.searchsorted(self._hashes, hashes, side="right")
        return np.fromiter(map(self._first_equal, tags, firsts, ends), np.int64, len(tags))

    def _first_equal(self, tag: str, first: int, end: int) -> int:
        for place in range(first, end):
            if self._tags[position := int(self._order[place])] == tag:
                return position
        return -1

    def repeats(self) -> np.ndarray:
        """The positions of the tags that came before, ascending."""
        suspects = np.sort(self._order[1:][self._hashes[1:] == self._hashes[:-1]])
        return suspects[self.find(selected(self._tags, suspects)) != suspects]


def _hashes(tags: Sequence[str]) -> np.ndarray:
    return np.fromiter(map(hash, tags), np.int64, len(tags))


def read_tags(path: FilePath) -> Sequence[str]:
    """Sequence tags, one a line or as a Python list."""
    text = read_text(path)
    if not text.lstrip().startswith("["):
        return PackedStrings(tag for line in text.split("\n") if (tag := line.strip()))
    tags = parse_literal(text, path)
    if not isinstance(tags, list) or not all(isinstance(tag, str) for tag in tags):
        raise DataError(f"{path}: expected a list of sequence tags")
    return PackedStrings(tags)
