"""The results of a search so far, on disk. A search resumes from them, and its output is put together from them."""

import gzip
import json
import os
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
    """A line with the number of sequences, then `[index, key, entry]` as JSON for each. The last of an index counts.

    `key` is a checksum of all that the entry was computed from. Memory holds only the keys and the offsets.
    """

    def __init__(self, path: FilePath, sequences: int) -> None:
        self.path = Path(path)
        self.keys, self.offsets = np.full((2, sequences), _ABSENT)
        self._header, self._end = b"%d\n" % sequences, 0
        if self.path.exists():
            with reading(path), self.path.open("rb") as file:
                self._scan(file)

    def has(self, indices: np.ndarray, key: int) -> bool:
        return bool((self.keys[indices] == key).all())

    def add(self, indices: np.ndarray, key: int, entries: Iterable[str]) -> None:
        lines = [json.dumps([int(index), key, entry]) + "\n" for index, entry in zip(indices, entries, strict=True)]
        with self._appending() as file:
            for index, line in zip(indices, lines, strict=True):
                self.keys[index], self.offsets[index] = key, self._end
                self._end += file.write(line.encode())

    def create(self) -> None:
        """Makes sure of the file, so that a place that can't be written shows before any work is done."""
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

    def _scan(self, file: BinaryIO) -> None:
        """Stops at the first line that a kill or a crash has torn."""
        if file.readline() != self._header:
            return
        self._end = len(self._header)
        for line in file:
            try:
                index, key, _ = json.loads(line if line.endswith(b"\n") else b"")
                self.keys[index], self.offsets[index] = key, self._end
            except (ValueError, TypeError, IndexError):
                return
            self._end += len(line)


def journal_beside(output: FilePath) -> Path:
    """That of a search without shards."""
    return Path(output).with_name(f".{Path(output).name}.journal")


def share_done(journals: Iterable[FilePath]) -> float:
    """How much of the data the journals of one search hold, by their numbers of lines."""
    share = 0.0
    for journal in journals:
        with suppress(OSError, ValueError, ZeroDivisionError):  # It has not begun.
            share += _share_in(os.path.abspath(journal), os.path.getsize(journal))
    return min(1.0, share)


@lru_cache(maxsize=4096)
def _share_in(journal: str, size: int) -> float:
    """A display asks several times a second. With `size` in the cache's key, only a file that has grown is read."""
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
        own = Journal(journal, sequences).offsets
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
        atomic_path(path) as partial,
        partial.open("wb") as raw,
        gzip.GzipFile("", "wb", fileobj=raw, mtime=0) if os.fspath(path).endswith(".gz") else raw as output,
    ):
        output.write(opening)
        output.writelines(entries())
        output.write(closing)
