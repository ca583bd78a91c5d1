"""Kaldi's data folders: wav.scp and text, and optionally segments and utt2spk."""

import os
import re
from collections.abc import Sequence

from recipe.speech.corpora.formats.pipes import command_audio
from recipe.speech.corpora.listing import Audio, Entry, Listing, folders_around
from recipe.speech.corpora.values import channel_number, has_decimal_commas, seconds
from recipe.speech.text import normalized, tidy

_ARCHIVE_OFFSET = re.compile(r"\.ark:\d+$")
_UNTIL_THE_END = re.compile(r"-1([.,]0*)?")

KeyedLines = dict[str, tuple[int, str]]


def read_kaldi(listing: Listing, split: str, name: str) -> None:
    scp, text, segments, utt2spk = (os.path.join(name, file) for file in ("wav.scp", "text", "segments", "utt2spk"))
    recordings, texts = keyed_lines(listing, scp), keyed_lines(listing, text)
    speakers = keyed_lines(listing, utt2spk) if (listing.folder / utt2spk).exists() else None
    is_segmented = (listing.folder / segments).exists()
    spans, spans_file = (keyed_lines(listing, segments), segments) if is_segmented else (recordings, scp)
    incomplete = _reject_unmatched(listing, text, texts, spans_file, spans)
    _reject_unmatched(listing, spans_file, spans, text, texts)
    if speakers is not None:
        incomplete |= _reject_unmatched(listing, text, texts, utt2spk, speakers)

    audio = _find_recordings(listing, scp, recordings)
    times = (time for _, line in spans.values() if "," in line for time in line.split()[1:3])
    decimal_comma = is_segmented and has_decimal_commas(times)
    for key, (number, words) in texts.items():
        if key in incomplete or not (is_segmented or key in audio):
            continue
        recording, start, end, channel = key, 0.0, None, None
        try:
            if is_segmented:
                recording, start, end, channel = _segment(spans[key][1], decimal_comma)
                if recording not in audio:
                    state = "has no usable audio" if recording in recordings else f"is not in {scp}"
                    raise ValueError(f"the recording {recording[:200]!r} {state}")
        except ValueError as error:
            listing.reject(f"{segments}, line {spans[key][0]}", error)
            continue
        source, piped_channel = audio[recording]
        speaker = tidy(speakers[key][1]) or None if speakers else None
        channel = channel if piped_channel is None else piped_channel
        place = f"{text}, line {number}"
        try:
            listing.add(split, Entry(key, source, tidy(words), speaker, place, start, end, channel, recording))
        except ValueError as error:
            listing.reject(place, error)


def keyed_lines(listing: Listing, name: str) -> KeyedLines:
    """Reads a file in which each line starts with a key. Gives each key's line number and the rest of its line."""
    lines: KeyedLines = {}
    for number, line in listing.lines(name):
        words = line.split(None, 1)
        if (key := words[0] if line.isascii() else normalized(words[0])) in lines:
            listing.reject(f"{name}, line {number}", f"{key[:200]!r} is already listed ({name}, line {lines[key][0]})")
        else:
            lines[key] = number, words[1].rstrip() if len(words) > 1 else ""
    return lines


def _reject_unmatched(listing: Listing, name: str, lines: KeyedLines, other_name: str, others: KeyedLines) -> set[str]:
    """Rejects the lines of one file whose keys the other file lacks, and returns those keys."""
    unmatched = [key for key in lines if key not in others]
    for key in unmatched:
        listing.reject(f"{name}, line {lines[key][0]}", f"{key[:200]!r} is not in {other_name}")
    return set(unmatched)


def _find_recordings(listing: Listing, scp: str, lines: KeyedLines) -> dict[str, tuple[Audio, int | None]]:
    """The audio of each usable line of a wav.scp, and the channel that its command picks."""
    folders = folders_around(scp)
    audio = {}
    for key, (number, written) in lines.items():
        try:
            audio[key] = _audio(listing, written, folders)
        except ValueError as error:
            listing.reject(f"{scp}, line {number}", error)
    return audio


def _audio(listing: Listing, written: str, folders: Sequence[str]) -> tuple[Audio, int | None]:
    if written.endswith("|"):
        return command_audio(listing, written[:-1], folders)
    if ":" in written and _ARCHIVE_OFFSET.search(written):
        raise ValueError("audio inside an .ark file is not supported. Write a file for each recording.")
    return listing.find_audio(written.strip("\"'"), folders), None


def _segment(line: str, decimal_comma: bool) -> tuple[str, float, float | None, int | None]:
    match line.split():
        case [recording, start, end, *channel] if len(channel) < 2:
            return (
                normalized(recording),
                seconds(start, "start", decimal_comma=decimal_comma),
                None if _UNTIL_THE_END.fullmatch(end) else seconds(end, "end", decimal_comma=decimal_comma),
                channel_number(channel[0], "the channel") if channel else None,
            )
    raise ValueError("expected an utterance, its recording, its start and its end")
