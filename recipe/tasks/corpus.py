"""The jobs that make and change manifests."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from recipe.base import former_names
from recipe.base.errors import DataError
from recipe.speech.corpora.demo import espeak
from recipe.speech.corpora.folder import import_corpus
from recipe.speech.manifest import SPLITS, Utterance, check_speeds, perturb_speed, read_manifest, write_manifest
from recipe.speech.tokenizers.labels import write_transcripts
from recipe.workflow import Job, Task, tk

__getattr__ = former_names.forwarder(__name__)

Names = str | Sequence[str] | None


def checked_sources(given: Mapping[str, Names]) -> dict[str, list[str]]:
    sources = {}
    for split, names in given.items():
        if split not in SPLITS:
            raise DataError(f"the splits are {SPLITS}, not {split!r}")
        if names is not None:
            sources[split] = [os.fspath(name) for name in ([names] if isinstance(names, str | os.PathLike) else names)]
            if not sources[split] and split != "dev":
                raise DataError(f"{split} must name at least one file or folder")
    return sources


class SynthesizeCorpusJob(Job):
    """The demo corpus, with the given numbers of utterances. `out_manifests` has a manifest for each split."""

    def __init__(
        self, *, synthesizer_version: str, num_train: int = 1700, num_dev: int = 120, num_test: int = 180, seed: int = 0
    ) -> None:
        self.sizes = {"train": num_train, "dev": num_dev, "test": num_test}
        for split, size in self.sizes.items():
            if not isinstance(size, int) or size < 1:
                raise DataError(f"num_{split} must be a positive whole number, not {size!r}")
        self.synthesizer_version = synthesizer_version
        self.seed = seed
        self.out_audio = self.output_path("audio", directory=True)
        self.out_manifests = {split: self.output_path(f"{split}.jsonl") for split in SPLITS}

    def tasks(self) -> Iterator[Task]:
        # A process for each split, so that none hears the synthesizer's state after another.
        yield Task("run", resume="run", args=list(SPLITS), rqmt={"cpu": 1, "mem": 1, "time": 1})

    def run(self, split: str) -> None:
        from recipe.speech.corpora.demo.synthesis import synthesize

        if espeak.version() != self.synthesizer_version:
            raise DataError(f"This job is for eSpeak NG {self.synthesizer_version}, but found {espeak.version()}.")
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
            raise DataError(f"dev_fraction must be between 0 and 1, not {dev_fraction!r}")
        self.folder = folder
        self.dev_fraction = dev_fraction
        self.sources = checked_sources(sources or {})
        self.run_commands = run_commands
        self.out_audio = self.output_path("audio", directory=True)
        self.out_manifests = {split: self.output_path(f"{split}.jsonl") for split in SPLITS}

    @classmethod
    def hash(cls, parsed_args: dict[str, Any]) -> str:
        arguments = {**parsed_args, "sources": checked_sources(parsed_args["sources"] or {})}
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
        from recipe.speech.corpora.download import unpack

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
