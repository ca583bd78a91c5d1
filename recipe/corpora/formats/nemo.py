"""NeMo's manifests."""

from collections.abc import Sequence

from recipe.corpora.formats.json_records import Record, field
from recipe.corpora.formats.rows import add_row
from recipe.corpora.listing import Listing, folders_around


def add_nemo(listing: Listing, split: str, name: str, records: Sequence[tuple[str, Record]]) -> None:
    optional = {"id": "id", "speaker": "speaker", "channel": "channel_selector"}
    # Without offsets, a duration only repeats the file's length, and is often rounded.
    if any(record.get("offset") is not None for _, record in records):
        optional |= {"start": "offset", "duration": "duration"}
    folders = folders_around(name)
    for place, record in records:
        with listing.noting(place):
            row = {"audio": field(record, "audio_filepath", str).strip(), "text": field(record, "text", str)}
            values = {column: field(record, key, str | int | float, None) for column, key in optional.items()}
            row |= {column: str(value).strip() for column, value in values.items() if value not in (None, "average")}
            add_row(listing, split, row, place, folders)
