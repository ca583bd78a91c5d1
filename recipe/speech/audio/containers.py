"""M4A and WebM, which libsndfile can't read. PyAV decodes them, if the extra `av` is installed."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any, BinaryIO

import soundfile

from recipe.base.errors import DataError
from recipe.base.files import FilePath

_MISSING_SECONDS = 0.5  # by which a stream may be shorter than its file says


def container_of(start: bytes) -> str | None:
    """FFmpeg's name for the format of a file that begins so, if that is MP4 or Matroska."""
    return "mov" if start[4:8] == b"ftyp" else "matroska" if start.startswith(b"\x1aE\xdf\xa3") else None


@contextmanager
def as_wav(file: BinaryIO, path: FilePath, container: str) -> Iterator[IO[bytes]]:
    """The file's first audio stream, decoded into a temporary file. `path` names it in errors."""
    try:
        import av
    except ImportError:
        raise DataError(
            f"{path} is M4A or WebM, which needs PyAV: run `pip install av`, or install the extra av"
        ) from None
    with tempfile.TemporaryFile() as wav:
        try:
            # With the format given, FFmpeg never takes the file for a playlist that names others.
            with av.open(file, "r", container, metadata_errors="replace") as source:
                _decode(source, av.AudioResampler("fltp"), wav, path)
        except (av.FFmpegError, ValueError) as error:
            raise DataError(f"{path} cannot be read as audio: {getattr(error, 'strerror', error)}") from None
        wav.seek(0)
        yield wav


def _decode(source: Any, to_floats: Any, wav: IO[bytes], path: FilePath) -> None:
    if not source.streams.audio:
        raise DataError(f"{path} has no audio stream")
    stream, output = source.streams.audio[0], None
    with ExitStack() as stack:
        for frame in (each for decoded in source.decode(stream) for each in to_floats.resample(decoded)):
            samples = frame.to_ndarray().T
            if output is None:
                output = soundfile.SoundFile(wav, "w", frame.sample_rate, samples.shape[1], "FLOAT", format="RF64")
                stack.enter_context(output)
            output.write(samples)
        if output is None:
            raise DataError(f"{path} has no samples")
        seconds = output.frames / output.samplerate
    # The length of a whole file counts only if there is no video, which may go on for longer.
    stated = (
        stream.duration * stream.time_base
        if stream.duration
        else (source.duration or 0) / 1e6 * (len(source.streams) == 1)
    )
    if seconds < stated - _MISSING_SECONDS:
        raise DataError(f"{path} is cut off at {seconds:g} s of {float(stated):g} s")
