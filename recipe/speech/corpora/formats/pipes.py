"""Shell commands in the place of audio files, as Kaldi and lhotse allow them. None is run here.

Most such commands only decode a file, resample it or pick one of its channels. We recognise those, and read the file.
"""

import glob
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from recipe.speech.corpora.listing import Audio, Command, Listing

MAX_COMMAND_CHARACTERS = 10_000
_WORD = re.compile(r""""[^"]*"|'[^']*'|\||[^\s|]+""")
_SHELL_WORD = re.compile(r""""[^"]+"|'[^']+'|[^\s|<>;&()]+""")
_JOINED_WORD = re.compile(r"""(?:"[^"]*"|'[^']*'|[^\s|<>;&()"'])+""")  # with its quoted parts, as in "$DATA"/a.wav
_INDIRECT = re.compile(r"[=:,$~*?[]")
_STANDARD_INPUT = ("-", "pipe:", "pipe:0", "/dev/stdin")

# In these patterns, `index` is a channel counted from 0, and `number` is one counted from 1.
_INPUT = r"""(?P<input>-|"[^"$`\\]+"|'[^']+'|[\w/.][\w/.,+=@%:#~-]*)"""
_FLAC = r"( -[cdsfF]+| --(silent|totally-silent|decode|stdout|force|decode-through-errors))*"
_SPH2PIPE = r"( -f (wav|rif|sph)| -p| -c (?P<{}>[12]))*"
# Before the input, sox's options overrule the file's header. A rate there would change the speed.
_SOX_INPUT = r"( -V\d?| -q| -[RDG]| --ignore-length| (-t|--type) \w+| -c 1| -b 16| -s| -e signed(-integer)?)*"
_SOX_OUTPUT = r"( (-t|--type|-e|--encoding) [\w-]+| (-r|--rate|-b|--bits) [\w.]+| -[rb]\d+k?| (-c ?|--channels )1| -s)*"
_SOX_EFFECTS = r"( remix (?P<number>[1-9]\d?)| remix -| channels 1)?( rate( -[qlmhv])? [\d.]+k?| dither| channels 1)*"
_FFMPEG = r"( -nostdin| -nostats| -hide_banner| -y| -vn| -(v|loglevel|threads) -?\w+| -f (wav|flac|mp3|ogg))*"
_FFMPEG_OUTPUT = (
    r"( -nostdin| -nostats| -hide_banner| -y| -vn| -(v|loglevel|threads) -?\w+| -f (wav|flac)| -a[rb] \w+| -ac 1"
    r"| -(acodec|c:a|codec:a) (pcm_[sf](16|24|32)le|flac)| -sample_fmt s(16|32)| -map_metadata -1| -bitexact)*"
)
_FFMPEG_CHANNEL = (
    r"""( (-map_channel 0\.0\.|-af (?P<quote>["'])pan=(mono|1c)\|c0=c)(?P<index>\d\d?)(?(quote)(?P=quote)))"""
)
_DECODERS = {
    program: re.compile(pattern)
    for program, pattern in {
        "cat": rf" {_INPUT}",
        "flac": rf"{_FLAC} {_INPUT}{_FLAC}",
        "sph2pipe": rf"{_SPH2PIPE.format('number')} {_INPUT}{_SPH2PIPE.format('later_number')}",
        "sox": rf"{_SOX_INPUT} {_INPUT}{_SOX_OUTPUT} -{_SOX_EFFECTS}",
        "ffmpeg": rf"{_FFMPEG} -i {_INPUT}{_FFMPEG_OUTPUT}({_FFMPEG_CHANNEL}{_FFMPEG_OUTPUT})? (-|pipe:1?|/dev/stdout)",
        "mpg123": rf"( -q| -m| -r \d+)* (-w|--wav) -( -q)? {_INPUT}",
        "lame": rf"( --quiet| --silent)* --decode( --quiet| --silent)* {_INPUT} -",
        "opusdec": rf"( --quiet| --force-wav| --rate \d+)* {_INPUT} -",
        "wav-copy": rf" {_INPUT} -",
    }.items()
}
_PROGRAM = re.compile(r"(?:[\w/.+-]*/)?([\w-]+)")
_QUIETING = re.compile(r"( (2>|<) ?/dev/null)+$")
_MIXES_CHANNELS = re.compile(r" (-c ?1|--channels 1|channels 1|remix -|-ac 1|-m)( |$)")


