"""The listing of a corpus: what the readers find in a user's folder, before any audio is opened."""

import os
import re
import sys
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import chain, repeat
from pathlib import Path
from typing import NamedTuple

from recipe.base.errors import DataError, first_few, raise_problems
from recipe.base.files import MAX_LINE_CHARACTERS, open_text_blocks, reading
from recipe.speech.text import is_tidy, normalized

MAX_LIST_BYTES = 2**32
MAX_LIST_LINES = 5_000_000
MAX_TRANSCRIPT_CHARACTERS = 10_000
MAX_REPEATS = 1000
AUDIO_NAME = re.compile(r"\.(wav|flac|ogg|opus|mp3|sph)\b", re.IGNORECASE)
_SHOWN_PLACES = 10
_CONTROL_CHARACTER = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


class Command(NamedTuple):
    """A shell command that writes audio to its standard output.

    It runs in `folder`, which is relative to the corpus folder. `files` are those of its words that name a file, and
    `other_files` those that it names in a part of a word, through a variable or by a pattern.
    """

    line: str
    folder: str
    files: tuple[str, ...]
    other_files: tuple[str, ...] = ()

    def __str__(self) -> str:
        return self.line


Audio = str | Command  # A file's name is relative to the corpus folder, or absolute.


class Entry(NamedTuple):
    """An utterance as the corpus lists it. Most fields are those of `Utterance`. `place` names its line in errors."""

    id: str
    audio: Audio
    text: str
    speaker: str | None
    place: str
    start: float = 0.0
    end: float | None = None
    channel: int | None = None
    recording: str | None = None
    rough_end: float | None = None  # A rounded length, which cuts the audio only if that is clearly longer.
    speed: float = 1.0


class Block(NamedTuple):
    """Rows of one list, by column, each of which is a whole audio file. Without `ids`, the files' names are the ids."""

    file: str
    line_numbers: Sequence[int]
    audio: Sequence[str]
    texts: Sequence[str]
    ids: Sequence[str] | None
    speakers: Sequence[str] | None


class BadRow(NamedTuple):
    """A row of a corpus that can't be used, and why."""

    place: str
    cause: str

    def __str__(self) -> str:
        return f"{self.place}: {self.cause}"


