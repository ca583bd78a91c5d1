"""The first step of an experiment: from the name or the folder of a corpus to its manifests."""

import os
from dataclasses import dataclass

from recipe.base.errors import DataError, near_match
from recipe.speech.corpora import an4
from recipe.speech.corpora.demo import espeak
from recipe.speech.corpora.folder import list_corpus
from recipe.speech.corpora.formats import librispeech
from recipe.tasks.corpus import ImportCorpusJob, Names, SynthesizeCorpusJob, UnpackCorpusJob, checked_sources
from recipe.tasks.download import DownloadJob
from recipe.workflow import input_path, tk

NAMED_CORPORA = ("demo", "an4", "librispeech-100")
_ADVICE = (
    "Without a network, get {0} on another machine, copy it here and pass its folder:"
    " ASR_CORPUS=/path/to/{1} ./sis manager config/asr.py"
)


@dataclass(frozen=True, kw_only=True)
class Corpus:
    """The manifests of a corpus. `synthetic` says that no person spoke it, which results must mention.

    `num_train` is the number of training utterances as listed, before any dev set is split off.
    """

    name: str
    train: tk.Path
    dev: tk.Path
    test: tk.Path
    synthetic: bool = False
    num_train: int = 0
    notes: tuple[str, ...] = ()


def get_corpus(
    name_or_folder: str | os.PathLike[str],
    *,
    train: Names = None,
    dev: Names = None,
    test: Names = None,
    run_commands: bool = False,
) -> Corpus:
    """The corpus "demo", "an4" or "librispeech-100", or the one in a folder, whose transcripts are checked at once.

    `train`, `dev` and `test` name files or subfolders, where their own names don't tell. `run_commands` allows the
    import job to run the commands in a wav.scp or a lhotse manifest.
    """
    name = os.fspath(name_or_folder)
    sources = checked_sources({"train": train, "dev": dev, "test": test})
    if name_or_folder in NAMED_CORPORA:
        if sources or run_commands:
            raise DataError(f"{next(iter(sources), 'run_commands')}= is for a folder, not for the corpus {name!r}")
        return _named_corpus(name)
    location = os.path.abspath(os.path.expanduser(name))
    if not name or not os.path.isdir(location):
        known = ", ".join(map(repr, NAMED_CORPORA))
        raise DataError(f"The corpus {name!r} is not {known} or a folder.{near_match(name, NAMED_CORPORA)}")
    listing = list_corpus(location, sources=sources, run_commands=run_commands)
    job = ImportCorpusJob(input_path(location, files=sorted(listing.files)), sources=sources, run_commands=run_commands)
    num_train = len(listing.splits["train"])
    return Corpus(name=os.path.basename(location), synthetic=False, num_train=num_train, **job.out_manifests)


def _named_corpus(name: str) -> Corpus:
    if name == "demo":
        demo = SynthesizeCorpusJob(synthesizer_version=espeak.version())
        return Corpus(name=name, synthetic=True, num_train=demo.sizes["train"], **demo.out_manifests)
    if name == "an4":
        download = DownloadJob(an4.URL, "an4", an4.DIGEST, unpack=an4.CONTENT, advice=_ADVICE.format("AN4", "an4"))
        manifests = ImportCorpusJob(download.out_file).out_manifests
        return Corpus(name=name, synthetic=False, num_train=an4.NUM_TRAIN, **manifests)
    advice = _ADVICE.format("LibriSpeech", "LibriSpeech")
    archives = [
        DownloadJob(f"{librispeech.URL}/{subset}.tar.gz", checksum=checksum, advice=advice).out_file
        for subset, checksum in librispeech.CHECKSUMS.items()
    ]
    manifests = UnpackCorpusJob(archives).out_manifests
    return Corpus(name=name, synthetic=False, num_train=librispeech.NUM_TRAIN, **manifests)
