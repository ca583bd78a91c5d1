"""Paths and variables: the edges of the job graph."""

from __future__ import annotations

import enum
import gzip
import os
import pickle
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

from recipe.base.errors import BoulderError
from recipe.base.files import decode_text, reading, verify_checksum, write_bytes
from recipe.base.literals import parse_literal
from recipe.workflow.embedded import settings as gs
from recipe.workflow.embedded.delayed import DelayedBase
from recipe.workflow.embedded.hashing import COLLECTIONS, SCALARS, object_state, sis_hash_helper

if TYPE_CHECKING:
    from recipe.workflow.embedded.job import Job


class VariableNotSet(BoulderError):
    """A variable was read before its job wrote it."""


class NoBackup:
    """Stands for a missing `backup`, since None is a possible value."""


class AbstractPath(DelayedBase):
    """What `Path` and `Variable` share: a file, and the job that writes it, if any."""

    use_file_caching = False  # switched on in workers

    def __init__(
        self,
        path: str,
        creator: Job | None = None,
        cached: bool = False,
        hash_overwrite: str | tuple[Any, str] | None = None,
        tags: set[str] | None = None,
        available: Callable[[Any], bool] | None = None,
    ) -> None:
        if not isinstance(path, str):
            raise TypeError(f"a path must be given as a str, not as {type(path).__name__}")
        self.path = path
        self.creator = creator
        self.cached = cached
        self.hash_overwrite = hash_overwrite
        self.tags = tags or set()
        self._available = available

    @property
    def hash_overwrite(self) -> tuple[Any, str] | None:
        return self._hash_overwrite

    @hash_overwrite.setter
    def hash_overwrite(self, value: str | tuple[Any, str] | None) -> None:
        self._hash_overwrite = (None, value) if isinstance(value, str) else value

    def get_path(self) -> str:
        """The absolute file name."""
        folder = gs.BASE_DIR if self.creator is None else self.creator._sis_file(gs.JOB_OUTPUT)
        return os.path.join(folder, self.path)

    def get_cached_path(self) -> str:
        return gs.file_caching(self.get_path()) if self.cached and self.use_file_caching else self.get_path()

    def available(self) -> bool:
        if self._available:
            return self._available(self)
        return os.path.exists(self.get_path()) if self.creator is None else self.creator.path_available(self)

    def is_set(self) -> bool:
        return self.available()

    def _sis_hash(self) -> bytes:
        origin, path = self.hash_overwrite or (self.creator, self.path)
        if origin is not None and not isinstance(origin, str):
            origin = f"{origin.job_id()}/{gs.JOB_OUTPUT}"
        return b"(Path, %b)" % sis_hash_helper((origin, path))

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and (self.creator, self.path) == (other.creator, other.path)

    def __hash__(self) -> int:
        return hash((self.creator, self.path))

    def __lt__(self, other: AbstractPath) -> bool:
        return self.get_path() < other.get_path()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.get_path()}>"

    def copy(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self.copy()

    def __getstate__(self) -> dict[str, Any]:
        """Leaves out the creator, so that a pickled job does not drag the whole graph along."""
        return {**vars(self), "path": self.get_path(), "creator": None}


class Path(AbstractPath):
    """A file or folder that jobs read or write. Job ids count it by its spelling; see `input_path` for its content.

    Args:
        path: Absolute, or relative to the creator's output/, or without a creator to the setup folder.
        creator: The job that writes it.
        cached: Let workers read it through the setting `file_caching`.
        hash_overwrite: What job ids count in place of the spelling.
        tags: Labels for Sisyphus's console.
        available: Given the path, says whether it may be used yet. It must be picklable.
    """

    def get(self) -> str:
        return self.get_path()

    def copy_append(self, suffix: str) -> Self:
        longer = self.copy()
        longer.path += suffix
        if self.hash_overwrite:
            longer.hash_overwrite = (self.hash_overwrite[0], self.hash_overwrite[1] + suffix)
        return longer

    def join_right(self, other: str) -> Self:
        """The path of `other` within this folder."""
        return self.copy_append(f"/{other}")

    def estimate_text_size(self) -> int:
        """Roughly the bytes of text in the file, for choosing requirements. Gzip is taken to pack 3.5 bytes into 1."""
        with open(self.get_path(), "rb") as file:
            is_gzipped = file.read(2) == b"\x1f\x8b"
        return int(os.path.getsize(self.get_path()) * (3.5 if is_gzipped else 1))

    def __fspath__(self) -> str:
        return self.get_cached_path()

    def __str__(self) -> str:
        return self.get_cached_path()


class Variable(AbstractPath):
    """A value that a job stores in a file. Make one with `Job.output_var`. Arithmetic on it is delayed until `get()`.

    Args:
        path: The file, as for `Path`.
        creator: The job that sets it.
        pickle: Store it as a pickle. Otherwise it must be a Python literal.
        backup: What `get()` returns while the value is unset. Without one, that raises an error.
    """

    def __init__(self, path: str, creator: Job | None = None, pickle: bool = False, backup: Any = NoBackup) -> None:
        super().__init__(path, creator)
        self.pickle = pickle
        self.backup = backup

    def is_set(self) -> bool:
        return os.path.isfile(self.get_path())

    def get(self) -> Any:
        """Reads the value. Call this in a task or a callback, once the job that sets it has finished."""
        if not self.is_set():
            if self.backup is NoBackup:
                raise VariableNotSet(f"the variable {self.get_path()} is not set yet")
            return self.backup
        verify_checksum(path := self.get_path())
        with reading(path), open(path, "rb") as file:
            content = gzip.decompress(file.read()) if self.pickle else file.read()  # all of it, so gzip checks its CRC
        return pickle.loads(content) if self.pickle else parse_literal(decode_text(content, path), path, limited=False)

    def set(self, value: Any) -> None:
        """Writes `value`, atomically."""
        content = gzip.compress(pickle.dumps(value)) if self.pickle else f"{value!r}\n".encode()
        write_bytes(self.get_path(), content, shared=True, checksum=True)


_WITHOUT_PATHS = (*SCALARS, bytes, types.NoneType, enum.Enum, type, types.FunctionType)


def extract_paths(root: object) -> list[AbstractPath]:
    """Each path and variable that can be reached from `root`."""
    paths: dict[AbstractPath, None] = {}
    seen: dict[int, object] = {}  # holds the objects too, or their ids could be reused
    todo = [root]
    while todo:
        value = todo.pop()
        if isinstance(value, _WITHOUT_PATHS) or id(value) in seen:
            continue
        seen[id(value)] = value
        if isinstance(value, AbstractPath):
            paths[value] = None
        elif isinstance(value, COLLECTIONS):
            todo.extend(value)
        elif isinstance(value, dict):
            todo.extend(item for key, item in value.items() if not (isinstance(key, str) and key.startswith("_sis_")))
        else:
            todo.append(object_state(value))
    return list(reversed(paths))
