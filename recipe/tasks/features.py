"""Feature extraction."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from recipe.speech.frontends.log_mel import LogMel
from recipe.speech.manifest import manifest_parts, read_manifest
from recipe.workflow import Job, Task, tk

UTTERANCES_PER_TASK = 5_000


class LogMelFeaturesJob(Job):
    """`out_hdf` has `dim` log-mel features a frame for each utterance, tagged with its id.

    `normalization` is "utterance" (mean and variance), "mean" or "none". Resources are not hashed.
    """

    def __init__(
        self,
        manifest: tk.Path,
        *,
        num_mel_bins: int = 40,
        sample_rate: int = 16000,
        window_ms: float = 25.0,
        step_ms: float = 10.0,
        normalization: str = "utterance",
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

        write_features(target, read_manifest(self.manifest.get_path(), rows), self.options, cpus=int(self.rqmt["cpu"]))


def _part_file(index: int) -> Path:
    """In the job's working folder."""
    return Path(f"features.{index}.hdf")
