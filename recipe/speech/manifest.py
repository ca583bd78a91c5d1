"""Manifests, the lists of utterances that jobs pass on: JSON Lines, with a header and then one utterance a line."""

import json
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from itertools import islice, pairwise
from pathlib import Path

from recipe.base.errors import DataError
from recipe.base.files import FilePath, atomic_path, open_text

FORMAT = "boulder-manifest"
VERSION = 1
SPLITS = ("train", "dev", "test")
MAX_PARTS = 200  # Each part is a task of a job array. By default, Slurm allows 1,000.
# These fields are left out of a line where they have their default.
_SEGMENT_DEFAULTS = {"start": 0.0, "end": None, "channel": None, "recording": None}


@dataclass(frozen=True)
class Utterance:
    """A stretch of speech and its transcript: one line of a manifest.

    Args:
        id: The utterance's tag in features, labels, search output and scores. It is unique in its manifest.
        audio: The audio file.
        text: The transcript. It is empty where nobody speaks.
        duration: The length in seconds, after the change of speed.
        speaker: Who speaks, if that is known.
        speed: The speed perturbation: the audio is played this many times as fast.
        start: Where the utterance starts in the file, in seconds.
        end: Where it ends in the file, or None for the end of the file.
        channel: The channel to read, counted from 0, or None for the average of all.
        recording: For a segment of a longer recording, that recording's name in STM and CTM files.

    Example:
        Utterance("a1", audio=Path("clips/a1.wav"), text="turn on the light", duration=1.4, speaker="ann")
    """

    id: str
    _: KW_ONLY
    audio: Path
    text: str
    duration: float
    speaker: str | None = None
    speed: float = 1.0
    start: float = 0.0
    end: float | None = None
    channel: int | None = None
    recording: str | None = None


def write_manifest(path: FilePath, utterances: Iterable[Utterance]) -> None:
    """Writes a manifest atomically, with a checksum beside it.

    Args:
        path: The file to write. It names the audio by relative paths, so that the two can move together.
        utterances: What it lists, in this order. A repeated id is an error.
    """
    folder = Path(path).resolve().parent
    seen: set[str] = set()
    with atomic_path(path, checksum=True) as partial, partial.open("w", encoding="utf-8") as file:
        print(json.dumps({"format": FORMAT, "version": VERSION}), file=file)
        for utterance in utterances:
            if utterance.id in seen:
                raise DataError(f"{path}: the id {utterance.id!r} occurs twice")
            seen.add(utterance.id)
            fields = {**vars(utterance), "audio": os.path.relpath(utterance.audio.resolve(), folder)}
            fields = {name: value for name, value in fields.items() if (name, value) not in _SEGMENT_DEFAULTS.items()}
            print(json.dumps(fields, ensure_ascii=False), file=file)


def read_manifest(path: FilePath, rows: range | None = None) -> Iterator[Utterance]:
    """Streams the utterances of a manifest, in their stored order. A damaged manifest raises a `DataError`.

    Args:
        path: The manifest.
        rows: The consecutive utterances to read, counted from 0. By default, all are read.

    Example:
        hours = sum(utterance.duration for utterance in read_manifest(corpus.train.get_path())) / 3600
    """
    folder = Path(path).resolve().parent
    with open_text(path) as file:
        _check_header(path, next(file, ""))
        lines = ((number, line) for number, line in enumerate(file, start=2) if not line.isspace())
        for number, line in lines if rows is None else islice(lines, rows.start, rows.stop):
            yield _parse(line, folder, f"{path}, line {number}")


def _check_header(path: FilePath, line: str) -> None:
    try:
        header = json.loads(line)
    except (ValueError, RecursionError):
        header = None
    if not isinstance(header, dict) or header.get("format") != FORMAT:
        raise DataError(f"{path} is not a Boulder manifest. get_corpus() makes manifests from a corpus folder.")
    if header.get("version") != VERSION:
        raise DataError(f"{path} has manifest version {header.get('version')}; this Boulder reads version {VERSION}")


def _parse(line: str, folder: Path, place: str) -> Utterance:
    try:
        fields = json.loads(line)
        utterance = Utterance(**{**fields, "audio": Path(os.path.normpath(folder / fields["audio"]))})
        if not (isinstance(utterance.id, str) and isinstance(utterance.text, str)):
            raise ValueError("id and text must be strings")
        if not (utterance.speed > 0 and utterance.duration >= 0):
            raise ValueError("speed must be positive and duration not negative")
        if not 0 <= utterance.start < (math.inf if utterance.end is None else utterance.end):
            raise ValueError("start must lie between 0 and end")
        if not (isinstance(utterance.channel, int | None) and (utterance.channel or 0) >= 0):
            raise ValueError("channel must be a whole number, counted from 0")
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise DataError(f"{place}: not an utterance ({type(error).__name__}: {error})") from None
    return utterance


def manifest_parts(manifest: FilePath, utterances_per_part: int) -> list[range]:
    """Divides a manifest's rows into ranges of about equal size. One that doesn't exist yet gives one empty range."""
    count = 0
    if os.path.isfile(manifest):
        with open_text(manifest) as file:
            count = max(sum(not line.isspace() for line in file) - 1, 0)
    parts = min(max(math.ceil(count / utterances_per_part), 1), MAX_PARTS)
    return [range(*ends) for ends in pairwise(count * index // parts for index in range(parts + 1))]


def check_speeds(speeds: Sequence[float]) -> None:
    """Raises a `DataError` unless these are usable factors for speed perturbation."""
    if not speeds or len(set(speeds)) < len(speeds) or not all(0.5 <= speed <= 2 for speed in speeds):
        raise DataError(f"speeds must be different numbers from 0.5 to 2, not {speeds!r}")


def perturb_speed(utterances: Iterable[Utterance], speeds: Sequence[float]) -> Iterator[Utterance]:
    """Yields each utterance at each speed, tagged as in Kaldi (sp0.9-ID). Audio is resampled only when it is read."""
    check_speeds(speeds)
    for utterance in utterances:
        for speed in speeds:
            prefix = "" if speed == 1 else f"sp{float(speed)}-"
            yield replace(
                utterance,
                id=prefix + utterance.id,
                recording=utterance.recording and prefix + utterance.recording,
                speed=utterance.speed * speed,
                duration=utterance.duration / speed,
            )
