"""Text with one sentence a line, as a language model sees it."""

from collections.abc import Iterator

from recipe.base.files import FilePath, open_text
from recipe.speech.ngrams.model import END, START, UNKNOWN
from recipe.speech.text import normalized

_MARKS = (START, END, START.upper(), END.upper())


def read_sentences(path: FilePath) -> Iterator[list[str]]:
    """The words of each line that has some. Any <s> and </s> are dropped, and <UNK> is <unk>."""
    with open_text(path) as lines:
        for line in lines:
            # Files that were joined with cat have byte-order marks in the middle too.
            words = normalized(line).removeprefix("\ufeff").split()
            if "<" in line:
                words = [UNKNOWN if word == UNKNOWN.upper() else word for word in words if word not in _MARKS]
            if words:
                yield words


def read_words(path: FilePath) -> list[str]:
    """The different words of a text or a word list, sorted, without <unk>."""
    return sorted({word for sentence in read_sentences(path) for word in sentence} - {UNKNOWN})
