"""The options of each dataset class. Checking them opens no file."""

import dataclasses
import os
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from recipe.returnn.data.chunking import ChunkingOption, ContextWindow, MinChunkSize, cut
from recipe.returnn.data.dataset import Dataset
from recipe.returnn.data.files import DataError
from recipe.returnn.data.meta import MetaDataset, Subset, listed_sequences
from recipe.returnn.data.ordering import Method, Ordering
from recipe.returnn.data.orthography import Spelling, read_replacements, read_symbol_map, replace_symbols
from recipe.returnn.data.schema import ConfigError, Count, Natural, Rule, option_types, parse_class
from recipe.returnn.data.tags import TagIndex, read_tags
from recipe.returnn.data.text import TextDataset, TextSource
from recipe.returnn.data.vocabulary import LabelTable, check_vocabulary, load_vocabulary, read_labels
from recipe.returnn.errors import near_match

Files = Annotated[list[str], Rule("a list of at least one file", bool)]
KeyOfDataset = Annotated[list[str], Rule("a pair of a dataset and one of its data keys", lambda pair: len(pair) == 2)]

# For an option that tells RETURNN how to cache or what to expect. It changes no sequence, and the log lists it.
Hint = Annotated[Any, Rule("a hint", lambda _: True)]


@dataclass(frozen=True, kw_only=True)
class DatasetOptions(ABC):
    seq_ordering: Method | None = None
    partition_epoch: Count | None = None
    fixed_random_seed: Natural | None = None
    random_seed_offset: Natural | None = None
    seq_list_filter_file: str | None = None
    unique_seq_tags: bool = False
    chunking: ChunkingOption = None
    min_chunk_size: MinChunkSize | None = None
    context_window: ContextWindow | None = None
    name: Hint = None
    estimated_num_seqs: Hint = None
    use_cache_manager: Hint = None

    def open(self) -> Dataset:
        """The whole sequences."""
        with ExitStack() as stack:
            dataset = self._select(stack.enter_context(self._open()))
            stack.pop_all()
        return dataset

    def open_chunks(self, keys: Collection[str]) -> Dataset:
        """What a network gets: with `chunking`, chunks of the data keys `keys`, and with `context_window`, context."""
        with ExitStack() as stack:
            whole = stack.enter_context(self.open())
            chunks = cut(
                whole, keys, chunking=self.chunking, min_size=self.min_chunk_size, context_window=self.context_window
            )
            stack.pop_all()
        return chunks

    def _select(self, dataset: Dataset) -> Dataset:
        if self.seq_list_filter_file is not None:
            dataset = listed_sequences(dataset, self.seq_list_filter_file)
        if self.unique_seq_tags:
            dataset = Subset(dataset, np.delete(np.arange(len(dataset)), TagIndex(dataset.tags).repeats()))
        return dataset

    @abstractmethod
    def _open(self) -> Dataset: ...

    def ordering(self, default: str = "default") -> Ordering:
        return Ordering(**{"seq_ordering": default, **self.given_ordering()})

    def given_ordering(self) -> dict[str, Any]:
        values = {option.name: getattr(self, option.name) for option in dataclasses.fields(Ordering)}
        return {name: value for name, value in values.items() if value is not None}

    def hints(self) -> Iterator[str]:
        """The names of the options that were given and have no effect."""
        for name, kind in option_types(type(self)).items():
            if kind == Hint and getattr(self, name) is not None:
                yield name


@dataclass(frozen=True, kw_only=True)
class HDFOptions(DatasetOptions):
    files: Files
    cache_byte_size: Hint = None

    def _open(self) -> Dataset:
        from recipe.returnn.data.hdf import HDFDataset  # Here, so that checking a config doesn't load h5py.

        return HDFDataset(self.files)


