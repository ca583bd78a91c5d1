"""Exporting a model, and asking an exported one when words were spoken."""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from recipe.corpora.feature_options import LogMelOptions
from recipe.corpora.manifest import read_manifest
from recipe.returnn.config.load import load_config
from recipe.returnn.data.files import write_text
from recipe.returnn.data.schema import parse_options
from recipe.tasks.config import ReturnnConfig
from recipe.tasks.running import for_inference, require_config
from recipe.workflow import Job, Task, tk

# What longer recordings are cut to: at least, and where no manifests say what the model is used to.
LEAST_MAX_SECONDS, DEFAULT_MAX_SECONDS = 10, 30


class ExportModelJob(Job):
    """`out_model` is a folder for `boulder transcribe`, with all that a search with these two arguments needs.

    `features` are the arguments of `LogMelFeaturesJob`. Recordings as long as those of `manifests` won't be cut.
    `ctc_config` has a `network` and `extern_data` with a CTC loss, for word times, if the search's network has none.
    A model that can't be exported fails the job, or if that is `optional` leaves only the reason in the folder.
    """

    def __init__(
        self,
        model_checkpoint: tk.Path,
        returnn_config: ReturnnConfig,
        *,
        features: Mapping[str, Any],
        manifests: Sequence[tk.Path] = (),
        ctc_config: ReturnnConfig | None = None,
        optional: bool = False,
    ) -> None:
        unread = {"search_data": {"class": "HDFDataset", "files": ["unread"]}, "search_output_file": "unwritten"}
        own_keys = {"task": "search", "load": model_checkpoint, "search_output_file_format": "py", **unread}
        self.returnn_config = for_inference(returnn_config).updated(own_keys)
        self.returnn_config.check()
        self.ctc_config = require_config(ctc_config or ReturnnConfig({}))
        self.features = parse_options(LogMelOptions, features, "features")
        self.manifests = manifests
        self.optional = optional
        self.out_model = self.output_path("model", directory=True)

    def tasks(self) -> Iterator[Task]:
        yield Task("run", resume="run", rqmt={"cpu": 1, "mem": 4, "time": 1})

    def run(self) -> None:
        import runpy

        from recipe.transcription.export import NotExportable, export_model
        from recipe.transcription.folder import REFUSAL

        self.returnn_config.write("search.config")
        self.ctc_config.write("ctc.config")
        ctc_keys = {
            key: value for key, value in runpy.run_path("ctc.config").items() if key in ("network", "extern_data")
        }
        durations = (utterance.duration for path in self.manifests for utterance in read_manifest(path.get_path()))
        max_seconds = max(math.floor(max(durations)) + 1, LEAST_MAX_SECONDS) if self.manifests else DEFAULT_MAX_SECONDS
        folder, config = Path(self.out_model.get_path()), load_config("search.config")
        try:
            export_model(folder, config, features=self.features, max_seconds=max_seconds, ctc_keys=ctc_keys)
        except NotExportable as error:
            if not self.optional:
                raise
            write_text(folder / REFUSAL, f"{error}\n")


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
