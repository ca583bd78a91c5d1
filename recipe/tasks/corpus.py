"""Corpora: `get_corpus` for configs, and the jobs that make and change manifests."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from recipe.corpora import an4, espeak
from recipe.corpora.errors import CorpusError
from recipe.corpora.folder import import_corpus, list_corpus
from recipe.corpora.formats import librispeech
from recipe.corpora.labels import write_transcripts
from recipe.corpora.manifest import SPLITS, Utterance, read_manifest, write_manifest
from recipe.corpora.speed import check_speeds, perturb_speed
from recipe.returnn.errors import near_match
from recipe.tasks.download import DownloadJob
from recipe.workflow import Job, Task, input_path, tk

NAMED_CORPORA = ("demo", "an4", "librispeech-100")
_ADVICE = (
    "Without a network, get {0} on another machine, copy it here and pass its folder:"
    " ASR_CORPUS=/path/to/{1} ./sis manager config/asr.py"
)

Names = str | Sequence[str] | None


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
    sources = _sources({"train": train, "dev": dev, "test": test})
    if name_or_folder in NAMED_CORPORA:
        if sources or run_commands:
            raise CorpusError(f"{next(iter(sources), 'run_commands')}= is for a folder, not for the corpus {name!r}")
        return _named_corpus(name)
    location = os.path.abspath(os.path.expanduser(name))
    if not name or not os.path.isdir(location):
        known = ", ".join(map(repr, NAMED_CORPORA))
        raise CorpusError(f"The corpus {name!r} is not {known} or a folder.{near_match(name, NAMED_CORPORA)}")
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


def _sources(given: Mapping[str, Names]) -> dict[str, list[str]]:
    sources = {}
    for split, names in given.items():
        if split not in SPLITS:
            raise CorpusError(f"the splits are {SPLITS}, not {split!r}")
        if names is not None:
            sources[split] = [os.fspath(name) for name in ([names] if isinstance(names, str | os.PathLike) else names)]
            if not sources[split] and split != "dev":
                raise CorpusError(f"{split} must name at least one file or folder")
    return sources


class SynthesizeCorpusJob(Job):
    """The demo corpus, with the given numbers of utterances. `out_manifests` has a manifest for each split."""

    def __init__(
        self, *, synthesizer_version: str, num_train: int = 1700, num_dev: int = 120, num_test: int = 180, seed: int = 0
    ) -> None:
        self.sizes = {"train": num_train, "dev": num_dev, "test": num_test}
        for split, size in self.sizes.items():
            if not isinstance(size, int) or size < 1:
                raise CorpusError(f"num_{split} must be a positive whole number, not {size!r}")
        self.synthesizer_version = synthesizer_version
        self.seed = seed
        self.out_audio = self.output_path("audio", directory=True)
        self.out_manifests = {split: self.output_path(f"{split}.jsonl") for split in SPLITS}

    def tasks(self) -> Iterator[Task]:
        # A process for each split, so that none hears the synthesizer's state after another.
        yield Task("run", resume="run", args=list(SPLITS), rqmt={"cpu": 1, "mem": 1, "time": 1})

    def run(self, split: str) -> None:
        from recipe.corpora.demo import synthesize

        if espeak.version() != self.synthesizer_version:
            raise CorpusError(f"This job is for eSpeak NG {self.synthesizer_version}, but found {espeak.version()}.")
        utterances = synthesize(split, self.sizes[split], Path(self.out_audio.get_path(), split), seed=self.seed)
        write_manifest(self.out_manifests[split].get_path(), utterances)


class ImportCorpusJob(Job):
    """Manifests from a folder, in any format that `get_corpus` knows. Without a dev set, one is split from train."""

    def __init__(
        self,
        folder: tk.Path,
        *,
        dev_fraction: float = 0.1,
        sources: Mapping[str, Names] | None = None,
        run_commands: bool = False,
    ) -> None:
        if not 0 < dev_fraction < 1:
            raise CorpusError(f"dev_fraction must be between 0 and 1, not {dev_fraction!r}")
        self.folder = folder
        self.dev_fraction = dev_fraction
        self.sources = _sources(sources or {})
        self.run_commands = run_commands
        self.out_audio = self.output_path("audio", directory=True)
        self.out_manifests = {split: self.output_path(f"{split}.jsonl") for split in SPLITS}

    @classmethod
    def hash(cls, parsed_args: dict[str, Any]) -> str:
        arguments = {**parsed_args, "sources": _sources(parsed_args["sources"] or {})}
        unset = [name for name in ("sources", "run_commands") if not arguments[name]]
        return super().hash({name: value for name, value in arguments.items() if name not in unset})

    def tasks(self) -> Iterator[Task]:
        yield Task("run", resume="run", rqmt={"cpu": 1, "mem": 2, "time": 4})

    def run(self) -> None:
        splits = import_corpus(
            self.folder.get_path(),
            self.out_audio.get_path(),
            dev_fraction=self.dev_fraction,
            sources=self.sources,
            run_commands=self.run_commands,
        )
        _write_manifests(self.out_manifests, splits)


class UnpackCorpusJob(Job):
    """Like `ImportCorpusJob`, for a corpus in tar archives. They are unpacked into one folder, `out_audio`."""

    def __init__(self, archives: Sequence[tk.Path]) -> None:
        self.archives = archives
        self.out_audio = self.output_path("audio", directory=True)
        self.out_manifests = {split: self.output_path(f"{split}.jsonl") for split in SPLITS}

    def tasks(self) -> Iterator[Task]:
        yield Task("run", resume="run", rqmt={"cpu": 1, "mem": 2, "time": 4})

    def run(self) -> None:
        from recipe.corpora.download import unpack

        folder = Path(self.out_audio.get_path())
        for archive in self.archives:
            unpack(archive.get_path(), folder, archive.get_path())
        _write_manifests(self.out_manifests, import_corpus(folder, None))


def _write_manifests(manifests: Mapping[str, tk.Path], splits: Mapping[str, Sequence[Utterance]]) -> None:
    for split, utterances in splits.items():
        write_manifest(manifests[split].get_path(), utterances)
        minutes = sum(utterance.duration for utterance in utterances) / 60
        print(f"{split}: {len(utterances)} utterances, {minutes:.1f} minutes")


class PerturbSpeedJob(Job):
    """`out_manifest` has each utterance at each of the speeds."""

    def __init__(self, manifest: tk.Path, *, speeds: Sequence[float] = (0.9, 1.0, 1.1)) -> None:
        check_speeds(speeds)
        self.manifest = manifest
        self.speeds = speeds
        self.out_manifest = self.output_path("manifest.jsonl")

    @classmethod
    def hash(cls, parsed_args: dict[str, Any]) -> str:
        return super().hash({**parsed_args, "speeds": [float(speed) for speed in parsed_args["speeds"]]})

    def tasks(self) -> Iterator[Task]:
        yield Task("run", resume="run", mini_task=True)

    def run(self) -> None:
        utterances = read_manifest(self.manifest.get_path())
        write_manifest(self.out_manifest.get_path(), perturb_speed(utterances, self.speeds))


class CorpusToTxtJob(Job):
    """`out_txt` has one transcript a line."""

    def __init__(self, manifest: tk.Path) -> None:
        self.manifest = manifest
        self.out_txt = self.output_path("corpus.txt")

    def tasks(self) -> Iterator[Task]:
        yield Task("run", resume="run", mini_task=True)

    def run(self) -> None:
        write_transcripts(self.out_txt.get_path(), read_manifest(self.manifest.get_path()))
