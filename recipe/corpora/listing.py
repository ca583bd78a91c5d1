"""What a reader finds in a user's folder, before any audio is opened."""

import os
import unicodedata
from dataclasses import dataclass, field
from pathlib import Path

from recipe.returnn.data.files import read_text

MAX_TRANSCRIPT_CHARACTERS = 10_000


@dataclass(frozen=True)
class Entry:
    """One line of a corpus. `audio` is relative to the corpus folder, and `place` names the line in errors."""

    id: str
    audio: str
    text: str
    speaker: str | None
    place: str


@dataclass
class Listing:
    """The entries of each split, the files that list them, and everything that is wrong with them."""

    folder: Path
    splits: dict[str, dict[str, Entry]] = field(default_factory=dict)
    text_files: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    @property
    def files(self) -> list[str]:
        """Every file that the corpus is made of, relative to its folder."""
        audio = {entry.audio for entries in self.splits.values() for entry in entries.values()}
        return sorted(audio.union(self.text_files))

    def add(self, split: str, entry: Entry) -> None:
        if not entry.text:
            self.problems.append(f"{entry.place}: the transcript is empty")
        elif len(entry.text) > MAX_TRANSCRIPT_CHARACTERS:
            self.problems.append(f"{entry.place}: the transcript has over {MAX_TRANSCRIPT_CHARACTERS} characters")
        elif any(unicodedata.category(character) == "Cc" for character in set(entry.text + entry.id)):
            self.problems.append(f"{entry.place}: the transcript or id has a control character")
        if not os.path.isfile(os.path.join(self.folder, entry.audio)):
            self.problems.append(f"{entry.place}: there is no audio file {entry.audio[:200]!r}")
        first = self.splits.setdefault(split, {}).setdefault(entry.id, entry)
        if first is not entry:
            self.problems.append(f"{entry.place}: {entry.id[:200]!r} is already listed ({first.place})")


def numbered_lines(folder: Path, name: str) -> list[tuple[str, str]]:
    """Each line that is not blank, after its place for error messages."""
    # Files that were joined with cat have byte-order marks in the middle too.
    lines = read_text(folder / name).replace("\ufeff", "").split("\n")
    return [(f"{name}, line {number}", line) for number, line in enumerate(lines, start=1) if line.strip()]


def tidy(text: str) -> str:
    """Composed accents and single spaces. Letter case and punctuation stay."""
    return " ".join(unicodedata.normalize("NFC", text).split())
