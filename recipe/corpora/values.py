"""Single values as people write them. A bad one raises ValueError, to which the caller adds the line."""

import re
import unicodedata

MAX_RECORDING_SECONDS = 10**7
_NUMBER = re.compile(r"\+?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?", re.ASCII)
_THOUSANDS_OR_DECIMALS = re.compile(r"[1-9]\d{0,2},\d{3}")


def tidy(text: str) -> str:
    """Composed accents and single spaces. Letter case and punctuation stay."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def seconds(value: object, name: str, *, decimal_comma: bool = False) -> float:
    """`decimal_comma` says that the file is known to have them, so that 1,500 is not 1500."""
    text = str(value).strip()
    if len(text) > 50 or not _NUMBER.fullmatch(text):
        raise ValueError(f"{name} must be a number of seconds, such as 1.5, not {text[:50]!r}")
    if not decimal_comma and _THOUSANDS_OR_DECIMALS.fullmatch(text):
        readings = text.replace(",", "."), text.replace(",", "")
        raise ValueError(f"{name} {text!r} is ambiguous: write {readings[0]} or {readings[1]}")
    if (number := float(text.replace(",", "."))) > MAX_RECORDING_SECONDS:
        raise ValueError(f"{name} {text!r} is over the limit of {MAX_RECORDING_SECONDS} seconds")
    return number


def channel_number(value: object, name: str) -> int:
    text = str(value).strip()
    if not re.fullmatch(r"[0-9]{1,4}", text):
        raise ValueError(f"{name} must be a whole number, counted from 0, not {text[:50]!r}")
    return int(text)
