"""From a vocabulary's dict in a config to the vocabulary."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from recipe.base.errors import ConfigError, DataError
from recipe.base.options import Count, Natural, Rule, parse_class
from recipe.returnn.data.vocabulary.bpe import BytePairSplitter
from recipe.returnn.data.vocabulary.classes import ByteLevelBpe, LabelTable, SentencePieces, Utf8Bytes, Vocabulary
from recipe.returnn.data.vocabulary.files import number_labels, read_labels


@dataclass(frozen=True, kw_only=True)
class _SentencePieceOptions:
    model_file: str
    add_bos: bool = False
    add_eos: bool = False

    def load(self) -> Vocabulary:
        return SentencePieces(self.model_file, add_bos=self.add_bos, add_eos=self.add_eos)


@dataclass(frozen=True, kw_only=True)
class _ByteLevelBpeOptions:
    vocab_file: str
    end_label: Natural
    num_labels: Count

    def load(self) -> Vocabulary:
        return ByteLevelBpe(self.vocab_file, end_label=self.end_label, num_labels=self.num_labels)


@dataclass(frozen=True, kw_only=True)
class _ByteOptions:
    seq_postfix: list[Annotated[int, Rule("a whole number from 0 to 255", range(256).__contains__)]] | None = None

    def load(self) -> Vocabulary:
        return Utf8Bytes(self.seq_postfix or ())


@dataclass(frozen=True, kw_only=True)
class _WordOptions:
    vocab_file: str | None = None
    labels: list[str] | None = None
    unknown_label: str | Natural | None = "UNK"
    seq_postfix: list[Natural] | None = None
    num_labels: Count | None = None
    bos_label: str | Natural | None = None
    eos_label: str | Natural | None = None
    pad_label: str | Natural | None = None
    control_symbols: dict[str, str | Natural] | None = None
    user_defined_symbols: dict[str, str | Natural] | None = None

    def __post_init__(self) -> None:
        if (self.vocab_file is None) == (self.labels is None):
            raise ConfigError("give either vocab_file or labels")

    def load(self) -> Vocabulary:
        words = not isinstance(self, _CharacterOptions)
        source = self.vocab_file or "given as labels"
        indices = (
            read_labels(source, words=words) if self.labels is None else number_labels(self.labels, "labels, item")
        )
        unknown = self.unknown_label
        if isinstance(unknown, int):
            unknown = next((label for label, index in indices.items() if index == self.unknown_label), None)
        table = LabelTable(
            indices,
            source,
            separator=" " if words else "",
            unknown_label=unknown,
            postfix=self.seq_postfix or (),
            split=self._splitter(indices),
        )
        named = [self.bos_label, self.eos_label, self.pad_label, *(self.seq_postfix or ())]
        named += [*(self.control_symbols or {}).values(), *(self.user_defined_symbols or {}).values()]
        if isinstance(self.unknown_label, int):  # As a string it may be missing, like the default.
            named.append(self.unknown_label)
        for label in named:
            if label is not None and label not in (indices if isinstance(label, str) else range(table.size)):
                raise DataError(f"the vocabulary {source} has no label {label!r}, which its options name")
        if self.num_labels not in (None, table.size):
            raise DataError(f"the vocabulary {source} has {table.size} labels, but num_labels is {self.num_labels}")
        return table

    def _splitter(self, indices: Mapping[str, int]) -> Callable[[str], Iterable[str]] | None:
        return None


@dataclass(frozen=True, kw_only=True)
class _CharacterOptions(_WordOptions):
    unknown_label: str | Natural | None = "@"


@dataclass(frozen=True, kw_only=True)
class _BytePairOptions(_WordOptions):
    bpe_file: str

    def _splitter(self, indices: Mapping[str, int]) -> Callable[[str], Iterable[str]]:
        return BytePairSplitter(self.bpe_file, indices).split


_Options = _WordOptions | _SentencePieceOptions | _ByteLevelBpeOptions | _ByteOptions
_CLASSES: dict[str, type[_Options]] = {
    "Vocabulary": _WordOptions,
    "CharacterTargets": _CharacterOptions,
    "BytePairEncoding": _BytePairOptions,
    "SentencePieces": _SentencePieceOptions,
    "ByteLevelBpe": _ByteLevelBpeOptions,
    "Utf8ByteTargets": _ByteOptions,
}


def _parse(options: Mapping[str, Any], where: str) -> _Options:
    return parse_class(_CLASSES, options, where, default="BytePairEncoding" if "bpe_file" in options else "Vocabulary")


def check_vocabulary(options: Mapping[str, Any], where: str) -> None:
    """Checks the options of `load_vocabulary` without opening a file."""
    _parse(options, where)


def load_vocabulary(options: Mapping[str, Any]) -> Vocabulary:
    """The vocabulary for RETURNN's options, such as `{"class": "SentencePieces", "model_file": ...}`."""
    return _parse(options, "vocab").load()
