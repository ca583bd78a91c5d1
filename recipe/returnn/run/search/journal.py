"""The files of a search: the journal that it resumes from, and the output that is put together from journals."""

import gzip
import json
import os
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

import numpy as np

from recipe.base.errors import DataError
from recipe.base.files import FilePath, atomic_path, reading, writing

_ABSENT = -1


@dataclass(frozen=True)
class Shard:
    """Every `count`-th batch from number `index` on. Its results stay in `journal`, for `write_output` to join."""

    journal: FilePath
    index: int = 0
    count: int = 1


class Journal:
    """The results of a search so far, in a file that only grows. Memory holds just their keys and offsets.

    The first line has the number of sequences. Each further line is `[index, key, entry, crc32]` as JSON: `entry` is
    the sequence's line of the output, and `key` a checksum of all that it was computed from. The last line for an index
    counts. Reading stops at the first torn or damaged line, and a resumed search writes on from there.
    """

    def __init__(self, path: FilePath, sequences: int) -> None:
        self.path = Path(path)
        self.keys, self.offsets = np.full((2, sequences), _ABSENT)
        self._header, self._end, self.is_damaged = b"%d\n" % sequences, 0, False
        if self.path.exists():
            with reading(path), self.path.open("rb") as file:
                self._scan(file)
                self.is_damaged = self._end < os.path.getsize(path)

    def has(self, indices: np.ndarray, key: int) -> bool:
        return bool((self.keys[indices] == key).all())

    def add(self, indices: np.ndarray, key: int, entries: Iterable[str]) -> None:
        lines = [self._line(int(index), key, entry) for index, entry in zip(indices, entries, strict=True)]
        with self._appending() as file:
            for index, line in zip(indices, lines, strict=True):
                self.keys[index], self.offsets[index] = key, self._end
                self._end += file.write(line.encode())

    def create(self) -> None:
        """Creates the file, so that a folder that can't be written fails before any work is done."""
        with self._appending():
            pass

    @contextmanager
    def _appending(self) -> Iterator[BinaryIO]:
        with writing(self.path):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("ab") as file:
                file.truncate(self._end)
                self._end = self._end or file.write(self._header)
                yield file

    def _line(self, index: int, key: int, entry: str) -> str:
        return json.dumps([index, key, entry, self._checksum(index, key, entry)]) + "\n"

    def _checksum(self, index: int, key: int, entry: str) -> int:
        """It covers the header too, since a wrong number of sequences would cut the output short."""
        return zlib.crc32(self._header + json.dumps([index, key, entry]).encode())

    def _scan(self, file: BinaryIO) -> None:
        if file.readline() != self._header:
            return
        self._end = len(self._header)
        for line in file:
            try:
                index, key, entry, *checksum = json.loads(line if line.endswith(b"\n") else b"")
                if checksum not in ([], [self._checksum(index, key, entry)]):  # The first release wrote none.
                    return
                self.keys[index], self.offsets[index] = key, self._end
            except (ValueError, TypeError, IndexError, OverflowError):
                return
            self._end += len(line)


def output_line(tag: str, n_best: list[tuple[float, str]], *, file_format: str, n_best_lists: bool) -> str:
    """A sequence's line of the output: for "txt" the best text, and for "py" a dict entry from its tag."""
    best = n_best[0][1] if n_best else ""
    if file_format == "txt":
        # A line break among the labels would shift every later hypothesis to the wrong sequence.
        return " ".join(best.splitlines()) + "\n"
    return f"{tag!r}: {n_best if n_best_lists else best!r},\n"


def journal_beside(output: FilePath) -> Path:
    """The journal of a search without shards."""
    return Path(output).with_name(f".{Path(output).name}.journal")


def share_done(journals: Iterable[FilePath]) -> float:
    """How much of the data the journals of one search hold, by their numbers of lines."""
    share = 0.0
    for journal in journals:
        with suppress(OSError, ValueError, ZeroDivisionError):  # This shard has not begun.
            share += _share_in(os.path.abspath(journal), os.path.getsize(journal))
    return min(1.0, share)


@lru_cache(maxsize=4096)
def _share_in(journal: str, size: int) -> float:
    """`size` is only for the cache's key. A manager asks several times a second, so only a grown file is read again."""
    with open(journal, "rb") as file:
        sequences = int(file.readline())
        return sum(line.endswith(b"\n") for line in file) / sequences


def write_output(path: FilePath, file_format: str, journals: Sequence[FilePath]) -> None:
    """Joins the entries of the journals in corpus order, and for the format "py" puts braces around them."""
    with reading(journals[0]), open(journals[0], "rb") as file:
        header = file.readline().strip()
    if not header.isdigit():
        raise DataError(f"{journals[0]}: is not the journal of a search")
    sequences = int(header)
    sources, offsets = np.full((2, sequences), _ABSENT)
    for number, journal in enumerate(journals):
        found = Journal(journal, sequences)
        if found.is_damaged:
            other = f", or {journals[0]} is" if number else ""
            raise DataError(f"{journal}: is damaged{other}")
        own = found.offsets
        sources[own != _ABSENT], offsets[own != _ABSENT] = number, own[own != _ABSENT]
    if missing := np.count_nonzero(sources == _ABSENT):
        names = ", ".join(map(str, journals))
        raise DataError(f"{path}: {missing} of {sequences} sequences are in none of {names}")

    def entries() -> Iterator[bytes]:
        with ExitStack() as stack:
            files = {number: stack.enter_context(open(journals[number], "rb")) for number in np.unique(sources)}
            for number, offset in zip(sources, offsets, strict=True):
                files[number].seek(offset)
                yield json.loads(files[number].readline())[2].encode()

    opening, closing = (b"{\n", b"}\n") if file_format == "py" else (b"", b"")
    with (
        atomic_path(path, checksum=True) as partial,
        partial.open("wb") as raw,
        gzip.GzipFile("", "wb", fileobj=raw, mtime=0) if os.fspath(path).endswith(".gz") else raw as output,
    ):
        output.write(opening)
        output.writelines(entries())
        output.write(closing)
