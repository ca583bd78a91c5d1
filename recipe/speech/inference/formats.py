"""The forms in which `boulder transcribe` and `boulder align` write a transcript."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from recipe.speech.inference.subtitles import as_srt, as_webvtt
from recipe.speech.inference.transcriber import Transcript
from recipe.speech.scoring.ctm import ctm_lines, field_name


class Format(NamedTuple):
    """`write` goes from the audio file's name and its transcript to the text of a file that ends in `suffix`."""

    suffix: str
    write: Callable[[str, Transcript], str]


def recording_name(file: str) -> str:
    """What a CTM calls the recording in that file."""
    return field_name(Path(file).stem)


def _as_text(file: str, transcript: Transcript) -> str:
    if transcript.words is None:
        return " ".join(transcript.text.splitlines()) + "\n"
    return "".join(f"{word.start:.2f}\t{word.end:.2f}\t{word.word}\n" for word in transcript.words)


def _as_json(file: str, transcript: Transcript) -> str:
    fields: dict[str, object] = {"audio": file, "duration": transcript.duration, "text": transcript.text}
    if transcript.words is not None:
        fields["words"] = [word._asdict() for word in transcript.words]
    fields["skipped"] = [{"start": start, "end": end} for start, end in transcript.skipped]
    return json.dumps(fields) + "\n"


FORMATS = {
    "text": Format(".txt", _as_text),
    "json": Format(".json", _as_json),
    "ctm": Format(".ctm", lambda file, transcript: "".join(ctm_lines(recording_name(file), transcript.words or []))),
    "srt": Format(".srt", lambda _, transcript: as_srt(transcript)),
    "vtt": Format(".vtt", lambda _, transcript: as_webvtt(transcript)),
}
