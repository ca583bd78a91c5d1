"""NeMo's manifests."""

from collections.abc import Sequence

from recipe.speech.corpora.formats.json_records import Record, field
from recipe.speech.corpora.formats.rows import add_row
from recipe.speech.corpora.listing import Listing, folders_around
from recipe.speech.corpora.values import seconds

_REQUIRED = {"audio": ("audio_filepath", "audio_filename"), "text": ("text", "normalized_text")}
_OPTIONAL = {"id": "id", "speaker": "speaker", "channel": "channel_selector", "start": "offset"}


def add_nemo(listing: Listing, split: str, name: str, records: Sequence[tuple[str, Record]]) -> None:
    has_offsets = any(record.get("offset") is not None for _, record in records)
    folders = folders_around(name)
    for place, record in records:
        with listing.noting(place):
            row = {column: _first(record, keys) for column, keys in _REQUIRED.items()}
            values = {column: field(record, key, str | int | float, None) for column, key in _OPTIONAL.items()}
            row |= {column: str(value).strip() for column, value in values.items() if value not in (None, "average")}
            duration = seconds(field(record, "duration", str | int | float, 0), "duration")  # 0 is all that is left.
            if has_offsets and duration:
                row["duration"] = str(duration)
            # Without offsets, a duration mostly repeats the file's length, and is often rounded.
            add_row(listing, split, row, place, folders, rough_end=None if has_offsets else duration)


def _first(record: Record, keys: Sequence[str]) -> str:
    return str(field(record, next((key for key in keys if key in record), keys[0]), str)).strip()
