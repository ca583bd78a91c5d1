"""Turn audio into text with an exported model."""

import argparse
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from recipe.base.errors import BoulderError, DataError, first_few
from recipe.base.files import write_text
from recipe.speech.decoding.hotwords import parse_hotwords, read_hotwords

if TYPE_CHECKING:
    from recipe.speech.inference import Transcript

FORMAT_NAMES = ("text", "json", "ctm", "srt", "vtt")
_SUBTITLES = ("srt", "vtt")
_STANDARD_INPUT = "-"


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="an exported model's folder, such as output/asr/model")
    parser.add_argument("--pronunciations", metavar="FILE", help="a lexicon for words that the model can't spell")
    parser.add_argument("--device", choices=("cpu", "gpu"), default="cpu")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument(
        "audio",
        metavar="AUDIO",
        nargs="+",
        help="WAV, FLAC, Ogg, MP3, SPHERE, M4A or WebM at any rate, a folder of such files, or - for standard input",
    )
    parser.add_argument(
        "--format", choices=FORMAT_NAMES, default="text", help="json is an object a line (default: text)"
    )
    parser.add_argument(
        "--output-dir", metavar="FOLDER", help="write a file for each recording there, and not to standard output"
    )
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


def main(arguments: argparse.Namespace) -> None:
    from recipe.speech.inference import Transcriber

    files = [each for argument in arguments.audio for each in _files_of(argument)]
    write = _writer(files, arguments)
    transcriber = Transcriber(
        arguments.model,
        device=arguments.device,
        max_seconds=arguments.max_seconds,
        detect_speech=arguments.detect_speech,
        hotwords={phrase: boost for each in arguments.hotwords for phrase, boost in _hotwords(each).items()},
        pronunciations=arguments.pronunciations,
    )
    is_timed = arguments.format == "ctm" or (arguments.format in _SUBTITLES and transcriber.has_word_times)
    failures = 0
    with _progress_bar(len(files)) as advance:
        results = transcriber.transcribe_many(
            (audio_source(file) for file, _ in files),
            word_times=arguments.word_times or is_timed,
            return_errors=True,
            progress=lambda seconds: advance(0, seconds),
        )
        for (file, name), result in zip(files, results, strict=True):
            if not isinstance(result, DataError):
                if result.skipped:
                    print(_skipped_note(file, result), file=sys.stderr)
                write(file, name, result)
            elif len(files) == 1:
                raise result
            else:
                failures += 1
                print(f"Error: {result}", file=sys.stderr)
            advance(1, 0)
    if failures:
        raise BoulderError(f"{failures} of {len(files)} files could not be transcribed")


def audio_source(argument: str) -> str | BinaryIO:
    if argument != _STANDARD_INPUT:
        return argument
    if sys.stdin.isatty():
        raise BoulderError("- reads audio from standard input, which is a terminal. Pipe a file into it.")
    return sys.stdin.buffer


def is_file_name(argument: str) -> bool:
    """What looks like a file's name is never taken for words, so that a slip in it is an error."""
    return os.path.isfile(argument) or "/" in argument or argument.endswith((".txt", ".gz"))


def _files_of(argument: str) -> list[tuple[str, Path]]:
    """Each audio file, and the name that its transcript has below --output-dir."""
    from recipe.speech.audio.reading import audio_files_in

    if os.path.isdir(argument):
        return [(str(path), path.relative_to(argument)) for path in audio_files_in(argument)]
    return [(argument, Path("stdin" if argument == _STANDARD_INPUT else Path(argument).name or "_"))]


def _writer(files: list[tuple[str, Path]], arguments: argparse.Namespace) -> Callable[[str, Path, "Transcript"], None]:
    """The function that puts a transcript where it belongs. It is an error if two would be mistaken for each other."""
    from recipe.speech.inference.formats import FORMATS, recording_name

    (suffix, formatted), folder = FORMATS[arguments.format], arguments.output_dir
    if folder is not None:
        targets = {file: Path(folder, name.with_suffix(suffix)) for file, name in files}
        _require_distinct(targets, "--output-dir")
        if taken := [path for path in targets.values() if path.exists()]:
            raise DataError(f"{taken[0]}: exists already, and is not overwritten. Name another --output-dir.")
        return lambda file, _, transcript: write_text(targets[file], formatted(file, transcript))
    if arguments.format == "ctm":
        _require_distinct({file: recording_name(file) for file, _ in files}, "a CTM")
    elif arguments.format in _SUBTITLES and len(files) > 1:
        raise BoulderError("subtitles for several recordings need --output-dir")
    is_prefixed = arguments.format == "text" and (len(files) > 1 or os.path.isdir(arguments.audio[0]))

    def show(file: str, _: Path, transcript: "Transcript") -> None:
        lines = formatted(file, transcript).splitlines(keepends=True)
        print("".join(f"{_printable(file)}\t{line}" if is_prefixed else line for line in lines), end="", flush=True)

    return show


def _require_distinct(names: Mapping[str, object], place: str) -> None:
    owners: dict[object, str] = {}
    for file, name in names.items():
        if (other := owners.setdefault(name, file)) != file:
            raise BoulderError(
                f"{place} would call both {other} and {file} {str(name)!r}. Use --format json, or two runs."
            )


@contextmanager
def _progress_bar(files: int) -> Iterator[Callable[[int, float], None]]:
    """Gives a function that adds to the finished files and seconds. Only a terminal shows them."""
    if not sys.stderr.isatty():
        yield lambda files, seconds: None
        return
    from rich import progress
    from rich.console import Console

    columns = progress.BarColumn(), progress.MofNCompleteColumn(), "files, {task.fields[minutes]:.1f} min of audio"
    # Results that go to the same terminal are printed above the bar.
    options = {
        "console": Console(stderr=True, soft_wrap=True),
        "transient": True,
        "redirect_stdout": sys.stdout.isatty(),
    }
    with progress.Progress(*columns, progress.TimeRemainingColumn(), **options) as bar:  # type: ignore[arg-type]
        task = bar.add_task("", total=files, minutes=0.0)
        yield lambda files, seconds: bar.update(
            task, advance=files, minutes=bar.tasks[0].fields["minutes"] + seconds / 60
        )


def _hotwords(argument: str) -> dict[str, float]:
    return (
        read_hotwords(argument) if is_file_name(argument) else parse_hotwords(argument.split(","), "--hotwords, item")
    )


def _skipped_note(file: str, transcript: "Transcript") -> str:
    spans = first_few([f"{start:.2f} to {end:.2f} s" for start, end in transcript.skipped], 10)
    return f"{_printable(file)}: found no speech, and skipped {spans}. --no-detect-speech transcribes everything."


def _printable(file: str) -> str:
    return file if file.isprintable() else repr(file)
