"""Exporting a model, and asking an exported one when words were spoken."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

from recipe.base.errors import BoulderError
from recipe.base.files import write_text
from recipe.returnn.run.config.load import load_config, run_file
from recipe.speech.manifest import read_manifest
from recipe.tasks.config import ReturnnConfig
from recipe.tasks.features import LogMelFeaturesJob
from recipe.tasks.running import for_inference
from recipe.tasks.training import ReturnnTrainingJob
from recipe.workflow import Job, Task, tk

# Even for a corpus of single words, shorter recordings are not cut.
LEAST_MAX_SECONDS = 10


class ExportModelJob(Job):
    """`out_model` is a folder for `boulder transcribe`, with all that a search with these two arguments needs.

    `features` are outputs of `LogMelFeaturesJob`. The model gets their settings, and won't cut recordings as long.
    A model that can't be exported fails the job, or if that is `optional` leaves only the reason in the folder.
    """

    def __init__(
        self,
        model_checkpoint: tk.Path,
        returnn_config: ReturnnConfig,
        *,
        features: Sequence[tk.Path],
        optional: bool = False,
    ) -> None:
        self.returnn_config = for_inference(returnn_config).updated({"task": "search", "load": model_checkpoint})
        if not optional:  # An optional export goes with a search, which has checked the same config.
            self.returnn_config.check()
        self.training_config = _training_config(model_checkpoint)
        makers = feature_jobs(features)
        if len({job.options for job in makers}) != 1:
            raise BoulderError("features must be a list of outputs of LogMelFeaturesJobs with the same settings")
        self.features, self.manifests = makers[0].options, [job.manifest for job in makers]
        self.optional = optional
        self.out_model = self.output_path("model", directory=True)

    def tasks(self) -> Iterator[Task]:
        yield Task("run", resume="run", rqmt={"cpu": 1, "mem": 4, "time": 1})

    def run(self) -> None:
        from recipe.speech.inference.export import NotExportable, export_model
        from recipe.speech.inference.folder import REFUSAL

        self.returnn_config.write("search.config")
        self.training_config.write("training.config")
        training, _ = run_file("training.config")
        durations = (utterance.duration for path in self.manifests for utterance in read_manifest(path.get_path()))
        max_seconds = max(math.floor(max(durations)) + 1, LEAST_MAX_SECONDS)
        folder, config = Path(self.out_model.get_path()), load_config("search.config")
        try:
            export_model(folder, config, features=self.features, max_seconds=max_seconds, training=training)
        except NotExportable as error:
            if not self.optional:
                raise
            write_text(folder / REFUSAL, f"{error}\n")


def feature_jobs(features: Sequence[tk.Path]) -> list[LogMelFeaturesJob]:
    """The jobs that made the files, or none unless all are log-mel features."""
    makers = [getattr(path, "creator", None) for path in features] if isinstance(features, Sequence) else []
    known = [job for job in makers if isinstance(job, LogMelFeaturesJob)]
    return known if len(known) == len(makers) else []


def _training_config(checkpoint: tk.Path) -> ReturnnConfig:
    """That of the training behind a checkpoint, an average or a best epoch. A search may lack its CTC output."""
    job = getattr(checkpoint, "creator", None)  # A file's name has none.
    job = getattr(getattr(job, "model_dir", None), "creator", job)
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
        from recipe.speech.inference.corpus import corpus_word_times
        from recipe.speech.scoring.ctm import write_word_times

        paths = self.model.get_path(), self.search_file.get_path(), self.manifest.get_path()
        write_word_times(self.out_word_times.get_path(), corpus_word_times(*paths))
