"""A bound on the files that a dataset keeps open."""

import threading
from collections.abc import Callable
from typing import Generic, Protocol, TypeVar

MAX_OPEN_FILES = 64


class _Closable(Protocol):
    def close(self) -> None: ...


F = TypeVar("F", bound=_Closable)


class FilePool(Generic[F]):
    """Opens files by number, and closes the least recently used. Hold `lock` while using one."""

    def __init__(self, open_file: Callable[[int], F]) -> None:
        self.lock = threading.Lock()
        self._open_file = open_file
        self._files: dict[int, F] = {}

    def __getitem__(self, number: int) -> F:
        file = self._files[number] = self._files.pop(number) if number in self._files else self._open_file(number)
        if len(self._files) > MAX_OPEN_FILES:
            self._files.pop(next(iter(self._files))).close()
        return file

    def close(self) -> None:
        with self.lock:
            while self._files:
                self._files.popitem()[1].close()