@dataclass(frozen=True, kw_only=True)
class MetaOptions(DatasetOptions):
    datasets: dict[str, dict[str, Any]]
    data_map: dict[str, KeyOfDataset]
    seq_order_control_dataset: str | None = None
    seq_list_file: str | None = None
    data_dims: Hint = None
    seq_lens_file: Hint = None

    def __post_init__(self) -> None:
        if self.seq_order_control_dataset is None and "data" not in self.data_map:
            raise ConfigError("give seq_order_control_dataset, or the key 'data' in data_map")
        parts = self._parts()
        # The order is made once, at the top, so that no part can skip data by partitioning it again.
        given = self.given_ordering()
        for name, part in parts.items():
            for option, value in part.given_ordering().items():
                if value not in (given.get(option), getattr(Ordering(), option)):
                    raise ConfigError(
                        f"datasets[{name!r}] has {option} {value!r}, but the MetaDataset's is {given.get(option)!r}."
                        " Set it once: on the MetaDataset, or on its seq_order_control_dataset."
                    )

    @property
    def _control(self) -> str:
        return self.seq_order_control_dataset or self.data_map["data"][0]

    def _parts(self) -> dict[str, DatasetOptions]:
        names = dict.fromkeys([self._control, *(name for name, _ in self.data_map.values())])
        for name in names:
            if name not in self.datasets:
                raise ConfigError(f"{name!r} is not one of its datasets.{near_match(name, self.datasets)}")
        return {name: parse_dataset(self.datasets[name], f"datasets[{name!r}]") for name in names}

    def given_ordering(self) -> dict[str, Any]:
        inherited = self._parts()[self._control].given_ordering() if self.seq_order_control_dataset else {}
        return inherited | super().given_ordering()

    def hints(self) -> Iterator[str]:
        yield from super().hints()
        for part in self._parts().values():
            yield from part.hints()
            yield from (f"{name} of a part" for name in ("chunking", "context_window") if getattr(part, name))

    def _open(self) -> Dataset:
        with ExitStack() as stack:
            datasets = {name: stack.enter_context(part.open()) for name, part in self._parts().items()}
            tags = None if self.seq_list_file is None else read_tags(self.seq_list_file)
            dataset = MetaDataset(datasets, self.data_map, control=self._control, tags=tags)
            stack.pop_all()
        return dataset


@dataclass(frozen=True, kw_only=True)
class TranslationOptions(DatasetOptions):
    path: str
    file_postfix: str
    source_postfix: str = ""
    target_postfix: str = ""
    source_only: bool = False
    unknown_label: str | dict[str, str | None] | None = None

    def __post_init__(self) -> None:
        if isinstance(self.unknown_label, dict) and (other := self.unknown_label.keys() - {"data", "classes"}):
            raise ConfigError(f"the keys of unknown_label are 'data' and 'classes', not {min(other)!r}")

    def _open(self) -> Dataset:
        sources = {"data": self._source("data", "source", self.source_postfix)}
        if not self.source_only:
            sources["classes"] = self._source("classes", "target", self.target_postfix)
        return TextDataset(sources)

    def _source(self, key: str, side: str, postfix: str) -> TextSource:
        vocab_file = os.path.join(self.path, f"{side}.vocab.pkl")
        unknown = self.unknown_label.get(key) if isinstance(self.unknown_label, dict) else self.unknown_label
        table = _table(read_labels(vocab_file), vocab_file, unknown_label=unknown)
        text_file = os.path.join(self.path, f"{side}.{self.file_postfix}")
        if not os.path.exists(text_file) and os.path.exists(f"{text_file}.gz"):
            text_file += ".gz"
        return TextSource(files=[text_file], vocabulary=table, encode=lambda line: table.encode(line + postfix))


