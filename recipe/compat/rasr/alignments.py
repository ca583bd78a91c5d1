"""Alignments in a RASR cache: an allophone state for each frame, and the label that it is tied to."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from recipe.base.errors import ConfigError, DataError
from recipe.base.files import read_text
from recipe.compat.columns import Column
from recipe.compat.rasr.archive import Cache
from recipe.returnn.data.common_options import Hint
from recipe.returnn.data.dataset import ComputedLengths, Stream

MAX_FRAMES = 2**24
_KIND = struct.pack("<I", 14) + b"flow-alignment"
_HEADER = struct.Struct(f"<{len(_KIND)}sI8sI")  # kind, number of alignments, encoding, frames
_ENCODINGS = (b"ALIGNRLE", b"AALPHRLE")
_WEIGHTED = 2**31
_STATE_STRIDE = 2**26  # An allophone state is the allophone's index plus this times the state.


@dataclass(frozen=True, kw_only=True)
class Labeling:
    """The dict `allophone_labeling`: the files that map allophone states to tied states or phonemes."""

    allophone_file: str
    state_tying_file: str | None = None
    phoneme_file: str | None = None
    silence_phone: Hint = None

    def __post_init__(self) -> None:
        if self.state_tying_file is None and self.phoneme_file is None:
            raise ConfigError("give state_tying_file or phoneme_file")


def alignment_column(cache: Cache, entries: np.ndarray, labeling: Labeling) -> Column:
    """A column with a label for each frame of the cache's `entries`."""
    allophones = [line for _, line in _lines(labeling.allophone_file)]
    tied = labeling.state_tying_file is not None
    table_file = str(labeling.state_tying_file or labeling.phoneme_file)
    labels = _read_tying(table_file) if tied else _read_phonemes(table_file)

    def label(allophone_state: int, entry: int) -> int:
        state, number = divmod(allophone_state, _STATE_STRIDE)
        if number >= len(allophones):
            raise DataError(
                f"{cache.place(entry)}: has the allophone {number}, but {labeling.allophone_file} lists only"
                f" {len(allophones)}"
            )
        name = f"{allophones[number]}.{state}" if tied else allophones[number].partition("{")[0]
        if name not in labels:
            raise DataError(f"{cache.place(entry)}: has {name!r}, which is not in {table_file}")
        return labels[name]

    def read(index: int) -> np.ndarray:
        entry = int(entries[index])
        states, repeats = _runs(cache.read(entry), cache.place(entry))
        by_state = {state: label(state, entry) for state in set(states)}
        return np.repeat(np.array([by_state[state] for state in states], np.int32), np.array(repeats, np.int64))

    def measure(index: int) -> int:
        return _frames(cache.read(int(entries[index])), cache.place(int(entries[index])))

    return Column(Stream(ComputedLengths.measured(len(entries), measure)), read)


def _frames(content: bytes, place: str) -> int:
    if not content:
        return 0
    kind, _, encoding, frames = _HEADER.unpack(content[: _HEADER.size].ljust(_HEADER.size))
    if kind != _KIND or encoding not in _ENCODINGS:
        raise DataError(f"{place}: doesn't hold an alignment of allophone states")
    if frames >= _WEIGHTED:
        raise DataError(f"{place}: alignments with weights are not supported")
    if frames > MAX_FRAMES:
        raise DataError(f"{place}: has more than the limit of {MAX_FRAMES} frames")
    return int(frames)


def _runs(content: bytes, place: str) -> tuple[list[int], list[int]]:
    """Decodes RASR's run-length encoding into allophone states, and how many frames each lasts.

    A signed byte n starts each run. Above 0, n states follow. Below 0, one state follows that lasts -n frames. After 0
    comes the number of the next frame.
    """
    frames, position, time = _frames(content, place), _HEADER.size, 0
    states: list[int] = []
    repeats: list[int] = []
    try:
        while time < frames:
            (count,) = struct.unpack_from("b", content, position)
            values = struct.unpack_from(f"<{max(count, 1)}I", content, position + 1)
            position += 1 + 4 * len(values)
            time += abs(count)
            if count:
                states += values
                repeats += [1] * count if count > 0 else [-count]
            elif values[0] != time:
                raise DataError(f"{place}: jumps from frame {time} to {values[0]}, but each frame needs one state")
    except struct.error:
        time = -1
    if time != frames:
        raise DataError(f"{place}: is cut off or damaged")
    return states, repeats


def _lines(path: str) -> Iterator[tuple[int, str]]:
    numbered = enumerate(map(str.strip, read_text(path).split("\n")), 1)
    return ((number, line) for number, line in numbered if line and not line.startswith("#"))


def _read_tying(path: str) -> dict[str, int]:
    labels = {}
    for number, line in _lines(path):
        match line.split():
            case [state, label] if label.isdecimal() and len(label) < 10:
                labels[state] = int(label)
            case _:
                raise DataError(f"{path}, line {number}: expected an allophone state and its label, found {line!r:.60}")
    return labels


def _read_phonemes(path: str) -> dict[str, int]:
    return {line.strip(): label for label, line in enumerate(read_text(path).split("\n"))}
