"""The usual steps of a speech experiment, each a few jobs. They keep configs short."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakKeyDictionary

from recipe.asr.released.corpus import Corpus
from recipe.base.errors import BoulderError
from recipe.tasks.checkpoints import AverageTFCheckpointsJob
from recipe.tasks.config import ReturnnConfig
from recipe.tasks.corpus import CorpusToTxtJob, PerturbSpeedJob
from recipe.tasks.features import LogMelFeaturesJob
from recipe.tasks.pipeline import CountFramesJob
from recipe.tasks.report import ReportJob
from recipe.tasks.results import ResultsJob
from recipe.tasks.scoring import ScoreJob
from recipe.tasks.search import ReturnnSearchJobV2
from recipe.tasks.training import ReturnnTrainingJob
from recipe.tasks.transcription import ExportModelJob, feature_jobs
from recipe.tasks.vocabulary import LabelsToHDFJob, TrainSentencePieceJob
from recipe.workflow import tk

# The exported model behind each ScoreJob, so that `recognize` can give plain scores and `report` still has plots.
_models: WeakKeyDictionary[Any, tk.Path] = WeakKeyDictionary()


@dataclass(frozen=True, kw_only=True)
class SpeechData:
    """A corpus ready for the engine. `train`, `dev` and `extern_data` are the config keys of those names."""

    corpus: Corpus
    features: dict[str, tk.Path]  # an HDF file for each split
    labels: dict[str, tk.Path]  # likewise, for train and dev
    text: tk.Path  # the training transcripts
    train_frames: tk.Variable
    train: dict[str, Any]
    dev: dict[str, Any]
    extern_data: dict[str, Any]


def prepare_data(
    corpus: Corpus,
    *,
    vocab_size: int,
    num_mel_bins: int = 40,
    normalization: str = "utterance",
    speeds: Sequence[float] = (0.9, 1.0, 1.1),
) -> SpeechData:
    """Log-mel features as `data`, at most `vocab_size` subwords as `classes`, and training speech at each speed."""
    if isinstance(corpus, str):
        raise BoulderError(f"prepare_data takes what get_corpus({corpus!r}) gives, not the name")
    train = corpus.train if list(speeds) == [1] else PerturbSpeedJob(corpus.train, speeds=speeds).out_manifest
    manifests = {"train": train, "dev": corpus.dev, "test": corpus.test}
    text = CorpusToTxtJob(corpus.train).out_txt
    pieces = TrainSentencePieceJob(text, vocab_size=vocab_size, model_type="bpe")
    features = {
        split: LogMelFeaturesJob(path, num_mel_bins=num_mel_bins, normalization=normalization).out_hdf
        for split, path in manifests.items()
    }
    labels = {split: LabelsToHDFJob(manifests[split], pieces.vocabulary).out_hdf for split in ("train", "dev")}
    return SpeechData(
        corpus=corpus,
        features=features,
        labels=labels,
        text=text,
        train_frames=CountFramesJob(features["train"]).out_num_frames,
        train=_labelled(features["train"], labels["train"], "laplace:.100"),
        dev=_labelled(features["dev"], labels["dev"], "sorted"),
        extern_data={
            "data": {"dim": num_mel_bins},
            "classes": {"dim": pieces.out_vocab_size, "sparse": True, "vocab": pieces.vocabulary},
        },
    )


def hdf_dataset(path: tk.Path) -> dict[str, Any]:
    return {"class": "HDFDataset", "files": [path]}


def _labelled(features: tk.Path, labels: tk.Path, seq_ordering: str) -> dict[str, Any]:
    return {
        "class": "MetaDataset",
        "datasets": {"features": hdf_dataset(features), "labels": hdf_dataset(labels)},
        "data_map": {"data": ("features", "data"), "classes": ("labels", "data")},
        "seq_ordering": seq_ordering,
    }


def train(name: str, config: ReturnnConfig, *, num_epochs: int, average_last: int = 1, **options: Any) -> tk.Path:
    """Trains, and gives the mean of the last checkpoints. `options` are those of `ReturnnTrainingJob`."""
    if average_last < 1:
        raise BoulderError(f"average_last must be at least 1, not {average_last}")
    epochs = list(range(1, num_epochs + 1))[-average_last:]
    if len(epochs) > 1 and (config.get("cleanup_old_models") or options.get("keep_epochs") is not None):
        options["keep_epochs"] = {*(options.get("keep_epochs") or ()), *epochs}
    training = ReturnnTrainingJob(config, num_epochs=num_epochs, **options)
    if lost := [epoch for epoch in epochs if epoch not in training.out_checkpoints]:
        raise BoulderError(f"average_last={average_last} needs epoch {lost[0]}, which the training doesn't keep")
    training.add_alias(f"{name}/training")
    if len(epochs) == 1:
        return training.out_checkpoints[num_epochs]
    return AverageTFCheckpointsJob(training.out_model_dir, epochs).add_alias(f"{name}/average").out_checkpoint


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
    """Searches and scores, and gives the score of each split. `options` are those of `ReturnnSearchJobV2`.

    With `export` it asks for `output/NAME/model`, if the features are a `LogMelFeaturesJob`'s.
    """
    if isinstance(splits, str) or not set(splits) <= set(data.features):
        raise BoulderError(f"splits must be a list of some of {list(data.features)}, not {splits!r}")
    if options.get("output_mode", "py") != "py":
        raise BoulderError(f"only the output_mode 'py' can be scored, not {options['output_mode']!r}")
    scores = {}
    for split in splits:
        search = ReturnnSearchJobV2(hdf_dataset(data.features[split]), checkpoint, config, **options)
        search.add_alias(f"{name}/search-{split}")
        score = ScoreJob(search.out_search_file, getattr(data.corpus, split))
        tk.register_output(f"{name}/{split}.alignments.txt", score.out_alignments)
        scores[split] = score.out_score
    if export and feature_jobs(features := [data.features[split] for split in splits]):
        job = ExportModelJob(checkpoint, config, features=features, optional=True)
        tk.register_output(f"{name}/model", job.add_alias(f"{name}/export").out_model)
        _models.update({score.creator: job.out_model for score in scores.values()})
    return scores


def report(name: str, corpus: Corpus, scores: Mapping[str, Mapping[str, tk.Path]]) -> None:
    """Asks for `output/NAME/results.json`, `summary.txt` and `report.html`, from each system's `recognize`."""
    results = ResultsJob(scores, synthetic=corpus.synthetic)
    tk.register_output(f"{name}/results.json", results.out_results)
    tk.register_output(f"{name}/summary.txt", results.out_summary)
    models = {
        system: {split: _models[score.creator] for split, score in splits.items() if score.creator in _models}
        for system, splits in scores.items()
    }
    page = ReportJob(name, scores, corpus=corpus.name, synthetic=corpus.synthetic, models=models)
    tk.register_output(f"{name}/report.html", page.out_report)


def with_end_label(data: SpeechData) -> SpeechData:
    """The same data with label 0 at the end of each transcript, for attention and language models."""
    labels = {}
    for split, path in data.labels.items():
        job: Any = path.creator
        labels[split] = LabelsToHDFJob(job.manifest, {**job.vocabulary, "add_eos": True}).out_hdf
    train, dev = (
        _labelled(data.features[split], labels[split], getattr(data, split)["seq_ordering"])
        for split in ("train", "dev")
    )
    return replace(data, labels=labels, train=train, dev=dev)
