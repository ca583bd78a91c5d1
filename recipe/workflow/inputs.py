"""Users' files as job inputs. Sisyphus hashes a path by its spelling; these count by their content."""

from __future__ import annotations

import hashlib
import json
import os
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress

from recipe.base.errors import BoulderError
from recipe.workflow import gs, tk

_CACHE_VERSION = 1
# A file this young could be written again without its modification time changing.
_SETTLED_AFTER_NS = 2 * 10**9


def input_path(path: str | os.PathLike[str], *, files: Iterable[str | os.PathLike[str]] | None = None) -> tk.Path:
    """A file or folder whose content decides the ids of the jobs that use it, wherever it lies.

    `files` narrows a folder to the files that matter. They count by content and by their names relative to `path`.
    """
    root = os.path.normpath(os.path.join(gs.BASE_DIR, os.path.expanduser(path)))
    digests = _FileDigests(root)
    try:
        if files is None and not os.path.isdir(root):
            digest = digests.of(root)
        else:
            found = _files_below(root) if files is None else (os.path.join(root, file) for file in files)
            listing = sorted({os.path.relpath(file, root): digests.of(file) for file in found}.items())
            digest = hashlib.sha256(json.dumps(listing).encode()).hexdigest()
    except OSError as error:
        raise BoulderError(f"cannot read the input {error.filename or root}: {error.strerror}") from None
    finally:
        digests.save()
    return tk.Path(root, hash_overwrite=f"sha256:{digest}")


def _files_below(folder: str, parents: tuple[str, ...] = ()) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real in parents:  # a link back to an enclosing folder
        return
    for entry in list(os.scandir(folder)):
        if entry.name != ".git":
            yield from _files_below(entry.path, (*parents, real)) if entry.is_dir() else [entry.path]


class _FileDigests:
    """The digests of one input's files, remembered in the work folder by size and modification time."""

    def __init__(self, root: str) -> None:
        name = f"{hashlib.sha256(os.fsencode(root)).hexdigest()[:32]}.v{_CACHE_VERSION}.json"
        self._cache = os.path.join(gs.BASE_DIR, gs.WORK_DIR, ".digests", name)
        self._known: dict[str, str] = {}
        self._changed = False
        with suppress(OSError, ValueError, TypeError), open(self._cache, encoding="utf-8") as stream:
            self._known = dict(json.load(stream))

    def of(self, file: str) -> str:
        status = os.stat(file)
        if not stat.S_ISREG(status.st_mode):
            raise BoulderError(f"the input {file} is not a regular file")
        key = f"{status.st_size} {status.st_mtime_ns} {file}"
        if key in self._known:
            return self._known[key]
        with open(file, "rb") as stream:
            digest = hashlib.file_digest(stream, "sha256").hexdigest()
        if time.time_ns() - status.st_mtime_ns > _SETTLED_AFTER_NS:
            self._known[key] = digest
            self._changed = True
        return digest

    def save(self) -> None:
        if not self._changed:
            return
        partial = f"{self._cache}.{os.getpid()}"
        with suppress(OSError):  # a read-only setup is only slower
            os.makedirs(os.path.dirname(partial), exist_ok=True)
            with open(partial, "w", encoding="utf-8") as stream:
                json.dump(self._known, stream)
            os.replace(partial, self._cache)
