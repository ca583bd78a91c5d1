"""Lexicons with one pronunciation a line: those of CMU, Sphinx, Kaldi and the Montreal Forced Aligner."""

import re
import sys
from collections.abc import Iterator

from recipe.base.errors import raise_problems
from recipe.base.files import FilePath
from recipe.speech.lexicons.lexicon import Pronunciation
from recipe.speech.text import normalized

_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_VARIANT = re.compile(r"(.+)\(\d+\)")
_COMMENT = re.compile(r"\s*(;;|##|#\s|#$)")
# As `write_lexicon` writes a line. Its word and its units may look like anything.
_THREE_COLUMNS = re.compile(r"\S+\t\d[\d.e-]*\t[^\t]+")
_SILENCE_COLUMNS = 3  # lexiconp_silprob.txt has them after the probability.


def parse_dictionary(text: str, path: FilePath) -> Iterator[tuple[str, Pronunciation]]:
    """The entries of a file's text. All its bad lines are reported together."""
    # Files that were joined with cat have byte-order marks in the middle too.
    lines = normalized(text).replace("\ufeff", "").split("\n")
    numbered = [(number, line) for number, line in enumerate(lines, 1) if line.strip() and not _is_comment(line)]
    is_weighted = 2 * sum(map(_has_number_after_word, (line for _, line in numbered))) > len(numbered)
    is_tabbed = all("\t" in line.strip() for _, line in numbered)
    problems = []
    for number, line in numbered:
        try:
            if is_tabbed:
                _refuse_phrase(line.strip().partition("\t")[0])
            yield _entry(line, is_weighted)
        except ValueError as error:
            problems.append(f"line {number}: {error}")
    raise_problems(f"{path} cannot be used as a lexicon", problems)


def _entry(line: str, is_weighted: bool) -> tuple[str, Pronunciation]:
    """A whole number after the word is a probability only in a file that `is_weighted`. Elsewhere it is a unit."""
    word, *units = line.split()
    probability = 1.0
    if units and (_is_fraction(units[0]) or (is_weighted and _NUMBER.fullmatch(units[0]))):
        written = units.pop(0)
        if "," in written or not 0 < (probability := float(written)) <= 1:
            raise ValueError(f"the probability of {word!r:.60} must be above 0 and at most 1.0, not {written:.20}")
        numbers = units[:_SILENCE_COLUMNS]
        has_silence = units[_SILENCE_COLUMNS:] and _is_fraction(numbers[0]) and all(map(_NUMBER.fullmatch, numbers))
        if has_silence and not _THREE_COLUMNS.fullmatch(line):
            del units[:_SILENCE_COLUMNS]
    else:  # Files with probabilities have neither variant marks nor comments, so any word can be written to one.
        if variant := _VARIANT.fullmatch(word):
            word = variant[1]
        if "#" not in word:  # Otherwise the sign may be one of the word's letters.
            units = units[: next((index for index, unit in enumerate(units) if unit[0] == "#"), None)]
    if not units:
        raise ValueError(f"{word!r:.60} has no pronunciation")
    return word, Pronunciation(tuple(map(sys.intern, units)), probability)


def _refuse_phrase(first_column: str) -> None:
    if " " in first_column.strip() and not _has_number_after_word(first_column):
        raise ValueError(f"{first_column!r:.60} is several words. Give each a line, or join them with '_'.")


def _is_comment(line: str) -> bool:
    return bool(_COMMENT.match(line)) and not _THREE_COLUMNS.fullmatch(line)


def _has_number_after_word(line: str) -> bool:
    fields = line.split(maxsplit=2)
    return len(fields) > 1 and bool(_NUMBER.fullmatch(fields[1]))


def _is_fraction(field: str) -> bool:
    return bool(_NUMBER.fullmatch(field)) and not field.isdigit()