@dataclass(frozen=True, kw_only=True)
class LmOptions(DatasetOptions):
    corpus_file: str | Files
    skip_empty_lines: bool = True
    orth_vocab: dict[str, Any] | None = None
    orth_symbols_file: str | None = None
    orth_symbols_map_file: str | None = None
    orth_replace_map_file: str | None = None
    word_based: bool = False
    parse_orth_opts: Spelling | None = None
    seq_end_symbol: str | None = "[END]"
    unknown_symbol: str | None = "[UNKNOWN]"
    auto_replace_unknown_symbol: bool = False
    add_delayed_seq_data: bool = False
    delayed_seq_data_start_symbol: str = "[START]"

    def __post_init__(self) -> None:
        if [self.orth_vocab, self.orth_symbols_file, self.orth_symbols_map_file].count(None) != 2:
            raise ConfigError("give exactly one of orth_vocab, orth_symbols_file and orth_symbols_map_file")
        if self.orth_vocab is None:
            return
        check_vocabulary(self.orth_vocab, "orth_vocab")
        for_symbol_files = ("orth_replace_map_file", "word_based", "parse_orth_opts", "auto_replace_unknown_symbol")
        for option in (*for_symbol_files, "seq_end_symbol", "unknown_symbol"):
            if getattr(self, option) and getattr(self, option) != getattr(LmOptions, option):
                raise ConfigError(f"{option} doesn't apply with orth_vocab, whose own options say how text is encoded")

    def _open(self) -> Dataset:
        files = [self.corpus_file] if isinstance(self.corpus_file, str) else self.corpus_file
        for file in files:
            if file.endswith((".xml", ".xml.gz")):
                raise DataError(f"{file}: LmDataset reads plain text, not Bliss XML")
        if self.orth_vocab is None:
            source = self._symbol_source(files)
        else:
            vocabulary = load_vocabulary(self.orth_vocab)
            source = TextSource(files=files, vocabulary=vocabulary, encode=vocabulary.encode)
        start = source.vocabulary.find(self.delayed_seq_data_start_symbol) if self.add_delayed_seq_data else None
        if self.add_delayed_seq_data and start is None:
            symbol = self.delayed_seq_data_start_symbol
            raise DataError(f"delayed_seq_data_start_symbol {symbol!r} is not in the vocabulary")
        source = dataclasses.replace(source, skip_empty_lines=self.skip_empty_lines)
        return TextDataset({"data": source}, start_label=start)

    def _symbol_source(self, files: list[str]) -> TextSource:
        given = self.parse_orth_opts or Spelling()
        words = self.word_based if given.word_based is None else given.word_based
        end = [] if self.seq_end_symbol is None else [self.seq_end_symbol]
        spelling = dataclasses.replace(given, word_based=words, postfix=end if given.postfix is None else given.postfix)
        file = str(self.orth_symbols_file or self.orth_symbols_map_file)
        indices = read_labels(file, words=words) if self.orth_symbols_file else read_symbol_map(file)
        unknown = self.unknown_symbol if self.auto_replace_unknown_symbol else None
        table = _table(indices, file, unknown_label=unknown, separator=" " if words else "")
        for symbol in spelling.postfix or ():
            if symbol not in indices:
                raise DataError(f"{file}: lacks {symbol!r}, which is to end each sequence (see seq_end_symbol)")
        replacements = {}
        if self.orth_replace_map_file is not None:
            replacements = read_replacements(self.orth_replace_map_file, word_based=words)
        # Replacing unknown symbols by None means leaving them out.
        known = indices if self.auto_replace_unknown_symbol and unknown is None else None

        def encode(line: str) -> list[int]:
            symbols = spelling.symbols(line)
            if replacements or known:
                symbols = replace_symbols(symbols, replacements, known=known)
            return [table.index(symbol) for symbol in symbols]

        return TextSource(files=files, vocabulary=table, encode=encode)


def _table(indices: Mapping[str, int], file: str, *, unknown_label: str | None, separator: str = " ") -> LabelTable:
    if unknown_label is not None and unknown_label not in indices:
        raise DataError(f"{file}: lacks {unknown_label!r}, which is to stand for unknown labels")
    return LabelTable(indices, file, unknown_label=unknown_label, separator=separator)


_CLASSES: dict[str, type[DatasetOptions]] = {
    "HDFDataset": HDFOptions,
    "MetaDataset": MetaOptions,
    "TranslationDataset": TranslationOptions,
    "LmDataset": LmOptions,
}


def parse_dataset(options: Mapping[str, Any], where: str = "dataset") -> DatasetOptions:
    """Checks a dataset's dict. `.open()` on the result gives the dataset."""
    return parse_class(_CLASSES, options, where)
