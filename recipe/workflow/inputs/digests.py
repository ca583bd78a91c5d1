"""SHA-256 digests of files, cached in the work folder."""

import hashlib
import os
import stat
import struct
import time
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from recipe.base.errors import DataError
from recipe.base.files import write_bytes
from recipe.workflow import gs

_CACHE_VERSION = 3
_STAMP = struct.Struct("<4Q")  # inode, size, modification time and status change time
_WRAP = 2**64
_ENTRY = struct.Struct("32s32s")  # a stamp and a digest
_UNKNOWN = (b"", b"")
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
    digests, pack = [], _STAMP.pack
    learnt = False
    path = prefix
    try:
        for name in names:
            path = name if name[:1] == "/" else prefix + name
            status = os.stat(path)
            stamp = pack(status.st_ino, status.st_size, status.st_mtime_ns % _WRAP, status.st_ctime_ns % _WRAP)
            known_stamp, digest = known.get(name, _UNKNOWN)
            if stamp != known_stamp:
                settled = _is_settled(status)
                digest = _read_digest(path, status)
                if settled:
                    known[name], learnt = (stamp, digest), True
            digests.append(digest.hex())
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


def _read_digest(path: str, status: os.stat_result) -> bytes:
    if not stat.S_ISREG(status.st_mode):
        raise DataError(f"the input {path} is not a regular file")
    with open(path, "rb") as stream:
        return hashlib.file_digest(stream, "sha256").digest()


# A cache file is a CRC-32, the number of entries, the entries, and their names with zero bytes between them.


def _cache_file(folder: str) -> Path:
    name = hashlib.sha256(os.fsencode(folder)).hexdigest()[:32]
    return Path(gs.BASE_DIR, gs.WORK_DIR, ".digests", f"{name}.v{_CACHE_VERSION}")


def _load(cache: Path) -> dict[str, tuple[bytes, bytes]]:
    with suppress(OSError), cache.open("rb", buffering=0) as stream:
        checksum, content = stream.read(4), memoryview(stream.readall())
        if content and checksum == zlib.crc32(content).to_bytes(4):
            end = 4 + int.from_bytes(content[:4]) * _ENTRY.size
            names = os.fsdecode(bytes(content[end:])).split("\0")
            return dict(zip(names, _ENTRY.iter_unpack(content[4:end]), strict=True))
    return {}


def _save(cache: Path, known: dict[str, tuple[bytes, bytes]]) -> None:
    content = b"".join([len(known).to_bytes(4), *map(b"".join, known.values()), os.fsencode("\0".join(known))])
    with suppress(DataError):  # A read-only setup is only slower.
        write_bytes(cache, zlib.crc32(content).to_bytes(4) + content, shared=True)
