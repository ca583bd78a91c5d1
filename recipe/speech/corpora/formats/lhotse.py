"""Lhotse's manifests: supervisions with their recordings beside them, or cuts."""

import os
from collections.abc import Sequence

from recipe.base.errors import DataError
from recipe.speech.corpora.formats.json_records import Record, field, read_records
from recipe.speech.corpora.formats.pipes import command_audio
from recipe.speech.corpora.listing import Audio, Entry, Listing, folders_around
from recipe.speech.corpora.values import channel_number, seconds
from recipe.speech.text import tidy

_NUMBER = int | float | str
_ROUNDING_SECONDS = 1e-3


def read_supervisions(listing: Listing, split: str, name: str) -> None:
    folder, file = os.path.split(name)
    beside = os.path.join(folder, file.replace("supervisions", "recordings"))
    if beside == name or not (listing.folder / beside).exists():
        raise DataError(f"{name} needs its recordings beside it, named with 'recordings' in place of 'supervisions'")
    recordings: dict[str, tuple[str, Record]] = {}
    for place, record in read_records(listing, beside):
        with listing.row(place):
            if (key := _name(record, "id")) in recordings:
                raise ValueError(f"{key[:200]!r} is already listed ({recordings[key][0]})")
            recordings[key] = place, record
    folders = folders_around(name)
    for place, supervision in read_records(listing, name):
        with listing.row(place):
            if (key := _name(supervision, "recording_id")) not in recordings:
                raise ValueError(f"the recording {key[:200]!r} is not in {beside}")
            listing.add(split, _entry(listing, supervision, place, recordings[key][1], folders))


def read_cuts(listing: Listing, split: str, name: str) -> None:
    folders = folders_around(name)
    seen: set[tuple[str, str, float]] = set()
    for place, record in read_records(listing, name):
        with listing.row(place):
            cut = _without_padding(record)
            if (kind := field(cut, "type", str, "MonoCut")) not in ("MonoCut", "MultiCut", "Cut", "PaddingCut"):
                raise ValueError(f"a {kind[:50]} is not supported, only a MonoCut or MultiCut")
            for supervision in field(cut, "supervisions", list, []):
                with listing.row(place):
                    offset = seconds(field(cut, "start", _NUMBER), "start")
                    if kind != "MultiCut" and "channel" in cut and isinstance(supervision, dict):
                        supervision["channel"] = cut["channel"]  # It may list the recording's other channels as well.
                    entry = _entry(listing, supervision, place, field(cut, "recording", dict), folders, offset)
                    # lhotse repeats a supervision in every cut that it reaches into.
                    in_cut = entry.id, str(cut.get("id")), offset
                    if in_cut in seen or not _is_repeat(entry, listing.splits[split].get(entry.id)):
                        listing.add(split, entry)
                    seen.add(in_cut)


def _without_padding(cut: Record) -> Record:
    """Padding turns a cut into a MixedCut. This gives the cut inside, or any other cut as it is."""
    tracks = [track for track in field(cut, "tracks", list, []) if field(track, "type", str, "") != "PaddingCut"]
    if len(tracks) != 1:
        return cut
    return {"type": tracks[0].get("type"), **field(tracks[0], "cut", dict)}


def _is_repeat(entry: Entry, first: Entry | None) -> bool:
    if first is None or abs(entry.start - first.start) + abs((entry.end or 0) - (first.end or 0)) > _ROUNDING_SECONDS:
        return False
    return entry._replace(place=first.place, start=first.start, end=first.end) == first


def _entry(
    listing: Listing, supervision: Record, place: str, recording: Record, folders: Sequence[str], offset: float = 0.0
) -> Entry:
    relative = field(supervision, "start", _NUMBER)
    is_before_cut = not isinstance(relative, str) and -offset - _ROUNDING_SECONDS < relative < 0
    start = max(offset + (relative if is_before_cut else seconds(relative, "start")), 0.0)
    end = start + seconds(field(supervision, "duration", _NUMBER), "duration")
    written = field(supervision, "channel", _NUMBER | list, 0)
    channels = [channel_number(value, "channel") for value in (written if isinstance(written, list) else [written])]
    audio, channel = _audio(listing, recording, channels, folders)
    speed = _speed(recording)  # lhotse's times are those after the change of speed, and ours are the file's.
    return Entry(
        _name(supervision, "id"),
        audio,
        tidy(field(supervision, "text", str)),
        tidy(str(field(supervision, "speaker", str | int, ""))) or None,
        place,
        start=round(start * speed, 9),
        end=round(end * speed, 9),
        channel=channel,
        recording=_name(recording, "id"),
        speed=speed,
    )


def _speed(recording: Record) -> float:
    """The factor of the recording's speed perturbation. Any other transform but resampling raises ValueError."""
    speed = 1.0
    for transform in field(recording, "transforms", list, []):
        if (name := field(transform, "name", str)) == "Speed":
            if not 0.5 <= (factor := field(field(transform, "kwargs", dict), "factor", int | float)) <= 2:
                raise ValueError(f"the speed must be from 0.5 to 2, not {factor!r:.50}")
            speed *= factor
        elif name != "Resample":
            raise ValueError(f"the recording's transform {name[:50]!r} is not supported")
    return speed


def _audio(listing: Listing, recording: Record, wanted: list[int], folders: Sequence[str]) -> tuple[Audio, int | None]:
    """The file of the recording that has the `wanted` channels, and which of its channels to read, or None for all."""
    for source in field(recording, "sources", list):
        present = field(source, "channels", list)
        if wanted != present and not (len(wanted) == 1 and wanted[0] in present):
            continue
        channel = None if wanted == present else present.index(wanted[0])
        written = field(source, "source", str).strip()
        match field(source, "type", str):
            case "file":
                return listing.find_audio(written, folders), channel
            case "command":
                audio, piped_channel = command_audio(listing, written, folders)
                return audio, channel if piped_channel is None else piped_channel
            case kind:
                raise ValueError(f"the recording's source must be a file or a command, not {kind[:50]!r}")
    raise ValueError(f"the channels {wanted!r:.50} are neither one nor all of a file of the recording")


def _name(record: Record, key: str) -> str:
    if not (name := tidy(str(field(record, key, str | int)))):
        raise ValueError(f"{key!r} is empty")
    return name