@dataclass
class Listing:
    """The entries of each split by id, the files that they come from, and everything that is wrong with them.

    `bad_rows` can be dropped on request. `errors` concern whole files, and always stop the import.
    """

    folder: Path
    run_commands: bool = False
    splits: dict[str, dict[str, Entry]] = field(default_factory=lambda: defaultdict(dict))
    files: set[str] = field(default_factory=set)  # The lists and the audio, relative to `folder`.
    bad_rows: list[BadRow] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    _files_by_folder: dict[str, set[str]] = field(default_factory=dict)

    def lines(self, name: str, max_line: int = MAX_LINE_CHARACTERS) -> Iterator[tuple[int, str]]:
        """Streams the number and the text of each line of a list that is not blank."""
        return chain.from_iterable(self._blocks_of_lines(name, max_line))

    def _blocks_of_lines(self, name: str, max_line: int) -> Iterator[Iterable[tuple[int, str]]]:
        self.files.add(name)
        path = os.path.join(self.folder, name)
        too_large = f"{name} is over the limit of {MAX_LIST_LINES:,} lines or {MAX_LIST_BYTES / 2**30:g} GiB"
        with reading(path):
            if os.path.getsize(path) > MAX_LIST_BYTES:
                raise DataError(too_large)
        count = unpacked = 0
        with open_text_blocks(path, max_line=max_line) as blocks:
            for lines in blocks:
                numbered: Iterable[tuple[int, str]] = enumerate(lines, start=count + 1)
                text = "".join(lines)
                count, unpacked = count + len(lines), unpacked + len(text)
                if count > MAX_LIST_LINES or unpacked > MAX_LIST_BYTES:
                    raise DataError(too_large)
                # Files that were joined with cat have byte-order marks in the middle too.
                if "\ufeff" in text or any(map(str.isspace, lines)):
                    unmarked = ((number, line.replace("\ufeff", "")) for number, line in numbered)
                    numbered = [(number, line) for number, line in unmarked if line.strip()]
                yield numbered

    def find_audio(self, written: str, folders: Sequence[str] = ("",)) -> str:
        """The name of the audio file in the first of the `folders` that has it. Raises ValueError if none does."""
        spellings = (written,) if _has_one_spelling(written) else _spellings(written)
        # Listing a folder once is much faster than asking for each file, above all on a network file system. But
        # only asking finds a file whose folder can't be listed, or whose file system ignores letter case.
        for ask in (False, True):
            for folder in folders:
                for spelling in spellings:
                    name = f"{folder}/{spelling}" if folder and spelling[:1] != "/" else spelling
                    parent, slash, file = name.rpartition("/")
                    if os.path.isfile(self.folder / name) if ask else file in self.files_in(parent or slash):
                        self.files.add(name := name.removeprefix("./"))
                        return name
        raise ValueError(f"there is no audio file {written[:200]!r}")

    def files_in(self, folder: str) -> set[str]:
        """The names of the files in a folder, which is listed only once. A folder that can't be listed has none."""
        if (files := self._files_by_folder.get(folder)) is None:
            files = self._files_by_folder[folder] = set()
            with suppress(OSError, ValueError), os.scandir(os.path.join(self.folder, folder)) as children:
                files.update([child.name for child in children if child.is_file()])
        return files

    def add(self, split: str, entry: Entry) -> None:
        """Adds an entry to a split. Raises ValueError if it can't be used."""
        if len(entry.text) > MAX_TRANSCRIPT_CHARACTERS:
            raise ValueError(f"the transcript has over {MAX_TRANSCRIPT_CHARACTERS} characters")
        texts = f"{entry.text}{entry.id}{entry.speaker}{entry.recording}"
        if not texts.isprintable() and _CONTROL_CHARACTER.search(texts):
            raise ValueError("the transcript, id or speaker has a control character")
        if entry.end is not None and entry.end <= entry.start:
            raise ValueError(f"the end, {entry.end:g}, is not after the start, {entry.start:g}")
        if (first := self.splits[split].setdefault(entry.id, entry)) is not entry:
            raise ValueError(f"{entry.id[:200]!r} is already listed ({first.place})")

    def add_clean_block(self, split: str, block: Block, folders: Sequence[str]) -> bool:
        """The fast path for large corpora: adds many rows at once, if none of them needs tidying or is bad.

        Otherwise it adds nothing and returns False, and the caller goes row by row, with the same result.
        """
        audio = self._find_all(block.audio, folders)
        if audio is None or max(map(len, block.texts)) > MAX_TRANSCRIPT_CHARACTERS:
            return False
        ids = block.ids or audio
        if not is_tidy(" ".join([*ids, *block.texts, *set(block.speakers or ())])):
            return False
        speakers = map(sys.intern, block.speakers) if block.speakers else repeat(None)
        places = [f"{block.file}, line {number}" for number in block.line_numbers]
        rows = zip(
            ids, audio, block.texts, speakers, places, *map(repeat, Entry._field_defaults.values()), strict=False
        )
        entries = dict(zip(ids, map(tuple.__new__, repeat(Entry), rows), strict=True))  # twice as fast as `Entry(...)`
        if len(entries) < len(ids) or not self.splits[split].keys().isdisjoint(entries.keys()):
            return False
        self.splits[split].update(entries)
        self.files.update(audio)
        return True

    def _find_all(self, written: Sequence[str], folders: Sequence[str]) -> Sequence[str] | None:
        """What `find_audio` gives for each name, if the first folder that has any of them has all. Otherwise None."""
        if not _has_one_spelling("".join(written)):
            return None
        for folder in folders:
            names = [name if name[:1] == "/" else f"{folder}/{name}" for name in written] if folder else written
            parents, _, files = zip(*map(str.rpartition, names, repeat("/")), strict=True)
            if "" in parents:  # "/a.wav" is in the root folder, and "a.wav" in the corpus folder.
                parents = tuple(parent or "/" * (name[:1] == "/") for parent, name in zip(parents, names, strict=True))
            listed = {parent: self.files_in(parent) for parent in set(parents)}
            found = list(map(set.__contains__, map(listed.__getitem__, parents), files))
            if any(found):
                return list(map(str.removeprefix, names, repeat("./"))) if all(found) else None
        return None

    def reject(self, place: str, cause: object) -> None:
        """Records a bad row."""
        self.bad_rows.append(BadRow(place, str(cause)))

    @contextmanager
    def row(self, place: str) -> Iterator[None]:
        """A ValueError in this block makes `place` a bad row, and reading goes on after the block."""
        try:
            yield
        except ValueError as error:
            self.reject(place, error)


def refuse_corpus(folder: Path, errors: Sequence[str], bad_rows: Iterable[BadRow]) -> None:
    """Raises one `DataError` for all that is wrong with a corpus, if anything is. Rows with one cause share a line."""
    places = defaultdict(list)
    for place, cause in bad_rows:
        places[cause].append(place)
    rows = [f"{first_few(shared, _SHOWN_PLACES, '; ')}: {cause}" for cause, shared in places.items()]
    advice = ". Mend these rows, or leave them out with asr.get_corpus(..., drop_bad_rows=True)" if not errors else ""
    raise_problems(f"The corpus in {folder} cannot be used{advice}", [*errors, *rows])


def unused_id(name: str, used: Container[str]) -> str:
    """`name`, or else the first of `name~2`, `name~3` and so on that is not in use. Raises ValueError."""
    if name not in used:
        return name
    for count in range(2, MAX_REPEATS + 1):
        if (numbered := f"{name}~{count}") not in used:
            return numbered
    raise ValueError(f"{name[:200]!r} is listed over {MAX_REPEATS} times")


def folders_around(name: str) -> list[str]:
    """Where a list's audio may be. Kaldi, lhotse and NeMo are run in the list's folder, or one or two above it."""
    return [os.path.normpath(os.path.join(os.path.dirname(name), *[os.pardir] * levels)) for levels in range(3)]


def _has_one_spelling(name: str) -> bool:
    return name.isascii() and "\\" not in name and "~" not in name


def _spellings(name: str) -> Iterable[str]:
    """The names that a file may have: Windows writes backslashes, macOS decomposes accents, and ~ means home."""
    forward = name.replace("\\", "/")
    return dict.fromkeys([name, forward, normalized(forward), normalized(forward, "NFD"), os.path.expanduser(name)])
