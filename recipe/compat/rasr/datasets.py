"""The datasets that read RASR's files: SprintCacheDataset, ExternSprintDataset, and LmDataset on Bliss corpora."""

from collections.abc import Iterable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np

from recipe.base.errors import ConfigError, DataError
from recipe.base.options import Natural, Positive, Rule
from recipe.compat.columns import Column, ColumnDataset, text_column
from recipe.compat.rasr.alignments import Labeling, alignment_column
from recipe.compat.rasr.archive import Cache
from recipe.compat.rasr.features import feature_column
from recipe.compat.rasr.settings import Settings, command_line
from recipe.compat.rasr.trainer import TrainerInput, trainer_input
from recipe.returnn.data.common_options import DatasetOptions, Hint
from recipe.returnn.data.dataset import Dataset
from recipe.returnn.data.tags import PackedStrings, Strings, TagIndex, listed_positions, selected
from recipe.returnn.data.text.cleaners import PostProcess, post_process
from recipe.returnn.data.text.options import BLISS_SUFFIXES, LmOptions
from recipe.returnn.data.vocabulary import check_vocabulary, load_vocabulary

Arguments = Annotated[
    Any, Rule("a string, a list or a function", lambda given: isinstance(given, str | list | tuple) or callable(given))
]


@dataclass(frozen=True, kw_only=True)
class CacheSource:
    """One value of SprintCacheDataset's dict `data`."""

    filename: str
    data_type: Literal["feat", "align"] | None = None
    allophone_labeling: Labeling | None = None


@dataclass(frozen=True, kw_only=True)
class SprintCacheOptions(DatasetOptions):
    data: dict[str, CacheSource]

    def __post_init__(self) -> None:
        if "data" not in self.data:
            raise ConfigError("data needs the key 'data', whose cache says which sequences there are")
        for key, source in self.data.items():
            kind = source.data_type or ("align" if key == "classes" or source.allophone_labeling else "feat")
            if (kind == "align") != (source.allophone_labeling is not None):
                raise ConfigError(f"data[{key!r}]: the data_type 'align' and allophone_labeling need each other")

    def _open(self) -> Dataset:
        with ExitStack() as files:
            caches = {key: files.enter_context(closing(Cache(source.filename))) for key, source in self.data.items()}
            names = caches["data"].names
            tags = selected(names, np.delete(np.arange(len(names)), TagIndex(names).repeats()))
            columns = {}
            for key, cache in caches.items():
                entries, labeling = cache.find(tags), self.data[key].allophone_labeling
                columns[key] = (
                    alignment_column(cache, entries, labeling) if labeling else feature_column(cache, entries)
                )
            return ColumnDataset(tags, columns, files)


@dataclass(frozen=True, kw_only=True)
class ExternSprintOptions(DatasetOptions):
    sprintConfigStr: Arguments
    partitionEpoch: Natural | None = None
    input_stddev: Positive = 1.0
    bpe: dict[str, Any] | None = None
    orth_vocab: dict[str, Any] | None = None
    orth_post_process: PostProcess = None
    sprintTrainerExecPath: Hint = None
    suppress_load_seqs_print: Hint = None
    reduce_target_factor: Hint = None

    def __post_init__(self) -> None:
        if self.partitionEpoch and self.partition_epoch not in (None, 1, self.partitionEpoch):
            raise ConfigError("give either partitionEpoch or partition_epoch")
        for name, (_, options) in self._vocabularies().items():
            check_vocabulary(options, name)

    def given_ordering(self) -> dict[str, Any]:
        return super().given_ordering() | ({"partition_epoch": self.partitionEpoch} if self.partitionEpoch else {})

    def _vocabularies(self) -> dict[str, tuple[str, dict[str, Any]]]:
        """By option, the data key and the vocabulary's options."""
        given = {"bpe": ("bpe", self.bpe), "orth_vocab": ("orth_classes", self.orth_vocab)}
        return {name: (key, options) for name, (key, options) in given.items() if options}

    def _open(self) -> Dataset:
        found = trainer_input(Settings(command_line(self.sprintConfigStr)))
        tags, originals = _segments(found, self.seq_list_filter_file)
        texts = Strings(len(tags), lambda index: post_process(originals[index], self.orth_post_process))
        columns: dict[str, Column] = {}
        with ExitStack() as files:
            cache = files.enter_context(closing(Cache(found.features)))
            columns["data"] = feature_column(cache, cache.find(tags), deviation=self.input_stddev)
            if found.alignments is not None:
                cache = files.enter_context(closing(Cache(found.alignments[0])))
                columns["classes"] = alignment_column(cache, cache.find(tags), found.alignments[1])
            for key, options in self._vocabularies().values():
                columns[key] = text_column(tags, texts, load_vocabulary(options))
            columns["orth"] = text_column(tags, texts, None)
            dataset = ColumnDataset(tags, columns, files)
        dataset.seq_ordering = None if self.seq_ordering else found.seq_ordering
        return dataset


def _segments(found: TrainerInput, filter_file: str | None) -> tuple[Strings, Strings]:
    """The tags and transcripts of the listed segments. The caches need not hold the corpus's other segments."""
    from recipe.speech.corpora.formats.bliss import read_bliss

    tags, texts = PackedStrings(), PackedStrings()
    for segment in read_bliss(found.corpus):
        text = segment.text.upper() if found.upper_case else segment.text
        tags.append(segment.name)
        texts.append(text.lower() if found.lower_case else text)
    if len(repeats := TagIndex(tags).repeats()):
        raise DataError(f"{found.corpus}: has the segment {tags[repeats[0]]!r} more than once")
    kept = np.arange(len(tags))
    if list_file := filter_file or found.segments:  # RETURNN puts its own list in place of RASR's.
        short_names = Strings(len(tags), lambda index: tags[index].rpartition("/")[2])
        kept = listed_positions(tags, list_file, other_names=short_names)
    return selected(tags, kept), selected(texts, kept)


@dataclass(frozen=True, kw_only=True)
class BlissLmOptions(LmOptions):
    """LmDataset, which also takes the transcripts of a Bliss corpus. As in RETURNN, empty ones are never skipped."""

    def _sentences(self, file: str) -> Iterable[tuple[str, str]]:
        if not file.endswith(BLISS_SUFFIXES):
            return super()._sentences(file)
        from recipe.speech.corpora.formats.bliss import read_bliss

        return ((f"segment {segment.name!r}", " ".join(segment.text.split())) for segment in read_bliss(file))
