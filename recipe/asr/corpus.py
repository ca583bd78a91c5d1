"""The first step of an experiment: from the name or the folder of a corpus to its manifests."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from recipe.base.errors import SHOWN_PROBLEMS, DataError, first_few, near_match
from recipe.base.garbage_collection import without_full_collections
from recipe.speech.corpora.demo import espeak
from recipe.speech.corpora.folder import read_lists
from recipe.speech.corpora.formats import an4, librispeech
from recipe.speech.corpora.listing import Entry
from recipe.speech.corpora.overlap import overlap_notes
from recipe.speech.corpora.sources import Names, Sources, checked_sources, find_sources
from recipe.speech.corpora.splits import audio_digest, audio_files, portable_splits, split_digest
from recipe.speech.lexicons.files import find_lexicons
from recipe.tasks.corpus import ImportCorpusJob, ImportSplitJob, SynthesizeCorpusJob, UnpackCorpusJob
from recipe.tasks.download import DownloadJob
from recipe.workflow import file_digests, input_path, tk

NAMED_CORPORA = ("demo", "an4", "librispeech-100")
_OFFLINE_ADVICE = (
    "Without a network, get {0} on another machine, copy it here and pass its folder:"
    " ASR_CORPUS=/path/to/{1} ./sis manager config/asr.py"
)


@dataclass(frozen=True, kw_only=True)
class Corpus:
    """A speech corpus, as `get_corpus` gives it.

    Args:
        name: What results call the corpus.
        train: The manifest of the training set.
        dev: The manifest of the dev set.
        test: The manifest of the test set.
        synthetic: No person spoke it, which results must mention.
        num_train: The number of training utterances, before any dev set is held out of them.
        notes: Sentences that a reader of the results should know, such as an overlap between the sets.
        dropped: With `drop_bad_rows`, the file, line and cause of each row that was left out when the config loaded.
        lexicons: The pronunciation lexicons that came with it, for `lexicon_for`.
        original: For what `synthesize` gave, the corpus whose sentences it says.
    """

    name: str
    train: tk.Path
    dev: tk.Path
    test: tk.Path
    synthetic: bool = False
    num_train: int = 0
    notes: tuple[str, ...] = ()
    dropped: tuple[str, ...] = ()
    lexicons: tuple[tk.Path, ...] = ()
    original: "Corpus | None" = None


def get_corpus(
    name_or_folder: str | os.PathLike[str],
    *,
    train: Names = None,
    dev: Names = None,
    test: Names = None,
    run_commands: bool = False,
    drop_bad_rows: bool = False,
) -> Corpus:
    """A corpus by its name, or the one in a folder. A folder's lists are checked at once, and its notes are printed.

    Each set of a folder has its own job, whose id depends only on the set's utterances and the content of their audio.
    So mending a transcript of the test set reruns no training, and neither does moving the folder.

    Args:
        name_or_folder: "demo", "an4" or "librispeech-100". Or a folder with TSV or CSV tables, Bliss XML, lhotse or
            NeMo manifests, or in the layout of Kaldi, LibriSpeech or AN4.
        train: The file or subfolder of the training set, or a list of them. By default, it is found by its name.
        dev: Likewise for the dev set. If there is none, about a tenth of the training set is held out.
        test: Likewise for the test set.
        run_commands: Let the import jobs run the shell commands in a wav.scp or a lhotse manifest. Commands that only
            decode a file work without it.
        drop_bad_rows: Leave out the rows that can't be used, such as those without audio, and list them.

    Example:
        corpus = asr.get_corpus("/data/common_voice/en", drop_bad_rows=True)
        corpus = asr.get_corpus("mine", train=["read.csv", "calls"], test="held-out.xml")
    """
    chosen = checked_sources({"train": train, "dev": dev, "test": test})
    if name_or_folder in NAMED_CORPORA:
        return named_corpus(str(name_or_folder), chosen, run_commands=run_commands, drop_bad_rows=drop_bad_rows)
    folder = corpus_folder(name_or_folder)
    sources = find_sources(folder, chosen)
    with without_full_collections():
        listing = read_lists(folder, sources, run_commands=run_commands, drop_bad_rows=drop_bad_rows)
        splits = portable_splits(listing, hold_out_dev="dev" not in sources)
        audio_digests = digests_of_audio(folder, splits)
    manifests = {
        split: ImportSplitJob(
            tk.Path(str(folder)),
            split,
            digest=split_digest(entries, audio_digests[split]),
            sources=sources,
            num_listed=len(listing.splits.get(split) or listing.splits["train"]),
            run_commands=run_commands,
            drop_bad_rows=drop_bad_rows,
        ).out_manifest
        for split, entries in splits.items()
    }
    dropped = tuple(map(str, listing.bad_rows))
    notes = report_notes(folder, splits, audio_digests, dropped)
    num_train, lexicons = len(listing.splits["train"]), tuple(map(input_path, find_lexicons(folder)))
    return corpus_of(manifests, name=folder.name, num_train=num_train, notes=notes, dropped=dropped, lexicons=lexicons)


def named_corpus(name: str, chosen: Sources, **options: bool) -> Corpus:
    """One of `NAMED_CORPORA`. Sources and options are for folders, and are refused."""
    if given := [*chosen, *(option for option, value in options.items() if value)]:
        raise DataError(f"{given[0]}= is for a folder, not for the corpus {name!r}")
    if name == "demo":
        demo = SynthesizeCorpusJob(synthesizer_version=espeak.version())
        return corpus_of(demo.out_manifests, name=name, num_train=demo.sizes["train"], synthetic=True)
    if name == "an4":
        advice = _OFFLINE_ADVICE.format("AN4", "an4")
        download = DownloadJob(an4.URL, "an4", an4.DIGEST, unpack=an4.CONTENT, advice=advice)
        manifests, lexicon = ImportCorpusJob(download.out_file).out_manifests, download.out_file.join_right(an4.LEXICON)
        return corpus_of(manifests, name=name, num_train=an4.NUM_TRAIN, lexicons=(lexicon,))
    advice = _OFFLINE_ADVICE.format("LibriSpeech", "LibriSpeech")
    archives = [
        DownloadJob(f"{librispeech.URL}/{subset}.tar.gz", checksum=checksum, advice=advice).out_file
        for subset, checksum in librispeech.CHECKSUMS.items()
    ]
    return corpus_of(UnpackCorpusJob(archives).out_manifests, name=name, num_train=librispeech.NUM_TRAIN)


def corpus_of(manifests: Mapping[str, tk.Path], **fields: Any) -> Corpus:
    """The corpus with a job's `out_manifests`."""
    return Corpus(train=manifests["train"], dev=manifests["dev"], test=manifests["test"], **fields)


