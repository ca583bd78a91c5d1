"""Reading users' text files, and writing files so that they are whole or absent."""

import bz2
import codecs
import gzip
import hashlib
import io
import lzma
import os
import re
import uuid
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any

from recipe.base.errors import DataError

FilePath = str | os.PathLike[str]

MAX_WHOLE_FILE_BYTES = 256 * 2**20
MAX_LINE_CHARACTERS = 2**20
_BLOCK_CHARACTERS = 2**14
_UNPACKERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_UNDECODED = re.compile("[\udc80-\udcff]")  # What "surrogateescape" makes of bytes that aren't UTF-8.


def reason(error: BaseException) -> str:
    """A library's exception as one line, without the file name, which the caller's message already has."""
    if isinstance(error, OSError) and error.errno and error.errno > 0:
        return os.strerror(error.errno)
    return " ".join(str(error).split())[:200] or type(error).__name__


@contextmanager
def reading(path: FilePath) -> Iterator[None]:
    """Turns a failure to read `path` into an error that names it."""
    try:
        yield
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise DataError(f"{path}: can't be read: {reason(error)}") from None


@contextmanager
def writing(path: FilePath) -> Iterator[None]:
    """Turns a failure to write `path`, such as a full disk, into an error that names it."""
    try:
        yield
    except OSError as error:
        raise DataError(f"{path}: can't be written: {reason(error)}") from None


def too_large(path: FilePath) -> DataError:
    return DataError(f"{path}: is larger than the limit of {MAX_WHOLE_FILE_BYTES // 2**20} MiB")


def not_utf8(path: FilePath, line: int) -> DataError:
    return DataError(f"{path}, line {line}: is not UTF-8 text. Save the file as UTF-8.")


def open_bytes(path: FilePath) -> io.BufferedReader | gzip.GzipFile:
    """Opens a file for reading, unpacked if it is a .gz, .bz2 or .xz. Its checksum is verified if it has one."""
    verify_checksum(path)
    with reading(path):
        return _UNPACKERS.get(os.path.splitext(path)[1], open)(path, "rb")


@contextmanager
def open_text(path: FilePath, *, max_line: int = MAX_LINE_CHARACTERS) -> Iterator[Iterator[str]]:
    """Opens a text file of any size, and gives its lines. Whatever ends a line in the file becomes "\\n".

    The file is UTF-8, or UTF-16 with a byte-order mark, and may be gzipped. Anything else is a `DataError` that names
    the file and the line.

    Args:
        path: The file.
        max_line: The most characters that a line may have.

    Example:
        with open_text("train.tsv") as lines:
            for number, line in enumerate(lines, 1):
                ...
    """
    with open_text_blocks(path, max_line=max_line) as blocks:
        yield chain.from_iterable(blocks)


@contextmanager
def open_text_blocks(path: FilePath, *, max_line: int = MAX_LINE_CHARACTERS) -> Iterator[Iterator[list[str]]]:
    """Like `open_text`, but gives the lines in lists, so that a reader of large files can check many at once."""
    with open_bytes(path) as raw:
        with reading(path):
            encoding = _encoding(raw.peek(2))
        with io.TextIOWrapper(raw, encoding, "surrogateescape") as file:
            yield _checked_blocks(file, path, max_line)


def _checked_blocks(file: io.TextIOBase, path: FilePath, max_line: int) -> Iterator[list[str]]:
    number = 0
    with reading(path):
        try:
            while text := file.read(_BLOCK_CHARACTERS) + file.readline(max_line + 1):
                lines = io.StringIO(text).readlines()
                if len(text) <= max_line and _is_text(text):
                    number += len(lines)
                    yield lines
                    continue
                for line in lines:  # one by one, so that the reader gets all that comes before a bad line
                    number += 1
                    if not _is_text(line):
                        raise not_utf8(path, number)
                    if len(line) > max_line:
                        raise DataError(f"{path}, line {number}: is longer than {max_line} characters")
                    yield [line]
        except UnicodeError:
            raise not_utf8(path, number + 1) from None


def _is_text(text: str) -> bool:
    return "\0" not in text and (text.isascii() or not _UNDECODED.search(text))


def read_bytes(path: FilePath) -> bytes:
    """The content of a file that is small enough to hold in memory, unpacked if its name ends in .gz."""
    with open_bytes(path) as file, reading(path):
        content = file.read(MAX_WHOLE_FILE_BYTES + 1)
    if len(content) > MAX_WHOLE_FILE_BYTES:
        raise too_large(path)
    return content


