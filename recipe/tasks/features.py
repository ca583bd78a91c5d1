"""Feature extraction."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from recipe.base.errors import ConfigError
from recipe.speech.frontends import Frontend
from recipe.speech.frontends.log_mel import LogMel, Normalization
from recipe.speech.manifest import manifest_parts, read_manifest
from recipe.workflow import Job, Task, inputs_of, sis_hash_helper, tk
from recipe.workflow.graph import jobs_behind

if TYPE_CHECKING:
    from recipe.returnn.identity.frozen import Frozen

UTTERANCES_PER_TASK = 5_000


class _ExtractionJob(Job):
    """Applies a front end to a manifest. A large one is cut into parts, which are the tasks of an array."""

    manifest: tk.Path
    rqmt: dict[str, float]
    out_hdf: tk.Path

    def frontend(self) -> Frontend:
        raise NotImplementedError

    def tasks(self) -> Iterator[Task]:
        count = len(self._parts())
        if count == 1:
            yield Task("run", resume="run", rqmt=self.rqmt)
            return
        yield Task("extract_part", resume="extract_part", args=list(range(count)), rqmt=self.rqmt)
        yield Task("join", resume="join", rqmt=self.rqmt | {"cpu": 1})

    def run(self) -> None:
        self._extract(None, Path(self.out_hdf.get_path()))

    def extract_part(self, index: int) -> None:
        self._extract(self._parts()[index], _part_file(index))

    def join(self) -> None:
        from recipe.returnn.data.hdf import join_hdf

        parts = [_part_file(index) for index in range(len(self._parts()))]
        # An attempt that was killed while it removed the parts has written the whole.
        if not Path(self.out_hdf.get_path()).exists():
            join_hdf(self.out_hdf.get_path(), parts)
        for part in parts:
            part.unlink(missing_ok=True)

    def _parts(self) -> list[range]:
        return manifest_parts(self.manifest.get_path(), UTTERANCES_PER_TASK)

    def _extract(self, rows: range | None, target: Path) -> None:
        from recipe.speech.frontends.extraction import write_features

        utterances = read_manifest(self.manifest.get_path(), rows)
        write_features(target, utterances, self.frontend(), cpus=int(self.rqmt["cpu"]), origin=self.job_id())


class LogMelFeaturesJob(_ExtractionJob):
    """Extracts log-mel features. `out_hdf` has `dim` of them a frame for each utterance, tagged with its id.

    Args:
        manifest: The utterances.
        num_mel_bins: This and the next four are the arguments of `LogMel`.
        sample_rate: In Hz.
        window_ms: The length of a frame.
        step_ms: The shift between frames.
        normalization: "utterance" (mean and variance), "mean" or "none".
        cpu_rqmt: Cores. Like the next two, it is not hashed.
        mem_rqmt: Memory in GB.
        time_rqmt: Hours.
    """

    def __init__(
        self,
        manifest: tk.Path,
        *,
        num_mel_bins: int = 40,
        sample_rate: int = 16000,
        window_ms: float = 25.0,
        step_ms: float = 10.0,
        normalization: Normalization = "utterance",
        cpu_rqmt: int = 2,
        mem_rqmt: float = 2,
        time_rqmt: float = 4,
    ) -> None:
        self.manifest = manifest
        self.options = LogMel(
            num_mel_bins=num_mel_bins,
            sample_rate=sample_rate,
            window_ms=window_ms,
            step_ms=step_ms,
            normalization=normalization,
        )
        self.dim = num_mel_bins
        self.rqmt = {"cpu": cpu_rqmt, "mem": mem_rqmt, "time": time_rqmt}
        self.out_hdf = self.output_path("features.hdf")

    @classmethod
    def hash(cls, parsed_args: dict[str, Any]) -> str:
        hashed = {name: value for name, value in parsed_args.items() if not name.endswith("_rqmt")}
        return super().hash(hashed | {name: float(hashed[name]) for name in ("window_ms", "step_ms")})

    def frontend(self) -> Frontend:
        return self.options


class FeaturesJob(_ExtractionJob):
    """Extracts the features of any front end. `out_hdf` has them for each utterance, tagged with its id.

    Args:
        manifest: The utterances.
        frontend: A `Frontend`, frozen so that its code is hashed, as in `Frozen(LogSpectrum())`.
    """

    def __init__(self, manifest: tk.Path, frontend: Frozen) -> None:
        self.manifest = manifest
        self.options = frontend
        self.rqmt = {"cpu": 2, "mem": 2, "time": 4}
        self.out_hdf = self.output_path("features.hdf")

    def frontend(self) -> Frontend:
        return self.options.thaw()


class MeasureAudioJob(Job):
    """Estimates how many frames a front end makes of a manifest, without reading its audio.

    Args:
        manifest: The utterances.
        frontend: As for `FeaturesJob`.

    Attributes:
        out_num_frames: The frames of all utterances.
        out_frame_rate: The frames of a second of audio, on average.
    """

    def __init__(self, manifest: tk.Path, frontend: Frozen) -> None:
        self.manifest = manifest
        self.frontend = frontend
        self.out_num_frames = self.output_var("num_frames")
        self.out_frame_rate = self.output_var("frame_rate")

    def tasks(self) -> Iterator[Task]:
        yield Task("run", resume="run", mini_task=True)

    def run(self) -> None:
        from recipe.speech.frontends.on_the_fly import frame_bounds

        utterances = list(read_manifest(self.manifest.get_path()))
        self.out_num_frames.set(frames := int(frame_bounds(utterances, self.frontend.thaw()).sum()))
        self.out_frame_rate.set(max(round(frames / max(sum(each.duration for each in utterances), 1e-3)), 1))


def require_same_frontend(checkpoint: object, frontends: Iterable[LogMel | Frozen]) -> None:
    """Refuses to use a checkpoint with features of another kind than its training read.

    Only the job graph tells that, so a checkpoint from elsewhere, or a training on files from elsewhere, passes.
    """
    trained = training_frontends(checkpoint)
    for frontend in frontends:
        if differ_in_frontend(trained, [frontend]):
            raise ConfigError(f"the model was trained on {trained[0]!r:.200}, but is now given {frontend!r:.200}")


def differ_in_frontend(first: Sequence[LogMel | Frozen], second: Sequence[LogMel | Frozen]) -> bool:
    """Whether the second has a front end that the first lacks. With none known for the first, nothing differs."""
    hashes = set(map(sis_hash_helper, first))
    return bool(first) and any(each not in first and sis_hash_helper(each) not in hashes for each in second)


def training_frontends(checkpoint: object) -> list[LogMel | Frozen]:
    """The front ends whose features the training of a checkpoint read."""
    return frontends_behind(path for job in trainings_behind([checkpoint]) for path in inputs_of(job))


def frontends_behind(paths: Iterable[object]) -> list[LogMel | Frozen]:
    """The front ends of those paths that are outputs of this module's jobs."""
    makers = (getattr(path, "creator", None) for path in paths)
    return [job.options for job in makers if isinstance(job, LogMelFeaturesJob | FeaturesJob)]


def trainings_behind(paths: Iterable[object]) -> list[Any]:
    """The nearest training jobs from which these paths come, such as an average's or a score's."""
    trainings: list[Job] = []

    def note_training(job: Job) -> bool:
        if is_training := hasattr(job, "out_learning_rates"):
            trainings.append(job)
        return is_training

    list(jobs_behind([path for path in paths if isinstance(path, tk.Path)], stop_at=note_training))
    return trainings


def _part_file(index: int) -> Path:
    """In the job's working folder."""
    return Path(f"features.{index}.hdf")
