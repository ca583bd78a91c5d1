"""What the import jobs do: copy a corpus's audio, check it, and turn its entries into utterances.

A job's id stands for the content, so its output must outlast moving or editing the corpus. A link would not.
"""

import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path

from recipe.base.errors import DataError
from recipe.base.files import FilePath, reading, sha256_of, writing
from recipe.speech.audio.checksums import put_checksum_in_name
from recipe.speech.audio.reading import MAX_OVERSHOOT_SECONDS, Header, check_segment, read_header
from recipe.speech.corpora.folder import list_corpus, read_lists
from recipe.speech.corpora.listing import Audio, BadRow, Command, Entry, refuse_corpus
from recipe.speech.corpora.sources import Sources
from recipe.speech.corpora.splits import (
    DEV_FRACTION,
    audio_digest,
    audio_files,
    portable_splits,
    split_digest,
    split_off_dev,
)
from recipe.speech.manifest import Utterance

MAX_UTTERANCE_SECONDS = 3600
FILES_PER_FOLDER = 1000


def import_split(
    folder: FilePath,
    split: str,
    audio_folder: FilePath,
    *,
    digest: str,
    sources: Sources,
    run_commands: bool,
    drop_bad_rows: bool,
) -> tuple[list[Utterance], list[BadRow]]:
    """The utterances of one split, and the rows that were dropped for their audio. See `ImportSplitJob`."""
    hold_out_dev = split != "test" and "dev" not in sources
    listed = "train" if hold_out_dev else split
    listing = read_lists(folder, {listed: sources[listed]}, run_commands=run_commands, drop_bad_rows=drop_bad_rows)
    entries = portable_splits(listing, hold_out_dev=hold_out_dev)[split]
    importer = _Importer(listing.folder)

    def check_unchanged() -> None:
        # The copies count, and not the originals, so no edit can slip in between this check and the copying.
        named = audio_files(entry for entry in entries if isinstance(entry.audio, Command))
        digests = {name: sha256_of(listing.folder / name) for name in set(named)} | importer.digests
        if split_digest(entries, (audio_digest(entry.audio, digests) for entry in entries)) != digest:
            raise DataError(
                f"The {split} set in {folder} has changed since the config was loaded. Restart the manager."
            )

    shutil.rmtree(audio_folder, ignore_errors=True)  # An earlier attempt may have copied other audio.
    importer.copy_files(entries, Path(audio_folder))
    check_unchanged()
    if run_commands:
        importer.run_commands(entries, Path(audio_folder))
        check_unchanged()
    utterances = importer.utterances(entries)
    if not (drop_bad_rows and utterances):
        errors = [f"no row of the {split} set is usable"] if drop_bad_rows else []
        refuse_corpus(listing.folder, errors, importer.bad_rows)
    return utterances, importer.bad_rows


def import_corpus(
    folder: FilePath,
    audio_folder: FilePath | None,
    *,
    dev_fraction: float = DEV_FRACTION,
    sources: Sources | None = None,
    run_commands: bool = False,
) -> dict[str, list[Utterance]]:
    """The utterances of all splits. Without an `audio_folder`, the audio stays where it is. See `ImportCorpusJob`."""
    listing = list_corpus(folder, sources=sources, run_commands=run_commands)
    importer = _Importer(listing.folder)
    splits = {}
    for split, entries in listing.splits.items():
        if audio_folder is not None:
            importer.copy_files(entries.values(), Path(audio_folder, split))
            importer.run_commands(entries.values(), Path(audio_folder, split))
        splits[split] = importer.utterances(entries.values())
    refuse_corpus(listing.folder, [], importer.bad_rows)
    if "dev" not in splits:
        splits["train"], splits["dev"] = split_off_dev(splits["train"], dev_fraction)
    return splits


class _Importer:
    """Fetches and checks each recording once, however many segments it has."""

    def __init__(self, corpus_folder: Path) -> None:
        self.bad_rows: list[BadRow] = []
        self.digests: dict[str, str] = {}  # Of the copies, by the names of their originals.
        self._folder = corpus_folder
        self._copies: dict[Audio, Path] = {}
        self._headers: dict[Audio, Header] = {}
        self._failures: dict[Audio, str] = {}

    def copy_files(self, entries: Iterable[Entry], audio_folder: Path) -> None:
        for index, entry in enumerate(entries):
            if isinstance(name := entry.audio, str) and name not in self._copies:
                source = self._folder / name
                target = _new_file(audio_folder, index, source.suffix)
                with reading(source), source.open("rb") as original, writing(target), target.open("wb") as copy:
                    shutil.copyfileobj(original, copy)
                self._copies[name], self.digests[name] = put_checksum_in_name(target)

    def run_commands(self, entries: Iterable[Entry], audio_folder: Path) -> None:
        for index, entry in enumerate(entries):
            if isinstance(command := entry.audio, Command) and command not in self._copies:
                target = _new_file(audio_folder, index, ".wav")
                if failure := _run(command, self._folder, target):
                    self._failures[command] = failure
                self._copies[command], _ = put_checksum_in_name(target)

    def utterances(self, entries: Iterable[Entry]) -> list[Utterance]:
        """Those whose audio is usable. The others become bad rows."""
        utterances = []
        for entry in entries:
            path = self._copies.get(entry.audio) or self._folder / str(entry.audio)
            try:
                utterances.append(_utterance(entry, path, self._header(entry.audio, path)))
            except DataError as error:
                self.bad_rows.append(BadRow(entry.place, str(error)))
        return utterances

    def _header(self, audio: Audio, path: Path) -> Header:
        if audio not in self._headers and audio not in self._failures:
            try:
                self._headers[audio] = read_header(path)
            except DataError as error:
                self._failures[audio] = str(error).replace(str(path), str(audio))  # Users know the original's name.
        if audio in self._failures:
            raise DataError(self._failures[audio])
        return self._headers[audio]


def _new_file(audio_folder: Path, index: int, suffix: str) -> Path:
    path = audio_folder / str(index // FILES_PER_FOLDER) / f"{index}{suffix}"
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _run(command: Command, folder: Path, target: Path) -> str | None:
    """Writes the command's output to `target`. Returns why it failed, or None."""
    with writing(target), target.open("wb") as file:
        shell = ["bash", "-o", "pipefail", "-c", command.line]
        result = subprocess.run(
            shell, cwd=folder / command.folder, stdin=subprocess.DEVNULL, stdout=file, stderr=subprocess.PIPE
        )
    if not result.returncode:
        return None
    said = " ".join(result.stderr.decode(errors="replace").split())[-200:]
    return f"{command.line[:200]!r} ended with status {result.returncode} writing {target}: {said}"


def _utterance(entry: Entry, audio: Path, header: Header) -> Utterance:
    if not header.seconds:
        raise DataError(f"{entry.audio} has no samples")
    check_segment(str(entry.audio), header, entry.start, entry.end, entry.channel)
    end = None if entry.end is None or entry.end >= header.seconds else entry.end
    if entry.rough_end and entry.rough_end < header.seconds - MAX_OVERSHOOT_SECONDS:
        end = entry.rough_end
    duration = ((end or header.seconds) - entry.start) / entry.speed
    if duration > MAX_UTTERANCE_SECONDS:
        raise DataError(f"the utterance in {entry.audio} is longer than the limit of {MAX_UTTERANCE_SECONDS} s")
    return Utterance(
        entry.id,
        audio=audio,
        text=entry.text,
        duration=round(duration, 9) if entry.start else duration,
        speaker=entry.speaker,
        speed=entry.speed,
        start=entry.start,
        end=end,
        channel=entry.channel,
        recording=entry.recording,
    )
