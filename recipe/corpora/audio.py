"""Audio files as blocks of mono samples."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import soundfile
import soxr

from recipe.corpora.errors import CorpusError

MAX_SECONDS = 3600
BLOCK_FRAMES = 2**18


@contextmanager
def _opened(path: Path) -> Iterator[soundfile.SoundFile]:
    if not path.is_file():
        raise CorpusError(f"there is no audio file {path}")
    try:
        with soundfile.SoundFile(path) as file:
            yield file
    except soundfile.LibsndfileError as error:
        raise CorpusError(f"{path} cannot be read as WAV or FLAC: {error.error_string}") from None
    except TypeError:  # soundfile asks for a sample rate where the name ends in .raw
        raise CorpusError(f"{path} cannot be read as WAV or FLAC: it has no header") from None


def checked_duration(path: Path) -> float:
    """In seconds, from the header."""
    with _opened(path) as file:
        seconds: float = file.frames / file.samplerate
    if seconds == 0:
        raise CorpusError(f"{path} has no samples")
    if seconds > MAX_SECONDS:
        raise CorpusError(f"{path} is longer than the limit of {MAX_SECONDS} s, or does not state its length")
    return seconds


def read_blocks(path: Path, sample_rate: int, *, speed: float = 1.0) -> Iterator[np.ndarray]:
    """Float32 samples with full scale at 1. Channels are averaged. `speed` changes tempo and pitch together."""
    with _opened(path) as file:
        rate = file.samplerate * speed
        resampler = None if rate == sample_rate else soxr.ResampleStream(rate, sample_rate, 1)
        while len(channels := file.read(BLOCK_FRAMES, dtype="float32", always_2d=True)):
            block = channels.mean(axis=1) if file.channels > 1 else channels[:, 0]
            if not np.isfinite(block).all():
                raise CorpusError(f"{path} has samples that are not finite")
            yield resampler.resample_chunk(block) if resampler else block
        if resampler:
            yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)
