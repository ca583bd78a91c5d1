"""Hotwords: words and phrases whose score gets a boost, as a natural logarithm, each time a hypothesis has them."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from reprlib import repr as short_repr

from recipe.base.errors import ConfigError, DataError
from recipe.base.files import FilePath, open_text
from recipe.speech.text import tidy

Hotwords = Mapping[str, float] | Sequence[str]

DEFAULT_BOOST = 5.0
MAX_BOOST = 100.0
MAX_HOTWORDS = 10_000
MAX_CHARACTERS = 200


def checked_hotwords(hotwords: Hotwords) -> dict[str, float]:
    """The boost of each phrase, in sorted order. The phrases of a list get `DEFAULT_BOOST`."""
    if isinstance(hotwords, str | bytes) or not isinstance(hotwords, Mapping | Sequence):
        raise ConfigError(f"hotwords must be a list, or a dict from phrase to boost, not {short_repr(hotwords)}")
    boosts: dict[str, float] = {}
    for phrase in hotwords:
        _add(boosts, phrase, hotwords[phrase] if isinstance(hotwords, Mapping) else DEFAULT_BOOST)
    return dict(sorted(boosts.items()))


def read_hotwords(path: FilePath) -> dict[str, float]:
    """Reads a file with a word or phrase on each line. A colon and a number at a line's end give its boost."""
    with open_text(path) as lines:
        return parse_hotwords(lines, f"{path}, line")


def parse_hotwords(entries: Iterable[str], place: str) -> dict[str, float]:
    """The hotwords in entries such as "NEW YORK: 8". `place` stands before an entry's number in errors."""
    boosts: dict[str, float] = {}
    for number, entry in enumerate(entries, 1):
        try:
            if entry.strip():
                _add(boosts, *_split_boost(entry))
        except ConfigError as error:
            raise DataError(f"{place} {number}: {error}") from None
    return dict(sorted(boosts.items()))


def total_boost(words: Sequence[str], hotwords: Mapping[str, float]) -> float:
    """The boost of a hypothesis. Where phrases overlap, those count that give the most."""
    longest = max((phrase.count(" ") + 1 for phrase in hotwords), default=1)
    best = [0.0]
    for end in range(1, len(words) + 1):
        starts = range(max(end - longest, 0), end)
        best.append(max(best[start] + hotwords.get(" ".join(words[start:end]), 0.0) for start in starts))
    return best[-1]


def _split_boost(line: str) -> tuple[str, float]:
    phrase, colon, boost = line.rpartition(":")
    try:
        return (phrase, float(boost)) if colon else (line, DEFAULT_BOOST)
    except ValueError:
        raise ConfigError(f"expected a boost after the last colon, found {short_repr(boost.strip())}") from None


def _add(boosts: dict[str, float], phrase: object, boost: object) -> None:
    if not isinstance(phrase, str) or not 0 < len(phrase := tidy(phrase)) <= MAX_CHARACTERS:
        raise ConfigError(f"a hotword must be text of 1 to {MAX_CHARACTERS} characters, not {short_repr(phrase)}")
    if isinstance(boost, bool) or not isinstance(boost, Real) or not 0 <= float(boost) <= MAX_BOOST:
        raise ConfigError(f"the boost of {phrase!r} must be a number from 0 to {MAX_BOOST:g}, not {short_repr(boost)}")
    if boosts.setdefault(phrase, float(boost)) != boost:
        raise ConfigError(f"the hotword {phrase!r} has two boosts, {boosts[phrase]:g} and {float(boost):g}")
    if len(boosts) > MAX_HOTWORDS:
        raise ConfigError(f"there can be at most {MAX_HOTWORDS:,} hotwords")
