"""The manifest: a header line, then one utterance a line, all JSON."""

import json
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from itertools import islice, pairwise
from pathlib import Path

from recipe.base.errors import DataError
from recipe.base.files import FilePath, atomic_path, reading

FORMAT = "boulder-manifest"
VERSION = 1
SPLITS = ("train", "dev", "test")
MAX_PARTS = 200  # Slurm's default allows arrays of 1,000.
# Left out of a line unless they are set.
_SEGMENT_DEFAULTS = {"start": 0.0, "end": None, "channel": None, "recording": None}


@dataclass(frozen=True)
class Utterance:
    """Speech and its transcript. It is played `speed` times as fast, and then lasts `duration` seconds.

    It may be the part of `audio` from `start` to `end`, in one `channel`. `recording` names the whole in STM and CTM.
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
    """Audio is named relative to the manifest, so the two can move together."""
    folder = Path(path).resolve().parent
    seen: set[str] = set()
    with atomic_path(path) as partial, partial.open("w", encoding="utf-8") as file:
        print(json.dumps({"format": FORMAT, "version": VERSION}), file=file)
        for utterance in utterances:
            if utterance.id in seen:
                raise DataError(f"{path}: the id {utterance.id!r} occurs twice")
            seen.add(utterance.id)
            fields = {**vars(utterance), "audio": os.path.relpath(utterance.audio.resolve(), folder)}
            fields = {name: value for name, value in fields.items() if (name, value) not in _SEGMENT_DEFAULTS.items()}
            print(json.dumps(fields, ensure_ascii=False), file=file)


def read_manifest(path: FilePath, rows: range | None = None) -> Iterator[Utterance]:
    """All the utterances, or those in consecutive `rows`, in their stored order and read as they are needed."""
    folder = Path(path).resolve().parent
    try:
        with open(path, "rb") as file:
            _check_header(path, file.readline(1000))
            lines = ((number, line) for number, line in enumerate(file, start=2) if not line.isspace())
            for number, line in lines if rows is None else islice(lines, rows.start, rows.stop):
                yield _parse(line, folder, f"{path}, line {number}")
    except OSError as error:
        raise DataError(f"cannot read {path}: {error.strerror}") from None


def _check_header(path: FilePath, line: bytes) -> None:
    try:
        header = json.loads(line)
    except (ValueError, RecursionError):
        header = None
    if not isinstance(header, dict) or header.get("format") != FORMAT:
        raise DataError(f"{path} is not a Boulder manifest. get_corpus() makes manifests from a corpus folder.")
    if header.get("version") != VERSION:
        raise DataError(f"{path} has manifest version {header.get('version')}; this Boulder reads version {VERSION}")


def _parse(line: bytes, folder: Path, place: str) -> Utterance:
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
    """Consecutive rows, about equally many in each part. A manifest that doesn't exist yet is one empty part."""
    count = 0
    if os.path.isfile(manifest):
        with reading(manifest), open(manifest, "rb") as file:
            count = max(sum(not line.isspace() for line in file) - 1, 0)
    parts = min(max(math.ceil(count / utterances_per_part), 1), MAX_PARTS)
    return [range(*ends) for ends in pairwise(count * index // parts for index in range(parts + 1))]


def check_speeds(speeds: Sequence[float]) -> None:
    if not speeds or len(set(speeds)) < len(speeds) or not all(0.5 <= speed <= 2 for speed in speeds):
        raise DataError(f"speeds must be different numbers from 0.5 to 2, not {speeds!r}")


def perturb_speed(utterances: Iterable[Utterance], speeds: Sequence[float]) -> Iterator[Utterance]:
    """Each utterance at each speed. Copies are named as in Kaldi: sp0.9-ID. Audio is resampled when it is read."""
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
