"""From a corpus to the datasets that a training reads."""

import copy
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from recipe.asr.arguments import require
from recipe.asr.corpus import Corpus
from recipe.asr.tokenizers import Characters, Labels, Tokenizer
from recipe.base.errors import ConfigError
from recipe.base.options import check_option
from recipe.returnn.identity.frozen import Frozen
from recipe.speech.audio.augmentation_options import Augmentation
from recipe.speech.frontends import Frontend
from recipe.speech.frontends.dataset import AudioDataset
from recipe.speech.frontends.log_mel import LogMel
from recipe.speech.frontends.pretrained import Waveform
from recipe.tasks.corpus import CorpusToTxtJob, PerturbSpeedJob
from recipe.tasks.features import FeaturesJob, LogMelFeaturesJob, MeasureAudioJob
from recipe.tasks.pipeline import CountFramesJob
from recipe.tasks.translation import WriteTranslationDataJob
from recipe.tasks.vocabulary import LabelsToHDFJob
from recipe.workflow import DelayedBase, gs, input_path, sis_hash_helper, tk

_CHARACTERS = Characters()
_ORDERINGS = {"train": "laplace:.100", "dev": "sorted"}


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
        features: An HDF file for each of "train", "dev" and "test". It is empty if they are computed on the fly.
        targets: An HDF file of label sequences for each of "train" and "dev".
        text: The training transcripts, one a line.
        train_frames: The number of frames in an epoch.
        batch_size: The frames of a batch that suit this corpus, for a training that names no other.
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
    batch_size: DelayedBase

    def dataset(self, manifest: tk.Path) -> dict[str, object]:
        """The options of a dataset with the features of other utterances, stored or on the fly as these are."""
        if self.features:
            return hdf_dataset(extract_features(manifest, self.frontend))
        return {"class": AudioDataset, "manifest": manifest, "frontend": self.frontend}


def prepare(
    corpus: Corpus,
    *,
    frontend: Frontend,
    tokenizer: Tokenizer = _CHARACTERS,
    speeds: Sequence[float] = (1.0,),
    add_end: bool = False,
    on_the_fly: bool = False,
    augmentation: Augmentation | None = None,
) -> Data:
    """Extracts features, learns the labels, and spells the transcripts with them.

    Args:
        corpus: What `get_corpus` gave.
        frontend: The features, such as `LogMel(40)` or a `Frontend` of your own.
        tokenizer: The labels, such as `Bpe(500)` or the default, `Characters()`. To keep a trained model's
            vocabulary, pass its `labels`. A hybrid HMM needs none.
        speeds: Speed perturbation: each training utterance occurs once at each of these, such as (0.9, 1.0, 1.1).
        add_end: Whether each transcript ends with label 0, as an attention decoder or a language model needs
            if it is a net dict. Modules add that label themselves.
        on_the_fly: Whether trainings and searches compute the features as they read the audio, so that none are stored.
        augmentation: Random changes to the training audio. They are always made on the fly.

    Example:
        data = asr.prepare(asr.get_corpus("an4"), frontend=asr.LogMel(40), tokenizer=asr.Bpe(500))
    """
    require("corpus", corpus, Corpus, "what get_corpus gives")
    require("tokenizer", tokenizer, Tokenizer, "a tokenizer, such as Bpe(500)")
    speeds, add_end = check_option("speeds", speeds, list[float]), check_option("add_end", add_end, bool)
    on_the_fly = check_option("on_the_fly", on_the_fly, bool) or augmentation is not None
    _check_frontend(frontend)
    frontend = copy.deepcopy(frontend)  # Searches need it as it is now.
    manifests, text = manifests_of(corpus, speeds), CorpusToTxtJob(corpus.train).out_txt
    labels = tokenizer.train(text)
    require(f"the result of {type(tokenizer).__name__}.train", labels, Labels, "a Labels(...)")
    vocab = {**labels.vocab, "add_eos": True} if add_end else labels.vocab
    targets = {split: LabelsToHDFJob(manifests[split], vocab).out_hdf for split in _ORDERINGS}
    datasets: dict[str, dict[str, object]] = {}
    if on_the_fly:
        features, measured = {}, MeasureAudioJob(manifests["train"], Frozen(frontend))
        frames, frame_rate = measured.out_num_frames, measured.out_frame_rate
        for split, ordering in _ORDERINGS.items():
            audio = {"class": AudioDataset, "manifest": manifests[split], "frontend": frontend, "vocab": vocab}
            datasets[split] = audio | {"seq_ordering": ordering}
        if augmentation is not None:
            datasets["train"]["augmentation"] = _augmentation_options(augmentation)
        batch_size = _batch_size(frames * 100 // frame_rate // len(speeds)) * frame_rate // 100
    else:
        features = {split: extract_features(manifest, frontend) for split, manifest in manifests.items()}
        frames = CountFramesJob(features["train"]).out_num_frames
        for split, ordering in _ORDERINGS.items():
            datasets[split] = labelled_dataset(features[split], targets[split], ordering)
        batch_size = _batch_size(frames // len(speeds))
        if isinstance(frontend, Waveform):
            samples = frontend.sample_rate // 100
            batch_size = _batch_size(frames // samples // len(speeds)) * samples
    return Data(
        train=datasets["train"],
        dev=datasets["dev"],
        extern_data={
            "data": {"dim": frontend.dim},
            "classes": {"dim": labels.size, "sparse": True, "vocab": labels.vocab},
        },
        corpus=corpus,
        frontend=frontend,
        tokenizer=tokenizer,
        labels=labels,
        speeds=tuple(speeds),
        add_end=add_end,
        features=features,
        targets=targets,
        text=text,
        train_frames=frames,
        batch_size=batch_size,
    )


def _batch_size(frames: DelayedBase) -> DelayedBase:
    """For frames of 10 ms. Small batches give a small corpus enough updates."""
    return (frames // 160 + 500).function(min, 20_000)


def _augmentation_options(augmentation: Augmentation) -> dict[str, object]:
    """Those that are not at their default. A folder counts in job ids by its content."""
    require("augmentation", augmentation, Augmentation, "an Augmentation(...)")
    options = {name: value for name, value in vars(augmentation).items() if value != getattr(Augmentation, name)}
    for name in options.keys() & {"noise_folder", "reverb_folder"}:
        if not os.path.isdir(os.path.join(gs.BASE_DIR, os.path.expanduser(options[name]))):
            raise ConfigError(f"{name}: there is no folder {options[name]}")
        options[name] = input_path(options[name])
    return options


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
    _check_frontend(frontend)
    if type(frontend) is LogMel:
        return LogMelFeaturesJob(manifest, **vars(frontend)).out_hdf
    return FeaturesJob(manifest, Frozen(frontend)).out_hdf


def same_frontend(first: Frontend, second: Frontend) -> bool:
    """Whether two front ends have the same code and settings."""
    if type(first) is LogMel:
        return first == second
    return sis_hash_helper(Frozen(first)) == sis_hash_helper(Frozen(second))


def _check_frontend(frontend: Frontend) -> None:
    require("frontend", frontend, Frontend, "a front end, such as LogMel(40), with sample_rate, dim and extract")
    for name, value in (("sample_rate", frontend.sample_rate), ("dim", frontend.dim)):
        if type(value) is not int or value < 1:
            raise ConfigError(f"{type(frontend).__name__}.{name} must be a whole number above 0, not {value!r}")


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
