"""Objects from a JSON Lines file, or from a JSON list."""

import json
import re
from collections.abc import Iterator
from typing import Any

from recipe.base.errors import SHOWN_PROBLEMS, DataError
from recipe.speech.corpora.listing import Listing

MAX_DEPTH = 64
_GAP = re.compile(r"[\s,]*")

Record = dict[str, Any]


def read_records(listing: Listing, name: str) -> Iterator[tuple[str, Record]]:
    """Each object after its place, with its keys in lower case."""
    text = listing.text(name).rstrip()
    decoder = json.JSONDecoder(object_pairs_hook=_record, strict=False)
    is_list = text.lstrip().startswith("[") and text.endswith("]")
    position, end = (text.index("[") + 1, len(text) - 1) if is_list else (0, len(text))
    line, counted, faults = 1, 0, 0
    while (gap := _GAP.match(text, position)) and (position := gap.end()) < end:
        line, counted = line + text.count("\n", counted, position), position
        place = f"{name}, line {line}"
        try:
            record, position = decoder.raw_decode(text, position)
            if text.count("[", counted, position) + text.count("{", counted, position) > MAX_DEPTH:
                _check_depth(record)
            if not isinstance(record, dict):
                raise ValueError("expected an object in curly brackets")
        except RecursionError:
            raise DataError(f"{place}: is nested over the limit of {MAX_DEPTH} deep") from None
        except ValueError as error:
            listing.problems.append(f"{place}: {_cause(error)}")
            position, faults = text.find("\n{", counted), faults + 1
            if position < 0 or faults > SHOWN_PROBLEMS:
                return
        else:
            yield place, record


def field(record: Any, key: str, kind: Any, default: Any = ...) -> Any:
    """A value of that type, or else ValueError."""
    if not isinstance(record, dict):
        raise ValueError(f"expected an object with {key!r}, not {record!r:.50}")
    if record.get(key) is None:
        if default is ...:
            raise ValueError(f"{key!r} is missing")
        return default
    if isinstance(record[key], bool) or not isinstance(record[key], kind):
        raise ValueError(f"{key!r} can't be {record[key]!r:.50}")
    return record[key]


def _cause(error: ValueError) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"is not JSON: {error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}"
    return str(error)


def _record(pairs: list[tuple[str, Any]]) -> Record:
    record = {}
    for written, value in pairs:
        if (key := written.strip().lower()) in record:
            raise ValueError(f"the key {key[:50]!r} occurs twice")
        record[key] = value
    return record


def _check_depth(value: Any, depth: int = 1) -> None:
    if isinstance(value, dict | list):
        if depth > MAX_DEPTH:
            raise RecursionError
        for item in value.values() if isinstance(value, dict) else value:
            _check_depth(item, depth + 1)
