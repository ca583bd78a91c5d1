"""An utterance to hear and see: its sound, its spectrogram, and where a model puts its words."""

import base64
import io
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import soundfile
from PIL import Image

from recipe.base.errors import DataError
from recipe.speech.audio.reading import read_utterance
from recipe.speech.frontends.log_mel import LogMel
from recipe.speech.inference.runner import ModelRunner
from recipe.speech.manifest import Utterance
from recipe.speech.scoring.ctm import TimedWord
from recipe.speech.scoring.score import Aligned
from recipe.speech.text import tidy

MAX_SECONDS = 30
_SPECTROGRAM = LogMel(num_mel_bins=64, normalization="none")
_MAX_GAIN = 10
_RANGE = 12  # The colours span this range of log energy, which is 52 dB.
_COLOURS = [(14, 16, 38), (56, 32, 104), (150, 48, 122), (236, 104, 88), (253, 200, 130), (255, 250, 224)]


@dataclass(frozen=True)
class Clip:
    """The first `MAX_SECONDS` of an utterance. `audio` and `spectrogram` are data URLs."""

    seconds: float
    audio: str
    spectrogram: str


class PlacedWord(NamedTuple):
    """A recognised word in the plot below a spectrogram."""

    timed: TimedWord
    kind: str  # "C", "S" or "I", from the alignment with the reference
    outline: str  # an SVG polygon of "seconds,probability" points: the area below the probability of its labels


def clip_of(utterance: Utterance) -> Clip:
    rate, samples = _SPECTROGRAM.sample_rate, np.zeros(0, np.float32)
    for block in read_utterance(utterance, rate):
        samples = np.concatenate([samples, block])[: MAX_SECONDS * rate]
        if len(samples) == MAX_SECONDS * rate:
            break
    if not len(samples):
        raise DataError(f"{utterance.audio} has no samples")
    sound, picture = io.BytesIO(), io.BytesIO()
    audible = 0.9 * samples / np.abs(samples).max(initial=0.9 / _MAX_GAIN)
    # At a low constant bitrate, an MP3 has no room for the tag with its encoder delay, and would play 70 ms late.
    soundfile.write(sound, audible, rate, format="MP3", bitrate_mode="VARIABLE", compression_level=0.4)
    energies = _SPECTROGRAM.extract(audible).T[::-1]
    levels = (energies - energies.max()) / _RANGE + 1
    channels = [np.interp(levels, np.linspace(0, 1, len(_COLOURS)), stops) for stops in zip(*_COLOURS, strict=True)]
    Image.fromarray(np.stack(channels, axis=-1).astype(np.uint8)).save(picture, "WEBP", quality=75)
    return Clip(len(samples) / rate, _data_url("audio/mpeg", sound), _data_url("image/webp", picture))


def placed_words(runner: ModelRunner, aligned: Aligned) -> list[PlacedWord]:
    if len(words := tidy(aligned.recognized).split()) != len(aligned.hypothesis):
        raise DataError("the words that were scored are not one for one those that it wrote")
    alignment = runner.align_utterance(aligned.utterance, words)
    kinds = [step.kind for step in aligned.steps if step.hypothesis is not None]
    outlines = (" ".join(f"{time:.2f},{p:.2f}" for time, p in curve) for curve in alignment.posteriors)
    return [PlacedWord(*each) for each in zip(alignment.words, kinds, outlines, strict=True)]


def _data_url(media_type: str, content: io.BytesIO) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content.getvalue()).decode()}"
