"""Exporting a model, and asking an exported one when words were spoken."""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from recipe.corpora.feature_options import LogMelOptions
from recipe.corpora.manifest import read_manifest
from recipe.returnn.config.load import load_config, run_file
from recipe.returnn.data.files import write_text
from recipe.returnn.data.schema import parse_options
from recipe.tasks.config import ReturnnConfig
from recipe.tasks.running import for_inference
from recipe.tasks.training import ReturnnTrainingJob
from recipe.workflow import Job, Task, tk

# What longer recordings are cut to: at least, and where no manifests say what the model is used to.
LEAST_MAX_SECONDS, DEFAULT_MAX_SECONDS = 10, 30


class ExportModelJob(Job):
    """`out_model` is a folder for `boulder transcribe`, with all that a search with these two arguments needs.

    `features` are the arguments of `LogMelFeaturesJob`. Recordings as long as those of `manifests` won't be cut.
    A model that can't be exported fails the job, or if that is `optional` leaves only the reason in the folder.
    """

    def __init__(
        self,
        model_checkpoint: tk.Path,
        returnn_config: ReturnnConfig,
        *,
        features: Mapping[str, Any],
        manifests: Sequence[tk.Path] = (),
        optional: bool = False,
    ) -> None:
        unread = {"search_data": {"class": "HDFDataset", "files": ["unread"]}, "search_output_file": "unwritten"}
        own_keys = {"task": "search", "load": model_checkpoint, "search_output_file_format": "py", **unread}
        self.returnn_config = for_inference(returnn_config).updated(own_keys)
        if not optional:  # An optional export goes with a search, which has checked the same config.
            self.returnn_config.check()
        self.training_config = _training_config(model_checkpoint)
        self.features = parse_options(LogMelOptions, features, "features")
        self.manifests = manifests
        self.optional = optional
        self.out_model = self.output_path("model", directory=True)

    def tasks(self) -> Iterator[Task]:
        yield Task("run", resume="run", rqmt={"cpu": 1, "mem": 4, "time": 1})

    def run(self) -> None:
        from recipe.transcription.export import NotExportable, export_model
        from recipe.transcription.folder import REFUSAL

        self.returnn_config.write("search.config")
        self.training_config.write("training.config")
        training, _ = run_file("training.config")
        durations = (utterance.duration for path in self.manifests for utterance in read_manifest(path.get_path()))
        max_seconds = max(math.floor(max(durations)) + 1, LEAST_MAX_SECONDS) if self.manifests else DEFAULT_MAX_SECONDS
        folder, config = Path(self.out_model.get_path()), load_config("search.config")
        try:
            export_model(folder, config, features=self.features, max_seconds=max_seconds, training=training)
        except NotExportable as error:
            if not self.optional:
                raise
            write_text(folder / REFUSAL, f"{error}\n")


def _training_config(checkpoint: tk.Path) -> ReturnnConfig:
    """That of the training behind a checkpoint, an average or a best epoch. A search may lack its CTC output."""
    job = getattr(checkpoint.creator, "model_dir", checkpoint).creator
    if not isinstance(job, ReturnnTrainingJob):
        return ReturnnConfig({})
    return for_inference(job.returnn_config).updated({}, without=("model", "learning_rate_file", "tf_log_dir"))


class WordTimesJob(Job):
    """`out_word_times`, for `SearchWordsToCTMJob`, says when the words of a search file were spoken."""

    def __init__(self, model: tk.Path, search_file: tk.Path, manifest: tk.Path) -> None:
        self.model = model
        self.search_file = search_file
        self.manifest = manifest
        self.out_word_times = self.output_path("word_times.jsonl")

    def tasks(self) -> Iterator[Task]:
        yield Task("run", resume="run", rqmt={"cpu": 2, "mem": 4, "time": 4})

    def run(self) -> None:
        from recipe.scoring.ctm import write_word_times
        from recipe.transcription.corpus import corpus_word_times

        paths = self.model.get_path(), self.search_file.get_path(), self.manifest.get_path()
        write_word_times(self.out_word_times.get_path(), corpus_word_times(*paths))
