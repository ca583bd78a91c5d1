"""Feature extraction."""

from collections.abc import Iterator
from typing import Any

from recipe.corpora.feature_options import LogMelOptions
from recipe.corpora.manifest import read_manifest
from recipe.workflow import Job, Task, tk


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
        self.options = LogMelOptions(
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
        yield Task("run", resume="run", rqmt=self.rqmt)

    def run(self) -> None:
        from recipe.corpora.features import write_features

        utterances = read_manifest(self.manifest.get_path())
        write_features(self.out_hdf.get_path(), utterances, self.options, cpus=int(self.rqmt["cpu"]))
