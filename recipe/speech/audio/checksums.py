"""Audio that a job writes has a checksum in its name, as in `7.sha256-DIGITS.wav`, so that damage gives an error.

WAV has no checksum of its own, and one beside each file would double the number of a corpus's files.
"""

import os
import re
from functools import lru_cache
from pathlib import Path

from recipe.base.errors import DataError
from recipe.base.files import FilePath, reading, sha256_of, writing

_DIGITS = 16
_CHECKSUM = re.compile(rf"\.sha256-([0-9a-f]{{{_DIGITS}}})(\.[^./]*)?$")
# A long recording is opened once for each of its segments, so the digests of files over this size are remembered.
_LARGE_FILE_BYTES = 2**22


def put_checksum_in_name(path: Path) -> tuple[Path, str]:
    """Renames the file, and returns its new path and its SHA-256."""
    digest = sha256_of(path)
    with writing(path):
        return path.replace(path.with_name(f"{path.stem}.sha256-{digest[:_DIGITS]}{path.suffix}")), digest


def verify_checksum_in_name(path: FilePath) -> None:
    """Raises a `DataError` if the file has a checksum in its name, and its content doesn't match."""
    if match := _CHECKSUM.search(os.fspath(path)):
        with reading(path):
            status = os.stat(path)
        is_large = status.st_size > _LARGE_FILE_BYTES
        digest = _remembered_sha256(os.path.abspath(path), status.st_ctime_ns) if is_large else sha256_of(path)
        if not digest.startswith(match[1]):
            raise DataError(f"{path} is damaged: its content doesn't match the checksum in its name")


@lru_cache(maxsize=2**14)
def _remembered_sha256(path: str, changed_at: int) -> str:
    return sha256_of(path)