def read_text(path: FilePath) -> str:
    """All the text of a file that is small enough to hold in memory, decoded as by `open_text`."""
    return decode_text(read_bytes(path), path)


def decode_text(content: bytes, path: FilePath) -> str:
    """Like `read_text`, for bytes that have been read from `path` already."""
    try:
        text = content.decode(_encoding(content))
    except UnicodeDecodeError as error:
        raise not_utf8(path, content.count(b"\n", 0, error.start) + 1) from None
    if "\0" in text:
        raise not_utf8(path, text.count("\n", 0, text.index("\0")) + 1)
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _encoding(start: bytes) -> str:
    return "utf-16" if start.startswith(_UTF16_MARKS) else "utf-8-sig"


def _is_gzipped(path: FilePath) -> bool:
    return os.fspath(path).endswith(".gz")


def partial_path(path: FilePath) -> Path:
    """The name under which `atomic_path` writes `path`, and which a killed process may leave behind."""
    return Path(path).with_name(f".{Path(path).name}.partial")


@contextmanager
def atomic_path(path: FilePath, *, shared: bool = False, checksum: bool = False) -> Iterator[Path]:
    """A temporary name to write under. The file is synced and renamed to `path` when the block ends without an error.

    Args:
        path: The final name. Its folder is made if need be.
        shared: Several processes may write `path` at once, and the last to finish wins. Each then gets a temporary name
            of its own. Otherwise that name is fixed, so that the next attempt overwrites what a killed process left.
        checksum: Put a SHA-256 checksum beside the file, for formats that have none. See `verify_checksum`.
    """
    final = Path(path)
    partial = partial_path(f"{final}.{uuid.uuid4().hex}" if shared else final)
    try:
        with writing(final):
            final.parent.mkdir(parents=True, exist_ok=True)
            yield partial
            with partial.open("rb") as file:
                os.fsync(file.fileno())
            # In this order, a kill never leaves a file beside the checksum of its predecessor.
            Path(_checksum_path(final)).unlink(missing_ok=True)
            partial.replace(final)
            if checksum:
                _write_checksum(final, shared)
    finally:
        with suppress(OSError):
            partial.unlink()


def _write_checksum(path: Path, shared: bool) -> None:
    digest = sha256_of(path)
    write_text(_checksum_path(path), f"{digest}\n", shared=shared)
    if shared and sha256_of(path) != digest:  # Another process has replaced the file, and we its checksum.
        _write_checksum(path, shared)


def write_bytes(path: FilePath, content: bytes, *, shared: bool = False, checksum: bool = False) -> None:
    """Writes `content` as it is, through `atomic_path`."""
    with atomic_path(path, shared=shared, checksum=checksum) as partial:
        partial.write_bytes(content)


def write_text(path: FilePath, text: str, *, shared: bool = False, checksum: bool = False) -> None:
    """Writes UTF-8 through `atomic_path`, gzipped if the name ends in .gz."""
    content = gzip.compress(text.encode(), mtime=0) if _is_gzipped(path) else text.encode()
    write_bytes(path, content, shared=shared, checksum=checksum)


def verify_checksum(path: FilePath) -> None:
    """Raises a `DataError` if the file differs from the checksum in `.NAME.sha256`. A file without one passes."""
    # Resolving every folder on the way would be slow for a corpus of thousands of small files.
    stored = _checksum_path(os.path.realpath(path) if os.path.islink(path) else path)
    with reading(path):
        expected = _stored_checksum(stored)
        # A checksum that has changed meanwhile belonged to a file that a running job has just replaced.
        if expected is not None and expected != sha256_of(path).encode() and expected == _stored_checksum(stored):
            raise DataError(
                f"{path}: is damaged: it has changed since it was written. If you edited it on purpose, delete {stored}"
            )


def _stored_checksum(file: str) -> bytes | None:
    with suppress(FileNotFoundError):
        return Path(file).read_bytes().strip() if os.path.isfile(file) else None
    return None


def _checksum_path(path: FilePath) -> str:
    folder, name = os.path.split(path)
    return os.path.join(folder, f".{name}.sha256")


def sha256_of(path: FilePath) -> str:
    """The SHA-256 digest of a file's bytes, in hexadecimal."""
    with reading(path), open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
