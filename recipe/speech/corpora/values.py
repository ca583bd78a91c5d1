"""Single values as people write them. A bad one raises ValueError, to which the caller adds the line."""

import re
from collections.abc import Sequence

MAX_RECORDING_SECONDS = 10**7
_NUMBER = re.compile(r"\+?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?", re.ASCII)
_GROUPED = re.compile(r"[1-9]\d{0,2}(?P<mark>[.,'\s])\d{3}((?P=mark)\d{3})*(?!(?P=mark))[.,]\d+")
_THOUSANDS_OR_DECIMALS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")


def seconds(value: object, name: str, *, decimal_comma: bool = False) -> float:
    """`decimal_comma` says that the file is known to have them, so that 1,500 is not 1500, and 1.500 may be."""
    text = str(value).strip()
    if grouped := _GROUPED.fullmatch(text):
        text = text.replace(grouped["mark"], "")
    if len(text) > 50 or not _NUMBER.fullmatch(text):
        raise ValueError(f"{name} must be a number of seconds, such as 1.5, not {text[:50]!r}")
    if _THOUSANDS_OR_DECIMALS.fullmatch(text) and ("." in text) == decimal_comma:
        raise ValueError(f"{name} {text!r} is ambiguous: write {text}0 or {re.sub('[.,]', '', text)}")
    if (number := float(text.replace(",", "."))) > MAX_RECORDING_SECONDS:
        raise ValueError(f"{name} {text!r} is over the limit of {MAX_RECORDING_SECONDS} seconds")
    return number


def has_decimal_commas(numbers: Sequence[str], *, likely: bool = False) -> bool:
    """Whether one of a file's numbers proves it, or it is `likely` and none has a point."""
    proven = any(re.search(r",\d+$", number) and not _THOUSANDS_OR_DECIMALS.fullmatch(number) for number in numbers)
    return proven or (likely and not any("." in number for number in numbers))


def channel_number(value: object, name: str) -> int:
    text = str(value).strip()
    if not re.fullmatch(r"[0-9]{1,4}([.,]0+)?", text):
        raise ValueError(f"{name} must be a whole number, counted from 0, not {text[:50]!r}")
    return int(float(text.replace(",", ".")))
