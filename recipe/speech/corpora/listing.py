"""What a reader finds in a user's folder, before any audio is opened."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path

from recipe.base.files import read_text
from recipe.speech.text import normalized

MAX_TRANSCRIPT_CHARACTERS = 10_000
_CONTROL_CHARACTER = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


@dataclass(frozen=True)
class Command:
    """A shell command that writes audio to its standard output. It runs in `folder`, relative to the corpus's."""

    line: str
    folder: str

    def __str__(self) -> str:
        return self.line


@dataclass(frozen=True)
class Entry:
    """One line of a corpus. `audio` is relative to the corpus folder, and `place` names the line in errors."""

    id: str
    audio: str | Command
    text: str
    speaker: str | None
    place: str
    _: KW_ONLY
    start: float = 0.0
    end: float | None = None
    channel: int | None = None
    recording: str | None = None
    rough_end: float | None = None  # It counts only where the audio is clearly longer.


@dataclass
class Listing:
    """The entries of each split, the files that they come from, and everything that is wrong with them."""

    folder: Path
    run_commands: bool = False
    splits: dict[str, dict[str, Entry]] = field(default_factory=dict)
    files: set[str] = field(default_factory=set)  # relative to the folder
    problems: list[str] = field(default_factory=list)
    _found: dict[tuple[str, ...], str] = field(default_factory=dict)

    def text(self, name: str) -> str:
        self.files.add(name)
        # Files that were joined with cat have byte-order marks in the middle too.
        return read_text(self.folder / name).replace("\ufeff", "")

    def lines(self, name: str) -> list[tuple[str, str]]:
        """Each line that is not blank, after its place for error messages."""
        lines = enumerate(self.text(name).split("\n"), start=1)
        return [(f"{name}, line {number}", line) for number, line in lines if line.strip()]

    @contextmanager
    def noting(self, place: str) -> Iterator[None]:
        """A ValueError becomes a problem of that line, and reading goes on."""
        try:
            yield
        except ValueError as error:
            self.problems.append(f"{place}: {error}")

    def find_audio(self, written: str, place: str, folders: Sequence[str] = ("",)) -> str:
        """The file's name in the first of the folders that has it. A missing one is a problem where it first occurs."""
        key = written, *folders
        if key not in self._found:
            names = (os.path.join(folder, name) for folder in folders for name in _spellings(written))
            found = next((name for name in names if os.path.isfile(os.path.join(self.folder, name))), None)
            if found is None:
                self.problems.append(f"{place}: there is no audio file {written[:200]!r}")
            self._found[key] = (found or written).removeprefix("./")
            self.files.add(self._found[key])
        return self._found[key]

    def add(self, split: str, entry: Entry) -> None:
        if not entry.text:
            self.problems.append(f"{entry.place}: the transcript is empty")
        elif len(entry.text) > MAX_TRANSCRIPT_CHARACTERS:
            self.problems.append(f"{entry.place}: the transcript has over {MAX_TRANSCRIPT_CHARACTERS} characters")
        elif _CONTROL_CHARACTER.search(f"{entry.text}{entry.id}{entry.speaker}{entry.recording}"):
            self.problems.append(f"{entry.place}: the transcript, id or speaker has a control character")
        if entry.end is not None and entry.end <= entry.start:
            self.problems.append(f"{entry.place}: the end, {entry.end:g}, is not after the start, {entry.start:g}")
        first = self.splits.setdefault(split, {}).setdefault(entry.id, entry)
        if first is not entry:
            self.problems.append(f"{entry.place}: {entry.id[:200]!r} is already listed ({first.place})")


def folders_around(name: str) -> list[str]:
    """Kaldi, lhotse and NeMo name audio relative to where they were run: the list's folder, or one or two above."""
    return [os.path.normpath(os.path.join(os.path.dirname(name), *[os.pardir] * levels)) for levels in range(3)]


def _spellings(name: str) -> Iterator[str]:
    """Lists made on Windows have backslashes, and macOS decomposes the accents in file names."""
    yield name
    yield (forward := name.replace("\\", "/"))
    yield normalized(forward, "NFC")
    yield normalized(forward, "NFD")
