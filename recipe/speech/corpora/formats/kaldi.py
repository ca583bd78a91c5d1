"""Kaldi's data folders: wav.scp and text, and optionally segments and utt2spk."""

import os
import re
from dataclasses import replace
from typing import NamedTuple

from recipe.speech.corpora.formats.pipes import command_audio
from recipe.speech.corpora.listing import Command, Entry, Listing, folders_around
from recipe.speech.corpora.values import channel_number, has_decimal_commas, seconds
from recipe.speech.text import tidy


class _Line(NamedTuple):
    place: str
    value: str


def read_kaldi(listing: Listing, split: str, name: str) -> None:
    scp, text, segments, utt2spk = (os.path.join(name, file) for file in ("wav.scp", "text", "segments", "utt2spk"))
    recordings, texts = keyed_lines(listing, scp), keyed_lines(listing, text)
    speakers = keyed_lines(listing, utt2spk) if (listing.folder / utt2spk).exists() else None
    is_segmented = (listing.folder / segments).exists()
    spans = keyed_lines(listing, segments) if is_segmented else recordings
    _require(listing, texts, spans, segments if is_segmented else scp)
    _require(listing, spans, texts, text)
    if speakers is not None:
        _require(listing, texts, speakers, utt2spk)

    audio: dict[str, tuple[str | Command, int | None]] = {}
    for key, (place, written) in recordings.items():
        with listing.noting(place):
            if written.endswith("|"):
                audio[key] = command_audio(listing, written[:-1], place, folders_around(scp))
            else:
                audio[key] = listing.find_audio(written.strip("\"'"), place, folders_around(scp)), None

    times = [time for line in spans.values() for time in line.value.split()[1:3]] if is_segmented else []
    decimal_comma = has_decimal_commas(times)
    for key, (place, words) in texts.items():
        if key not in spans:
            continue
        with listing.noting(spans[key].place):
            segment = _segment(spans[key].value, decimal_comma) if is_segmented else (key, 0.0, None, None)
            recording, start, end, channel = segment
            if recording not in recordings:
                raise ValueError(f"the recording {recording[:200]!r} is not in {scp}")
            if recording in audio:
                source, piped_channel = audio[recording]
                speaker = tidy(speakers[key].value) or None if speakers and key in speakers else None
                channel = channel if piped_channel is None else piped_channel
                entry = Entry(key, source, tidy(words), speaker, place)
                listing.add(split, replace(entry, start=start, end=end, channel=channel, recording=recording))


def keyed_lines(listing: Listing, name: str) -> dict[str, _Line]:
    """The rest of each line, by its first word."""
    lines: dict[str, _Line] = {}
    for place, line in listing.lines(name):
        first_word, *rest = line.split(maxsplit=1)
        if (key := tidy(first_word)) in lines:
            listing.problems.append(f"{place}: {key[:200]!r} is already listed ({lines[key].place})")
        else:
            lines[key] = _Line(place, "".join(rest).strip())
    return lines


def _require(listing: Listing, lines: dict[str, _Line], known: dict[str, _Line], name: str) -> None:
    listing.problems += [
        f"{line.place}: {key[:200]!r} is not in {name}" for key, line in lines.items() if key not in known
    ]


def _segment(line: str, decimal_comma: bool) -> tuple[str, float, float | None, int | None]:
    match line.split():
        case [recording, start, end, *channel] if len(channel) < 2:
            return (
                tidy(recording),
                seconds(start, "start", decimal_comma=decimal_comma),
                None if re.fullmatch(r"-1([.,]0*)?", end) else seconds(end, "end", decimal_comma=decimal_comma),
                channel_number(channel[0], "the channel") if channel else None,
            )
    raise ValueError("expected an utterance, its recording, its start and its end")
