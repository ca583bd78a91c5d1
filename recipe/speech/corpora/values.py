"""Times and channel numbers as people write them. A bad one raises ValueError, to which the caller adds the line."""

import re
from collections.abc import Iterable

MAX_RECORDING_SECONDS = 10**7
_PLAIN = re.compile(r"\d{1,6}(\.\d{1,20})?", re.ASCII)
_NUMBER = re.compile(r"\+?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?", re.ASCII)
_GROUPED = re.compile(r"[1-9]\d{0,2}(?P<mark>[.,'\s])\d{3}((?P=mark)\d{3})*(?!(?P=mark))[.,]\d+")
_THOUSANDS_OR_DECIMALS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")


def seconds(value: object, name: str, *, decimal_comma: bool = False) -> float:
    """Parses a time such as 1.5, 1,5 or 1'200.5.

    `decimal_comma` says that the file writes decimal commas. Then 1,500 is 1.5 and 1.500 is refused as ambiguous.
    Otherwise it is the other way round.
    """
    text = str(value).strip()
    if not decimal_comma and _PLAIN.fullmatch(text):
        return float(text)
    if grouped := _GROUPED.fullmatch(text):
        text = text.replace(grouped["mark"], "")
    if len(text) > 50 or not _NUMBER.fullmatch(text):
        raise ValueError(f"{name} must be a number of seconds, such as 1.5, not {text[:50]!r}")
    if _THOUSANDS_OR_DECIMALS.fullmatch(text) and ("." in text) == decimal_comma:
        raise ValueError(f"{name} {text!r} is ambiguous: write {text}0 or {re.sub('[.,]', '', text)}")
    if (number := float(text.replace(",", "."))) > MAX_RECORDING_SECONDS:
        raise ValueError(f"{name} {text!r} is over the limit of {MAX_RECORDING_SECONDS} seconds")
    return number


def has_decimal_commas(numbers: Iterable[str], *, likely: bool = False) -> bool:
    """Whether a file writes decimal commas: a number such as 1,5 proves it, or it is `likely` and none has a point."""
    for number in numbers:
        if "," in number and re.search(r",\d+$", number) and not _THOUSANDS_OR_DECIMALS.fullmatch(number):
            return True
        likely = likely and "." not in number
    return likely


def channel_number(value: object, name: str) -> int:
    """Parses a channel's number, which a spreadsheet may have written as 1.0."""
    text = str(value).strip()
    if not re.fullmatch(r"[0-9]{1,4}([.,]0+)?", text):
        raise ValueError(f"{name} must be a whole number, counted from 0, not {text[:50]!r}")
    return int(float(text.replace(",", ".")))
