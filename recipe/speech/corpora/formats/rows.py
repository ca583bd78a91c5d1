"""Rows with named cells, as tables and NeMo's manifests have them."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath

from recipe.speech.corpora.listing import Entry, Listing
from recipe.speech.corpora.values import channel_number, seconds
from recipe.speech.text import tidy

TIME_COLUMNS = ("start", "end", "duration")


def row_entry(
    listing: Listing, row: Mapping[str, str], place: str, folders: Sequence[str], *, decimal_comma: bool = False
) -> Entry:
    """Parses a row that has `audio` and `text`, and perhaps `id`, `speaker`, `channel` and times. Raises ValueError."""
    name, written = row.get("id"), row["audio"]
    if not written or name == "":
        raise ValueError(f"the {'id' if written else 'audio'} cell is empty")
    has_times = row.get("start") or row.get("end") or row.get("duration")
    start, end = _times(row, decimal_comma) if has_times else (0.0, None)
    channel = channel_number(row["channel"], "channel") if row.get("channel") else None
    audio = listing.find_audio(written, folders)
    recording = None
    if has_times or channel is not None:
        name = name or audio + (f"@{start:.3f}" if has_times else "") + ("" if channel is None else f"#{channel}")
        recording = tidy(PurePosixPath(audio).stem)
    speaker = sys.intern(tidy(row.get("speaker", ""))) or None  # Common Voice repeats 128 characters in each row.
    return Entry(tidy(name or audio), audio, tidy(row["text"]), speaker, place, start, end, channel, recording)


def _times(row: Mapping[str, str], decimal_comma: bool) -> tuple[float, float | None]:
    for column in TIME_COLUMNS:
        if row.get(column) == "":
            raise ValueError(f"the {column} cell is empty")
    times = {name: seconds(row[name], name, decimal_comma=decimal_comma) for name in TIME_COLUMNS if name in row}
    start = times.get("start", 0.0)
    return start, times.get("end", round(start + times["duration"], 9) if "duration" in times else None)
