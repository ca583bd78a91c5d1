"""Words with times: lines of NIST's CTM format, and the JSON Lines file in which jobs pass word times on."""

import json
import math
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from recipe.base.errors import DataError
from recipe.base.files import FilePath, atomic_path, open_text

_HEADER = {"format": "boulder-word-times", "version": 1}


class TimedWord(NamedTuple):
    """A word, and when it was spoken.

    Args:
        word: The word.
        start: Its start in seconds, from the start of the utterance or file.
        end: Its end, likewise.
        confidence: From 0 to 1, if the model gives one.
    """

    word: str
    start: float
    end: float
    confidence: float | None = None


def field_name(name: str) -> str:
    """`name` as one field of an STM or CTM line: without spaces, and without semicolons, which start a comment."""
    return re.sub(r"[\s;]", "_", name) or "_"


def ctm_lines(recording: str, words: Iterable[TimedWord], *, channel: int = 1, offset: float = 0.0) -> Iterator[str]:
    """A CTM line for each word. `offset` is where the words' utterance starts in the recording, in seconds."""
    for word, start, end, confidence in words:
        last = "" if confidence is None else f" {confidence:.3f}"
        yield f"{field_name(recording)} {channel} {offset + start:.3f} {end - start:.3f} {word}{last}\n"


def write_word_times(path: FilePath, utterances: Iterable[tuple[str, Iterable[TimedWord]]]) -> None:
    """Writes a file of word times for `SearchWordsToCTMJob`: a header, then a line of JSON for each utterance.

    Args:
        path: The file to write.
        utterances: Pairs of an utterance's id and its words. Times count from the start of the utterance.

    Example:
        write_word_times("times.jsonl", [("u1", [TimedWord("yes", 0.2, 0.6)]), ("silent", [])])
    """
    with atomic_path(path, checksum=True) as partial, partial.open("w", encoding="utf-8") as file:
        print(json.dumps(_HEADER), file=file)
        for tag, words in utterances:
            print(json.dumps({"id": tag, "words": list(words)}, default=float), file=file)


def read_word_times(path: FilePath) -> dict[str, list[TimedWord]]:
    """The words of each utterance id, from a file that `write_word_times` wrote."""
    times = {}
    with open_text(path) as lines:
        if next(lines, "").strip() != json.dumps(_HEADER):
            raise DataError(f"{path} is not a file of word times: its first line should be {json.dumps(_HEADER)}")
        for number, line in enumerate(lines, start=2):
            if line.isspace():
                continue
            try:
                fields = json.loads(line)
                times[fields["id"]] = [_checked(TimedWord(*word)) for word in fields["words"]]
            except (ValueError, TypeError, KeyError, RecursionError) as error:
                raise DataError(f"{path}, line {number}: not an utterance's word times ({error})") from None
    return times


def _checked(word: TimedWord) -> TimedWord:
    if not (isinstance(word.word, str) and -math.inf < word.start <= word.end < math.inf):
        raise ValueError(f"{word.word!r} can't last from {word.start} to {word.end}")
    if not 0 <= (word.confidence or 0) <= 1:
        raise ValueError(f"the confidence of {word.word!r} is not between 0 and 1")
    return word
