"""`get_corpus` of the first release, which imports a folder in one job whose id counts its files byte by byte."""

import os

from recipe.asr.corpus import (
    NAMED_CORPORA,
    Corpus,
    corpus_folder,
    corpus_of,
    digests_of_audio,
    named_corpus,
    report_notes,
)
from recipe.speech.corpora.folder import list_corpus
from recipe.speech.corpora.sources import Names, checked_sources
from recipe.tasks.corpus import ImportCorpusJob
from recipe.workflow import input_path


def get_corpus(
    name_or_folder: str | os.PathLike[str],
    *,
    train: Names = None,
    dev: Names = None,
    test: Names = None,
    run_commands: bool = False,
) -> Corpus:
    """Like `asr.get_corpus`, which documents the arguments, but with the job ids of the first release."""
    sources = checked_sources({"train": train, "dev": dev, "test": test})
    if name_or_folder in NAMED_CORPORA:
        return named_corpus(str(name_or_folder), sources, run_commands=run_commands)
    folder = corpus_folder(name_or_folder)
    listing = list_corpus(folder, sources=sources, run_commands=run_commands)
    job = ImportCorpusJob(input_path(folder, files=sorted(listing.files)), sources=sources, run_commands=run_commands)
    splits = {split: list(entries.values()) for split, entries in listing.splits.items()}
    notes = report_notes(folder, splits, digests_of_audio(folder, splits))
    return corpus_of(job.out_manifests, name=folder.name, num_train=len(splits["train"]), notes=notes)
