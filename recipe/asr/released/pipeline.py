"""The first release's steps for net dicts. They give bare paths, and keep their job ids."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakKeyDictionary

from recipe.asr.corpus import Corpus
from recipe.asr.data import hdf_dataset, labelled_dataset, prepare
from recipe.asr.recognition import score
from recipe.asr.reporting import request_report
from recipe.asr.tokenizers import Bpe
from recipe.asr.training import train_and_average
from recipe.base.errors import BoulderError
from recipe.speech.frontends.log_mel import LogMel, Normalization
from recipe.tasks.config import ReturnnConfig
from recipe.tasks.features import trainings_behind
from recipe.tasks.results import ResultsJob
from recipe.tasks.search import ReturnnSearchJobV2
from recipe.tasks.transcription import ExportModelJob, feature_jobs
from recipe.tasks.vocabulary import LabelsToHDFJob
from recipe.workflow import tk

# The exported model behind each ScoreJob. `recognize` gives only scores, but the id of a report counts the models.
_models: WeakKeyDictionary[Any, tk.Path] = WeakKeyDictionary()


@dataclass(frozen=True, kw_only=True)
class SpeechData:
    """The former `asr.Data`. Its `labels` are that record's `targets`."""

    corpus: Corpus
    features: dict[str, tk.Path]
    labels: dict[str, tk.Path]
    text: tk.Path
    train_frames: tk.Variable
    train: dict[str, Any]
    dev: dict[str, Any]
    extern_data: dict[str, Any]


def prepare_data(
    corpus: Corpus,
    *,
    vocab_size: int,
    num_mel_bins: int = 40,
    normalization: Normalization = "utterance",
    speeds: Sequence[float] = (0.9, 1.0, 1.1),
) -> SpeechData:
    """The former `asr.prepare`, with `LogMel` and `Bpe`."""
    if isinstance(corpus, str):
        raise BoulderError(f"prepare_data takes what get_corpus({corpus!r}) gives, not the name")
    frontend = LogMel(num_mel_bins, normalization=normalization)
    data = prepare(corpus, frontend=frontend, tokenizer=Bpe(vocab_size), speeds=list(speeds))
    fields: dict[str, Any] = vars(data) | {"labels": data.targets}
    return SpeechData(**{name: fields[name] for name in SpeechData.__annotations__})


def with_end_label(data: SpeechData) -> SpeechData:
    """The former `asr.prepare(..., add_end=True)`."""
    labels = {}
    for split, path in data.labels.items():
        job: Any = path.creator
        labels[split] = LabelsToHDFJob(job.manifest, {**job.vocabulary, "add_eos": True}).out_hdf
    train, dev = (
        labelled_dataset(data.features[split], labels[split], getattr(data, split)["seq_ordering"])
        for split in ("train", "dev")
    )
    return replace(data, labels=labels, train=train, dev=dev)


def train(name: str, config: ReturnnConfig, *, num_epochs: int, average_last: int = 1, **options: Any) -> tk.Path:
    """The former `asr.train_network`. It gives the checkpoint, and `options` are those of `ReturnnTrainingJob`."""
    if average_last < 1:
        raise BoulderError(f"average_last must be at least 1, not {average_last}")
    return train_and_average(name, config, num_epochs=num_epochs, average_last=average_last, **options)[1]


def recognize(
    name: str,
    config: ReturnnConfig,
    checkpoint: tk.Path,
    data: SpeechData,
    *,
    splits: Sequence[str] = ("dev", "test"),
    export: bool = True,
    **options: Any,
) -> dict[str, tk.Path]:
    """The former `asr.recognize`. It gives each split's score, and `options` are those of `ReturnnSearchJobV2`."""
    if isinstance(splits, str) or not set(splits) <= set(data.features):
        raise BoulderError(f"splits must be a list of some of {list(data.features)}, not {splits!r}")
    if options.get("output_mode", "py") != "py":
        raise BoulderError(f"only the output_mode 'py' can be scored, not {options['output_mode']!r}")
    scores = {}
    for split in splits:
        search = ReturnnSearchJobV2(hdf_dataset(data.features[split]), checkpoint, config, **options)
        search.add_alias(f"{name}/search-{split}")
        scores[split] = score(name, split, search.out_search_file, getattr(data.corpus, split)).out_score
    if export and feature_jobs(features := [data.features[split] for split in splits]):
        job = ExportModelJob(checkpoint, config, features=features, optional=True)
        tk.register_output(f"{name}/model", job.add_alias(f"{name}/export").out_model)
        _models.update({path.creator: job.out_model for path in scores.values()})
    return scores


def report(name: str, corpus: Corpus, scores: Mapping[str, Mapping[str, tk.Path]]) -> None:
    """The former `asr.report`. `scores` has what `recognize` gave for each system."""
    ResultsJob.check_scores(scores)
    models = {
        system: {split: _models[path.creator] for split, path in splits.items() if path.creator in _models}
        for system, splits in scores.items()
    }
    trainings = trainings_behind(path for splits in scores.values() for path in splits.values())
    histories = {min(job.get_aliases() or [job.job_id()]): job.out_learning_rates for job in trainings}
    request_report(
        name,
        scores,
        corpus=corpus.name,
        synthetic=corpus.synthetic,
        notes=corpus.notes,
        histories=histories,
        models=models,
    )
