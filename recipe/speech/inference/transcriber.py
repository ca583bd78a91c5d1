"""From audio files of any length to text."""

from dataclasses import dataclass

from recipe.base.errors import DataError, NetworkError
from recipe.base.files import FilePath
from recipe.speech.audio.reading import read_blocks
from recipe.speech.inference.engine import Engine, SignalError
from recipe.speech.inference.folder import checked_max_seconds, read_model
from recipe.speech.inference.pauses import is_steady, pieces
from recipe.speech.scoring.ctm import TimedWord


@dataclass(frozen=True, kw_only=True)
class Transcript:
    """`duration` and the times of `words` are in seconds. `words` is None unless word times were asked for."""

    text: str
    duration: float
    words: list[TimedWord] | None = None


class Transcriber:
    """An exported model, such as `output/asr/model`. Mistakes raise a `BoulderError` that names the file.

    A recording of more than `max_seconds` is cut at its pauses. The default is the export's.
    """

    def __init__(self, folder: FilePath, *, device: str = "cpu", max_seconds: float | None = None) -> None:
        model = read_model(folder)
        self._engine, self._sample_rate = Engine(model, device), model.features.sample_rate
        self.max_seconds = model.max_seconds if max_seconds is None else checked_max_seconds(max_seconds)

    def transcribe(self, audio: FilePath, *, word_times: bool = False) -> Transcript:
        if word_times:
            self._engine.require_times()
        rate, duration = self._sample_rate, 0.0
        texts: list[str] = []
        words: list[TimedWord] = []
        for start, samples, is_whole in pieces(read_blocks(audio, rate), rate, self.max_seconds):
            duration = start + len(samples) / rate
            # Features are normalised, so the model would hear words in a piece that has only noise.
            if not is_whole and is_steady(samples, rate):
                continue
            try:
                texts.append(text := self._engine.text(samples))
                if word_times and text.split():
                    words += [_later(word, start) for word in self._engine.align(samples, text.split()).words]
            except (SignalError, NetworkError) as error:
                raise DataError(f"{audio}, from {start:.2f} s: {error}") from None
        if not duration:
            raise DataError(f"{audio} has no samples")
        text = " ".join(filter(None, texts))
        return Transcript(text=text, duration=round(duration, 3), words=words if word_times else None)


def _later(word: TimedWord, seconds: float) -> TimedWord:
    return word._replace(start=round(word.start + seconds, 3), end=round(word.end + seconds, 3))
