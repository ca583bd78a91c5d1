"""Reading and checking the sentences that a user gives a synthesiser."""

from collections.abc import Iterable, Sequence

from recipe.base.errors import DataError
from recipe.base.files import FilePath, open_text
from recipe.speech.text import tidy

# Upsampling takes memory in the square of a sentence's length.
MAX_CHARACTERS = 2_000
MAX_SENTENCES = 100_000


def length_problem(sentence: str) -> str | None:
    """Why a sentence is too long to synthesise, or None."""
    if len(sentence) > MAX_CHARACTERS:
        return f"has {len(sentence):,} characters, but a synthesiser takes at most {MAX_CHARACTERS:,}. Split it."
    return None


def read_sentences(path: FilePath) -> list[str]:
    """The lines of a text file, without the blank ones."""
    with open_text(path) as lines:
        return _checked(((f"{path}, line {i}", line) for i, line in enumerate(lines, 1) if tidy(line)), str(path))


def checked_sentences(sentences: Sequence[str]) -> list[str]:
    return _checked(((f"sentences[{index}]", each) for index, each in enumerate(sentences)), "sentences")


def _checked(placed: Iterable[tuple[str, str]], source: str) -> list[str]:
    sentences: list[str] = []
    for place, given in placed:
        sentence = tidy(given)
        if problem := length_problem(sentence) if sentence else "is empty":
            raise DataError(f"{place}: {problem}")
        if len(sentences) == MAX_SENTENCES:
            raise DataError(f"{source}: has more than {MAX_SENTENCES:,} sentences. Give them in several parts.")
        sentences.append(sentence)
    if not sentences:
        raise DataError(f"{source}: has no sentence")
    return sentences
