"""Reading and checking the lists of a corpus folder. No audio is opened here, and no command is run."""

import os
from collections.abc import Hashable, Iterable
from pathlib import Path

from recipe.base.errors import BoulderError, DataError, raise_problems
from recipe.base.files import FilePath
from recipe.base.garbage_collection import without_full_collections
from recipe.speech.corpora.listing import Entry, Listing, refuse_corpus
from recipe.speech.corpora.overlap import shared_audio
from recipe.speech.corpora.sources import Sources, find_sources, read_source


def read_lists(folder: FilePath, sources: Sources, *, run_commands: bool, drop_bad_rows: bool) -> Listing:
    """Reads the files and subfolders that `sources` names for each split, and checks that their audio exists."""
    listing = Listing(Path(folder), run_commands)
    with without_full_collections():
        for split, names in sources.items():
            for name in names:
                try:
                    read_source(listing, split, name)
                except BoulderError as error:
                    listing.errors.append(str(error))
    if drop_bad_rows and not listing.errors:
        listing.errors += [f"no row of the {split} set is usable" for split in sources if not listing.splits[split]]
    if listing.errors or not drop_bad_rows:
        refuse_corpus(listing.folder, listing.errors, listing.bad_rows)
    if "train" in sources and not any(entry.text for entry in listing.splits["train"].values()):
        raise DataError(f"The corpus in {folder} cannot be used: every transcript of the train set is empty")
    return listing


def list_corpus(folder: FilePath, *, sources: Sources | None = None, run_commands: bool = False) -> Listing:
    """Lists a whole corpus for `ImportCorpusJob`, which refuses a test set that names the training set's audio."""
    found = find_sources(Path(folder), sources or {})
    listing = read_lists(folder, found, run_commands=run_commands, drop_bad_rows=False)
    train, test = (list(listing.splits[split].values()) for split in ("train", "test"))
    shared = shared_audio(test, _absolute_audio(folder, test), train, _absolute_audio(folder, train))
    errors = [f"{entry.place}: {str(entry.audio)!r} is also training data ({other.place})" for entry, other in shared]
    raise_problems(f"The corpus in {folder} cannot be used", errors)
    return listing


def _absolute_audio(folder: FilePath, entries: Iterable[Entry]) -> list[Hashable]:
    root = os.path.abspath(folder)
    audio = (entry.audio for entry in entries)
    return [os.path.normpath(os.path.join(root, each)) if isinstance(each, str) else each for each in audio]
