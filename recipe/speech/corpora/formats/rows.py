"""Rows with named cells, as tables and NeMo's manifests have them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from recipe.speech.corpora.listing import Entry, Listing
from recipe.speech.corpora.values import channel_number, seconds
from recipe.speech.text import tidy

TIME_COLUMNS = ("start", "end", "duration")


def add_row(
    listing: Listing,
    split: str,
    row: Mapping[str, str],
    place: str,
    folders: Sequence[str],
    *,
    decimal_comma: bool = False,
    rough_end: float | None = None,
) -> None:
    """`row` has `audio` and `text`, and may have `id`, `speaker`, `channel` and times. Raises ValueError."""
    has_times = any(row.get(name) for name in TIME_COLUMNS)
    for column in ("audio", "id", *(TIME_COLUMNS if has_times else ())):
        if row.get(column) == "":
            raise ValueError(f"the {column} cell is empty")
    times = {name: seconds(row[name], name, decimal_comma=decimal_comma) for name in TIME_COLUMNS if row.get(name)}
    start = times.get("start", 0.0)
    end = times.get("end", round(start + times["duration"], 9) if "duration" in times else None)
    channel = channel_number(row["channel"], "channel") if row.get("channel") else None
    audio = listing.find_audio(row["audio"], place, folders)
    name = row.get("id") or audio + (f"@{start:.3f}" if times else "") + ("" if channel is None else f"#{channel}")
    recording = tidy(PurePosixPath(audio).stem) if times or channel is not None else None
    text, speaker = tidy(row["text"]), tidy(row.get("speaker", "")) or None
    entry = Entry(tidy(name), audio, text, speaker, place, start=start, end=end, channel=channel, recording=recording)
    listing.add(split, replace(entry, rough_end=rough_end))
