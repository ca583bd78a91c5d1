"""The synthetic demo corpus. If you change what it sounds like, raise SynthesizeCorpusJob.__sis_version__."""

import random
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import soundfile
import soxr

from recipe.base.files import FilePath
from recipe.speech.audio.checksums import put_checksum_in_name
from recipe.speech.corpora.demo.espeak import Synthesizer
from recipe.speech.corpora.demo.grammar import sentences
from recipe.speech.manifest import Utterance

SAMPLE_RATE = 16000
ACCENTS = ("en-us", "en")
VOICES = {
    "train": (
        *("m1", "m2", "m4", "m5", "m7", "m8", "f1", "f3", "f5", "Alex", "Andy", "Annie", "Denis", "Gene", "Lee"),
        *("Mario", "Michael", "anika", "antonio", "aunty", "belinda", "boris", "grandma", "grandpa", "gustave"),
        *("iven", "max", "michel", "norbert", "quincy", "rob", "shelby", "steph", "travis", "victor", "zac"),
    ),
    "dev": ("m6", "f4", "Hugo", "Andrea", "miguel", "robert"),
    "test": ("m3", "f2", "Diogo", "linda", "pedro", "paul"),
}
WORDS_PER_MINUTE = (150, 200)
PITCH = (30, 70)
SIGNAL_TO_NOISE_DB = (15, 35)
SILENCE_SECONDS = (0.05, 0.2)


def synthesize(split: str, count: int, folder: FilePath, *, seed: int = 0) -> Iterator[Utterance]:
    """Writes `count` WAV files into `folder`, spread evenly over the split's voices."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    synthesizer = Synthesizer()
    texts = sentences(split, random.Random(f"{split} {seed}"))
    # NumPy promises the same numbers in every version only from its older generator.
    generator = np.random.RandomState([seed, zlib.crc32(split.encode())])
    noise = _noise_bank(generator)
    voices = VOICES[split]
    for index in range(count):
        round_number, position = divmod(index, len(voices))
        text, voice = next(texts), voices[position]
        synthesizer.set_voice(f"{ACCENTS[(round_number + position) % len(ACCENTS)]}+{voice}")
        spoken = synthesizer.speak(
            text,
            words_per_minute=generator.randint(*WORDS_PER_MINUTE),
            pitch=generator.randint(*PITCH),
            pitch_range=generator.randint(*PITCH),
        )
        speech = soxr.resample(np.frombuffer(spoken, np.int16).astype(np.float32), synthesizer.sample_rate, SAMPLE_RATE)
        samples = _recorded(speech, noise, generator)
        written = Path(folder, f"{split}-{index:05}.wav")
        soundfile.write(written, samples, SAMPLE_RATE)
        audio, _ = put_checksum_in_name(written)
        yield Utterance(written.stem, audio=audio, text=text, duration=len(samples) / SAMPLE_RATE, speaker=voice)


def _noise_bank(generator: np.random.RandomState) -> np.ndarray:
    """Half a minute each of noises from white to pink, with unit power."""
    spectrum = np.fft.rfft(generator.standard_normal(2**19))
    hertz = np.maximum(np.fft.rfftfreq(2**19, 1 / SAMPLE_RATE), 50)
    bank = np.array([np.fft.irfft(spectrum / hertz**slope) for slope in (0, 0.25, 0.5)], np.float32)
    return bank / bank.std(axis=1, keepdims=True)


def _recorded(speech: np.ndarray, noise_bank: np.ndarray, generator: np.random.RandomState) -> np.ndarray:
    """The speech as a microphone might give it: 16-bit samples with silence around, noise and a random volume."""
    before, after = (generator.uniform(*SILENCE_SECONDS, size=2) * SAMPLE_RATE).astype(int)
    samples = np.pad(speech, (before, after))
    noise = noise_bank[generator.randint(len(noise_bank))]
    start = generator.randint(len(noise) - len(samples))
    samples += noise[start : start + len(samples)] * speech.std() * 10 ** (-generator.uniform(*SIGNAL_TO_NOISE_DB) / 20)
    return (samples * (generator.uniform(0.2, 0.9) * 32767 / np.abs(samples).max())).astype(np.int16)
