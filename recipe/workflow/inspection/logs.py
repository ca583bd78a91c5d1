"""Printing a job's logs."""

import os
import re
import shutil
import tarfile
import time
import zlib
from pathlib import Path
from typing import IO, BinaryIO

from recipe.base.errors import BoulderError, DataError
from recipe.base.files import reading, reason
from recipe.workflow.inspection.states import ACTIVE, States

_LOG = re.compile(r"log\.\w+\.\d+(\.\d+)?")  # the last number is a node's, under the real Sisyphus
_SECONDS_BETWEEN_READS = 0.2
_SECONDS_BETWEEN_STATE_CHECKS = 5


def print_logs(folder: Path, out: BinaryIO, *, follow: bool = False) -> None:
    """Those of all tasks, the one written last at the end. `follow` goes on until the job no longer runs or waits."""
    printer = _Printer(out)
    printer.print_news(folder)
    next_check = 0.0
    while follow:
        if time.monotonic() >= next_check or (folder / "finished").exists():
            next_check = time.monotonic() + _SECONDS_BETWEEN_STATE_CHECKS
            follow = not folder.exists() or States().of(folder).name in ACTIVE
        time.sleep(_SECONDS_BETWEEN_READS)
        printer.print_news(folder)
    if printer.current is None and (folder / "finished.tar.gz").exists():
        printer.print_packed(folder / "finished.tar.gz")
    if printer.current is None:
        raise BoulderError(f"{os.path.relpath(folder)} has no log: none of its tasks has started")


class _Printer:
    def __init__(self, out: BinaryIO) -> None:
        self._out = out
        self._printed: dict[int, int] = {}  # bytes, by inode: another attempt may take over a log's name
        self.current: str | None = None

    def print_news(self, folder: Path) -> None:
        logs = []
        for log in folder.glob("log.*"):
            try:
                logs += [(log.stat(), log)] if _LOG.fullmatch(log.name) else []
            except FileNotFoundError:  # put aside just now
                continue
        for status, log in sorted(logs, key=lambda pair: (pair[0].st_mtime_ns, pair[1])):
            if status.st_size > (printed := self._printed.get(status.st_ino, 0)):
                with reading(log):
                    stream = log.open("rb")
                with stream:
                    stream.seek(printed)
                    self._copy(os.path.relpath(log), stream)
                    self._printed[status.st_ino] = stream.tell()

    def print_packed(self, archive: Path) -> None:
        """Sisyphus's cleanup packs the logs. Nothing is unpacked to disk."""
        try:
            with tarfile.open(archive) as packed:
                logs = [member for member in packed if _LOG.fullmatch(os.path.normpath(member.name))]
                for log in sorted(logs, key=lambda member: (member.mtime, member.name)):
                    if stream := packed.extractfile(log):
                        self._copy(f"{os.path.relpath(archive)}: {log.name}", stream)
        except (tarfile.TarError, EOFError, KeyError, zlib.error) as error:
            raise DataError(f"{archive}: can't be read: {reason(error)}") from None

    def _copy(self, name: str, stream: IO[bytes]) -> None:
        if name != self.current:
            self._out.write(os.fsencode(("" if self.current is None else "\n") + f"==> {name} <==\n"))
            self.current = name
        shutil.copyfileobj(stream, self._out)
        self._out.flush()
