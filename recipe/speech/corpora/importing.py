"""From a corpus's listing to utterances, whose audio is checked and in a place of its own."""

import shutil
import subprocess
from pathlib import Path

from recipe.base.errors import DataError
from recipe.base.files import writing
from recipe.speech.audio.reading import MAX_OVERSHOOT_SECONDS, Header, check_segment, read_header
from recipe.speech.corpora.listing import Command, Entry, Listing
from recipe.speech.manifest import Utterance

MAX_UTTERANCE_SECONDS = 3600
FILES_PER_FOLDER = 1000


def import_utterances(listing: Listing, audio_folder: Path | None) -> dict[str, list[Utterance]]:
    """Those of each split. What is wrong goes into the listing's problems.

    The audio is copied into `audio_folder`, if there is one. A job's id stands for the content, so its output must
    outlast moving or editing the corpus. A link would not.
    """
    recordings: dict[str | Command, tuple[Path, Header] | None] = {}
    splits: dict[str, list[Utterance]] = {}
    for split, entries in listing.splits.items():
        splits[split] = []
        for index, entry in enumerate(entries.values()):
            try:
                if entry.audio not in recordings:
                    recordings[entry.audio] = None  # If it is unreadable, one message is enough.
                    stem = audio_folder and audio_folder / split / str(index // FILES_PER_FOLDER) / str(index)
                    recordings[entry.audio] = _fetch(listing.folder, entry.audio, stem)
                if recording := recordings[entry.audio]:
                    splits[split].append(_utterance(entry, *recording))
            except DataError as error:
                listing.problems.append(f"{entry.place}: {error}")
    return splits


def _fetch(folder: Path, audio: str | Command, stem: Path | None) -> tuple[Path, Header]:
    if isinstance(audio, Command):
        assert stem, "a command's audio needs a folder"
        _run(audio, folder, target := stem.with_suffix(".wav"))
        return target, read_header(target)
    header = read_header(source := folder / audio)
    if stem is None:
        return source, header
    with writing(target := Path(f"{stem}{source.suffix}")):
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target)
    return target, header


def _run(command: Command, folder: Path, target: Path) -> None:
    with writing(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("wb") as file:
            shell = ["bash", "-o", "pipefail", "-c", command.line]
            result = subprocess.run(
                shell, cwd=folder / command.folder, stdin=subprocess.DEVNULL, stdout=file, stderr=subprocess.PIPE
            )
    if result.returncode:
        said = " ".join(result.stderr.decode(errors="replace").split())[-200:]
        raise DataError(f"{command.line[:200]!r} ended with status {result.returncode} writing {target}: {said}")


def _utterance(entry: Entry, audio: Path, header: Header) -> Utterance:
    if not header.seconds:
        raise DataError(f"{entry.audio} has no samples")
    check_segment(str(entry.audio), header, entry.start, entry.end, entry.channel)
    end = None if entry.end is None or entry.end >= header.seconds else entry.end
    if entry.rough_end and entry.rough_end < header.seconds - MAX_OVERSHOOT_SECONDS:
        end = entry.rough_end
    duration = (end or header.seconds) - entry.start
    if duration > MAX_UTTERANCE_SECONDS:
        raise DataError(f"the utterance in {entry.audio} is longer than the limit of {MAX_UTTERANCE_SECONDS} s")
    return Utterance(
        entry.id,
        audio=audio,
        text=entry.text,
        duration=round(duration, 9) if entry.start else duration,
        speaker=entry.speaker,
        start=entry.start,
        end=end,
        channel=entry.channel,
        recording=entry.recording,
    )
