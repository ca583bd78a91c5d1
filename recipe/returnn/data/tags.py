"""Lists of sequence tags, held without a Python string for each."""

import operator
import re
from array import array
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from recipe.base.errors import DataError
from recipe.base.files import FilePath, read_text
from recipe.base.literals import is_pickle, parse_literal, read_literal, read_plain_pickle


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

    def __repr__(self) -> str:
        return f"<{self._size} strings: {', '.join(map(repr, self[:5]))}{', ...' * (self._size > 5)}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and len(other) == self._size and all(map(operator.eq, self, other))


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
    """A view of the strings at `indices`."""
    return Strings(len(indices), lambda index: strings[int(indices[index])])


class TagIndex:
    """Finds tags in a list, through their sorted hashes."""

    def __init__(self, tags: Sequence[str]) -> None:
        hashes = _hashes(tags)
        self._tags, self._order = tags, np.argsort(hashes, kind="stable")
        self._hashes = hashes[self._order]

    def find(self, tags: Sequence[str], *, last: bool = False) -> np.ndarray:
        """The first or the last position of each of `tags`, or -1."""
        hashes = _hashes(tags)
        starts, ends = np.searchsorted(self._hashes, hashes), np.searchsorted(self._hashes, hashes, side="right")

        def position(tag: str, start: int, end: int) -> int:
            for candidate in self._order[start:end][:: -1 if last else 1]:
                if self._tags[candidate] == tag:
                    return int(candidate)
            return -1

        return np.fromiter(map(position, tags, starts, ends), np.int64, len(tags))

    def repeats(self) -> np.ndarray:
        """The positions of the tags that repeat an earlier one, ascending."""
        suspects = np.sort(self._order[1:][self._hashes[1:] == self._hashes[:-1]])
        return suspects[self.find(selected(self._tags, suspects)) != suspects]


def _hashes(tags: Sequence[str]) -> np.ndarray:
    return np.fromiter(map(hash, tags), np.int64, len(tags))


def read_tags(path: FilePath) -> Sequence[str]:
    """Sequence tags: one a line, a Python list, or as .pkl a pickled list."""
    return _as_tags(_read_tag_file(path), path)


def read_tag_lists(files: FilePath | Mapping[str, FilePath], names: Sequence[str]) -> dict[str, Sequence[str]]:
    """A MetaDataset's `seq_list_file`: for each of its datasets `names`, what the sequences are called there.

    That is a file for each dataset, or one file that holds either a list for all or a pickled dict of lists.
    """
    if isinstance(files, Mapping):
        lists, place = {name: read_tags(files[name]) for name in names}, ", ".join(str(files[name]) for name in names)
    elif isinstance(stored := _read_tag_file(files), dict):
        lists, place = {name: _as_tags(stored.get(name), f"{files}, dataset {name!r}") for name in names}, str(files)
    else:
        return dict.fromkeys(names, _as_tags(stored, files))
    counts = {name: len(tags) for name, tags in lists.items()}
    if len(set(counts.values())) > 1:
        raise DataError(f"{place}: each dataset needs the same number of tags, but they have {counts}")
    return lists


def _read_tag_file(path: FilePath) -> object:
    if is_pickle(path):
        return read_plain_pickle(path)
    if (text := read_text(path)).lstrip().startswith("["):
        return parse_literal(text, path)
    return PackedStrings(tag for line in re.finditer(".+", text) if (tag := line[0].strip()))


def _as_tags(tags: object, place: FilePath) -> Sequence[str]:
    if isinstance(tags, PackedStrings):
        return tags
    if not isinstance(tags, list) or not all(isinstance(tag, str) for tag in tags):
        raise DataError(f"{place}: expected a list of sequence tags")
    return PackedStrings(tags)


def listed_positions(tags: Sequence[str], path: FilePath, *, other_names: Sequence[str] | None = None) -> np.ndarray:
    """The positions of the tags that a file names, by themselves or by their `other_names`."""
    index = TagIndex(read_tags(path))
    listed = index.find(tags) >= 0
    if other_names is not None:
        listed |= index.find(other_names) >= 0
    if len(tags) and not listed.any():
        raise DataError(f"{path}: names none of the sequences, like {tags[0]!r}")
    return np.flatnonzero(listed)


def read_lengths(path: FilePath, tags: Sequence[str]) -> np.ndarray:
    """The length of each of `tags`, from a file that holds a Python dict from tag to length."""
    lengths = read_literal(path)
    if not isinstance(lengths, dict):
        raise DataError(f"{path}: expected a dict from sequence tag to length")
    for tag in tags:
        if not isinstance(lengths.get(tag), int | float) or not 0 <= lengths[tag] < 2**53:
            raise DataError(f"{path}: has no length for the sequence {tag!r}")
    return np.fromiter(map(lengths.get, tags), float, len(tags))
