"""Objects from a JSON Lines file, which is streamed, or from a JSON list."""

import json
import re
from collections.abc import Iterator
from typing import Any

from recipe.base.errors import SHOWN_PROBLEMS, DataError
from recipe.speech.corpora.listing import Listing

MAX_DEPTH = 64
MAX_RECORD_CHARACTERS = 2**28  # A JSON list is parsed as a whole, so this is its limit too.
_GAP = re.compile(r"[\s,]*")

Record = dict[str, Any]


def read_records(listing: Listing, name: str) -> Iterator[tuple[str, Record]]:
    """Each object, with its keys in lower case, after its place. What is no JSON object becomes a bad row."""
    decoder = json.JSONDecoder(object_pairs_hook=_record, strict=False)
    for line, text in _blocks(listing, name):
        is_list = text.lstrip().startswith("[") and text.endswith("]")
        position, end = (text.index("[") + 1, len(text) - 1) if is_list else (0, len(text))
        first_line, counted, failures = line, 0, 0
        while position < end and (gap := _GAP.match(text, position)) and (position := gap.end()) < end:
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
                position, failures = text.find("\n{", counted), failures + 1
                # Only in JSON Lines do we know where the next record starts, so that no other row is lost.
                if failures > SHOWN_PROBLEMS or text.find("\n", counted) != position or text.lstrip()[0] == "[":
                    raise DataError(f"{place}: {_cause(error, first_line)}") from None
                listing.reject(place, _cause(error, first_line))
                position = end if position < 0 else position
            else:
                yield place, record


def field(record: Any, key: str, kind: Any, default: Any = ...) -> Any:
    """The value of `key`, which must be of the type `kind`. Raises ValueError if it isn't, or is missing and needed."""
    if not isinstance(record, dict):
        raise ValueError(f"expected an object with {key!r}, not {record!r:.50}")
    if (value := record.get(key)) is None:
        if default is ...:
            raise ValueError(f"{key!r} is missing")
        return default
    if isinstance(value, bool) or not isinstance(value, kind):
        raise ValueError(f"{key!r} can't be {value!r:.50}")
    return value


def _blocks(listing: Listing, name: str) -> Iterator[tuple[int, str]]:
    """Cuts the file where a line ends with } and the next starts with {, which is never inside a JSON value.

    Gives the number of each block's first line, and its text. In JSON Lines, each line is a block.
    """
    block: list[str] = []
    first = last = size = 0
    for number, line in listing.lines(name, MAX_RECORD_CHARACTERS):
        if block and line[0] == "{" and block[-1].endswith("}"):
            yield first, "".join(block)
            block, size = [], 0
        if block:
            block.append("\n" * (number - last))
        else:
            first = number
        block.append(line.rstrip())
        last, size = number, size + len(line)
        if size > MAX_RECORD_CHARACTERS:
            raise DataError(f"{name} is over the limit of {MAX_RECORD_CHARACTERS // 2**20} MiB. Save it as JSON Lines.")
    if block:
        yield first, "".join(block)


def _cause(error: ValueError, first_line: int) -> str:
    if isinstance(error, json.JSONDecodeError):
        line = first_line + error.lineno - 1
        return f"is not JSON: {error.msg.removesuffix(' at')} at line {line}, column {error.colno}"
    return str(error)


def _record(pairs: list[tuple[str, Any]]) -> Record:
    """Where two keys differ only in their spelling, such as `text` and `Text`, the one in lower case counts."""
    record = {key.strip().lower(): value for key, value in pairs}
    if len(record) < len(pairs):
        written: Record = {}
        for key, value in pairs:
            if key in written:
                raise ValueError(f"the key {key[:50]!r} occurs twice")
            written[key] = value
        record |= {key: value for key, value in written.items() if key in record}
    return record


def _check_depth(value: Any, depth: int = 1) -> None:
    if isinstance(value, dict | list):
        if depth > MAX_DEPTH:
            raise RecursionError
        for item in value.values() if isinstance(value, dict) else value:
            _check_depth(item, depth + 1)
