"""Vocabularies, and transcripts as labels. In each vocabulary, 0 is the end label and 1 the unknown one."""

from collections.abc import Iterator, Mapping
from typing import Any

from recipe.base.errors import DataError
from recipe.speech.manifest import read_manifest
from recipe.speech.tokenizers import labels
from recipe.workflow import DelayedBase, Job, Task, tk


class CharacterVocabularyJob(Job):
    """Makes a vocabulary with one label for each character of a text.

    Args:
        training_text: UTF-8 text with one sentence a line, such as `CorpusToTxtJob.out_txt`.

    Attributes:
        out_vocab: The vocabulary file, a Python dict from label to index.
        out_vocab_size: The number of labels.
    """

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
    """Trains a SentencePiece model, which splits words into subwords.

    Args:
        training_text: UTF-8 text with one sentence a line, such as `CorpusToTxtJob.out_txt`.
        vocab_size: The number of labels to aim for. A short text gives fewer. A text with more characters than
            this, as in Chinese, gets one label for each character, and the job's log says so.
        model_type: "unigram" or "bpe".

    Attributes:
        out_model: The model file.
        out_vocab_size: The number of labels that the model has.

    Example:
        pieces = TrainSentencePieceJob(CorpusToTxtJob(corpus.train).out_txt, vocab_size=500, model_type="bpe")
        labels = LabelsToHDFJob(corpus.train, pieces.vocabulary).out_hdf
    """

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
    """Encodes the transcripts of a manifest as label sequences.

    Args:
        manifest: The utterances.
        vocabulary: The `vocabulary` of a `CharacterVocabularyJob` or a `TrainSentencePieceJob`, or any other options
            for `vocab` in `extern_data`.

    Attributes:
        out_hdf: An HDF dataset with each utterance's labels, tagged with its id.
    """

    def __init__(self, manifest: tk.Path, vocabulary: Mapping[str, Any]) -> None:
        self.manifest = manifest
        self.vocabulary = vocabulary
        self.out_hdf = self.output_path("labels.hdf")

    def tasks(self) -> Iterator[Task]:
        yield Task("run", resume="run", mini_task=True)

    def run(self) -> None:
        options = vocabulary_options(self.vocabulary)
        labels.write_labels(self.out_hdf.get_path(), read_manifest(self.manifest.get_path()), options)


def vocabulary_options(vocabulary: Mapping[str, Any]) -> dict[str, Any]:
    """The options with the names of files in place of jobs' outputs, as `load_vocabulary` takes them."""
    return {name: value.get() if isinstance(value, DelayedBase) else value for name, value in vocabulary.items()}
