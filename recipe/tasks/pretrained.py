"""Bringing in a pretrained model, and giving a model's weights other labels."""

from collections.abc import Iterator, Mapping
from typing import Any

from recipe.base.files import read_bytes, write_bytes
from recipe.models.pretrained import read_model
from recipe.models.pretrained.source import Source
from recipe.tasks.vocabulary import vocabulary_options
from recipe.workflow import Job, Task, tk


class ImportPretrainedJob(Job):
    """Converts a model in Hugging Face's format to a checkpoint of ours.

    Args:
        model: A name on the Hugging Face Hub, or the `input_path` of a folder.
        commit: With a name, the hash of the Hub's commit.

    Attributes:
        out_checkpoint: The weights, under the names of our module.
        out_tokenizer: A copy of the model's `tokenizer.json`, if its vocabulary needs one.
    """

    def __init__(self, model: str | tk.Path, commit: str | None = None) -> None:
        self.model, self.commit = model, commit
        self.rqmt = {"cpu": 1, "mem": 8, "time": 1}
        self.out_checkpoint = self.output_path("weights.h5")
        self.out_tokenizer = self.output_path("tokenizer.json")

    def tasks(self) -> Iterator[Task]:
        if self.commit is not None:  # A cluster's nodes may have no network.
            yield Task("download", resume="download", mini_task=True)
        yield Task("run", resume="run", rqmt=self.rqmt)

    def download(self) -> None:
        source = self._source()
        source.weight_files()
        if name := read_model(source).tokenizer_file:
            source.required(name)

    def run(self) -> None:
        from recipe.returnn.checkpoints.checkpoint import Checkpoint, write_checkpoint

        family = read_model(source := self._source())
        tokenizer = read_bytes(source.required(family.tokenizer_file)) if family.tokenizer_file else b""
        write_bytes(self.out_tokenizer.get_path(), tokenizer, checksum=True)
        write_checkpoint(self.out_checkpoint.get_path(), Checkpoint(params=family.params()))

    def _source(self) -> Source:
        return Source(self.model if isinstance(self.model, str) else self.model.get_path(), self.commit)


class TransferLabelsJob(Job):
    """Gives a checkpoint another vocabulary. A label that both have keeps its weights. The result is `out_checkpoint`.

    Args:
        checkpoint: The weights.
        axes: For each parameter that has a row for each label, the axis of those rows. Further rows, as of CTC's
            blank, come after them.
        old_vocabulary: The options of the checkpoint's vocabulary.
        new_vocabulary: Those of the result's.
    """

    def __init__(
        self,
        checkpoint: tk.Path,
        axes: Mapping[str, int],
        old_vocabulary: Mapping[str, Any],
        new_vocabulary: Mapping[str, Any],
    ) -> None:
        self.checkpoint, self.axes = checkpoint, axes
        self.vocabularies = old_vocabulary, new_vocabulary
        self.rqmt = {"cpu": 1, "mem": 8, "time": 1}
        self.out_checkpoint = self.output_path("weights.h5")

    def tasks(self) -> Iterator[Task]:
        yield Task("run", resume="run", rqmt=self.rqmt)

    def run(self) -> None:
        from recipe.returnn.checkpoints.checkpoint import Checkpoint, read_checkpoint, write_checkpoint
        from recipe.returnn.data.vocabulary import load_vocabulary
        from recipe.speech.tokenizers.transfer import matching_labels, with_rows

        old, new = (load_vocabulary(vocabulary_options(each)) for each in self.vocabularies)
        rows = matching_labels(old.labels, new.labels)
        print(f"Of {new.size} labels, {len(rows) - rows.count(None)} keep their weights.")
        params = read_checkpoint(self.checkpoint.get_path(), optimizer=False).params
        params |= {name: with_rows(params[name], axis, old.size, rows) for name, axis in self.axes.items()}
        write_checkpoint(self.out_checkpoint.get_path(), Checkpoint(params=params))
