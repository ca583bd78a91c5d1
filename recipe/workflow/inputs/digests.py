"""SHA-256 digests of files, cached in the work folder."""

import hashlib
import os
import stat
import time
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from recipe.base.errors import DataError
from recipe.base.files import write_bytes
from recipe.workflow import gs

_CACHE_VERSION = 2
# Timestamps can be as coarse as 2 s, so a file this young could be written again without their changing.
_SETTLED_AFTER_NS = 2 * 10**9


def file_digests(root: str | os.PathLike[str], names: Iterable[str]) -> list[str]:
    """The SHA-256 digest of each file's content, in hex. A file that hasn't changed since the last call isn't read.

    A digest is reused only while the file has the same inode, size, modification time and status change time. No
    program can set the last of these, so `cp -p`, `mv`, `rsync -t` and `touch -r` all make the file count as changed.

    Args:
        root: The folder that the names are relative to. Each such folder has a cache of its own.
        names: The files. A name may also be absolute.

    Raises:
        DataError: A file is missing, unreadable or not a regular file.
    """
    prefix = os.path.join(gs.BASE_DIR, root, "")
    cache = _cache_file(prefix)
    known = _load(cache)
    digests = []
    learnt = False
    path = prefix
    try:
        for name in names:
            path = name if name[:1] == "/" else prefix + name
            status = os.stat(path)
            stamp = f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} "
            entry = known.get(name, "")
            if not entry.startswith(stamp):
                settled = _is_settled(status)
                entry = stamp + _read_digest(path, status)
                if settled:
                    known[name], learnt = entry, True
            digests.append(entry[-64:])
    except OSError as error:
        raise unreadable(path, error) from None
    finally:
        if learnt and getattr(gs, "SAVE_DIGESTS", True):
            _save(cache, known)
    return digests


def unreadable(path: str, error: OSError) -> DataError:
    return DataError(f"cannot read the input {path}: {error.strerror}")


def _is_settled(status: os.stat_result) -> bool:
    now = time.time_ns()
    # FAT has no status change time, so the modification time counts too, unless it was set to the future.
    return now - status.st_ctime_ns > _SETTLED_AFTER_NS and abs(now - status.st_mtime_ns) > _SETTLED_AFTER_NS


def _read_digest(path: str, status: os.stat_result) -> str:
    if not stat.S_ISREG(status.st_mode):
        raise DataError(f"the input {path} is not a regular file")
    with open(path, "rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


# A cache file is a CRC-32, and then names and entries in turn, with zero bytes between them.


def _cache_file(folder: str) -> Path:
    name = hashlib.sha256(os.fsencode(folder)).hexdigest()[:32]
    return Path(gs.BASE_DIR, gs.WORK_DIR, ".digests", f"{name}.v{_CACHE_VERSION}")


def _load(cache: Path) -> dict[str, str]:
    with suppress(OSError), cache.open("rb", buffering=0) as stream:
        checksum, content = stream.read(4), stream.readall()
        if content and checksum == zlib.crc32(content).to_bytes(4):
            fields = iter(os.fsdecode(content).split("\0"))
            return dict(zip(fields, fields, strict=True))
    return {}


def _save(cache: Path, known: dict[str, str]) -> None:
    content = os.fsencode("\0".join(map("\0".join, known.items())))
    with suppress(DataError):  # A read-only setup is only slower.
        write_bytes(cache, zlib.crc32(content).to_bytes(4) + content, shared=True)
