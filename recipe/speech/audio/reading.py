"""Reading WAV, FLAC, Ogg, MP3 and SPHERE files, as float32 samples with full scale at 1."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import BinaryIO, NamedTuple

import numpy as np
import soundfile
import soxr

from recipe.base.errors import DataError
from recipe.base.files import FilePath, reading
from recipe.speech.audio.truncation import why_incomplete
from recipe.speech.manifest import Utterance

BLOCK_FRAMES = 2**18
# Segment times are rounded, or come from another copy of the audio. Kaldi allows as much.
MAX_OVERSHOOT_SECONDS = 0.5
# The frames of these formats depend on earlier ones, so a decoder that has jumped needs a run-up.
_RUN_UP_FORMATS = ("MP3", "OGG")
_RUN_UP_SECONDS = 2
_UNKNOWN_LENGTH = 2**62


class Header(NamedTuple):
    frames: int
    sample_rate: int
    channels: int

    @property
    def seconds(self) -> float:
        return self.frames / self.sample_rate


class _Decoder(soundfile.SoundFile):
    def seekable(self) -> bool:
        """Otherwise soundfile seeks after every read, which makes MP3 click."""
        return False


def read_header(path: FilePath, *, content: bytes | None = None) -> Header:
    with _opened(path, content) as file:
        return Header(file.frames, file.samplerate, file.channels)


def check_segment(path: FilePath, header: Header, start: float, end: float | None, channel: int | None) -> None:
    if channel is not None and channel >= header.channels:
        raise DataError(f"{path} has no channel {channel}: it has {header.channels}, counted from 0")
    if start < 0 or (end is not None and end < start):
        raise DataError(f"{path} has no segment from {start:g} to {end} s")
    if (start and start >= header.seconds) or (end or 0) > header.seconds + MAX_OVERSHOOT_SECONDS:
        raise DataError(f"{path} ends at {header.seconds:g} s, but the segment reaches {end or start:g} s")


def read_audio(
    path: FilePath, *, content: bytes | None = None, start: float = 0.0, end: float | None = None
) -> tuple[np.ndarray, int]:
    """[frames, channels] and the sample rate. Given the file's `content`, `path` only names it in errors."""
    with _opened(path, content) as file:
        nothing = np.zeros((0, file.channels), np.float32)
        return np.concatenate([nothing, *_decode(file, path, start, end, None)]), file.samplerate


def read_blocks(
    path: FilePath,
    sample_rate: int,
    *,
    speed: float = 1.0,
    start: float = 0.0,
    end: float | None = None,
    channel: int | None = None,
) -> Iterator[np.ndarray]:
    """Mono samples of one channel, or of the average. `speed` changes tempo and pitch together."""
    with _opened(path) as file:
        rate = file.samplerate * speed
        resampler = None if rate == sample_rate else soxr.ResampleStream(rate, sample_rate, 1)
        for channels in _decode(file, path, start, end, channel):
            block = channels.mean(axis=1) if channels.shape[1] > 1 else np.ascontiguousarray(channels[:, 0])
            yield resampler.resample_chunk(block) if resampler else block
        if resampler:
            yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)


def read_utterance(utterance: Utterance, sample_rate: int) -> Iterator[np.ndarray]:
    start, end, channel = utterance.start, utterance.end, utterance.channel
    return read_blocks(utterance.audio, sample_rate, speed=utterance.speed, start=start, end=end, channel=channel)


@contextmanager
def _opened(path: FilePath, content: bytes | None = None) -> Iterator[_Decoder]:
    if content is None and not os.path.isfile(path):
        raise DataError(f"there is no audio file {path}")
    try:
        with _Decoder(os.fsencode(path) if content is None else io.BytesIO(content)) as file:
            if file.frames >= _UNKNOWN_LENGTH:
                raise DataError(f"{path} cannot be read as audio: it does not state its length")
            with reading(path):
                if fault := why_incomplete(file, partial(_open_bytes, path, content)):
                    raise DataError(f"{path} {fault}")
            yield file
    except soundfile.LibsndfileError as error:
        raise DataError(f"{path} cannot be read as audio: {_cause(path, content, error)}") from None
    except TypeError:  # soundfile asks for a sample rate where the name ends in .raw
        raise DataError(f"{path} cannot be read as audio: it has no header") from None


def _open_bytes(path: FilePath, content: bytes | None) -> BinaryIO:
    return open(path, "rb") if content is None else io.BytesIO(content)


def _cause(path: FilePath, content: bytes | None, error: soundfile.LibsndfileError) -> str:
    with reading(path), _open_bytes(path, content) as file:
        header = file.read(1024)
    if header.startswith(b"NIST_1A") and b"shorten" in header:
        return "it is SPHERE packed with shorten. Unpack it with sph2pipe, or let a wav.scp do so: run_commands=True."
    return str(error.error_string)


def _decode(
    file: _Decoder, path: FilePath, start: float, end: float | None, channel: int | None
) -> Iterator[np.ndarray]:
    check_segment(path, Header(file.frames, file.samplerate, file.channels), start, end, channel)
    position = round(start * file.samplerate)
    last = file.frames if end is None else min(round(end * file.samplerate), file.frames)
    if position:
        run_up = min(position, _RUN_UP_SECONDS * file.samplerate) if file.format in _RUN_UP_FORMATS else 0
        file.seek(position - run_up)
        file.read(run_up, dtype="float32")
    while position < last:
        block = file.read(min(BLOCK_FRAMES, last - position), dtype="float32", always_2d=True)
        if not len(block):
            is_near_end = last - position <= MAX_OVERSHOOT_SECONDS * file.samplerate
            if file.format == "MP3" and (end is None or is_near_end):  # Its length may be an estimate.
                return
            raise DataError(f"{path} is cut off at {position / file.samplerate:g} s")
        if not np.isfinite(block).all():
            raise DataError(f"{path} has samples that are not finite")
        position += len(block)
        yield block if channel is None else block[:, channel : channel + 1]
