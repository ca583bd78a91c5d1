"""Corpora: `get_corpus` for configs, and the jobs that make and change manifests."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from recipe.corpora import an4, espeak
from recipe.corpora.errors import CorpusError
from recipe.corpora.folder import import_corpus, list_corpus
from recipe.corpora.labels import write_transcripts
from recipe.corpora.manifest import SPLITS, read_manifest, write_manifest
from recipe.corpora.speed import check_speeds, perturb_speed
from recipe.returnn.errors import near_match
from recipe.tasks.download import DownloadJob
from recipe.workflow import Job, Task, input_path, tk

AN4_ADVICE = (
    "Without a network, get AN4 on another machine, copy it here and pass its folder:"
    " ASR_CORPUS=/path/to/an4 ./sis manager config/asr.py"
)


@dataclass(frozen=True, kw_only=True)
class Corpus:
    """The manifests of a corpus. `synthetic` says that no person spoke it, which results must mention."""

    name: str
    train: tk.Path
    dev: tk.Path
    test: tk.Path
    synthetic: bool = False


def get_corpus(name_or_folder: str | os.PathLike[str]) -> Corpus:
    """The corpus "demo" or "an4", or the one in a folder. A folder's transcripts are checked at once."""
    name = os.fspath(name_or_folder)
    if name_or_folder == "demo":
        demo = SynthesizeCorpusJob(synthesizer_version=espeak.version())
        return Corpus(name=name, synthetic=True, **demo.out_manifests)
    if name_or_folder == "an4":
        folder = DownloadJob(an4.URL, "an4", an4.DIGEST, unpack=an4.CONTENT, advice=AN4_ADVICE).out_file
        return Corpus(name=name, synthetic=False, **ImportCorpusJob(folder).out_manifests)
    if name_or_folder == "librispeech-100":
        raise CorpusError("The corpus 'librispeech-100' is not supported yet. Use 'demo', 'an4' or a folder.")
    location = os.path.abspath(os.path.expanduser(name))
    if not name or not os.path.isdir(location):
        raise CorpusError(f"The corpus {name!r} is not 'demo', 'an4' or a folder.{near_match(name, ['demo', 'an4'])}")
    folder = input_path(location, files=list_corpus(location).files)
    return Corpus(name=os.path.basename(location), synthetic=False, **ImportCorpusJob(folder).out_manifests)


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
    """Manifests from a folder of .tsv files or in AN4's layout. Without a dev set, one is split from train."""

    def __init__(self, folder: tk.Path, *, dev_fraction: float = 0.1) -> None:
        if not 0 < dev_fraction < 1:
            raise CorpusError(f"dev_fraction must be between 0 and 1, not {dev_fraction!r}")
        self.folder = folder
        self.dev_fraction = dev_fraction
        self.out_audio = self.output_path("audio", directory=True)
        self.out_manifests = {split: self.output_path(f"{split}.jsonl") for split in SPLITS}

    def tasks(self) -> Iterator[Task]:
        yield Task("run", resume="run", rqmt={"cpu": 1, "mem": 2, "time": 4})

    def run(self) -> None:
        splits = import_corpus(self.folder.get_path(), self.out_audio.get_path(), dev_fraction=self.dev_fraction)
        for split, utterances in splits.items():
            write_manifest(self.out_manifests[split].get_path(), utterances)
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
