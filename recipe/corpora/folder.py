"""From a user's folder to manifests."""

import hashlib
import shutil
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from recipe.corpora.an4 import has_an4_layout, list_an4_corpus
from recipe.corpora.errors import CorpusError, raise_problems
from recipe.corpora.listing import Listing
from recipe.corpora.manifest import Utterance
from recipe.corpora.tsv import has_tsv_layout, list_tsv_corpus
from recipe.returnn.data.files import FilePath, writing

MAX_DEV_UTTERANCES = 2000
FILES_PER_FOLDER = 1000


def list_corpus(folder: FilePath) -> Listing:
    """Reads and checks the transcripts, and that the audio exists. Opens no audio."""
    folder = Path(folder)
    if has_tsv_layout(folder):
        listing = list_tsv_corpus(folder)
    elif has_an4_layout(folder):
        listing = list_an4_corpus(folder)
    else:
        raise CorpusError(f"{folder} has neither train.tsv and test.tsv nor AN4's etc/an4_train.fileids")
    training_places = {entry.audio: entry.place for entry in listing.splits.get("train", {}).values()}
    for entry in listing.splits.get("test", {}).values():
        if entry.audio in training_places:
            place = training_places[entry.audio]
            listing.problems.append(f"{entry.place}: {entry.audio!r} is also training data ({place})")
    raise_problems(f"The corpus in {folder} cannot be used", listing.problems)
    return listing


def import_corpus(folder: FilePath, audio_folder: FilePath, *, dev_fraction: float = 0.1) -> dict[str, list[Utterance]]:
    """The train, dev and test utterances, with their audio copied into `audio_folder`.

    A job's id stands for the content, so its output must outlast moving or editing the corpus. A link would not.
    """
    from recipe.corpora.audio import audio_seconds

    listing = list_corpus(folder)
    splits: dict[str, list[Utterance]] = {}
    for split, entries in listing.splits.items():
        splits[split] = []
        for index, entry in enumerate(entries.values()):
            source = listing.folder / entry.audio
            try:
                duration = audio_seconds(source)
            except CorpusError as error:
                listing.problems.append(f"{entry.place}: {error}")
                continue
            audio = Path(audio_folder, split, str(index // FILES_PER_FOLDER), f"{index}{source.suffix}")
            with writing(audio):
                audio.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(source, audio)
            splits[split].append(
                Utterance(entry.id, audio=audio, text=entry.text, duration=duration, speaker=entry.speaker)
            )
    raise_problems(f"The corpus in {folder} cannot be used", listing.problems)
    if "dev" not in splits:
        splits["train"], splits["dev"] = split_off_dev(splits["train"], dev_fraction)
    return splits


def split_off_dev(utterances: Sequence[Utterance], fraction: float) -> tuple[list[Utterance], list[Utterance]]:
    """Train and dev. They share no speaker, unless there is only one. The order of rows does not matter."""
    if len(utterances) < 2:
        raise CorpusError("a dev set cannot be split from one training utterance")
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
