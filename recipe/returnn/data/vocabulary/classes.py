"""The kinds of vocabulary."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence

from recipe.base.errors import DataError
from recipe.base.files import FilePath, read_bytes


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


class SentencePieces(Vocabulary):
    def __init__(self, model_file: FilePath, *, add_bos: bool, add_eos: bool) -> None:
        import sentencepiece

        self._processor = sentencepiece.SentencePieceProcessor(add_bos=add_bos, add_eos=add_eos)
        try:
            self._processor.LoadFromSerializedProto(read_bytes(model_file))
        except RuntimeError:
            raise DataError(f"{model_file}: is not a SentencePiece model") from None
        self.labels = [self._processor.IdToPiece(index) for index in range(self._processor.GetPieceSize())]

    def encode(self, text: str) -> list[int]:
        return self._processor.Encode(text)

    def decode(self, ids: Iterable[int]) -> str:
        return self._processor.Decode([int(index) for index in ids])