def command_audio(listing: Listing, line: str, folders: Sequence[str]) -> tuple[Audio, int | None]:
    """The audio that a command stands for, and the channel that it picks. Raises ValueError."""
    if len(line) > MAX_COMMAND_CHARACTERS:
        raise ValueError(f"the command has over {MAX_COMMAND_CHARACTERS} characters")
    if listing.run_commands:
        return _command(listing, line, folders), None
    if decoded := _decoded_file(line):
        return listing.find_audio(decoded[0], folders), decoded[1]
    raise ValueError(
        f"the command {line.strip()[:100]!r} was not run. If you trust it, use get_corpus(folder, run_commands=True)."
    )


def with_files_replaced(line: str, replacements: Mapping[str, str]) -> str:
    """The command with other words in the place of the files that it names."""
    return _SHELL_WORD.sub(lambda word: replacements.get(word[0].strip("\"'"), word[0]), line)


def _decoded_file(line: str) -> tuple[str, int | None] | None:
    """The file and the channel of a pipeline in which each program only decodes. None for any other command."""
    file, channel, is_mono = None, None, False
    for stage in _stages(line):
        stage = _QUIETING.sub("", stage) if "/dev/null" in stage else stage
        program = _PROGRAM.match(stage)
        decoder = _DECODERS.get(program[1]) if program else None
        if not (program and decoder and (match := decoder.fullmatch(stage, program.end()))):
            return None
        if (match["input"] in _STANDARD_INPUT) == (file is None):  # Only the first program reads a file.
            return None
        file = file or match["input"].strip("\"'")
        if len(match.re.groupindex) > 1 and (picked := _picked_channel(match.groupdict())) is not None:
            if is_mono and picked:
                return None
            channel = channel if is_mono else picked
        is_mono = is_mono or channel is not None or bool(_MIXES_CHANNELS.search(stage, match.end("input")))
    return (file, channel) if file else None


def _stages(line: str) -> list[str]:
    """The commands of a pipeline, each with single spaces between its words."""
    if '"' not in line and "'" not in line:
        return [" ".join(stage.split()) for stage in line.split("|")]
    stages: list[list[str]] = [[]]
    for word in _WORD.findall(line):
        if word == "|":
            stages.append([])
        else:
            stages[-1].append(word)
    return [" ".join(words) for words in stages]


def _picked_channel(groups: Mapping[str, str | None]) -> int | None:
    if number := groups.get("later_number") or groups.get("number"):
        return int(number) - 1
    return int(index) if (index := groups.get("index")) else None


def _command(listing: Listing, line: str, folders: Sequence[str]) -> Command:
    """A command to run, in the folder that has most of the files that it names. They count as part of the corpus."""
    words = [word.strip("\"'") for word in _SHELL_WORD.findall(line)]
    found = {folder: [word for word in words if os.path.isfile(listing.folder / folder / word)] for folder in folders}
    folder = max(found, key=lambda folder: len(found[folder]))
    listing.files.update(os.path.join(folder, word) for word in found[folder])
    others = [word for word in _JOINED_WORD.findall(line) if _INDIRECT.search(word) and word not in found[folder]]
    other_files = tuple(_files_named_indirectly(others, listing.folder / folder))
    return Command(line.strip(), folder, tuple(found[folder]), other_files)


def _files_named_indirectly(words: Sequence[str], folder: Path) -> Iterator[str]:
    """The files behind words such as `if=a.raw`, `a.ark:123`, `$DATA/a.wav` and `part*.wav`."""
    for word in words:
        for part in re.split("[=:,]", os.path.expandvars(word.replace('"', "").replace("'", ""))):
            matches = glob.glob(os.path.expanduser(part), root_dir=folder) if part else []
            yield from sorted(name for name in matches if os.path.isfile(folder / name))
