"""Words with times: lines of NIST's CTM format, and the file that takes a model's word times from job to job."""

import json
import math
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from recipe.base.errors import DataError
from recipe.base.files import FilePath, atomic_path, reading

_HEADER = {"format": "boulder-word-times", "version": 1}


class TimedWord(NamedTuple):
    """Times are in seconds."""

    word: str
    start: float
    end: float
    confidence: float | None = None


def field_name(name: str) -> str:
    """A name as one field of a line. To sclite, a semicolon starts a comment."""
    return re.sub(r"[\s;]", "_", name) or "_"


def ctm_lines(recording: str, words: Iterable[TimedWord], *, channel: int = 1, offset: float = 0.0) -> Iterator[str]:
    for word, start, end, confidence in words:
        last = "" if confidence is None else f" {confidence:.3f}"
        yield f"{field_name(recording)} {channel} {offset + start:.3f} {end - start:.3f} {word}{last}\n"


def write_word_times(path: FilePath, utterances: Iterable[tuple[str, Iterable[TimedWord]]]) -> None:
    """A header, then a line of JSON for each tag and its words. Times count from the start of the utterance."""
    with atomic_path(path) as partial, partial.open("w", encoding="utf-8") as file:
        print(json.dumps(_HEADER), file=file)
        for tag, words in utterances:
            print(json.dumps({"id": tag, "words": list(words)}, default=float), file=file)


def read_word_times(path: FilePath) -> dict[str, list[TimedWord]]:
    times = {}
    with reading(path), open(path, "rb") as file:
        if file.readline(1000).strip() != json.dumps(_HEADER).encode():
            raise DataError(f"{path} is not a file of word times: its first line should be {json.dumps(_HEADER)}")
        for number, line in enumerate(file, start=2):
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
