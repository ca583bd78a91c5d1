"""How much real speech `boulder transcribe` keeps under noise, and how many files of only noise it skips.

.venv/bin/python benchmarks/speech_detection.py AN4_FOLDER

It needs no model. The speech is that of every second training speaker of AN4; the thresholds were chosen on the others.
"""

import argparse
import sys
import time
from pathlib import Path

import numpy as np
import soundfile

sys.path.insert(0, str(Path(__file__).parents[1]))

from recipe.speech.inference.pauses import STEP, loudness, pieces
from recipe.speech.inference.speech_detection import has_speech
from tests.support.noises import NOISES, RATE, recorded

SNRS_DB = (12, 0, -12)
MAX_SECONDS = 10
generator = np.random.default_rng(0)


def kept(samples: np.ndarray) -> np.ndarray:
    """For each sample, whether it would reach the model."""
    found = pieces([recorded(generator, samples)], RATE, MAX_SECONDS)
    return np.concatenate([np.full(len(piece.samples), has_speech(piece.samples, RATE)) for piece in found])


def percent_kept(files: list[np.ndarray]) -> float:
    return 100 * float(np.mean([kept(samples).any() for samples in files]))


def with_noise(speech: np.ndarray, noise: np.ndarray, snr_db: float) -> np.ndarray:
    start = generator.integers(len(noise) - len(speech) + 1)
    return speech + noise[start : start + len(speech)] * speech.std() * 10 ** (-snr_db / 20)


def loudest(speech: np.ndarray, seconds: float) -> np.ndarray:
    size, energy = round(seconds * RATE), np.cumsum((speech - speech.mean()) ** 2)
    start = np.argmax(energy[size:] - energy[:-size])
    return speech[start : start + size]


def is_spoken(speech: np.ndarray) -> np.ndarray:
    """For each sample, whether it is within 20 dB of the utterance's loudest 10 ms."""
    levels = loudness(speech, RATE)
    return np.resize(np.repeat(levels > levels.max() - 20, round(STEP * RATE)), len(speech))


def long_recording(utterances: list[np.ndarray], noise: np.ndarray, snr_db: float) -> str:
    """The percentage of the speech that is kept, and the number of cuts that fall into speech."""
    spoken = np.concatenate([is_spoken(speech) for speech in utterances])
    samples = with_noise(np.concatenate(utterances), noise, snr_db)
    cuts = [round(piece.start * RATE) for piece in pieces([samples], RATE, MAX_SECONDS)][1:]
    return f"{100 * kept(samples)[spoken].mean():.0f} ({spoken[cuts].sum()}/{len(cuts)})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("an4", type=Path)
    speakers = sorted(parser.parse_args().an4.glob("wav/an4_clstk/*"))[1::2]
    utterances = [soundfile.read(path)[0] for speaker in speakers for path in sorted(speaker.glob("*.wav"))[::4]]
    length = sum(map(len, utterances))
    print(f"{len(utterances)} utterances of {len(speakers)} speakers, {length / RATE:.0f} s. All figures are percent.")
    print(f"noise | noise files skipped | at {SNRS_DB} dB SNR: utterances kept | as one recording (cuts in speech)")
    for name, make_noise in NOISES.items():
        noise = make_noise(generator, length)
        lengths = [round(seconds * RATE) for seconds in (0.05, 0.2, 0.5, 1, 3, 10, 30)]
        files = [gain * make_noise(generator, count) for count in lengths for gain in (0, 1e-4, 1e-3, 0.01, 0.1)]
        short = [f"{percent_kept([with_noise(each, noise, snr) for each in utterances]):.0f}" for snr in SNRS_DB]
        long = [long_recording(utterances, noise, snr) for snr in SNRS_DB]
        print(f"{name} | {100 - percent_kept(files):.0f} | {', '.join(short)} | {', '.join(long)}", flush=True)
    for gain_db in (0, -40, -60, -70):
        print(f"gain {gain_db} dB: {percent_kept([each * 10 ** (gain_db / 20) for each in utterances]):.0f} kept")
    for seconds in (0.1, 0.2, 0.3, 0.5):
        print(f"only the loudest {seconds} s: {percent_kept([loudest(each, seconds) for each in utterances]):.0f} kept")
    print(f"only the first 0.2 s, mostly room noise: {100 - percent_kept([x[:3200] for x in utterances]):.0f} skipped")
    start = time.process_time()
    for each in utterances:
        has_speech(each, RATE)
    print(f"{1000 * (time.process_time() - start) * RATE / length:.2f} CPU ms for a second of audio")


if __name__ == "__main__":
    main()
