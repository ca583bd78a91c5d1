"""Turn audio files into text with an exported model."""

import argparse
import json
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from recipe.base.errors import BoulderError, DataError, first_few
from recipe.speech.decoding.hotwords import parse_hotwords, read_hotwords
from recipe.speech.scoring.ctm import ctm_lines, field_name

if TYPE_CHECKING:
    from recipe.speech.inference import Transcript


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="FOLDER", help="an exported model, such as output/asr/model")
    parser.add_argument("audio", metavar="AUDIO", nargs="+", help="WAV, FLAC, Ogg, MP3 or SPHERE, at any sample rate")
    parser.add_argument("--format", choices=_WRITERS, default="text", help="json is an object a line (default: text)")
    parser.add_argument("--word-times", action="store_true", help="say when each word was spoken, as ctm always does")
    parser.add_argument("--max-seconds", type=float, metavar="S", help="cut longer recordings (default: the model's)")
    parser.add_argument(
        "--detect-speech",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="skip files, and pieces of long ones, that have only silence or steady noise (default: yes)",
    )
    parser.add_argument(
        "--hotwords",
        action="append",
        default=[],
        metavar="FILE|LIST",
        help="words or phrases to prefer: a file with one a line, or a list such as 'BOULDER,NEW YORK:8' (boost 8)",
    )
    parser.add_argument("--pronunciations", metavar="FILE", help="a lexicon for words that the model can't spell")
    parser.add_argument("--device", choices=("cpu", "gpu"), default="cpu")


def main(arguments: argparse.Namespace) -> None:
    from recipe.speech.inference import Transcriber

    files, is_ctm = arguments.audio, arguments.format == "ctm"
    if is_ctm:
        _require_distinct_names(files)
    transcriber = Transcriber(
        arguments.model,
        device=arguments.device,
        max_seconds=arguments.max_seconds,
        detect_speech=arguments.detect_speech,
        hotwords={phrase: boost for each in arguments.hotwords for phrase, boost in _hotwords(each).items()},
        pronunciations=arguments.pronunciations,
    )
    failures = 0
    for file in files:
        try:
            transcript = transcriber.transcribe(file, word_times=arguments.word_times or is_ctm)
        except DataError as error:
            if len(files) == 1:
                raise
            failures += 1
            print(f"Error: {error}", file=sys.stderr)
        else:
            if transcript.skipped:
                print(_skipped_note(file, transcript), file=sys.stderr)
            print(_WRITERS[arguments.format](file, transcript, len(files) > 1), end="", flush=True)
    if failures:
        raise BoulderError(f"{failures} of {len(files)} files could not be transcribed")


def _hotwords(argument: str) -> dict[str, float]:
    """What looks like a file's name is never taken for a word, so that a slip in it is an error."""
    is_file = os.path.isfile(argument) or "/" in argument or argument.endswith((".txt", ".gz"))
    return read_hotwords(argument) if is_file else parse_hotwords(argument.split(","), "--hotwords, item")


def _skipped_note(file: str, transcript: "Transcript") -> str:
    spans = first_few([f"{start:.2f} to {end:.2f} s" for start, end in transcript.skipped], 10)
    return f"{_printable(file)}: found no speech, and skipped {spans}. --no-detect-speech transcribes everything."


def _printable(file: str) -> str:
    return file if file.isprintable() else repr(file)


def _as_text(file: str, transcript: "Transcript", is_one_of_many: bool) -> str:
    lines = [" ".join(transcript.text.splitlines())]
    if transcript.words is not None:
        lines = [f"{word.start:.2f}\t{word.end:.2f}\t{word.word}" for word in transcript.words]
    name = _printable(file)
    return "".join(f"{name}\t{line}\n" if is_one_of_many else f"{line}\n" for line in lines)


def _as_json(file: str, transcript: "Transcript", is_one_of_many: bool) -> str:
    fields: dict[str, object] = {"audio": file, "duration": transcript.duration, "text": transcript.text}
    if transcript.words is not None:
        fields["words"] = [word._asdict() for word in transcript.words]
    fields["skipped"] = [{"start": start, "end": end} for start, end in transcript.skipped]
    return json.dumps(fields) + "\n"


def _as_ctm(file: str, transcript: "Transcript", is_one_of_many: bool) -> str:
    return "".join(ctm_lines(_recording(file), transcript.words or []))


def _recording(file: str) -> str:
    return field_name(Path(file).stem)


def _require_distinct_names(files: list[str]) -> None:
    owners: dict[str, str] = {}
    for file in files:
        if (other := owners.setdefault(name := _recording(file), file)) != file:
            raise BoulderError(f"a CTM would call both {other} and {file} {name!r}. Use --format json, or two runs.")


_WRITERS = {"text": _as_text, "json": _as_json, "ctm": _as_ctm}
