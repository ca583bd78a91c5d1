"""Reading users' text files, and writing files so that they are whole or absent."""

import codecs
import gzip
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from recipe.base.errors import DataError

FilePath = str | os.PathLike[str]

MAX_WHOLE_FILE_BYTES = 256 * 2**20
UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


def reason(error: BaseException) -> str:
    """What a library's exception says, on one line and without the file name that we give ourselves."""
    if isinstance(error, OSError) and error.errno and error.errno > 0:
        return os.strerror(error.errno)
    return " ".join(str(error).split())[:200] or type(error).__name__


@contextmanager
def reading(path: FilePath) -> Iterator[None]:
    """Turns a failure to read `path` into an error that names it."""
    try:
        yield
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"{path}: can't be read: {reason(error)}") from None


def read_bytes(path: FilePath) -> bytes:
    """The content of a file that is small enough to hold in memory, unpacked if its name ends in .gz."""
    opener = gzip.open if os.fspath(path).endswith(".gz") else open
    with reading(path), opener(path, "rb") as file:
        content = file.read(MAX_WHOLE_FILE_BYTES + 1)
    if len(content) > MAX_WHOLE_FILE_BYTES:
        raise too_large(path)
    return content


def too_large(path: FilePath) -> DataError:
    return DataError(f"{path}: is larger than the limit of {MAX_WHOLE_FILE_BYTES // 2**20} MiB")


def read_text(path: FilePath) -> str:
    """The text of a UTF-8 or UTF-16 file, without a byte-order mark and with \\n for every kind of line end."""
    return decode_text(read_bytes(path), path)


def decode_text(content: bytes, path: FilePath) -> str:
    """Like `read_text`, for what has been read from `path` already."""
    try:
        text = content.decode("utf-16" if content.startswith(UTF16_MARKS) else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise not_utf8(path, content.count(b"\n", 0, error.start) + 1) from None
    if "\0" in text:
        raise not_utf8(path, text.count("\n", 0, text.index("\0")) + 1)
    return text.replace("\r\n", "\n").replace("\r", "\n")


def not_utf8(path: FilePath, line: int) -> DataError:
    return DataError(f"{path}, line {line}: is not UTF-8 text. Save the file as UTF-8.")


@contextmanager
def writing(path: FilePath) -> Iterator[None]:
    """Turns a failure to write `path`, such as a full disk, into an error that names it."""
    try:
        yield
    except OSError as error:
        raise DataError(f"{path}: can't be written: {reason(error)}") from None


@contextmanager
def atomic_path(path: FilePath) -> Iterator[Path]:
    """A name to write under. The file gets the name `path` once the block has ended without an error."""
    final = Path(path)
    # A fixed name, so that what a killed process left behind is overwritten by the next attempt.
    partial = final.with_name(f".{final.name}.partial")
    try:
        with writing(final):
            final.parent.mkdir(parents=True, exist_ok=True)
            yield partial
            with partial.open("rb") as file:
                os.fsync(file.fileno())
            partial.replace(final)
    finally:
        with suppress(OSError):
            partial.unlink()


def write_text(path: FilePath, text: str) -> None:
    """Writes UTF-8 atomically, packed if the name ends in .gz."""
    content = text.encode()
    with atomic_path(path) as partial:
        partial.write_bytes(gzip.compress(content, mtime=0) if os.fspath(path).endswith(".gz") else content)
