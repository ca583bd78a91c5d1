"""Detecting truncated audio files, of which libsndfile would silently give only a part."""

import os
import re
from collections.abc import Callable
from typing import BinaryIO

import soundfile

_STREAMED_BYTES = 2**30  # A program that writes WAV to a pipe doesn't know the size, and states a huge one.
_ID3_HEADER_BYTES = 10
_MP3_SAMPLED_BYTES = 2**16
_MP3_TOLERANCE = 0.01  # Encoders differ in whether they count their tags.
# The Xing header in an MP3's first frame. Its flags say whether the number of frames and of bytes follow.
_XING_HEADER = re.compile(rb"(?:Xing|Info)\0{3}(?:[\x03\x07\x0b\x0f].{4}(?P<bytes>.{4}))?", re.DOTALL)
_MPEG1_KILOBITS = (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0)
_MPEG2_KILOBITS = (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0)
_LEAST_MPEG1_RATE = 32000


def why_truncated(file: soundfile.SoundFile, open_bytes: Callable[[], BinaryIO]) -> str | None:
    """Why the file looks truncated, such as "is cut off at 2 s", or None. FLAC shows it only when it is decoded."""
    if file.format == "MP3":
        with open_bytes() as raw:
            return _why_mp3_is_truncated(raw, file.samplerate)
    return f"is cut off at {file.frames / file.samplerate:g} s" if _is_cut_off(file, open_bytes) else None


def _is_cut_off(file: soundfile.SoundFile, open_bytes: Callable[[], BinaryIO]) -> bool:
    log = file.extra_info
    if file.format == "OGG":
        return "lacks an end-of-stream bit" in log and "Junk after the last page" in log
    if file.format == "NIST":
        with open_bytes() as raw:
            count = re.search(rb"\nsample_count -i (\d+)", raw.read(1024))
        stated = int(count[1]) if count else 0
        return bool(file.frames < stated != file.frames * file.channels)  # Some writers count all channels.
    sizes = re.search(r"^data : (\d+) \(should be (\d+)\)", log, re.MULTILINE)
    missing = int(sizes[1]) - int(sizes[2]) if sizes and int(sizes[1]) < _STREAMED_BYTES else 0
    return bool(missing > file.samplerate)  # Some writers state a size that is a little off.


def _why_mp3_is_truncated(raw: BinaryIO, sample_rate: int) -> str | None:
    tag, start = raw.read(_ID3_HEADER_BYTES), 0
    if tag.startswith(b"ID3"):
        start = _ID3_HEADER_BYTES + sum(byte << 7 * place for place, byte in enumerate(reversed(tag[6:])))
    raw.seek(start)
    frames = raw.read(_MP3_SAMPLED_BYTES)
    if xing := _XING_HEADER.search(frames, 0, 64):
        stated = int.from_bytes(xing["bytes"] or b"")
        return "is cut off" if raw.seek(0, os.SEEK_END) < stated * (1 - _MP3_TOLERANCE) else None
    # Without that header, libsndfile guesses the length from the first frame's bit rate, and reads no further.
    rates = _bit_rates(frames, sample_rate)
    if rates and sum(rates) / len(rates) < rates[0] * (1 - _MP3_TOLERANCE):
        return "has a variable bit rate and does not state its length. Convert it to FLAC."
    return None


def _bit_rates(frames: bytes, sample_rate: int) -> list[int]:
    """The bit rate of each MPEG layer III frame, up to the first bytes that are no such frame."""
    is_mpeg1 = sample_rate >= _LEAST_MPEG1_RATE
    kilobits, samples = (_MPEG1_KILOBITS, 1152) if is_mpeg1 else (_MPEG2_KILOBITS, 576)
    rates, position = [], 0
    while (header := int.from_bytes(frames[position : position + 3])) & 0xFFE600 == 0xFFE200:
        if not (rate := 1000 * kilobits[header >> 4 & 15]):
            break
        rates.append(rate)
        position += samples // 8 * rate // sample_rate + (header >> 1 & 1)
    return rates
