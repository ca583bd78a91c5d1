"""Vocabularies, and transcripts as labels. In each vocabulary, 0 is the end label and 1 the unknown one."""

from collections.abc import Iterator, Mapping
from typing import Any

from recipe.base.errors import DataError
from recipe.speech.manifest import read_manifest
from recipe.speech.tokenizers import labels
from recipe.workflow import DelayedBase, Job, Task, tk


class CharacterVocabularyJob(Job):
    """A label for each character of the text."""

    def __init__(self, training_text: tk.Path) -> None:
        self.training_text = training_text
        self.out_vocab = self.output_path("characters.vocab")
        self.out_vocab_size = self.output_var("vocab_size")

    @property
    def vocabulary(self) -> dict[str, Any]:
        """The options for `vocab` in `extern_data`, and for `LabelsToHDFJob`."""
        return {"class": "CharacterTargets", "vocab_file": self.out_vocab, "unknown_label": labels.UNKNOWN}

    def tasks(self) -> Iterator[Task]:
        yield Task("run", resume="run", mini_task=True)

    def run(self) -> None:
        size = labels.write_character_vocabulary(self.out_vocab.get_path(), self.training_text.get_path())
        self.out_vocab_size.set(size)


class TrainSentencePieceJob(Job):
    """Subwords. `vocab_size` is an upper bound, and `out_vocab_size` is the size that the text gave."""

    def __init__(self, training_text: tk.Path, *, vocab_size: int, model_type: str = "unigram") -> None:
        if model_type not in labels.SENTENCEPIECE_MODEL_TYPES:
            raise DataError(f"model_type must be one of {labels.SENTENCEPIECE_MODEL_TYPES}, not {model_type!r}")
        if not isinstance(vocab_size, int) or vocab_size < 1:
            raise DataError(f"vocab_size must be a positive whole number, not {vocab_size!r}")
        self.training_text = training_text
        self.vocab_size = vocab_size
        self.model_type = model_type
        self.rqmt = {"cpu": 1, "mem": 2, "time": 4}
        self.out_model = self.output_path("spm_out.model")
        self.out_vocab_size = self.output_var("vocab_size")

    @property
    def vocabulary(self) -> dict[str, Any]:
        """The options for `vocab` in `extern_data`, and for `LabelsToHDFJob`."""
        return {"class": "SentencePieces", "model_file": self.out_model}

    def tasks(self) -> Iterator[Task]:
        yield Task("run", resume="run", rqmt=self.rqmt)

    def run(self) -> None:
        model, text = self.out_model.get_path(), self.training_text.get_path()
        size = labels.train_sentencepiece(model, text, vocab_size=self.vocab_size, model_type=self.model_type)
        self.out_vocab_size.set(size)


class LabelsToHDFJob(Job):
    """`out_hdf` has each utterance's labels, tagged with its id. `vocabulary` is a vocabulary job's property."""

    def __init__(self, manifest: tk.Path, vocabulary: Mapping[str, Any]) -> None:
        self.manifest = manifest
        self.vocabulary = vocabulary
        self.out_hdf = self.output_path("labels.hdf")

    def tasks(self) -> Iterator[Task]:
        yield Task("run", resume="run", mini_task=True)

    def run(self) -> None:
        options = {
            name: value.get() if isinstance(value, DelayedBase) else value for name, value in self.vocabulary.items()
        }
        labels.write_labels(self.out_hdf.get_path(), read_manifest(self.manifest.get_path()), options)
