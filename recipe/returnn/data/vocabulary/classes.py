"""The kinds of vocabulary."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence

from recipe.base.errors import DataError
from recipe.base.files import FilePath, read_bytes, read_text


class Vocabulary(ABC):
    """Turns text into label indices and back. `labels[i]` is the label with the index `i`."""

    labels: Sequence[str]

    @property
    def size(self) -> int:
        return len(self.labels)

    def find(self, label: str) -> int | None:
        """The index of a label, or None if the vocabulary lacks it."""
        return self.labels.index(label) if label in self.labels else None

    @abstractmethod
    def encode(self, text: str) -> list[int]:
        """The label indices of a text."""

    @abstractmethod
    def decode(self, ids: Iterable[int]) -> str:
        """The text of label indices."""


class LabelTable(Vocabulary):
    """A vocabulary that looks its labels up in a table: words, characters or BPE pieces.

    Args:
        indices: Each label's index. Several labels may share one.
        source: The vocabulary's file, for errors.
        separator: What `decode` joins labels with. If it is empty, the labels are characters.
        unknown_label: Stands for labels that the table lacks. If the table lacks it too, they are errors.
        postfix: Indices that `encode` appends.
        split: Cuts a text into labels. By default it is cut at white space, or into characters.
    """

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


class Utf8Bytes(Vocabulary):
    """The 256 bytes of UTF-8. `encode` appends the indices `postfix`."""

    labels = tuple(map(chr, range(256)))

    def __init__(self, postfix: Sequence[int]) -> None:
        self._postfix = postfix

    def encode(self, text: str) -> list[int]:
        return [*text.encode(errors="replace"), *self._postfix]

    def decode(self, ids: Iterable[int]) -> str:
        return bytes(map(int, ids)).decode(errors="replace")


class SentencePieces(Vocabulary):
    """The pieces of a SentencePiece model. `add_bos` and `add_eos` put <s> and </s> around each text."""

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


class ByteLevelBpe(Vocabulary):
    """The byte-level BPE of a Hugging Face `tokenizer.json`, such as Whisper's. `decode` leaves out special tokens.

    Args:
        vocab_file: The `tokenizer.json`.
        end_label: The token that ends a sentence. It trades places with token 0, since label 0 ends a search.
        num_labels: The size of the model's output, which may have more labels than the file names.
    """

    def __init__(self, vocab_file: FilePath, *, end_label: int, num_labels: int) -> None:
        from tokenizers import Tokenizer

        content = read_text(vocab_file)
        try:
            self._tokenizer = Tokenizer.from_str(content)
        except Exception as error:  # The library raises nothing more specific.
            raise DataError(f"{vocab_file}: is not a tokenizer.json: {error}") from None
        self._tokenizer.encode_special_tokens = True  # "<|en|>" in a transcript is text.
        self._swapped = {0: end_label, end_label: 0}
        tokens = map(self._tokenizer.id_to_token, self._swap(range(num_labels)))
        self.labels = [token or f"<|{index}|>" for index, token in enumerate(tokens)]

    def encode(self, text: str) -> list[int]:
        # A word's tokens include the space before it, also at the start of a sentence.
        return self._swap(self._tokenizer.encode(f" {text}", add_special_tokens=False).ids) if text else []

    def decode(self, ids: Iterable[int]) -> str:
        return self._tokenizer.decode(self._swap(map(int, ids))).strip()

    def _swap(self, ids: Iterable[int]) -> list[int]:
        return [self._swapped.get(index, index) for index in ids]
