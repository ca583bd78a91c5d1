"""Datasets of text, one sequence a line. The text is encoded once into a temporary file, and read from there."""

import os
import tempfile
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np

from recipe.base.errors import DataError
from recipe.base.files import open_text, writing
from recipe.returnn.data.dataset import Dataset, Stream
from recipe.returnn.data.tags import Strings
from recipe.returnn.data.vocabulary import Vocabulary

_LABEL_BYTES = 4


def read_sentences(path: str) -> Iterator[tuple[str, str]]:
    """Each line of a text file: its place for errors, and its stripped text."""
    with open_text(path) as lines:
        for number, line in enumerate(lines, 1):
            yield f"line {number}", line.strip()


@dataclass(frozen=True, kw_only=True)
class TextSource:
    """The text of one data key: its files, how to `read` their sentences, and how to `encode` each as labels."""

    files: Sequence[str]
    vocabulary: Vocabulary
    encode: Callable[[str], list[int]]
    read: Callable[[str], Iterable[tuple[str, str]]] = read_sentences


class _EncodedText:
    """The labels of all lines, in a temporary file."""

    def __init__(self, source: TextSource) -> None:
        lengths = array("q")
        with writing(tempfile.gettempdir()), ExitStack() as stack:
            self._file = stack.enter_context(tempfile.TemporaryFile(prefix="boulder-"))
            for labels in _encoded_sentences(source):
                self._file.write(array("i", labels))
                lengths.append(len(labels))
            self._file.flush()
            stack.pop_all()
        self.lengths = np.array(lengths, np.int64)
        self._starts = np.cumsum(self.lengths) - self.lengths

    def read(self, index: int) -> np.ndarray:
        size, offset = _LABEL_BYTES * self.lengths[index], _LABEL_BYTES * self._starts[index]
        return np.frombuffer(os.pread(self._file.fileno(), size, offset), np.int32)

    def close(self) -> None:
        self._file.close()


def _encoded_sentences(source: TextSource) -> Iterator[list[int]]:
    for path in source.files:
        for place, sentence in source.read(path):
            try:
                yield source.encode(sentence)
            except DataError as error:
                raise DataError(f"{path}, {place}: {error}") from None


class TextDataset(Dataset):
    """Parallel texts, one for each data key.

    Args:
        sources: The texts by data key.
        start_label: Adds the key "delayed", which is this label followed by "data" without its last.
        tag_prefix: A sequence's tag is this and its index.
    """

    def __init__(
        self, sources: Mapping[str, TextSource], *, start_label: int | None = None, tag_prefix: str = "line-"
    ) -> None:
        self._start_label = start_label
        self._texts: dict[str, _EncodedText] = {}
        with ExitStack() as stack:
            stack.callback(self.close)
            for key, source in sources.items():
                self._texts[key] = _EncodedText(source)
            counts = {key: len(text.lengths) for key, text in self._texts.items()}
            if len(set(counts.values())) > 1:
                sizes = " and ".join(f"{sources[key].files[0]} has {count}" for key, count in counts.items())
                raise DataError(f"parallel texts must have the same number of lines, but {sizes}")
            stack.pop_all()
        self.tags = Strings(max(counts.values()), lambda index: f"{tag_prefix}{index}")
        streams = {key: Stream(text.lengths, sources[key].vocabulary) for key, text in self._texts.items()}
        self.streams = streams if start_label is None else {**streams, "delayed": streams["data"]}

    def read(self, index: int, key: str) -> np.ndarray:
        if key == "delayed" and self._start_label is not None:
            return np.insert(self.read(index, "data"), 0, self._start_label)[:-1]
        return self._texts[key].read(index)

    def close(self) -> None:
        for text in self._texts.values():
            text.close()
