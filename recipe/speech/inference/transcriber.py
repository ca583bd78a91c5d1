"""From recordings of any length to text, and from a known text to its word times."""

import io
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple, overload

import numpy as np

from recipe.base.errors import BoulderError, DataError, NetworkError
from recipe.base.files import FilePath, reading
from recipe.base.options import is_number
from recipe.speech.audio.reading import array_blocks, read_blocks
from recipe.speech.decoding.hotwords import Hotwords, checked_hotwords
from recipe.speech.inference.description import checked_max_seconds
from recipe.speech.inference.known_text import align_text
from recipe.speech.inference.pauses import Piece, pieces
from recipe.speech.inference.runner import ModelRunner, SignalError, check_samples, open_model
from recipe.speech.inference.speech_detection import has_speech
from recipe.speech.lexicons import read_lexicon
from recipe.speech.scoring.ctm import TimedWord

# A file's name, a file object in binary mode, or samples.
Audio = FilePath | BinaryIO | np.ndarray

_SECONDS_AHEAD = 60  # Pieces are read this far ahead, so that those of similar length can share a batch.
_BATCH_SECONDS, _BATCH_PIECES = 30, 16
_SAMPLE_RATES = range(1000, 768_001)


class Segment(NamedTuple):
    """A piece of a recording that was recognised by itself: its start and end in seconds, and its text."""

    start: float
    end: float
    text: str


@dataclass(frozen=True, kw_only=True)
class Transcript:
    """What a `Transcriber` recognised in one recording.

    Args:
        text: The words, or "" if there is no speech.
        duration: The length of the recording in seconds.
        words: Each word with its start, end and confidence, or None unless word times were asked for.
        skipped: The (start, end) in seconds of each stretch that had no speech, and so was not given to the model.
        segments: The start, end and text of each piece in which words were found.
    """

    text: str
    duration: float
    words: list[TimedWord] | None = None
    skipped: list[tuple[float, float]] = field(default_factory=list)
    segments: list[Segment] = field(default_factory=list, compare=False)


@dataclass
class _Recording:
    """What is known so far of one recording. `found` has the text and words of each piece by its start and end."""

    name: str
    is_read: bool = False
    duration: float = 0.0
    found: dict[tuple[float, float], tuple[str, list[TimedWord]]] = field(default_factory=dict)
    skipped: list[tuple[float, float]] = field(default_factory=list)
    error: DataError | None = None

    def result(self, word_times: bool) -> Transcript | DataError:
        if self.error is not None or not self.duration:
            return self.error or DataError(f"{self.name} has no samples")
        found = sorted(self.found.items())
        return Transcript(
            text=" ".join(text for _, (text, _) in found if text),
            duration=round(self.duration, 3),
            words=[_later(word, start) for (start, _), (_, words) in found for word in words] if word_times else None,
            skipped=self.skipped,
            segments=[Segment(round(start, 3), round(end, 3), text) for (start, end), (text, _) in found if text],
        )


