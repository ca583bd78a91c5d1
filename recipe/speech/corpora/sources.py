"""Which files or folders of a corpus hold its splits, and which reader each needs."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from recipe.base.errors import DataError, near_match
from recipe.base.files import reading
from recipe.speech.corpora.formats.bliss import BlissReader
from recipe.speech.corpora.formats.json_records import read_records
from recipe.speech.corpora.formats.kaldi import read_kaldi
from recipe.speech.corpora.formats.lhotse import add_cuts, add_supervisions
from recipe.speech.corpora.formats.librispeech import read_librispeech, transcript_files
from recipe.speech.corpora.formats.nemo import add_nemo
from recipe.speech.corpora.formats.table import read_table
from recipe.speech.corpora.listing import Entry, Listing
from recipe.speech.manifest import SPLITS

Reader = Callable[[Listing, str, str], None]
Sources = Mapping[str, Sequence[str]]

FORMATS = "a .tsv or .csv table, Bliss .xml, a lhotse or NeMo .json or .jsonl, or a Kaldi or LibriSpeech folder"
_SPLIT_OF_WORD = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("dev", "devel", "development", "val", "valid", "validation"), "dev"),
    **dict.fromkeys(("test", "eval", "evaluation"), "test"),
}
_SUBFOLDERS = ("", "LibriSpeech", "data")


def find_sources(folder: Path, chosen: Sources) -> dict[str, Sequence[str]]:
    """The names for each split, relative to `folder`: those that are `chosen`, and the others by their names."""
    if not chosen and (folder / "train.tsv").exists() and (folder / "test.tsv").exists():
        return {split: [f"{split}.tsv"] for split in SPLITS if (folder / f"{split}.tsv").exists()}
    candidates = next(filter(None, (_candidates(folder, subfolder) for subfolder in _SUBFOLDERS)), {})
    sources: dict[str, Sequence[str]] = {}
    for split in SPLITS:
        if split in chosen:
            sources[split] = chosen[split]
        elif split in candidates:
            sources[split] = _choose(folder, split, candidates[split])
        elif split != "dev":
            raise DataError(
                f"{folder} has no {split} set. It needs {FORMATS}, with {split!r} in its name, such as {split}.tsv."
                f" Or name one: get_corpus(folder, {split}=NAME)."
            )
    return {split: names for split, names in sources.items() if names}


def read_source(listing: Listing, split: str, name: str) -> None:
    path = listing.folder / name
    if not path.exists():
        raise DataError(f"there is no {name!r}.{near_match(name, os.listdir(listing.folder))}")
    if not (reader := _reader(path)):
        raise DataError(f"{name} is not {FORMATS}")
    before = len(listing.splits.get(split, ())), len(listing.problems)
    reader(listing, split, name)
    if before == (len(listing.splits.get(split, ())), len(listing.problems)):
        raise DataError(f"{name} lists no utterances")


def _candidates(folder: Path, subfolder: str) -> dict[str, list[str]]:
    candidates: dict[str, list[str]] = {}
    for name in _children(folder, subfolder):
        words = re.findall("[a-z]+", os.path.basename(name).lower())
        if splits := [_SPLIT_OF_WORD[word] for word in words if word in _SPLIT_OF_WORD]:
            names = [name] if _reader(folder / name) else _children(folder, name)
            if readable := [name for name in names if _reader(folder / name)]:
                candidates.setdefault(splits[-1], []).extend(readable)  # Kaldi's train_dev is a dev set.
    return candidates


def _children(folder: Path, name: str) -> list[str]:
    if not (folder / name).is_dir():
        return []
    with reading(folder / name):
        return [os.path.join(name, child) for child in sorted(os.listdir(folder / name)) if child[0] not in ".~"]


def _choose(folder: Path, split: str, names: list[str]) -> list[str]:
    names = [name for name in names if split in (part.split(".")[0].lower() for part in Path(name).parts)] or names
    if all(_reader(folder / name) is read_librispeech for name in names):
        if split == "train":
            return names
        names = [name for name in names if "clean" in name] or names
    if len(names) > 1:
        raise DataError(
            f"{folder} has several {split} sets: {', '.join(names[:10])}."
            f" Name one or a list: get_corpus(folder, {split}={names[0]!r})."
        )
    return names


def _reader(path: Path) -> Reader | None:
    name = path.name.lower().removesuffix(".gz")
    if name.endswith((".tsv", ".csv")):
        return read_table
    if name.endswith((".xml", ".corpus")):
        return _read_bliss
    if name.endswith((".json", ".jsonl")):
        return None if "recordings" in name else _read_json  # Those of lhotse are read with their supervisions.
    if os.path.exists(path / "wav.scp"):
        return read_kaldi
    return read_librispeech if os.path.isdir(path) and any(transcript_files(path)) else None


def _read_json(listing: Listing, split: str, name: str) -> None:
    records = list(read_records(listing, name))
    keys = records[0][1].keys() if records else set()
    add = add_cuts if keys & {"supervisions", "tracks"} else add_supervisions if "recording_id" in keys else add_nemo
    add(listing, split, name, records)


def _read_bliss(listing: Listing, split: str, name: str) -> None:
    reader = BlissReader(listing.folder, listing.problems)
    for segment in reader.segments(name):
        with listing.noting(segment.place):
            if segment.audio is None:
                raise ValueError(f"the recording {segment.recording[:200]!r} names no audio")
            fields = {key: value for key, value in vars(segment).items() if key not in ("name", "audio")}
            listing.add(split, Entry(segment.name, listing.find_audio(str(segment.audio), segment.place), **fields))
    listing.files.update(reader.files)
