"""The jobs that make and change manifests."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from recipe.base import former_names
from recipe.base.errors import DataError
from recipe.base.files import write_text
from recipe.speech.corpora.demo import espeak
from recipe.speech.corpora.sources import Names, Sources, checked_sources
from recipe.speech.manifest import SPLITS, Utterance, check_speeds, perturb_speed, read_manifest, write_manifest
from recipe.speech.tokenizers.labels import write_transcripts
from recipe.workflow import Job, Task, tk

__getattr__ = former_names.forwarder(__name__)

UTTERANCES_PER_GB = 400_000
UTTERANCES_PER_HOUR = 100_000


class SynthesizeCorpusJob(Job):
    """Synthesizes the demo corpus with eSpeak NG. The same arguments give the same audio.

    Args:
        synthesizer_version: `recipe.speech.corpora.demo.espeak.version()`. Versions sound different, so it is hashed.
        num_train: The number of training utterances.
        num_dev: The number of dev utterances.
        num_test: The number of test utterances.
        seed: Chooses the sentences, the manner of speaking and the noise.

    Attributes:
        out_manifests: The manifests of "train", "dev" and "test".
    """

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
        # eSpeak NG keeps state between sentences. With a process for each split, no split's audio depends on another.
        yield Task("run", resume="run", args=list(SPLITS), rqmt={"cpu": 1, "mem": 1, "time": 1})

    def run(self, split: str) -> None:
        from recipe.speech.corpora.demo.synthesis import synthesize

        if espeak.version() != self.synthesizer_version:
            raise DataError(f"This job is for eSpeak NG {self.synthesizer_version}, but found {espeak.version()}.")
        utterances = synthesize(split, self.sizes[split], Path(self.out_audio.get_path(), split), seed=self.seed)
        write_manifest(self.out_manifests[split].get_path(), utterances)


class ImportSplitJob(Job):
    """Copies and checks the audio of one split of a corpus folder, and writes its manifest. `asr.get_corpus` makes it.

    Only `digest` and `drop_bad_rows` are hashed. The other arguments say where that content is to be found, and the
    job fails if it finds any other.

    Args:
        folder: The corpus folder.
        split: "train", "dev" or "test".
        digest: The digest of the split's parsed entries and of their audio's content.
        sources: The files and subfolders of each split. Without "dev", the dev set is held out of "train".
        num_listed: How many utterances the sources list, which sets the memory and time to ask for.
        run_commands: Run the commands in a wav.scp or a lhotse manifest.
        drop_bad_rows: Leave out the rows that can't be used, and don't fail.

    Attributes:
        out_manifest: The manifest.
        out_dropped: A line for each row that was dropped because its audio is unusable.
    """

    def __init__(
        self,
        folder: tk.Path,
        split: str,
        *,
        digest: str,
        sources: Sources,
        num_listed: int,
        run_commands: bool = False,
        drop_bad_rows: bool = False,
    ) -> None:
        self.folder = folder
        self.split = split
        self.digest = digest
        self.sources = sources
        self.run_commands = run_commands
        self.drop_bad_rows = drop_bad_rows
        self.rqmt = {
            "cpu": 1,
            "mem": 2 + num_listed // UTTERANCES_PER_GB,
            "time": 4 + num_listed // UTTERANCES_PER_HOUR,
        }
        self.out_audio = self.output_path("audio", directory=True)
        self.out_manifest = self.output_path("manifest.jsonl")
        self.out_dropped = self.output_path("dropped.txt")

    @classmethod
    def hash(cls, parsed_args: dict[str, Any]) -> str:
        return super().hash({"digest": parsed_args["digest"], "drop_bad_rows": bool(parsed_args["drop_bad_rows"])})

    def tasks(self) -> Iterator[Task]:
        yield Task("run", resume="run", rqmt=self.rqmt)

    def run(self) -> None:
        from recipe.speech.corpora.importing import import_split

        utterances, dropped = import_split(
            self.folder.get_path(),
            self.split,
            self.out_audio.get_path(),
            digest=self.digest,
            sources=self.sources,
            run_commands=self.run_commands,
            drop_bad_rows=self.drop_bad_rows,
        )
        write_text(self.out_dropped.get_path(), "".join(f"{row}\n" for row in dropped))
        _write_manifests({self.split: self.out_manifest}, {self.split: utterances})
        if dropped:
            print(f"Rows dropped for their audio: {len(dropped)}. They are listed in {self.out_dropped.get_path()}")


class ImportCorpusJob(Job):
    """Copies and checks the audio of a whole corpus folder, in any format that `asr.get_corpus` knows.

    Use it for a folder that another job makes. Test audio that is also training audio is an error here.

    Args:
        folder: The corpus folder.
        dev_fraction: The share of the training utterances to hold out if the corpus has no dev set.
        sources: The files or subfolders of "train", "dev" or "test", where their names don't tell.
        run_commands: Run the commands in a wav.scp or a lhotse manifest.

    Attributes:
        out_manifests: The manifests of "train", "dev" and "test".

    Example:
        folder = DownloadJob("https://example.org/speech.tar.gz", "speech", unpack=["**/*"]).out_file
        train = ImportCorpusJob(folder).out_manifests["train"]
    """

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
        from recipe.speech.corpora.importing import import_corpus

        splits = import_corpus(
            self.folder.get_path(),
            self.out_audio.get_path(),
            dev_fraction=self.dev_fraction,
            sources=self.sources,
            run_commands=self.run_commands,
        )
        _write_manifests(self.out_manifests, splits)


class UnpackCorpusJob(Job):
    """Unpacks a corpus from tar archives and writes its manifests, without making a second copy of the audio.

    Args:
        archives: They are unpacked into one folder, which may be in any format that `asr.get_corpus` knows.

    Attributes:
        out_audio: That folder.
        out_manifests: The manifests of "train", "dev" and "test".
    """

    def __init__(self, archives: Sequence[tk.Path]) -> None:
        self.archives = archives
        self.out_audio = self.output_path("audio", directory=True)
        self.out_manifests = {split: self.output_path(f"{split}.jsonl") for split in SPLITS}

    def tasks(self) -> Iterator[Task]:
        yield Task("run", resume="run", rqmt={"cpu": 1, "mem": 2, "time": 4})

    def run(self) -> None:
        from recipe.speech.corpora.download import unpack
        from recipe.speech.corpora.importing import import_corpus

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
    """Speed perturbation: lists each utterance once for each speed. No audio is written, as it is resampled when read.

    Args:
        manifest: The utterances.
        speeds: Different factors from 0.5 to 2. A copy at 0.9 is slower and lower, and is tagged `sp0.9-ID`.

    Attributes:
        out_manifest: The manifest of all copies.
    """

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
    """Writes the transcripts of a manifest as plain text, to train a vocabulary or a language model on.

    Args:
        manifest: The utterances.

    Attributes:
        out_txt: The text, with one transcript a line.
    """

    def __init__(self, manifest: tk.Path) -> None:
        self.manifest = manifest
        self.out_txt = self.output_path("corpus.txt")

    def tasks(self) -> Iterator[Task]:
        yield Task("run", resume="run", mini_task=True)

    def run(self) -> None:
        write_transcripts(self.out_txt.get_path(), read_manifest(self.manifest.get_path()))