def corpus_folder(given: str | os.PathLike[str]) -> Path:
    """The absolute path of a corpus folder that exists."""
    name = os.fspath(given)
    folder = os.path.abspath(os.path.expanduser(name))
    if not name or not os.path.isdir(folder):
        known = ", ".join(map(repr, NAMED_CORPORA))
        raise DataError(f"The corpus {name!r} is not {known} or a folder.{near_match(name, NAMED_CORPORA)}")
    return Path(folder)


def digests_of_audio(folder: Path, splits: Mapping[str, Sequence[Entry]]) -> dict[str, list[str]]:
    """For each entry of each split, the digest of its audio's content."""
    names = dict.fromkeys(audio_files(chain(*splits.values())))
    digests = dict(zip(names, file_digests(str(folder), names), strict=True))
    return {split: [audio_digest(entry.audio, digests) for entry in entries] for split, entries in splits.items()}


def report_notes(
    folder: Path,
    splits: Mapping[str, Sequence[Entry]],
    audio_digests: Mapping[str, Sequence[str]],
    dropped: Sequence[str] = (),
) -> tuple[str, ...]:
    """Prints and returns the notes on a corpus. They become part of job ids, so they name no path and no line."""
    notes = [*overlap_notes(splits, audio_digests), *_silence_notes(splits)]
    if dropped:
        notes.append(f"Rows that can't be used were dropped: {len(dropped):,}.")
    for note in notes:
        print(f"Corpus {folder.name}: {note}", file=sys.stderr)
    if dropped:
        print("  " + first_few(dropped, SHOWN_PROBLEMS, "\n  "), file=sys.stderr)
    return tuple(notes)


def _silence_notes(splits: Mapping[str, Sequence[Entry]]) -> Iterator[str]:
    for split, entries in splits.items():
        if silent := [entry.id for entry in entries if not entry.text]:
            yield (
                f"The {split} set has an empty transcript in {len(silent):,} of its {len(entries):,} utterances, such"
                f" as {silent[0][:200]!r}. These count as silence."
            )
