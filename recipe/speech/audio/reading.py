"""Reading WAV, FLAC, Ogg, MP3, SPHERE, M4A and WebM files, as float32 samples with full scale at 1."""

import io
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import soundfile
import soxr

from recipe.base.errors import DataError
from recipe.base.files import FilePath, reading
from recipe.speech.audio.checksums import verify_checksum_in_name
from recipe.speech.audio.containers import as_wav, container_of
from recipe.speech.audio.truncation import why_truncated
from recipe.speech.manifest import Utterance

AUDIO_SUFFIXES = (".wav", ".flac", ".ogg", ".opus", ".mp3", ".sph", ".m4a", ".mp4", ".webm")
BLOCK_FRAMES = 2**18
# How far a segment may reach past the end of its file, as in Kaldi. Times are often rounded, or are of another copy.
MAX_OVERSHOOT_SECONDS = 0.5
# In these formats a frame depends on earlier ones, so after a seek we decode some seconds and discard them.
_PRE_ROLL_FORMATS = ("MP3", "OGG")
_PRE_ROLL_SECONDS = 2
_UNKNOWN_LENGTH = 2**62
_MAX_CHANNELS = 64


class Header(NamedTuple):
    """What an audio file says of itself. `frames` is the number of samples in each channel."""

    frames: int
    sample_rate: int
    channels: int

    @property
    def seconds(self) -> float:
        return self.frames / self.sample_rate


class _Decoder(soundfile.SoundFile):
    def seekable(self) -> bool:
        """Says no, because soundfile would otherwise seek after every read, which makes MP3 click."""
        return False


def read_header(path: FilePath, *, content: bytes | None = None) -> Header:
    """The length, rate and channels of an audio file. Given the file's `content`, `path` only names it in errors."""
    with _opened(path, content) as file:
        return Header(file.frames, file.samplerate, file.channels)


def check_segment(path: FilePath, header: Header, start: float, end: float | None, channel: int | None) -> None:
    """Raises a `DataError` unless the file with this header has that channel and that stretch of time."""
    if channel is not None and channel >= header.channels:
        raise DataError(f"{path} has no channel {channel}: it has {header.channels}, counted from 0")
    if start < 0 or (end is not None and end < start):
        raise DataError(f"{path} has no segment from {start:g} to {end} s")
    if (start and start >= header.seconds) or (end or 0) > header.seconds + MAX_OVERSHOOT_SECONDS:
        raise DataError(f"{path} ends at {header.seconds:g} s, but the segment reaches {end or start:g} s")


def read_audio(
    path: FilePath, *, content: bytes | None = None, start: float = 0.0, end: float | None = None
) -> tuple[np.ndarray, int]:
    """Reads a file, or a segment of it, as it is. Returns the samples [frames, channels] and the sample rate.

    Args:
        path: The audio file.
        content: The file's bytes, if they are in memory already. `path` then only names it in errors.
        start: Where to start, in seconds.
        end: Where to stop, or None for the end of the file.
    """
    with _opened(path, content) as file:
        nothing = np.zeros((0, file.channels), np.float32)
        return np.concatenate([nothing, *_decode(file, path, start, end, None)]), file.samplerate


def read_blocks(
    path: FilePath,
    sample_rate: int,
    *,
    content: bytes | None = None,
    speed: float = 1.0,
    start: float = 0.0,
    end: float | None = None,
    channel: int | None = None,
) -> Iterator[np.ndarray]:
    """Streams a file, or a segment of it, as blocks of mono samples.

    Args:
        path: The audio file.
        sample_rate: The rate to resample to, in Hz.
        content: As for `read_audio`.
        speed: Plays the audio this many times as fast, which changes tempo and pitch together.
        start: Where to start in the file, in seconds.
        end: Where to stop, or None for the end of the file.
        channel: The channel to read, counted from 0, or None for the average of all.
    """
    with _opened(path, content) as file:
        rate = file.samplerate * speed
        resampler = None if rate == sample_rate else soxr.ResampleStream(rate, sample_rate, 1)
        for channels in _decode(file, path, start, end, channel):
            block = channels.mean(axis=1) if channels.shape[1] > 1 else np.ascontiguousarray(channels[:, 0])
            yield resampler.resample_chunk(block) if resampler else block
        if resampler:
            yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)


