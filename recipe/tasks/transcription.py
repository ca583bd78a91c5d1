"""Exporting a model, and asking an exported one when words were spoken."""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import ClassVar

from recipe.base.errors import BoulderError
from recipe.base.files import write_text
from recipe.returnn.identity.frozen import Frozen
from recipe.returnn.run.config.load import load_config, run_file
from recipe.speech.frontends.known import KnownFrontend
from recipe.speech.frontends.log_mel import LogMel
from recipe.speech.manifest import read_manifest
from recipe.tasks.config import ConfigJob, ReturnnConfig
from recipe.tasks.decoding import resolved
from recipe.tasks.features import LogMelFeaturesJob, require_same_frontend, trainings_behind
from recipe.tasks.running import for_inference
from recipe.workflow import Job, Task, tk

# Even for a corpus of single words, shorter recordings are not cut.
LEAST_MAX_SECONDS = 10
_TRAINING_OUTPUTS = ("model", "learning_rate_file", "tf_log_dir")


class ExportModelJob(ConfigJob):
    """Exports a model for `boulder transcribe`. `out_model` is a folder with all that its search needs.

    Give either `features`, or `frontend` and `manifests`.

    Args:
        model_checkpoint: The weights.
        returnn_config: The config of the search.
        features: Outputs of `LogMelFeaturesJob`, which tell the front end and the manifests.
        frontend: The features that the model reads: `LogMel`, or those of a pretrained model.
        manifests: Utterances that the model decodes well. A recording as long as their longest is not cut.
        training_config: Where to find a CTC output for word times, if the search has none. By default it is the config
            of the training that made the checkpoint.
        decoder: What is done with the output of the config, as in `asr.Search`.
        optional: If the model can't be exported, leave the reason in the folder instead of failing.
    """

    __sis_hash_exclude__: ClassVar = {"frontend": None, "manifests": (), "training_config": None, "decoder": None}
    decoder: Mapping[str, object] | None = None  # for jobs that were stored without one

    def __init__(
        self,
        model_checkpoint: tk.Path,
        returnn_config: ReturnnConfig,
        *,
        features: Sequence[tk.Path] = (),
        frontend: KnownFrontend | None = None,
        manifests: Sequence[tk.Path] = (),
        training_config: ReturnnConfig | None = None,
        decoder: Mapping[str, object] | None = None,
        optional: bool = False,
    ) -> None:
        if frontend is None:
            makers = feature_jobs(features)
            if len({job.options for job in makers}) != 1 or manifests:
                raise BoulderError("features must be a list of outputs of LogMelFeaturesJobs with the same settings")
            frontend, manifests = makers[0].options, [job.manifest for job in makers]
        elif features or not manifests:
            raise BoulderError("a frontend goes with manifests, and without features")
        require_same_frontend(model_checkpoint, [frontend if isinstance(frontend, LogMel) else Frozen(frontend)])
        self.features, self.manifests = frontend, manifests
        self.returnn_config = for_inference(returnn_config).updated({"task": "search", "load": model_checkpoint})
        if not optional:  # An optional export goes with a search, which has checked the same config.
            self.returnn_config.check()
        self.training_config = for_inference(training_config or _training_config(model_checkpoint)).updated(
            {}, without=_TRAINING_OUTPUTS
        )
        self.decoder = decoder
        self.optional = optional
        self.out_model = self.output_path("model", directory=True)

    def tasks(self) -> Iterator[Task]:
        yield Task("run", resume="run", rqmt={"cpu": 1, "mem": 4, "time": 1})

    def run(self) -> None:
        from recipe.speech.inference.description import REFUSAL
        from recipe.speech.inference.export import NotExportable, export_model

        self.returnn_config.write("search.config")
        self.training_config.write("training.config")
        training = run_file("training.config")
        durations = (utterance.duration for path in self.manifests for utterance in read_manifest(path.get_path()))
        max_seconds = max(math.floor(max(durations)) + 1, LEAST_MAX_SECONDS)
        folder, config = Path(self.out_model.get_path()), load_config("search.config")
        decoder = None if self.decoder is None else resolved(self.decoder)
        try:
            export_model(
                folder, config, features=self.features, max_seconds=max_seconds, training=training, decoder=decoder
            )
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
    trainings = trainings_behind([checkpoint])
    return trainings[0].returnn_config if trainings else ReturnnConfig({})


class ExportOnnxJob(Job):
    """Converts an exported CTC or hybrid model to ONNX, as `boulder export` does. The folder is `out_model`.

    Args:
        model: The `out_model` of an `ExportModelJob`.
        int8: Whether to quantise the weights.
    """

    def __init__(self, model: tk.Path, *, int8: bool = False) -> None:
        self.model = model
        self.int8 = int8
        self.rqmt = {"cpu": 2, "mem": 8, "time": 1}
        self.out_model = self.output_path("onnx")

    def tasks(self) -> Iterator[Task]:
        yield Task("run", resume="run", rqmt=self.rqmt)

    def run(self) -> None:
        from recipe.speech.inference.onnx_export import export_onnx

        # The folder appears whole or not at all, so one that is there is from an attempt that was killed afterwards.
        if not Path(folder := self.out_model.get_path()).exists():
            print(export_onnx(self.model.get_path(), folder, int8=self.int8))


class WordTimesJob(Job):
    """Finds when each recognised word was spoken, by forced alignment. `out_word_times` is for `SearchWordsToCTMJob`.

    Args:
        model: The `out_model` of an `ExportModelJob`. The model needs a CTC output.
        search_file: The hypotheses.
        manifest: The utterances that were searched.
    """

    def __init__(self, model: tk.Path, search_file: tk.Path, manifest: tk.Path) -> None:
        self.model = model
        self.search_file = search_file
        self.manifest = manifest
        self.out_word_times = self.output_path("word_times.jsonl")

    def tasks(self) -> Iterator[Task]:
        yield Task("run", resume="run", rqmt={"cpu": 2, "mem": 4, "time": 4})

    def run(self) -> None:
        from recipe.speech.inference.runner import corpus_word_times
        from recipe.speech.scoring.ctm import write_word_times

        paths = self.model.get_path(), self.search_file.get_path(), self.manifest.get_path()
        write_word_times(self.out_word_times.get_path(), corpus_word_times(*paths))
