"""NeMo's manifests."""

import os
from collections.abc import Sequence
from typing import Any

from recipe.base.errors import DataError
from recipe.speech.corpora.formats.json_records import MAX_RECORD_CHARACTERS, Record, field, read_records
from recipe.speech.corpora.formats.rows import row_entry
from recipe.speech.corpora.listing import Listing, folders_around, unused_id
from recipe.speech.corpora.values import seconds

_OPTIONAL = {"id": "id", "speaker": "speaker", "channel": "channel_selector", "start": "offset"}
_SCALAR = str | int | float


def read_nemo(listing: Listing, split: str, name: str) -> None:
    # In a manifest without offsets, a duration mostly repeats the file's length, and is often rounded.
    has_offsets = _has_offsets(listing, name)
    folders = folders_around(name)
    for place, record in read_records(listing, name):
        try:
            row = _row(listing, record, folders)
            duration = seconds(field(record, "duration", _SCALAR, 0), "duration")  # 0 is the rest of the file.
            if has_offsets and duration:
                row["duration"] = str(duration)
            entry = row_entry(listing, row, place, folders)
            # NeMo has no ids, and users repeat a row to give it more weight.
            unique = entry.id if "id" in row else unused_id(entry.id, listing.splits[split])
            listing.add(split, entry._replace(id=unique, rough_end=None if has_offsets else duration))
        except ValueError as error:
            listing.reject(place, error)


def _has_offsets(listing: Listing, name: str) -> bool:
    # A search of the text spares most manifests from being parsed twice.
    if not any("offset" in line.lower() for _, line in listing.lines(name, MAX_RECORD_CHARACTERS)):
        return False
    return any(record.get("offset") is not None for _, record in read_records(Listing(listing.folder), name))


def _row(listing: Listing, record: Record, folders: Sequence[str]) -> dict[str, str]:
    """The record's fields under the names of a table's columns."""
    record = {key: _unwrapped(value) for key, value in record.items()}
    audio_key = "audio_filename" if "audio_filename" in record and "audio_filepath" not in record else "audio_filepath"
    row = {"audio": field(record, audio_key, str).strip(), "text": _text(listing, record, folders)}
    for column, key in _OPTIONAL.items():
        if key in record and (value := field(record, key, _SCALAR, None)) not in (None, "average"):
            row[column] = str(value).strip()
    return row


def _unwrapped(value: Any) -> Any:
    """NeMo takes lists of files and of channels. We can read a list of one."""
    return value[0] if isinstance(value, list) and len(value) == 1 else value


def _text(listing: Listing, record: Record, folders: Sequence[str]) -> str:
    if "text" in record or not record.keys() & {"normalized_text", "text_filepath"}:
        return str(field(record, "text", str))
    if "normalized_text" in record:
        return str(field(record, "normalized_text", str))
    written = field(record, "text_filepath", str)
    for name in (os.path.join(folder, written) for folder in folders):
        if os.path.isfile(listing.folder / name):
            try:
                return "".join(line for _, line in listing.lines(name))
            except DataError as error:
                raise ValueError(error) from None
    raise ValueError(f"there is no text file {written[:200]!r}")
