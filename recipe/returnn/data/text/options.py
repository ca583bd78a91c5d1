"""The options of TranslationDataset and LmDataset."""

import dataclasses
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from recipe.base.errors import ConfigError, DataError
from recipe.base.options import Rule, replace_options
from recipe.returnn.data.common_options import DatasetOptions, Files, Hint
from recipe.returnn.data.dataset import Dataset
from recipe.returnn.data.tags import PackedStrings, read_tags
from recipe.returnn.data.text.cleaners import PostProcess, post_process
from recipe.returnn.data.text.dataset import TextDataset, TextSource, read_sentences
from recipe.returnn.data.text.orthography import Spelling, read_replacements, read_symbol_map, replace_symbols
from recipe.returnn.data.vocabulary import LabelTable, check_vocabulary, load_vocabulary, read_labels

BLISS_SUFFIXES = (".xml", ".xml.gz")
FileFunction = Annotated[Any, Rule("a function that returns one", callable)]  # Such as `lambda: cf(path)`.


@dataclass(frozen=True, kw_only=True)
class TranslationOptions(DatasetOptions):
    """The options of TranslationDataset."""

    path: str
    file_postfix: str
    source_postfix: str = ""
    target_postfix: str = ""
    source_only: bool = False
    search_without_reference: bool = False
    unknown_label: str | dict[str, str | None] | None = None

    def __post_init__(self) -> None:
        if isinstance(self.unknown_label, dict) and (other := self.unknown_label.keys() - {"data", "classes"}):
            raise ConfigError(f"the keys of unknown_label are 'data' and 'classes', not {min(other)!r}")

    def _open(self) -> Dataset:
        sources = {"data": self._source("data", "source", self.source_postfix)}
        if not (self.source_only or self.search_without_reference):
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
    """The options of LmDataset."""

    corpus_file: str | Files | FileFunction
    skip_empty_lines: bool = True
    seq_list_file: str | Files | None = None
    tag_prefix: str | None = None
    orth_post_process: PostProcess = None
    orth_vocab: dict[str, Any] | None = None
    orth_symbols_file: str | FileFunction | None = None
    orth_symbols_map_file: str | FileFunction | None = None
    orth_replace_map_file: str | FileFunction | None = None
    word_based: bool = False
    parse_orth_opts: Spelling | None = None
    word_end_symbol: str | None = None
    seq_end_symbol: str | None = "[END]"
    unknown_symbol: str | None = "[UNKNOWN]"
    auto_replace_unknown_symbol: bool = False
    add_delayed_seq_data: bool = False
    delayed_seq_data_start_symbol: str = "[START]"
    error_on_invalid_seq: Annotated[bool, Rule("True (see auto_replace_unknown_symbol)", bool)] = True
    dtype: Hint = None
    log_skipped_seqs: Hint = None
    log_auto_replace_unknown_symbols: Hint = None

    def __post_init__(self) -> None:
        if sum(map(bool, [self.orth_vocab, self.orth_symbols_file, self.orth_symbols_map_file])) != 1:
            raise ConfigError("give exactly one of orth_vocab, orth_symbols_file and orth_symbols_map_file")
        if self.orth_vocab is None:
            return
        check_vocabulary(self.orth_vocab, "orth_vocab")
        for_symbol_files = ("orth_replace_map_file", "word_based", "parse_orth_opts", "auto_replace_unknown_symbol")
        for option in (*for_symbol_files, "word_end_symbol", "seq_end_symbol", "unknown_symbol"):
            if getattr(self, option) and getattr(self, option) != getattr(LmOptions, option):
                raise ConfigError(f"{option} doesn't apply with orth_vocab, whose own options say how text is encoded")

    def _open(self) -> Dataset:
        options = {option.name: getattr(self, option.name) for option in dataclasses.fields(self)}
        if called := {name: value() for name, value in options.items() if name.endswith("_file") and callable(value)}:
            return replace_options(self, called)._open()
        files = _as_list(self.corpus_file)
        if self.orth_vocab is None:
            source = self._symbol_source(files)
        else:
            vocabulary = load_vocabulary(self.orth_vocab)
            source = TextSource(files=files, vocabulary=vocabulary, encode=vocabulary.encode)
        start = source.vocabulary.find(self.delayed_seq_data_start_symbol) if self.add_delayed_seq_data else None
        if self.add_delayed_seq_data and start is None:
            symbol = self.delayed_seq_data_start_symbol
            raise DataError(f"delayed_seq_data_start_symbol {symbol!r} is not in the vocabulary")
        source = dataclasses.replace(source, read=self._sentences)
        if self.orth_post_process:
            encode = source.encode
            source = dataclasses.replace(source, encode=lambda line: encode(post_process(line, self.orth_post_process)))
        lists = _as_list(self.seq_list_file or [])
        tags = PackedStrings(tag for file in lists for tag in read_tags(file))
        dataset = TextDataset({"data": source}, start_label=start, tag_prefix=self.tag_prefix or "line-")
        if lists:
            if len(tags) != len(dataset):
                dataset.close()
                raise DataError(f"{', '.join(lists)}: has {len(tags)} tags, but the text has {len(dataset)} sequences")
            dataset.tags = tags
        return dataset

    def _sentences(self, file: str) -> Iterable[tuple[str, str]]:
        if file.endswith(BLISS_SUFFIXES):
            raise DataError(f"{file}: to read a Bliss corpus, import recipe.compat")
        return ((place, line) for place, line in read_sentences(file) if line or not self.skip_empty_lines)

    def _symbol_source(self, files: list[str]) -> TextSource:
        given = self.parse_orth_opts or Spelling()
        words = self.word_based if given.word_based is None else given.word_based
        word_end = None if words else self.word_end_symbol
        end = [symbol for symbol in (word_end, self.seq_end_symbol) if symbol is not None]
        spelling = dataclasses.replace(given, word_based=words, postfix=end if given.postfix is None else given.postfix)
        file = str(self.orth_symbols_file or self.orth_symbols_map_file)
        indices = read_labels(file, words=words) if self.orth_symbols_file else read_symbol_map(file)
        unknown = self.unknown_symbol if self.auto_replace_unknown_symbol else None
        table = _table(indices, file, unknown_label=unknown, separator=" " if words else "")
        for symbol in spelling.postfix or ():
            if symbol not in indices:
                raise DataError(f"{file}: lacks {symbol!r}, which is to end each sequence (see seq_end_symbol)")
        replacements = {}
        if self.orth_replace_map_file:
            replacements = read_replacements(self.orth_replace_map_file, word_based=words)
        if word_end:
            replacements[" "] = [word_end]
        # Replacing unknown symbols by None means leaving them out.
        known = indices if self.auto_replace_unknown_symbol and unknown is None else None

        def encode(line: str) -> list[int]:
            symbols = spelling.symbols(line)
            if replacements or known:
                symbols = replace_symbols(symbols, replacements, known=known, space=word_end or " ")
            return [table.index(symbol) for symbol in symbols]

        return TextSource(files=files, vocabulary=table, encode=encode)


def _as_list(files: str | list[str]) -> list[str]:
    return [files] if isinstance(files, str) else files


def _table(indices: Mapping[str, int], file: str, *, unknown_label: str | None, separator: str = " ") -> LabelTable:
    if unknown_label is not None and unknown_label not in indices:
        raise DataError(f"{file}: lacks {unknown_label!r}, which is to stand for unknown labels")
    return LabelTable(indices, file, unknown_label=unknown_label, separator=separator)
