"""Vocabularies: between text and label indices."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from recipe.base.errors import ConfigError, DataError
from recipe.base.files import FilePath, read_bytes, read_text
from recipe.base.literals import parse_literal, read_plain_pickle
from recipe.base.options import Count, Natural, parse_class
from recipe.returnn.data.bpe import BytePairSplitter


class Vocabulary(ABC):
    """`labels[i]` is the label with index `i`."""

    labels: Sequence[str]

    @property
    def size(self) -> int:
        return len(self.labels)

    def find(self, label: str) -> int | None:
        return self.labels.index(label) if label in self.labels else None

    @abstractmethod
    def encode(self, text: str) -> list[int]: ...

    @abstractmethod
    def decode(self, ids: Iterable[int]) -> str: ...


class LabelTable(Vocabulary):
    """Words, which `separator` joins, or with an empty separator characters, or the labels that `split` gives."""

    def __init__(
        self,
        indices: Mapping[str, int],
        source: FilePath,
        *,
        separator: str = " ",
        unknown_label: str | None = None,
        postfix: Sequence[int] = (),
        split: Callable[[str], Iterable[str]] | None = None,
    ) -> None:
        self._indices = indices
        self._source = source
        self._separator = separator
        self._split = split or (str.split if separator else iter)
        self._unknown = None if unknown_label is None else indices.get(unknown_label)
        self._postfix = list(postfix)
        # Several labels may share an index, as <s> and </s> often do. RETURNN prints the last in sorted order.
        by_index = {index: label for label, index in sorted(indices.items())}
        self.labels = [by_index[index] for index in range(len(by_index))]

    def find(self, label: str) -> int | None:
        return self._indices.get(label)

    def index(self, label: str) -> int:
        index = self._indices.get(label, self._unknown)
        if index is None:
            raise DataError(f"{label!r} is not in the vocabulary {self._source}, which has no label for unknown ones")
        return index

    def encode(self, text: str) -> list[int]:
        return [self.index(label) for label in self._split(text)] + self._postfix

    def decode(self, ids: Iterable[int]) -> str:
        return self._separator.join(self.labels[index] for index in ids)


class _SentencePieces(Vocabulary):
    def __init__(self, options: "_SentencePieceOptions") -> None:
        import sentencepiece

        self._processor = sentencepiece.SentencePieceProcessor(add_bos=options.add_bos, add_eos=options.add_eos)
        try:
            self._processor.LoadFromSerializedProto(read_bytes(options.model_file))
        except RuntimeError:
            raise DataError(f"{options.model_file}: is not a SentencePiece model") from None
        self.labels = [self._processor.IdToPiece(index) for index in range(self._processor.GetPieceSize())]

    def encode(self, text: str) -> list[int]:
        return self._processor.Encode(text)

    def decode(self, ids: Iterable[int]) -> str:
        return self._processor.Decode([int(index) for index in ids])


@dataclass(frozen=True, kw_only=True)
class _SentencePieceOptions:
    model_file: str
    add_bos: bool = False
    add_eos: bool = False

    def load(self) -> Vocabulary:
        return _SentencePieces(self)


@dataclass(frozen=True, kw_only=True)
class _WordOptions:
    vocab_file: str | None = None
    labels: list[str] | None = None
    unknown_label: str | None = "UNK"
    seq_postfix: list[Natural] | None = None
    num_labels: Count | None = None
    bos_label: str | Natural | None = None
    eos_label: str | Natural | None = None

    def __post_init__(self) -> None:
        if (self.vocab_file is None) == (self.labels is None):
            raise ConfigError("give either vocab_file or labels")

    def load(self) -> Vocabulary:
        words = not isinstance(self, _CharacterOptions)
        source = self.vocab_file or "given as labels"
        indices = read_labels(source, words=words) if self.labels is None else _number(self.labels, "labels, item")
        table = LabelTable(
            indices,
            source,
            separator=" " if words else "",
            unknown_label=self.unknown_label,
            postfix=self.seq_postfix or (),
            split=self._splitter(indices),
        )
        for label in (self.bos_label, self.eos_label, *(self.seq_postfix or ())):
            if label is not None and label not in (indices if isinstance(label, str) else range(table.size)):
                raise DataError(f"the vocabulary {source} has no label {label!r}, which its options name")
        if self.num_labels not in (None, table.size):
            raise DataError(f"the vocabulary {source} has {table.size} labels, but num_labels is {self.num_labels}")
        return table

    def _splitter(self, indices: Mapping[str, int]) -> Callable[[str], Iterable[str]] | None:
        return None


@dataclass(frozen=True, kw_only=True)
class _CharacterOptions(_WordOptions):
    unknown_label: str | None = "@"


@dataclass(frozen=True, kw_only=True)
class _BytePairOptions(_WordOptions):
    bpe_file: str

    def _splitter(self, indices: Mapping[str, int]) -> Callable[[str], Iterable[str]]:
        return BytePairSplitter(self.bpe_file, indices).split


_CLASSES: dict[str, type[_WordOptions | _SentencePieceOptions]] = {
    "Vocabulary": _WordOptions,
    "CharacterTargets": _CharacterOptions,
    "BytePairEncoding": _BytePairOptions,
    "SentencePieces": _SentencePieceOptions,
}


def _parse(options: Mapping[str, Any], where: str) -> _WordOptions | _SentencePieceOptions:
    return parse_class(_CLASSES, options, where, default="BytePairEncoding" if "bpe_file" in options else "Vocabulary")


def check_vocabulary(options: Mapping[str, Any], where: str) -> None:
    """Checks the options of `load_vocabulary` without opening a file."""
    _parse(options, where)


def load_vocabulary(options: Mapping[str, Any]) -> Vocabulary:
    """The vocabulary for RETURNN's options, such as `{"class": "SentencePieces", "model_file": ...}`."""
    return _parse(options, "vocab").load()


def read_labels(path: FilePath, *, words: bool = True) -> dict[str, int]:
    """Label to index, from a dict literal, a pickled dict (.pkl) or a file with one label a line."""
    if str(path).removesuffix(".gz").endswith(".pkl"):
        return check_indices(read_plain_pickle(path), path)
    text = read_text(path)
    if text.lstrip().startswith("{"):
        return check_indices(parse_literal(text, path), path)
    # A space is a character like any other, but never part of a word.
    labels = [line.strip() for line in text.rstrip().split("\n")] if words else text.rstrip("\n").split("\n")
    for line, label in enumerate(labels, 1):
        if not label or (words and len(label.split()) > 1):
            raise DataError(f"{path}, line {line}: expected one label, found {label!r:.60}")
    return _number(labels, f"{path}, line")


def check_indices(indices: Any, path: FilePath) -> dict[str, int]:
    """`indices`, if it maps labels to indices that leave no gap."""
    if not isinstance(indices, dict) or not indices:
        raise DataError(f"{path}: expected a dict from label to index, found {indices!r:.60}")
    for label, index in indices.items():
        if not isinstance(label, str) or not isinstance(index, int) or index < 0:
            raise DataError(f"{path}: expected a label and its index, found {label!r:.60}: {index!r:.60}")
    used = set(indices.values())
    if unused := set(range(len(used))) - used:
        raise DataError(f"{path}: no label has the index {min(unused)}, though the indices go up to {max(used)}")
    return indices


def _number(labels: Sequence[str], place: str) -> dict[str, int]:
    indices: dict[str, int] = {}
    for index, label in enumerate(labels):
        if indices.setdefault(label, index) != index:
            raise DataError(f"{place} {index + 1}: the label {label!r} is repeated")
    return indices
