"""From a corpus to the datasets that a training reads."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from recipe.asr.arguments import require
from recipe.asr.corpus import Corpus
from recipe.asr.tokenizers import Characters, Labels, Tokenizer
from recipe.base.errors import ConfigError
from recipe.base.options import check_option
from recipe.returnn.identity.frozen import Frozen
from recipe.speech.frontends import Frontend
from recipe.speech.frontends.log_mel import LogMel
from recipe.tasks.corpus import CorpusToTxtJob, PerturbSpeedJob
from recipe.tasks.features import FeaturesJob, LogMelFeaturesJob
from recipe.tasks.pipeline import CountFramesJob
from recipe.tasks.translation import WriteTranslationDataJob
from recipe.tasks.vocabulary import LabelsToHDFJob
from recipe.workflow import tk

_CHARACTERS = Characters()


@dataclass(frozen=True, kw_only=True)
class Datasets:
    """What a network is trained on, as the config keys of the same names.

    Attributes:
        train: The options of the training set, such as `{"class": "HDFDataset", "files": [...]}`.
        dev: Those of the set that is scored after each epoch.
        extern_data: The type of each data key.
    """

    train: Mapping[str, object]
    dev: Mapping[str, object]
    extern_data: Mapping[str, Mapping[str, object]]


@dataclass(frozen=True, kw_only=True)
class Data(Datasets):
    """A corpus that is ready for training: its features are the data key `data`, and its labels `classes`.

    Attributes:
        corpus: Where it came from.
        frontend: What made the features.
        tokenizer: What made the labels.
        labels: The label inventory.
        speeds: The speeds at which each training utterance occurs.
        add_end: Whether each label sequence ends with label 0.
        features: An HDF file for each of "train", "dev" and "test".
        targets: An HDF file of label sequences for each of "train" and "dev".
        text: The training transcripts, one a line.
        train_frames: The number of frames in an epoch.
    """

    corpus: Corpus
    frontend: Frontend
    tokenizer: Tokenizer
    labels: Labels
    speeds: tuple[float, ...]
    add_end: bool
    features: Mapping[str, tk.Path]
    targets: Mapping[str, tk.Path]
    text: tk.Path
    train_frames: tk.Variable


def prepare(
    corpus: Corpus,
    *,
    frontend: Frontend,
    tokenizer: Tokenizer = _CHARACTERS,
    speeds: Sequence[float] = (1.0,),
    add_end: bool = False,
) -> Data:
    """Extracts features, learns the labels, and spells the transcripts with them.

    Args:
        corpus: What `get_corpus` gave.
        frontend: The features, such as `LogMel(40)` or a `Frontend` of your own.
        tokenizer: The labels, such as `Bpe(500)` or the default, `Characters()`. A hybrid HMM needs none.
        speeds: Speed perturbation: each training utterance occurs once at each of these, such as (0.9, 1.0, 1.1).
        add_end: Whether each transcript ends with label 0, as an attention decoder or a language model needs
            if it is a net dict. Modules add that label themselves.

    Example:
        data = asr.prepare(asr.get_corpus("an4"), frontend=asr.LogMel(40), tokenizer=asr.Bpe(500))
    """
    require("corpus", corpus, Corpus, "what get_corpus gives")
    require("tokenizer", tokenizer, Tokenizer, "a tokenizer, such as Bpe(500)")
    speeds, add_end = check_option("speeds", speeds, list[float]), check_option("add_end", add_end, bool)
    manifests = manifests_of(corpus, speeds)
    features = {split: extract_features(manifest, frontend) for split, manifest in manifests.items()}
    text = CorpusToTxtJob(corpus.train).out_txt
    labels = tokenizer.train(text)
    require(f"the result of {type(tokenizer).__name__}.train", labels, Labels, "a Labels(...)")
    vocab = {**labels.vocab, "add_eos": True} if add_end else labels.vocab
    targets = {split: LabelsToHDFJob(manifests[split], vocab).out_hdf for split in ("train", "dev")}
    return Data(
        train=labelled_dataset(features["train"], targets["train"], "laplace:.100"),
        dev=labelled_dataset(features["dev"], targets["dev"], "sorted"),
        extern_data={
            "data": {"dim": frontend.dim},
            "classes": {"dim": labels.size, "sparse": True, "vocab": labels.vocab},
        },
        corpus=corpus,
        frontend=copy.deepcopy(frontend),  # Searches need it as it is now.
        tokenizer=tokenizer,
        labels=labels,
        speeds=tuple(speeds),
        add_end=add_end,
        features=features,
        targets=targets,
        text=text,
        train_frames=CountFramesJob(features["train"]).out_num_frames,
    )


def parallel_text(*, train: Sequence[tuple[str, str]], dev: Sequence[tuple[str, str]]) -> Datasets:
    """Small texts for tagging or translation: a source's words are the data key `data`, and its target's `classes`.

    Args:
        train: Pairs of a source and a target sentence.
        dev: Likewise.
    """
    job = WriteTranslationDataJob({"train": train, "dev": dev})
    shuffled = job.dataset("train") | {"seq_ordering": "random"}
    return Datasets(train=shuffled, dev=job.dataset("dev"), extern_data=job.extern_data)


def manifests_of(corpus: Corpus, speeds: Sequence[float] = (1.0,)) -> dict[str, tk.Path]:
    """The manifest of each split. That of the training set has each utterance at each of the speeds."""
    train = corpus.train if list(speeds) == [1] else PerturbSpeedJob(corpus.train, speeds=list(speeds)).out_manifest
    return {"train": train, "dev": corpus.dev, "test": corpus.test}


def extract_features(manifest: tk.Path, frontend: Frontend) -> tk.Path:
    """The HDF file with the features of a manifest's utterances."""
    require("frontend", frontend, Frontend, "a front end, such as LogMel(40), with sample_rate, dim and extract")
    for name, value in (("sample_rate", frontend.sample_rate), ("dim", frontend.dim)):
        if type(value) is not int or value < 1:
            raise ConfigError(f"{type(frontend).__name__}.{name} must be a whole number above 0, not {value!r}")
    if type(frontend) is LogMel:
        return LogMelFeaturesJob(manifest, **vars(frontend)).out_hdf
    return FeaturesJob(manifest, Frozen(frontend)).out_hdf


def hdf_dataset(path: tk.Path) -> dict[str, object]:
    """The options of the dataset in one HDF file."""
    return {"class": "HDFDataset", "files": [path]}


def labelled_dataset(features: tk.Path, labels: tk.Path, seq_ordering: str, key: str = "classes") -> dict[str, object]:
    """The options of a dataset that joins two HDF files by their sequence tags, as `data` and `key`."""
    return {
        "class": "MetaDataset",
        "datasets": {"features": hdf_dataset(features), "labels": hdf_dataset(labels)},
        "data_map": {"data": ("features", "data"), key: ("labels", "data")},
        "seq_ordering": seq_ordering,
    }
