"""The files of a zip archive, by number."""

import os
import struct
import threading
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from recipe.base.errors import DataError
from recipe.base.files import MAX_WHOLE_FILE_BYTES, reason, too_large
from recipe.returnn.data.tags import PackedStrings, TagIndex

_FIELDS = ("header_offset", "compress_size", "file_size", "CRC", "compress_type", "flag_bits")
# zipfile unpacks bzip2 and LZMA without a bound on the size.
_BOUNDED_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)


class ZipArchive:
    """Keeps the table of contents as arrays, in a tenth of the memory that zipfile takes for it."""

    def __init__(self, path: str) -> None:
        self.path, self._lock = path, threading.Lock()
        with _reading_zip(path):
            self._file = zipfile.ZipFile(path)
            members = self._file.filelist
            self.names = PackedStrings(member.orig_filename for member in members)
            self._table = np.fromiter(
                (getattr(member, field) for member in members for field in _FIELDS), np.int64
            ).reshape(-1, len(_FIELDS))
        self._file.filelist, self._file.NameToInfo = [], {}

    def find(self, names: Sequence[str]) -> np.ndarray:
        """The number of each member, or -1."""
        return TagIndex(self.names).find(names)

    def require(self, names: Sequence[str]) -> np.ndarray:
        """Like `find`, but a missing member is an error."""
        numbers = self.find(names)
        if len(missing := np.flatnonzero(numbers < 0)):
            raise DataError(f"{self.path}: lacks {len(missing)} of {len(names)} files, such as {names[missing[0]]!r}")
        return numbers

    def check_total_size(self, numbers: Sequence[int]) -> None:
        """Refuses members that together are too large to hold in memory."""
        if self._table[numbers, _FIELDS.index("file_size")].sum(dtype=float) > MAX_WHOLE_FILE_BYTES:
            raise too_large(f"the text in {self.path}")

    def place(self, number: int) -> str:
        """A member's path, for errors."""
        return os.path.join(self.path, self.names[number].lstrip("/"))

    def read(self, number: int) -> bytes:
        member = zipfile.ZipInfo(self.names[number])
        for field, value in zip(_FIELDS, self._table[number].tolist(), strict=True):
            setattr(member, field, value)
        if member.file_size > MAX_WHOLE_FILE_BYTES:
            raise too_large(self.place(number))
        if member.compress_type not in _BOUNDED_METHODS or member.flag_bits & 1:
            raise DataError(f"{self.place(number)}: must be stored or deflated, and without a password")
        with self._lock, _reading_zip(self.place(number)), self._file.open(member) as file:
            return file.read(member.file_size + 1)

    def close(self) -> None:
        self._file.close()


@contextmanager
def _reading_zip(place: str) -> Iterator[None]:
    try:
        yield
    except (
        zipfile.BadZipFile,
        zlib.error,
        struct.error,
        OSError,
        EOFError,
        ValueError,
        OverflowError,
        NotImplementedError,
    ) as error:
        raise DataError(f"{place}: can't be read from a zip archive: {reason(error)}") from None
