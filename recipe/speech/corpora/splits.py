"""The splits of a corpus: holding out a dev set, and what a split's job id is made of."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from recipe.base.errors import DataError
from recipe.speech.corpora.formats.pipes import with_files_replaced
from recipe.speech.corpora.listing import Audio, Command, Entry, Listing
from recipe.speech.manifest import SPLITS, Utterance
from recipe.speech.text import tidy

DEV_FRACTION = 0.1
MAX_DEV_UTTERANCES = 2000
_LEAVES_THE_FOLDER = ("/", "../")

_Row = TypeVar("_Row", Entry, Utterance)


def portable_splits(listing: Listing, *, hold_out_dev: bool) -> dict[str, list[Entry]]:
    """The entries of each split of the listing, with ids that stay the same wherever the corpus lies."""
    splits = {split: _with_portable_ids(listing.folder, entries) for split, entries in listing.splits.items()}
    if hold_out_dev:
        splits["train"], splits["dev"] = split_off_dev(splits["train"], DEV_FRACTION)
    return {split: splits[split] for split in SPLITS if split in splits}


def _with_portable_ids(folder: Path, entries: Mapping[str, Entry]) -> list[Entry]:
    """Shortens the ids that are made of a path from outside the corpus folder, such as an absolute one.

    A file in the folder is named relative to it. Files elsewhere are named from their common parent, after a slash.
    """
    root = tidy(os.path.abspath(folder))
    paths = {
        name: os.path.normpath(name if name[0] == "/" else f"{root}/{name}")
        for name, entry in entries.items()
        if name.startswith(_LEAVES_THE_FOLDER) and (name == entry.audio or name.startswith(tidy(str(entry.audio))))
    }
    if not paths:
        return list(entries.values())
    homes = [tidy(os.path.join(home, "")) for home in (os.path.abspath(folder), os.path.realpath(folder))]
    ids = {name: path.removeprefix(homes[0]).removeprefix(homes[1]) for name, path in paths.items()}
    outside = {path.rpartition("/")[0] or "/" for path in ids.values() if path.startswith("/")}
    parent = os.path.commonpath(list(outside)).rstrip("/") if outside else ""
    renamed: dict[str, Entry] = {}
    for name, entry in entries.items():
        portable = ids[name].removeprefix(parent) if name in ids else name
        if portable in renamed:  # One file is listed under two spellings of its path.
            portable = f"{portable}~{len(renamed)}"
        renamed[portable] = Entry(portable, *entry[1:])
    return list(renamed.values())


def split_off_dev(rows: Sequence[_Row], fraction: float) -> tuple[list[_Row], list[_Row]]:
    """Divides training utterances into train and dev, which share no speaker unless there is only one.

    The choice depends on the ids and speakers, and not on the order of the rows.
    """
    if len(rows) < 2:
        raise DataError("a dev set cannot be split from one training utterance")
    by_speaker = len({row.speaker for row in rows}) > 1
    groups = [f"speaker {row.speaker}" if by_speaker and row.speaker else f"utterance {row.id}" for row in rows]
    sizes = Counter(groups)
    shuffled = sorted(sizes, key=lambda group: hashlib.sha256(group.encode()).digest())
    room = min(round(fraction * len(rows)), MAX_DEV_UTTERANCES, len(rows) - 1)
    held_out = set()
    for group in shuffled:
        if sizes[group] <= room:
            held_out.add(group)
            room -= sizes[group]
        if not room:
            break
    held_out = held_out or {min(shuffled, key=sizes.__getitem__)}
    train = [row for row, group in zip(rows, groups, strict=True) if group not in held_out]
    dev = [row for row, group in zip(rows, groups, strict=True) if group in held_out]
    return train, dev


def audio_files(entries: Iterable[Entry]) -> list[str]:
    """The file that each entry's audio is in, or all files that its command names. A file may occur more than once."""
    files = []
    for entry in entries:
        if isinstance(audio := entry.audio, Command):
            files += [os.path.join(audio.folder, word) for word in audio.files + audio.other_files]
        else:
            files.append(audio)
    return files


def audio_digest(audio: Audio, file_digests: Mapping[str, str]) -> str:
    """Identifies audio by its content. A command counts by its text, with the digests of files for their names."""
    if isinstance(audio, str):
        return file_digests[audio]
    digests = {word: file_digests[os.path.join(audio.folder, word)] for word in audio.files}
    others = "".join(file_digests[os.path.join(audio.folder, name)] for name in audio.other_files)
    return hashlib.sha256((ascii(with_files_replaced(audio.line, digests)) + others).encode()).hexdigest()


def split_digest(entries: Iterable[Entry], audio_digests: Iterable[str]) -> str:
    """The SHA-256 of all that decides a split's manifest, and of nothing about where or how the corpus is stored.

    Job ids are made of it, so its value must stay the same in later releases.
    """
    digest = hashlib.sha256()
    for entry, audio in zip(entries, audio_digests, strict=True):
        name, _, text, speaker, _, start, end, channel, recording, rough_end, speed = entry
        # No field has a tab or a line break, so the line can be read in one way only.
        line = f"{name}\t{audio}\t{text}\t{speaker or ''}\t{recording or ''}"
        if start or end or channel is not None or rough_end or speed != 1:
            line += f"\t{start:.9f}\t{end or 0:.9f}\t{channel}\t{rough_end or 0:.9f}\t{speed:.9f}"
        digest.update(f"{line}\n".encode())
    return digest.hexdigest()
