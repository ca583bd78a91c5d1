"""From audio files of any length to text."""

from dataclasses import dataclass, field

from recipe.base.errors import DataError, NetworkError
from recipe.base.files import FilePath
from recipe.speech.audio.reading import read_blocks
from recipe.speech.decoding.hotwords import Hotwords, checked_hotwords
from recipe.speech.inference.folder import checked_max_seconds, read_model
from recipe.speech.inference.pauses import pieces
from recipe.speech.inference.runner import ModelRunner, SignalError, check_samples
from recipe.speech.inference.speech_detection import has_speech
from recipe.speech.lexicons import read_lexicon
from recipe.speech.scoring.ctm import TimedWord


@dataclass(frozen=True, kw_only=True)
class Transcript:
    """What a `Transcriber` recognised in one file.

    Args:
        text: The words, or "" if there is no speech.
        duration: The length of the recording in seconds.
        words: Each word with its start, end and confidence, or None unless word times were asked for.
        skipped: The (start, end) in seconds of each stretch that had no speech, and so was not given to the model.
    """

    text: str
    duration: float
    words: list[TimedWord] | None = None
    skipped: list[tuple[float, float]] = field(default_factory=list)


class Transcriber:
    """Turns audio files into text with an exported model. A bad model or file raises a `BoulderError` that names it.

    Args:
        folder: The exported model, such as `output/asr/model`.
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
        model = read_model(folder)
        lexicon = None if pronunciations is None else read_lexicon(pronunciations)
        self._runner = ModelRunner(model, device, checked_hotwords(hotwords), lexicon)
        self._sample_rate = model.features.sample_rate
        self.max_seconds = model.max_seconds if max_seconds is None else checked_max_seconds(max_seconds)
        self._detect_speech = detect_speech

    def transcribe(self, audio: FilePath, *, word_times: bool = False) -> Transcript:
        """Recognises one file of any length.

        Args:
            audio: A WAV, FLAC, Ogg, MP3 or SPHERE file at any sample rate. Its channels are averaged.
            word_times: Also find when each word was spoken, which needs a model with a CTC or HMM output.
        """
        if word_times:
            self._runner.require_times()
        rate, end = self._sample_rate, 0.0
        texts: list[str] = []
        words: list[TimedWord] = []
        skipped: list[tuple[float, float]] = []
        was_skipped = False
        for start, samples in pieces(read_blocks(audio, rate), rate, self.max_seconds):
            end = start + len(samples) / rate
            try:
                check_samples(samples)
                is_skipped = self._detect_speech and not has_speech(samples, rate)
                if is_skipped:
                    skipped.append((skipped.pop()[0] if was_skipped else round(start, 3), round(end, 3)))
                else:
                    texts.append(text := self._runner.text(samples))
                    if word_times and text.split():
                        words += [_later(word, start) for word in self._runner.align(samples, text.split()).words]
            except (SignalError, NetworkError) as error:
                raise DataError(f"{audio}, from {start:.2f} s: {error}") from None
            was_skipped = is_skipped
        if not end:
            raise DataError(f"{audio} has no samples")
        text = " ".join(filter(None, texts))
        return Transcript(text=text, duration=round(end, 3), words=words if word_times else None, skipped=skipped)


def _later(word: TimedWord, seconds: float) -> TimedWord:
    return word._replace(start=round(word.start + seconds, 3), end=round(word.end + seconds, 3))
