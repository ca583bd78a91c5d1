"""From a user's folder to manifests."""

import hashlib
import math
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from recipe.base.errors import BoulderError, DataError, raise_problems
from recipe.base.files import FilePath
from recipe.speech.corpora.an4 import has_an4_layout, list_an4_corpus
from recipe.speech.corpora.listing import Command, Entry, Listing
from recipe.speech.corpora.sources import Sources, find_sources, read_source
from recipe.speech.manifest import Utterance

MAX_DEV_UTTERANCES = 2000


def list_corpus(folder: FilePath, *, sources: Sources | None = None, run_commands: bool = False) -> Listing:
    """Reads and checks the transcripts, and that the audio exists. Opens no audio, and runs no command."""
    folder = Path(folder)
    if has_an4_layout(folder) and not sources and not (folder / "train.tsv").exists():
        listing = list_an4_corpus(folder)
    else:
        listing = Listing(folder, run_commands)
        for split, names in find_sources(folder, sources or {}).items():
            for name in names:
                try:
                    read_source(listing, split, name)
                except BoulderError as error:
                    listing.problems.append(str(error))
    listing.problems += _tested_on_training_data(listing)
    raise_problems(f"The corpus in {folder} cannot be used", listing.problems)
    return listing


def _tested_on_training_data(listing: Listing) -> Iterator[str]:
    training: defaultdict[str | Command, list[Entry]] = defaultdict(list)
    for entry in listing.splits.get("train", {}).values():
        training[_source(listing, entry)].append(entry)
    for entry in listing.splits.get("test", {}).values():
        if heard := next(
            (other for other in training.get(_source(listing, entry), ()) if _overlap(entry, other)), None
        ):
            yield f"{entry.place}: {str(entry.audio)!r} is also training data ({heard.place})"


def _source(listing: Listing, entry: Entry) -> str | Command:
    """The same for each way to write a file's path."""
    return os.path.abspath(os.path.join(listing.folder, entry.audio)) if isinstance(entry.audio, str) else entry.audio


def _overlap(one: Entry, other: Entry) -> bool:
    same_channel = one.channel == other.channel or None in (one.channel, other.channel)
    return same_channel and max(one.start, other.start) < min(one.end or math.inf, other.end or math.inf)


def import_corpus(
    folder: FilePath,
    audio_folder: FilePath | None,
    *,
    dev_fraction: float = 0.1,
    sources: Sources | None = None,
    run_commands: bool = False,
) -> dict[str, list[Utterance]]:
    """The train, dev and test utterances, with their audio copied into `audio_folder`, if one is given."""
    from recipe.speech.corpora.importing import import_utterances

    listing = list_corpus(folder, sources=sources, run_commands=run_commands)
    splits = import_utterances(listing, None if audio_folder is None else Path(audio_folder))
    raise_problems(f"The corpus in {folder} cannot be used", listing.problems)
    if "dev" not in splits:
        splits["train"], splits["dev"] = split_off_dev(splits["train"], dev_fraction)
    return splits


def split_off_dev(utterances: Sequence[Utterance], fraction: float) -> tuple[list[Utterance], list[Utterance]]:
    """Train and dev. They share no speaker, unless there is only one. The order of rows does not matter."""
    if len(utterances) < 2:
        raise DataError("a dev set cannot be split from one training utterance")
    by_speaker = len({utterance.speaker for utterance in utterances}) > 1
    groups = [
        f"speaker {utterance.speaker}" if by_speaker and utterance.speaker else f"utterance {utterance.id}"
        for utterance in utterances
    ]
    sizes = Counter(groups)
    shuffled = sorted(sizes, key=lambda group: hashlib.sha256(group.encode()).digest())
    room = min(round(fraction * len(utterances)), MAX_DEV_UTTERANCES, len(utterances) - 1)
    held_out = set()
    for group in shuffled:
        if sizes[group] <= room:
            held_out.add(group)
            room -= sizes[group]
    held_out = held_out or {min(shuffled, key=sizes.__getitem__)}
    train = [utterance for utterance, group in zip(utterances, groups, strict=True) if group not in held_out]
    dev = [utterance for utterance, group in zip(utterances, groups, strict=True) if group in held_out]
    return train, dev
