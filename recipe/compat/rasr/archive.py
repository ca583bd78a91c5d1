"""RASR's cache files, which are archives of named entries, and bundles of them."""

import os
import struct
import zlib
from array import array
from collections.abc import Iterator, Sequence
from typing import BinaryIO

import numpy as np

from recipe.base.errors import DataError
from recipe.base.files import MAX_WHOLE_FILE_BYTES, read_text, reading, too_large
from recipe.returnn.data.dataset import FilePool
from recipe.returnn.data.tags import PackedStrings, TagIndex

MAX_NAME_BYTES = 4096
_MAGIC = b"SP_ARC1\0"
_ENTRY_START = 0xAA55AA55
_SIZES = struct.Struct("<III")  # unpacked, packed (0 if it is not) and an unused checksum
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


class Cache:
    """The entries of a cache file, or of all files in a .bundle, by number. `sizes` are their unpacked sizes."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._paths = _bundled(path) if path.endswith(".bundle") else [path]
        self.names, rows = PackedStrings(), array("q")
        for number, member in enumerate(self._paths):
            with reading(member), open(member, "rb") as file:
                for name, position, size in _Contents(file, member).entries():
                    if name and not name.endswith(".attribs"):
                        self.names.append(name)
                        rows.extend([number, position, size])
        self._members, self._positions, self.sizes = np.array(rows, np.int64).reshape(-1, 3).T
        self._files: FilePool[BinaryIO] = FilePool(lambda number: open(self._paths[number], "rb", 0))  # noqa: SIM115

    def find(self, tags: Sequence[str]) -> np.ndarray:
        """The entry of each tag. If a tag has several entries, the last one counts."""
        entries = TagIndex(self.names).find(tags, last=True)
        if len(missing := np.flatnonzero(entries < 0)):
            example = f" It has ones like {self.names[0]!r}." if self.names else ""
            raise DataError(
                f"{self.path}: lacks {len(missing)} of the {len(tags)} sequences,"
                f" such as {tags[missing[0]]!r}.{example}"
            )
        return entries

    def place(self, entry: int) -> str:
        return f"{self._paths[self._members[entry]]}, entry {self.names[entry]!r}"

    def read(self, entry: int) -> bytes:
        position = int(self._positions[entry])
        with self._files.lock, reading(self.place(entry)):
            descriptor = self._files[int(self._members[entry])].fileno()
            size, packed, _ = _SIZES.unpack(os.pread(descriptor, _SIZES.size, position).ljust(_SIZES.size, b"\0"))
            if size != self.sizes[entry] or packed > 2 * size + 1024:
                raise DataError(f"{self.place(entry)}: is damaged: its size is not the one in the table of contents")
            content = os.pread(descriptor, packed or size, position + _SIZES.size)
            if packed:
                unpacker = zlib.decompressobj(_GZIP_OR_ZLIB)
                content = unpacker.decompress(content, size + 1)
        if len(content) != size or (packed and not unpacker.eof):
            raise DataError(f"{self.place(entry)}: is cut off or damaged")
        return content

    def close(self) -> None:
        self._files.close()


def _bundled(path: str) -> list[str]:
    """The caches in a bundle. They lie relative to it (as in RETURNN), or else to the working folder (RASR)."""
    names = dict.fromkeys(name for line in read_text(path).split("\n") if (name := line.strip()))
    if not names:
        raise DataError(f"{path}: lists no cache file")
    beside = [os.path.join(os.path.dirname(path), name) for name in names]
    return [
        name if os.path.exists(name) and not os.path.exists(own) else own
        for name, own in zip(names, beside, strict=True)
    ]


class _Contents:
    """A cache's table of contents. Every count and position is checked against the file's size before use."""

    def __init__(self, file: BinaryIO, path: str) -> None:
        self._file, self._path, self._end = file, path, os.fstat(file.fileno()).st_size

    def entries(self) -> Iterator[tuple[str, int, int]]:
        """The name, position and unpacked size of each entry."""
        if self._file.read(len(_MAGIC)) != _MAGIC:
            raise DataError(f"{self._path}: is not a RASR cache. The name of a list of caches must end in .bundle.")
        (has_table,) = self._unpack("<B")
        for name, position, size, packed in self._listed() if has_table else self._scanned():
            self._check(position + _SIZES.size + (packed or size) <= self._end)
            if size > MAX_WHOLE_FILE_BYTES:
                raise too_large(f"{self._path}, entry {name!r}")
            yield name, position, size

    def _listed(self) -> Iterator[tuple[str, int, int, int]]:
        self._file.seek(-8, os.SEEK_END)
        (start,) = self._unpack("<Q")
        self._check(len(_MAGIC) < start < self._end)
        self._file.seek(start)
        (count,) = self._unpack("<I")
        self._check(start + 20 * count < self._end)
        for _ in range(count):
            name, (position, size, packed) = self._name(), self._unpack("<QII")
            self._check(len(_MAGIC) < position < start)
            yield name, position, size, packed
        # What follows is the table of gaps and two positions. RETURNN's writer leaves out the count of gaps.
        rest = self._end - self._file.tell()
        self._check(rest == 16 or rest == 20 + 12 * self._unpack("<I")[0])

    def _scanned(self) -> Iterator[tuple[str, int, int, int]]:
        while self._file.tell() < self._end:
            self._check(self._unpack("<I") == (_ENTRY_START,))
            name, position = self._name(), self._file.tell()
            size, packed, _ = self._unpack(_SIZES.format)
            yield name, position, size, packed
            self._file.seek((packed or size) + 4, os.SEEK_CUR)

    def _name(self) -> str:
        (size,) = self._unpack("<I")
        self._check(size <= MAX_NAME_BYTES)
        return self._file.read(size).decode(errors="replace")

    def _unpack(self, layout: str) -> tuple[int, ...]:
        content = self._file.read(size := struct.calcsize(layout))
        self._check(len(content) == size)
        return struct.unpack(layout, content)

    def _check(self, holds: bool) -> None:
        if not holds:
            raise DataError(f"{self._path}: is cut off or damaged: its table of contents doesn't fit the file")
