"""Shell commands in the place of audio files, as Kaldi and lhotse allow them. None is run here."""

import os
import re
from collections.abc import Sequence

from recipe.speech.corpora.listing import Command, Listing

MAX_COMMAND_CHARACTERS = 10_000
_FILE = r"""(?P<file>"[^"$`\\]+"|'[^']+'|[\w/.][\w/.,+=@%:-]*)"""
_WORD = re.compile(r""""[^"]*"|'[^']*'|\S+""")
_SHELL_WORD = re.compile(r""""[^"]+"|'[^']+'|[^\s|<>;&()]+""")
_FORMAT = r"( -t \w+| -[rb] \w+| -e [\w-]+)*"
_FFMPEG_OPTIONS = r"( -nostdin| -loglevel \w+| -threads \d+)*"
# Commands that only decode a file, which is then read directly.
_DECODERS = [
    re.compile(rf"([\w/.-]*/)?{pattern}")
    for pattern in (
        rf"cat {_FILE}",
        rf"flac( -[cds]+| --silent| --decode| --stdout)+ {_FILE}",
        rf"sph2pipe( -f (wav|rif)| -p| -c (?P<channel>[12]))+ {_FILE}",
        rf"sox( -t \w+)? {_FILE}{_FORMAT}( -c 1{_FORMAT})? -",  # A rate before the file would change the speed.
        rf"ffmpeg{_FFMPEG_OPTIONS} -i {_FILE}{_FFMPEG_OPTIONS}( -a[rb] \w+| -ac 1| -f wav)+ (-|pipe:1)",
    )
]


def command_audio(listing: Listing, line: str, place: str, folders: Sequence[str]) -> tuple[str | Command, int | None]:
    """The audio that a command stands for, and its channel."""
    if len(line) > MAX_COMMAND_CHARACTERS:
        raise ValueError(f"the command has over {MAX_COMMAND_CHARACTERS} characters")
    if listing.run_commands:
        return _command(listing, line, folders), None
    for decoder in _DECODERS:
        if match := decoder.fullmatch(" ".join(_WORD.findall(line))):
            channel = match.groupdict().get("channel")
            return listing.find_audio(match["file"].strip("\"'"), place, folders), int(channel) - 1 if channel else None
    raise ValueError(
        f"the command {line.strip()[:100]!r} was not run. If you trust it, use get_corpus(folder, run_commands=True)."
    )


def _command(listing: Listing, line: str, folders: Sequence[str]) -> Command:
    """It runs in the folder that has most of the files that it names. They count as part of the corpus."""
    words = [word.strip("\"'") for word in _SHELL_WORD.findall(line)]

    def files_in(folder: str) -> list[str]:
        names = (os.path.join(folder, word) for word in words)
        return [name for name in names if os.path.isfile(listing.folder / name)]

    folder = max(folders, key=lambda folder: len(files_in(folder)))
    listing.files.update(files_in(folder))
    return Command(line.strip(), folder)