class Transcriber:
    """Turns audio into text with an exported model. A bad model or recording raises a `BoulderError` that names it.

    Args:
        folder: The exported model, such as `output/asr/model`, or what `boulder export` made of it.
        device: "cpu" or "gpu".
        max_seconds: A longer recording is cut at its pauses into pieces of at most this length, which are recognised
            one by one. The default is stored in the model.
        detect_speech: Skip a file, or a piece of a long one, that has only silence or steady noise. Features are
            normalised, so a model would hear words in it.
        hotwords: Words and phrases to prefer: a list, or a dict with the boost of each.
        pronunciations: A lexicon file in the model's phonemes or labels, for words that the model can't spell itself.

    Example:
        transcript = Transcriber("output/asr/model").transcribe("a.wav", word_times=True)
        print(transcript.text, transcript.words[0].start)
    """

    def __init__(
        self,
        folder: FilePath,
        *,
        device: str = "cpu",
        max_seconds: float | None = None,
        detect_speech: bool = True,
        hotwords: Hotwords = (),
        pronunciations: FilePath | None = None,
    ) -> None:
        model = open_model(folder)
        lexicon = None if pronunciations is None else read_lexicon(pronunciations)
        self._runner = ModelRunner(model, device, checked_hotwords(hotwords), lexicon)
        self._sample_rate = model.features.sample_rate
        self.max_seconds = model.max_seconds if max_seconds is None else checked_max_seconds(max_seconds)
        self._detect_speech = detect_speech

    @property
    def has_word_times(self) -> bool:
        """Whether the model has a CTC or HMM output, from which word times are found."""
        return self._runner.has_times

    def transcribe(self, audio: Audio, sample_rate: int | None = None, *, word_times: bool = False) -> Transcript:
        """Recognises one recording of any length and sample rate. Its channels are averaged.

        Args:
            audio: A WAV, FLAC, Ogg, MP3, SPHERE, M4A or WebM file, by its name or as a binary file object. Or an array
                [samples] or [samples, channels] of floats from -1 to 1, or of int16 or int32.
            sample_rate: The rate of an array, in Hz.
            word_times: Also find when each word was spoken.
        """
        _refuse_rate_of_file(audio, sample_rate)
        (transcript,) = self.transcribe_many([audio], sample_rate, word_times=word_times)
        return transcript

    @overload
    def transcribe_many(
        self,
        recordings: Iterable[Audio],
        sample_rate: int | None = None,
        *,
        word_times: bool = False,
        return_errors: Literal[False] = False,
        progress: Callable[[float], object] | None = None,
    ) -> Iterator[Transcript]: ...

    @overload
    def transcribe_many(
        self,
        recordings: Iterable[Audio],
        sample_rate: int | None = None,
        *,
        word_times: bool = False,
        return_errors: Literal[True],
        progress: Callable[[float], object] | None = None,
    ) -> Iterator[Transcript | DataError]: ...

    def transcribe_many(
        self,
        recordings: Iterable[Audio],
        sample_rate: int | None = None,
        *,
        word_times: bool = False,
        return_errors: bool = False,
        progress: Callable[[float], object] | None = None,
    ) -> Iterator[Transcript | DataError]:
        """Like `transcribe` for each recording in turn, and with the same results, but in batches.

        Args:
            recordings: Any number of them. They are read only a minute ahead.
            sample_rate: The rate of those that are arrays.
            word_times: Also find when each word was spoken.
            return_errors: Give the error of a bad recording in place of its transcript, and go on.
            progress: Is called with the seconds of audio that have just been dealt with.
        """
        if isinstance(recordings, str | os.PathLike | np.ndarray):
            raise BoulderError("transcribe_many takes a list of recordings. For one, call transcribe.")
        if word_times:
            self._runner.require_times()
        for recording in self._finished(recordings, sample_rate, word_times, progress or (lambda _: None)):
            if isinstance(result := recording.result(word_times), DataError) and not return_errors:
                raise result
            yield result

    def align(self, audio: Audio, text: str, sample_rate: int | None = None) -> Transcript:
        """Forced alignment: when each word of a known text was spoken. The result's `words` has the times.

        Args:
            audio: As for `transcribe`.
            text: What is said in it. Letter case and punctuation needn't be the model's.
            sample_rate: The rate of an array, in Hz.
        """
        _refuse_rate_of_file(audio, sample_rate)
        if not isinstance(text, str):
            raise BoulderError(f"text must be one string, not a {type(text).__name__}")
        self._runner.require_times()
        try:
            words, duration = align_text(self._runner, self._pieces(audio, sample_rate), text)
        except (SignalError, NetworkError) as error:
            raise DataError(f"{_name_of(audio)}: {error}") from None
        return Transcript(text=" ".join(text.split()), duration=duration, words=words)

    def _finished(
        self, recordings: Iterable[Audio], rate: int | None, word_times: bool, progress: Callable[[float], object]
    ) -> Iterator[_Recording]:
        unfinished: deque[_Recording] = deque()
        waiting: list[tuple[_Recording, Piece]] = []
        seconds = 0.0
        for audio in recordings:
            unfinished.append(recording := _Recording(_name_of(audio)))
            for piece in self._speech_in(recording, audio, rate, progress):
                waiting.append((recording, piece))
                if (seconds := seconds + len(piece.samples) / self._sample_rate) >= _SECONDS_AHEAD:
                    self._recognize_all(waiting, word_times, progress)
                    waiting, seconds = [], 0.0
                    while unfinished[0].is_read:
                        yield unfinished.popleft()
            recording.is_read = True
        self._recognize_all(waiting, word_times, progress)
        yield from unfinished

    def _speech_in(
        self, recording: _Recording, audio: Audio, rate: int | None, progress: Callable[[float], object]
    ) -> Iterator[Piece]:
        """The pieces that have speech. The others, and any error, are noted in `recording`."""
        was_skipped = False
        try:
            for piece in self._pieces(audio, rate):
                recording.duration = end = piece.start + len(piece.samples) / self._sample_rate
                try:
                    check_samples(piece.samples)
                except SignalError as error:
                    raise DataError(f"{recording.name}, from {piece.start:.2f} s: {error}") from None
                if is_skipped := self._detect_speech and not has_speech(piece.samples, self._sample_rate):
                    start = recording.skipped.pop()[0] if was_skipped else round(piece.start, 3)
                    recording.skipped.append((start, round(end, 3)))
                    progress(end - piece.start)
                else:
                    yield piece
                was_skipped = is_skipped
        except DataError as error:
            recording.error = error

    def _pieces(self, audio: Audio, rate: int | None) -> Iterator[Piece]:
        if isinstance(audio, np.ndarray):
            if not (is_number(rate) and rate in _SAMPLE_RATES):
                raise BoulderError(f"an array needs its sample_rate, a whole number of Hz such as 16000, not {rate!r}")
            blocks = array_blocks(audio, int(rate or 0), self._sample_rate)
        elif isinstance(audio, str | os.PathLike) and Path(audio).is_fifo():  # It can be read only once.
            blocks = read_blocks(audio, self._sample_rate, content=Path(audio).read_bytes())
        elif isinstance(audio, str | os.PathLike):
            blocks = read_blocks(audio, self._sample_rate)
        else:
            with reading(name := _name_of(audio)):
                content = audio.read() if hasattr(audio, "read") and not isinstance(audio, io.TextIOBase) else None
            if not isinstance(content, bytes):
                raise BoulderError(
                    f"audio must be a file's name, a binary file object or an array, not {type(audio).__name__}"
                )
            blocks = read_blocks(name, self._sample_rate, content=content)
        return pieces(blocks, self._sample_rate, self.max_seconds)

    def _recognize_all(
        self, waiting: list[tuple[_Recording, Piece]], word_times: bool, progress: Callable[[float], object]
    ) -> None:
        waiting = sorted(waiting, key=lambda each: -len(each[1].samples))
        while waiting:
            count = min(max(_BATCH_SECONDS * self._sample_rate // len(waiting[0][1].samples), 1), _BATCH_PIECES)
            batch, waiting = waiting[:count], waiting[count:]
            self._recognize(batch, word_times)
            progress(sum(len(piece.samples) for _, piece in batch) / self._sample_rate)

    def _recognize(self, batch: list[tuple[_Recording, Piece]], word_times: bool) -> None:
        try:
            results = self._runner.recognize([piece.samples for _, piece in batch], word_times=word_times)
        except (SignalError, NetworkError, DataError) as error:
            if len(batch) > 1:  # One by one shows whose fault it is.
                for each in batch:
                    self._recognize([each], word_times)
            else:
                ((recording, piece),) = batch
                recording.error = DataError(f"{recording.name}, from {piece.start:.2f} s: {error}")
            return
        for (recording, piece), result in zip(batch, results, strict=True):
            recording.found[piece.start, piece.start + len(piece.samples) / self._sample_rate] = result


def _refuse_rate_of_file(audio: Audio, sample_rate: int | None) -> None:
    if sample_rate is not None and not isinstance(audio, np.ndarray):
        raise BoulderError("sample_rate is for arrays. A file has its own.")


def _name_of(audio: Audio) -> str:
    if isinstance(audio, str | os.PathLike):
        return os.fspath(audio)
    return "the array" if isinstance(audio, np.ndarray) else str(getattr(audio, "name", "the file object"))


def _later(word: TimedWord, seconds: float) -> TimedWord:
    return word._replace(start=round(word.start + seconds, 3), end=round(word.end + seconds, 3))