def read_utterance(utterance: Utterance, sample_rate: int) -> Iterator[np.ndarray]:
    """Streams an utterance as blocks of mono samples, with its segment, channel and speed applied.

    Args:
        utterance: A line of a manifest.
        sample_rate: The rate to resample to, in Hz.

    Example:
        samples = np.concatenate(list(read_utterance(utterance, 16000)))
    """
    start, end, channel = utterance.start, utterance.end, utterance.channel
    return read_blocks(utterance.audio, sample_rate, speed=utterance.speed, start=start, end=end, channel=channel)


def array_blocks(samples: np.ndarray, own_rate: int, sample_rate: int) -> Iterator[np.ndarray]:
    """Like `read_blocks`, for an array [samples] or [samples, channels] of floats or of PCM's whole numbers."""
    if samples.dtype.kind not in "fiu" or samples.dtype.name in ("int64", "uint64"):
        raise DataError(f"the array holds {samples.dtype}, but must hold floats from -1 to 1, or int16 or int32")
    if samples.ndim not in (1, 2) or (samples.ndim == 2 and not 0 < samples.shape[1] <= _MAX_CHANNELS):
        raise DataError(f"the array has the shape {list(samples.shape)}, and not [samples] or [samples, channels]")
    mono = (samples if samples.ndim == 1 else samples.mean(axis=1)).astype(np.float32)
    if samples.dtype.kind != "f":
        full_scale = 2 ** (8 * samples.itemsize - 1)
        mono = mono / full_scale - (samples.dtype.kind == "u")
    if not np.isfinite(mono).all():
        raise DataError("the array has samples that are not finite")
    yield mono if own_rate == sample_rate else soxr.resample(mono, own_rate, sample_rate)


def joined(blocks: Iterable[np.ndarray]) -> np.ndarray:
    """All the samples of a stream of blocks."""
    return np.concatenate([np.zeros(0, np.float32), *blocks])


def audio_files_in(folder: FilePath) -> list[Path]:
    """The audio files below a folder, by their suffix and in sorted order, without hidden ones. There must be one."""
    files = [
        path
        for path in sorted(Path(folder).rglob("*"))
        if path.suffix.lower() in AUDIO_SUFFIXES
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
        and not path.is_dir()
    ]
    if not files:
        raise DataError(f"{folder} is no folder with audio files, whose names end in {', '.join(AUDIO_SUFFIXES)}")
    return files


@contextmanager
def _opened(path: FilePath, content: bytes | None = None) -> Iterator[_Decoder]:
    if content is None:
        if not os.path.isfile(path):
            raise DataError(f"there is no audio file {path}")
        verify_checksum_in_name(path)
    with reading(path), _open_bytes(path, content) as raw:
        container = container_of(raw.read(12))
    if container is not None:
        with _open_bytes(path, content) as raw, as_wav(raw, path, container) as wav, _Decoder(wav) as file:
            yield file
        return
    try:
        with _Decoder(os.fsencode(path) if content is None else io.BytesIO(content)) as file:
            if file.frames >= _UNKNOWN_LENGTH:
                raise DataError(f"{path} cannot be read as audio: it does not state its length")
            with reading(path):
                if cause := why_truncated(file, partial(_open_bytes, path, content)):
                    raise DataError(f"{path} {cause}")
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
        pre_roll = min(position, _PRE_ROLL_SECONDS * file.samplerate) if file.format in _PRE_ROLL_FORMATS else 0
        file.seek(position - pre_roll)
        file.read(pre_roll, dtype="float32")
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
