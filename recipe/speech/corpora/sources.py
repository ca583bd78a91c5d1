"""Which files or folders of a corpus hold its splits, and which reader each needs."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from recipe.base.errors import DataError, near_match
from recipe.base.files import reading
from recipe.speech.corpora.formats import an4
from recipe.speech.corpora.formats.bliss import add_bliss
from recipe.speech.corpora.formats.json_records import read_records
from recipe.speech.corpora.formats.kaldi import read_kaldi
from recipe.speech.corpora.formats.lhotse import read_cuts, read_supervisions
from recipe.speech.corpora.formats.librispeech import has_librispeech_layout, read_librispeech
from recipe.speech.corpora.formats.nemo import read_nemo
from recipe.speech.corpora.formats.table import read_table
from recipe.speech.corpora.listing import Listing
from recipe.speech.manifest import SPLITS

Reader = Callable[[Listing, str, str], None]
Sources = Mapping[str, Sequence[str]]  # For each split, its files and subfolders, relative to the corpus folder.
Names = str | Sequence[str] | None

FORMATS = "a .tsv or .csv table, Bliss .xml, a lhotse or NeMo .json or .jsonl, or a Kaldi or LibriSpeech folder"
_SPLIT_OF_WORD = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("dev", "devel", "development", "val", "valid", "validation"), "dev"),
    **dict.fromkeys(("test", "eval", "evaluation"), "test"),
}
_SUBFOLDERS = ("", "LibriSpeech", "data")


def checked_sources(given: Mapping[str, Names]) -> dict[str, list[str]]:
    """The names that a user gave for each split, as lists. A split whose names are None is left out."""
    sources = {}
    for split, names in given.items():
        if split not in SPLITS:
            raise DataError(f"the splits are {SPLITS}, not {split!r}")
        if names is not None:
            sources[split] = [os.fspath(name) for name in ([names] if isinstance(names, str | os.PathLike) else names)]
            if not sources[split] and split != "dev":
                raise DataError(f"{split} must name at least one file or folder")
    return sources


def find_sources(folder: Path, chosen: Sources) -> dict[str, Sequence[str]]:
    """The sources of each split: the `chosen` ones, or else those with a word such as "train" in their name."""
    if not chosen and (folder / an4.SOURCES["train"][0]).exists() and not (folder / "train.tsv").exists():
        return dict(an4.SOURCES)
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
    """Adds the utterances of one file or subfolder to a split, with the reader that its format needs."""
    path = listing.folder / name
    if not path.exists():
        raise DataError(f"there is no {name!r}.{near_match(name, os.listdir(listing.folder))}")
    if not (reader := _reader(path)):
        raise DataError(f"{name} is not {FORMATS}")
    before = len(listing.splits[split]), len(listing.bad_rows)
    reader(listing, split, name)
    if before == (len(listing.splits[split]), len(listing.bad_rows)):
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
        return add_bliss
    if name.endswith((".json", ".jsonl")):
        return None if "recordings" in name else _read_json  # lhotse's are read with their supervisions.
    if name.endswith(".fileids") and path.parent.name == "etc":
        return an4.read_an4
    if os.path.exists(path / "wav.scp"):
        return read_kaldi
    return read_librispeech if has_librispeech_layout(path) else None


def _read_json(listing: Listing, split: str, name: str) -> None:
    """Tells lhotse's cuts and supervisions from NeMo's manifests by the keys of the first record."""
    _, first = next(read_records(Listing(listing.folder), name), ("", {}))
    if first.keys() & {"supervisions", "tracks"} or first.get("type") == "PaddingCut":
        read_cuts(listing, split, name)
    elif "recording_id" in first and not first.keys() & {"audio_filepath", "audio_filename"}:
        read_supervisions(listing, split, name)
    else:
        read_nemo(listing, split, name)
